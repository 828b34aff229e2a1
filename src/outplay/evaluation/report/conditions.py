"""What each entry was measured under. Entries are ranked together only where all of it agrees."""

from collections.abc import Iterator, Sequence

from outplay.evaluation.report.caveats import KUHN_CAVEAT, has_kuhn_in_score, list_caveats
from outplay.evaluation.report.entries import (
    FALLBACK_SCORES,
    MEAN,
    SCORES,
    Arena,
    Entry,
    Label,
    entries_of,
    grouped,
)
from outplay.evaluation.report.sources import Source, differences
from outplay.storage.results import BEFORE

# Their n counts samples of one task, where elsewhere it tells which problems were set.
SAMPLED_SUITES = ("gtbench", "round_robin", "bandit", "teacher", "ppo")
# As in GTBench, tit-for-tat takes the place of MCTS in the prisoner's dilemma.
STAND_IN, ABSENT = "tit_for_tat", "mcts"
# Settings that say which problems were set, and those that an entry's name already shows.
DATA = ("data=", "passages=", "test_data=")
NAMED = ("evaluated=", "start=", "agent=", "games=", "pig.", *DATA)


def gather(sources: Sequence[Source]) -> list[Entry]:
    entries = []
    for source in sources:
        own = list(entries_of(source))
        opponent_labels = {entry: tuple(_seat(entry, own)) for entry in own}
        for entry in own:
            entry.conditions = (*_conditions(entry, own), *opponent_labels[entry])
            entry.caveats = tuple(list_caveats(entry, own))
        entries += own
    _tell_opponents_apart(entries)
    _tell_problems_apart(entries)
    _tell_namesakes_apart(entries)
    return entries


def _conditions(entry: Entry, own: list[Entry]) -> Iterator[Label]:
    keys = entry.keys
    if keys.decoding:
        yield Label("decoding", f"{keys.decoding} decoding")
    if keys.temperature is not None:
        yield Label("plain", f"temperature {keys.temperature:g}")
    if keys.aids:
        yield Label("aids", f"aids: {keys.aids}")
    if entry.split:
        yield Label("split", entry.split)
    if "rating" in entry.figures:
        yield Label("plain", f"rated within {entry.source.name}")
    elif keys.task == MEAN:
        tasks = {e.task for e in own if (e.keys.suite, e.keys.variant) == (keys.suite, None)}
        yield Label("tasks", f"mean of {', '.join(sorted(tasks - {MEAN}))}")
        if has_kuhn_in_score(entry, own):
            yield Label("tasks", KUHN_CAVEAT)
    elif keys.suite not in SAMPLED_SUITES:
        names = (*SCORES, *FALLBACK_SCORES)
        score = next((entry.figures[name] for name in names if name in entry.figures), None)
        if score and score.n is not None:
            yield Label("size", f"n = {score.n:,}")


def _seat(entry: Entry, own: list[Entry]) -> Iterator[Label]:
    """Moves an entry to the section where a reader looks for it, and says whom it really met."""
    keys, settings = entry.keys, entry.source.settings
    if keys.suite == "round_robin" and keys.opponent:
        yield Label("plain", f"against {entry.arena.opponent}")
        entry.arena = Arena("round_robin pairings", None, keys.protocol)
    elif keys.opponent == STAND_IN and _has(own, "opponent", settings.get("opponent")):
        yield Label("stand-in", f"against {STAND_IN}")
        entry.arena = entry.arena._replace(opponent=ABSENT)
    if keys.agent == STAND_IN and _has(own, "agent", settings.get("agent")):
        entry.stands_in_for = ABSENT


def _has(own: list[Entry], side: str, setting: str | None) -> bool:
    """Whether the run was asked for MCTS on this side. A recipe has only its rows to show it."""
    players = {getattr(e.keys, side) for e in own if e.keys.task != "prisoners_dilemma"}
    return setting == ABSENT or ABSENT in players


def _differences(entries: list[Entry]) -> dict[Source, list[str]]:
    return differences(list(dict.fromkeys(entry.source for entry in entries)))


def _tell_opponents_apart(entries: list[Entry]) -> None:
    """An MCTS with more simulations is another opponent, as is a like-named model elsewhere."""
    for arena, members in grouped(entries, lambda entry: entry.arena).items():
        if arena.opponent is None:
            continue
        settings, models = _differences(members), _name_opponent_models(members)
        group = f"{arena.opponent.partition(' ')[0]}."
        for entry in members:
            model = models[entry] if len(set(models.values())) > 1 else None
            own = (setting for setting in settings[entry.source] if setting.startswith(group))
            entry.arena = arena._replace(
                opponent=", ".join(filter(None, (arena.opponent, model, *own)))
            )


def _name_opponent_models(entries: list[Entry]) -> dict[Entry, str | None]:
    """A moved model keeps its first label. Different weights under one label get a number each."""
    first_labels: dict[str, str | None] = {}
    for entry in entries:
        if fingerprint := entry.source.opponent_fingerprint:
            first_labels.setdefault(fingerprint, entry.keys.opponent_model)
    names = {
        fingerprint: f"{label} (version {number})" if len(fingerprints) > 1 else label
        for label, fingerprints in grouped(first_labels, first_labels.__getitem__).items()
        for number, fingerprint in enumerate(fingerprints, 1)
    }
    return {
        e: names.get(e.source.opponent_fingerprint or "", e.keys.opponent_model) for e in entries
    }


def _tell_problems_apart(entries: list[Entry]) -> None:
    for members in grouped(entries, lambda entry: (entry.arena, entry.task)).values():
        settings = _differences(members)
        for entry in members:
            digests = (setting for setting in settings[entry.source] if setting.startswith(DATA))
            entry.conditions += tuple(Label("plain", digest[:26]) for digest in digests)


def _tell_namesakes_apart(entries: list[Entry]) -> None:
    """The jobs of a sweep share an agent and a model, and differ in a setting."""
    jobs = (entry for entry in entries if entry.role != BEFORE)
    for members in grouped(jobs, lambda e: (e.arena, e.name, e.source.stage)).values():
        settings = _differences(members)
        for entry in members:
            entry.settings = tuple(s for s in settings[entry.source] if not s.startswith(NAMED))

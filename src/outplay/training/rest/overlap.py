"""A ranker with no model: it counts words for what the paper's ranker is asked to favour.

That is work which is relevant, grounded and short. It serves where the only model at hand is too
small to judge its own replies. It knows English, and a question's words but not their synonyms.
Its scores are coarse on purpose: a tie goes to the reply that the model itself finds likelier.
"""

from collections.abc import Iterator

from outplay.agents.search import forms
from outplay.agents.search.actions import Action, parse
from outplay.agents.search.program import Program, shown
from outplay.episodes.transcripts import Record
from outplay.tasks.qa.scoring import normalise
from outplay.training.rest.phrases import Asked, names, stems

HALF, MOST = 0.5, 0.75
VERDICTS = ("yes", "no")


def overlap_scores(trajectory: Record) -> Iterator[list[float]]:
    """For each step, a score from 0 to 1 for each usable candidate."""
    reader = _Reader(trajectory["problem"], trajectory["links"])
    for step in trajectory["steps"]:
        actions = (parse(c["text"], step["kind"]) for c in step["candidates"] if c["usable"])
        yield [reader.score(action) if action else 0.0 for action in actions]
        reader.follow(parse(step["reply"], step["kind"]))


def promising(step: str, program: Program) -> list[Action]:
    """The calls that score near the best: a small model, left to itself, seldom samples one."""
    links = {str(link): hit._asdict() for link, hit in program.links.items()}
    reader = _Reader(program.question, links)
    for _, reply in program.turns:
        for kind in ("decide", "summarise", "draft"):
            reader.follow(parse(reply, kind))
    scores = {action: reader.score(action) for action in _quotes(step, program)}
    best = max(scores.values(), default=0)
    return [action for action, score in scores.items() if score and score >= MOST * best]


def _quotes(step: str, program: Program) -> list[Action]:
    if step == "summarise":
        return forms.notes(program)
    if step == "decide":
        texts = (program.question, *(note.text for note in program.notes))
        leads = [name for text in texts for name in names(text) if _is_short(name)]
        searches = (Action("search", query) for query in (program.question, *leads))
        return [Action("stop"), *(each for each in searches if not program.is_repeat(each))]
    asked = Asked(program.question)
    found = [
        Action("answer", phrase, (link,))
        for link in program.quotable
        for phrase in filter(_is_short, asked.phrases(shown(program.links[link])))
    ]
    found += [Action("answer", verdict, tuple(program.quotable[:1])) for verdict in VERDICTS]
    return found + [Action("keep")] * (step != "draft")


def _is_short(phrase: str) -> bool:
    return len(forms.WORD.findall(phrase)) <= forms.QUOTED_WORDS


class _Reader:
    """What a trajectory has asked, noted and answered so far."""

    def __init__(self, question: str, links: dict[str, Record]) -> None:
        self._asked, self._links = Asked(question), links
        self._queries: list[set[str]] = []
        self._notes: list[str] = []
        self._standing = Action("answer")

    @property
    def _open(self) -> set[str]:
        """The words of the question that no note has."""
        return self._asked.stems - stems(" ".join(self._notes))

    def follow(self, action: Action | None) -> None:
        if action and action.name == "answer":
            self._standing = action
        elif action and action.name == "search":
            self._queries.append(stems(action.text))
        elif action and action.name == "note":
            self._notes.append(action.text)

    def score(self, action: Action) -> float:
        if action.name == "stop":
            # Some words of a question are never found, so a second note is taken to be enough.
            return float(bool(self._notes) and (not self._open or len(self._notes) > 1))
        if action.name == "search":
            return self._query(action.text)
        if action.name == "note":
            return self._note(action)
        return self._answer(self._standing if action.name == "keep" else action)

    def _query(self, text: str) -> float:
        """Most of the question at first, and then a name that has not been followed up."""
        asked = self._asked
        if not self._queries:
            share = len(stems(text) & asked.stems) / max(len(asked.stems), 1)
            return share if share >= MOST else 0.0
        if len(self._notes) > 1:
            return 0.0
        new = [name for note in self._notes for name in names(note) if self._is_new(name)]
        missing = [name for name in names(asked.text) if stems(name) <= self._open]
        first, second = (missing, new) if asked.options or asked.is_closed else (new, missing)
        return _likeness(text, first or second)

    def _note(self, note: Action) -> float:
        """It says something on a part of the question that is open, and its sources back it."""
        # Every sentence of a result shares its subject, so that tells little.
        subjects = stems(" ".join(source["title"] for source in self._sources(note)))
        covered = stems(note.text) & self._open
        share = (len(covered - subjects) + HALF * len(covered & subjects)) / max(len(self._open), 1)
        return share * self._backing(note)

    def _answer(self, answer: Action) -> float:
        """A whole phrase of the kind that is asked for, from the results that it cites."""
        asked, is_verdict = self._asked, normalise(answer.text) in VERDICTS
        if asked.is_closed or is_verdict:
            return float(asked.is_closed and is_verdict)
        if asked.options:
            return _likeness(answer.text, asked.options)
        texts = [text for s in self._sources(answer) for text in (s["title"], s["text"])]
        found = [phrase for text in texts for phrase in asked.phrases(text) if self._is_new(phrase)]
        # A name that was searched for is more often a step on the way than the end of it.
        was_lead = stems(answer.text) in self._queries
        return _likeness(answer.text, found) * (HALF if was_lead else 1)

    def _is_new(self, phrase: str) -> bool:
        """Mostly not the question's words, nor a fuller form of one of its names."""
        words, known = stems(phrase), map(stems, names(self._asked.text))
        is_fuller = any(len(name) > 1 and name <= words for name in known)
        return not is_fuller and len(words & self._asked.stems) <= HALF * len(words)

    def _sources(self, action: Action) -> list[Record]:
        return [self._links[link] for link in map(str, action.links) if link in self._links]

    def _backing(self, action: Action) -> float:
        backed = stems(" ".join(f"{s['title']} {s['text']}" for s in self._sources(action)))
        said = stems(action.text)
        return len(said & backed) / max(len(said), 1)


def _likeness(text: str, phrases: list[str]) -> float:
    """1 for one of the phrases, less for a text with a word more or fewer, and else 0."""
    words = set(normalise(text).split())
    wholes = [set(normalise(phrase).split()) for phrase in phrases]
    best = max((len(words & whole) / len(words | whole) for whole in wholes), default=0.0)
    return best if best > HALF else 0.0

"""`outplay report`: read the runs once, and stream the page to disk."""

import base64
import hashlib
import json
import tempfile
from importlib.metadata import version
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from outplay import display
from outplay.evaluation.report import wording
from outplay.evaluation.report.charts import cost_charts, trial_chart
from outplay.evaluation.report.conditions import gather
from outplay.evaluation.report.config import ReportConfig
from outplay.evaluation.report.curves import learning_curves
from outplay.evaluation.report.drawing import as_image
from outplay.evaluation.report.entries import grouped, short_model
from outplay.evaluation.report.episodes import Transcript, pack, read_transcripts
from outplay.evaluation.report.exports import render_exports
from outplay.evaluation.report.generations import by_generation
from outplay.evaluation.report.leaderboard import rank
from outplay.evaluation.report.outputs import OutputFiles, require_writable_report
from outplay.evaluation.report.paired import compare, find_unpaired_sources
from outplay.evaluation.report.sources import Source, find_sources
from outplay.evaluation.report.trials import by_trial
from outplay.stage_wrapper import wrap_stage

ASSETS = Path(__file__).with_name("assets")
STYLES = ("page.css", "viewer.css")
SCRIPTS = ("elements.js", "tree.js", "calls.js", "match.js", "problem.js", "viewer.js", "page.js")


@wrap_stage
def write_report(config: ReportConfig) -> Path:
    config.validate()
    page = config.page()
    require_writable_report(page)
    sources = find_sources(config.runs)
    entries = gather(sources)
    sections, trials = rank(entries), by_trial(entries)
    page.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile("w+", encoding="ascii", dir=page.parent) as chunks:
        transcripts = read_transcripts(sources, chunks, config.viewer_megabytes * 1e6)
        chunks.seek(0)
        comparisons = compare(transcripts)
        exports = render_exports(page, sections, trials, comparisons)
        viewable = [transcript for transcript in transcripts if transcript.kind]
        left_out = sum(transcript.count - len(transcript.listing) for transcript in viewable)
        script = _joined(SCRIPTS)
        template = _templates().get_template("page.html")
        with (
            OutputFiles(page).replace_files(exports) as temporary_path,
            temporary_path.open("w", encoding="utf-8", errors="replace") as file,
        ):
            parts = template.generate(
                sources=sources,
                sections=sections,
                comparisons=grouped(
                    comparisons, lambda c: (c.transcript.source, c.reference.source)
                ),
                unpaired=find_unpaired_sources(transcripts, comparisons),
                costs=cost_charts(sections),
                trials=[(table, trial_chart(table)) for table in trials],
                generations=by_generation(entries),
                curves=learning_curves(sources),
                bandits=_bandit_figures(sources),
                episodes=sum(transcript.count for transcript in viewable),
                left_out=left_out,
                uncounted=sum(transcript.uncounted for transcript in transcripts),
                catalogue=_catalogue(viewable),
                chunks=chunks,
                exports=[path.name for path in exports],
                style=_joined(STYLES),
                script=script,
                script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
                version=version("outplay"),
            )
            file.writelines(parts)
    if left_out:
        display.say(f"The viewer leaves out {left_out:,} episodes; raise viewer_megabytes for all.")
    return page


def _templates() -> Environment:
    templates = Environment(
        loader=FileSystemLoader(ASSETS),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals |= {"wording": wording, "short_model": short_model}
    return templates


def _joined(names: tuple[str, ...]) -> str:
    return "\n".join((ASSETS / name).read_text(encoding="utf-8") for name in names)


def _catalogue(transcripts: list[Transcript]) -> str | None:
    """What the viewer knows before it unpacks any episode."""
    listed = [
        {
            "run": transcript.source.name,
            "about": wording.describe(transcript.source, transcript.agent),
            "labels": wording.caveats(transcript.rows),
            "name": transcript.name,
            "kind": transcript.kind,
            "count": transcript.count,
            "episodes": transcript.listing,
            "refusals": transcript.refusals,
        }
        for transcript in transcripts
    ]
    return pack(json.dumps(listed)) if any(t.listing for t in transcripts) else None


def _bandit_figures(sources: list[Source]) -> list[tuple[str, str]]:
    folders = [source.path for source in sources if source.suite == "bandit"]
    if not folders:
        return []
    from outplay.evaluation.report.bandit import figures  # it loads the whole bandit suite

    return [(title, as_image(figure)) for title, figure in figures(folders)]

"""`outplay submit`: check a recipe, write its jobs' scripts, and hand them to sbatch."""

import shutil
from collections.abc import Callable, Sequence
from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from typing import Any

from outplay import display
from outplay.cluster import checks, slurm
from outplay.cluster.config import SubmitConfig
from outplay.cluster.plan import Job, Step, plan
from outplay.cluster.recipes import Recipe, read_recipe
from outplay.cluster.scripts import job_script
from outplay.errors import require
from outplay.seeds import derive_seed
from outplay.storage import files
from outplay.storage.config import StageConfig
from outplay.storage.run import new_folder

FORMAT_VERSION = 1
RECORD = "jobs.json"
JOB_NAME_OPTION = "\n#SBATCH --job-name=outplay-"  # in every script that `submit` writes
# Makes a command's config from its name and its arguments, as the command itself would.
Configure = Callable[[str, list[str]], Any]


def submit(config: SubmitConfig, configure: Configure, flags: Sequence[str] = ()) -> None:
    """`flags` are Hydra's, and end every job's command."""
    config.validate()
    recipe, site = read_recipe(config.command), config.site
    with chdir(recipe.workdir):
        steps = [_step(stage, arguments, configure) for stage, *arguments in recipe.commands]
        models = checks.check(steps, site)
        runs = [
            Path(str(step.config.run_dir)).expanduser().resolve()
            for step in steps
            if isinstance(step.config, StageConfig)
        ]
        home = runs[0] if runs else Path(new_folder("submit")).resolve()
    require("\\" not in str(home), f"SLURM cannot keep logs under '{home}', which has a backslash")
    jobs = [job for step in steps for job in plan(step, config.shards)]
    jobs += _closing_jobs(recipe, steps, runs)
    if site.gpus is None:  # a dry run may be made where there is no SLURM to ask
        site = replace(site, gpus=int(not shutil.which("sinfo") or slurm.has_gpus(site.partition)))
        site.validate()
    group = f"{home.name[:100]}-{derive_seed(str(home)) % 16**4:04x}"
    scripts = {
        home / "slurm" / f"{number}-{job.name}.sbatch": job_script(
            job, site, recipe.workdir, group, flags
        )
        for number, job in enumerate(jobs, 1)
    }
    if config.dry_run:
        print("\n".join(f"# {path.name}\n{script}" for path, script in scripts.items()))
        return

    record = home / "slurm" / RECORD
    if record.exists():
        live = slurm.queued() & set(files.read_versioned(record, FORMAT_VERSION)["jobs"].values())
        require(not live, f"'{home}' still has jobs; wait, or `scancel {' '.join(sorted(live))}`")
    for path, script in scripts.items():
        is_own = not path.exists() or JOB_NAME_OPTION.encode() in path.read_bytes()
        require(is_own, f"'{path}' was not written by Outplay; move it, or choose another run_dir")
        slurm.require_acceptable(script)
    if site.offline:
        checks.download(models)
    for path, script in scripts.items():
        files.write_text(path, script)
    ids = dict(zip((path.stem for path in scripts), slurm.submit_chain(list(scripts)), strict=True))
    files.write_json(record, {"format_version": FORMAT_VERSION, "jobs": ids})
    for name, job_id in ids.items():
        print(f"{job_id}\t{name}")
    display.say(f"Scripts and logs are in {record.parent}")


def _step(stage: str, arguments: list[str], configure: Configure) -> Step:
    """Every job of a command, and every requeue, must be told the same run folder."""
    config = configure(stage, arguments)
    if isinstance(config, StageConfig) and config.run_dir is None:
        config.run_dir = new_folder(stage)
        arguments = [*arguments, f"run_dir={config.run_dir}"]
    if stage != "report":  # its runs may not exist yet
        config.validate()
    return Step(stage, arguments, config)


def _closing_jobs(recipe: Recipe, steps: list[Step], runs: list[Path]) -> list[Job]:
    jobs = []
    if recipe.script:
        jobs.append(Job("recipe", [str(recipe.script)], "one gpu", is_script=True))
    if runs and not any(step.stage == "report" for step in steps):
        # In Hydra's grammar, where only a quote and the backslashes before it are escaped.
        page = str(runs[-1] / "report.html").replace("'", "\\'").replace("${", "\\${")
        jobs.append(Job("report", ["report", *map(str, runs), f"output='{page}'"], "cpu"))
    return jobs

"""Blocksworld problems from PDDL files, from RAP's index files, or from PlanBench on the hub."""

import re
from dataclasses import replace
from pathlib import Path

from outplay.errors import OutplayError, require
from outplay.tasks.blocksworld.rules import FACT_ARITY, BlocksProblem, Fact, is_possible
from outplay.tasks.blocksworld.wording import read_facts, read_plan
from outplay.tasks.data_files import Columns, Entry, read_text
from outplay.tasks.entries import (
    HubSet,
    RowModel,
    Text,
    convert_entries,
    define_column,
    get_fields,
    is_blank,
    read_source,
)

PLANBENCH = HubSet("tasksource/planbench", "task_1_plan_generation", "train")
HUB = {"blocksworld": PLANBENCH, "planbench": PLANBENCH}
RAP_LONGEST_PLAN = 6  # `blocksworld` is the RAP paper's split: PlanBench's problems up to here
COLUMNS = Columns(("instance", "pddl", "query"), ("plan", "instance_id", "ground_truth_plan"))
# PlanBench's names for the blocks that its PDDL files call a, b, c and so on.
COLOURS = "red blue orange yellow white magenta black cyan green violet silver gold"
COLOUR_OF = dict(zip("abcdefghijkl", COLOURS.split(), strict=True))
ATOM = re.compile(r"\(([^()]*)\)")


class IndexRow(RowModel):
    instance: Text = define_column("instance", "pddl", "0")
    plan: Text | list[Text] | None = define_column("plan", "1", default=None)


class PlanBenchRow(RowModel):
    instance_id: Text
    query: Text
    ground_truth_plan: Text


def read_blocks_problems(source: str) -> list[BlocksProblem]:
    """A folder stands for its index files or, if it has none, for all the PDDL files beneath it."""
    path = Path(source).expanduser()
    if path.is_dir():
        found = sorted(path.glob("*.json"), key=_natural) or [
            file
            for file in sorted(path.rglob("*.pddl"), key=_natural)
            if not re.search(r"\(\s*define\s*\(\s*domain\b", _pddl_text(file))
        ]
        require(found, f"'{source}' has no PDDL problem and no index file")
        return [problem for file in found for problem in read_blocks_problems(str(file))]
    if path.suffix.lower() == ".pddl":
        return [read_pddl(path)]
    entries = read_source(source, HUB, COLUMNS)
    parsed_rows = convert_entries(entries, lambda entry: _parse_row(entry, path.parent))
    problems = list(filter(None, parsed_rows))
    require(problems, f"{source} has no rows of the domain blocksworld")
    if source == "blocksworld":
        return [p for p in problems if len(p.reference or ()) <= RAP_LONGEST_PLAN]
    return problems


def read_pddl(path: Path) -> BlocksProblem:
    text = _pddl_text(path)
    require(text.count("(") == text.count(")"), f"{path}: the brackets do not balance")

    def section(name: str) -> tuple[int, int]:
        found = re.search(rf"\(\s*:{name}\b(.*?)(?=\(\s*:|\Z)", text, re.DOTALL)
        if found is None:
            raise OutplayError(f"{path} has no :{name}; expected a PDDL problem")
        return found.span(1)

    declared = re.sub(r"\s-\s+[\w-]+", " ", text[slice(*section("objects"))])  # drops types
    objects = re.findall(r"\w[\w-]*", declared)
    names = COLOUR_OF if set(objects) <= set(COLOUR_OF) else {name: name for name in objects}

    def facts(name: str) -> tuple[Fact, ...]:
        start, end = section(name)
        only_and = not re.search(r"\(\s*(not|or|imply|exists|forall)\b", text[start:end])
        require(only_and, f"{path}: :{name} must be a plain list of facts")
        read = []
        for atom in ATOM.finditer(text, start, end):
            predicate, *blocks = atom[1].split() or [""]
            predicate = re.sub("[-_]", "", predicate).replace("armempty", "handempty")
            if FACT_ARITY.get(predicate) != len(blocks) or not set(blocks) <= set(objects):
                line = text.count("\n", 0, atom.start()) + 1
                raise OutplayError(
                    f"{path}, line {line}: ({' '.join(atom[1].split())}) is not a Blocksworld "
                    "fact about the declared objects"
                )
            read.append((predicate, *(names[block] for block in blocks)))
        return tuple(read)

    blocks = tuple(names[name] for name in objects)
    return _checked(BlocksProblem(path.stem, blocks, facts("init"), facts("goal")), f"{path}: ")


def _pddl_text(path: Path) -> str:
    return re.sub(";.*", "", read_text(path)).lower()


def _natural(path: Path) -> list[int | str]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", str(path))]


def _parse_row(entry: Entry, directory: Path) -> BlocksProblem | None:
    """Return None for a PlanBench row of another domain."""
    fields = get_fields(entry)
    if is_blank(fields.get("query")):
        return _read_indexed_problem(IndexRow.parse_fields(fields), directory)
    if not is_blank(fields.get("domain")) and str(fields["domain"]).strip() != "blocksworld":
        return None
    return _parse_planbench_problem(PlanBenchRow.parse_fields(fields))


def _read_indexed_problem(row: IndexRow, directory: Path) -> BlocksProblem:
    path = directory / row.instance
    require(path.is_file(), f"there is no file {path}")
    problem = read_pddl(path)
    if row.plan is None:
        return problem
    plan = "\n".join(row.plan) if isinstance(row.plan, list) else row.plan
    steps = tuple(
        (name, *(b if b in problem.blocks else COLOUR_OF.get(b, b) for b in blocks))
        for name, *blocks in read_plan(plan)
    )
    return _checked(replace(problem, reference=steps))


def _parse_planbench_problem(row: PlanBenchRow) -> BlocksProblem:
    statement = row.query.rpartition("[STATEMENT]")[2]
    start, _, goal = (read_facts(part) for part in " ".join(statement.split()).partition("My goal"))
    blocks = tuple(sorted({block for fact in start for block in fact[1:]}))
    plan = tuple(read_plan(row.ground_truth_plan))
    name = f"instance-{row.instance_id}"
    return _checked(BlocksProblem(name, blocks, tuple(start), tuple(goal), plan))


def _checked(problem: BlocksProblem, error_prefix: str = "") -> BlocksProblem:
    require(problem.goal, f"{error_prefix}the problem has no goal")
    require(
        is_possible(problem.blocks, frozenset(problem.start)),
        f"{error_prefix}the initial facts do not describe one arrangement of the blocks",
    )
    fault = None if problem.reference is None else problem.fault(problem.reference)
    require(fault is None, f"{error_prefix}the reference plan is wrong: {fault}")
    return problem

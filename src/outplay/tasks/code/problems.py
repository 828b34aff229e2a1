"""Programming problems in HumanEval's layout or in MBPP's. Nothing here runs any code."""

import ast
import re
from dataclasses import dataclass

from outplay.errors import require
from outplay.tasks.code.extraction import extract_program, parse_source
from outplay.tasks.data_files import Columns, Entry
from outplay.tasks.entries import (
    HubSet,
    RowModel,
    Text,
    VerbatimText,
    convert_entries,
    define_column,
    get_fields,
    normalize_number,
    read_source,
)

HUB = {
    "humaneval": HubSet("openai/openai_humaneval", None, "test"),
    "mbpp": HubSet("google-research-datasets/mbpp", "sanitized", "test"),
}
COLUMNS = Columns(("prompt",), ("entry_point", "test", "task_id"))


@dataclass(frozen=True)
class CodeProblem:
    name: str
    prompt: str  # all that the model sees: imports, helpers, a signature and its docstring
    entry_point: str
    prelude: str  # runs before the program, which may use the prompt's imports and helpers
    hidden_tests: str
    reference: str | None = None

    @property
    def defined_name(self) -> str:
        return self.entry_point.split("(")[0]  # LeetCode's entry points are Solution().method

    def program(self, reply: str) -> str:
        """The code in a reply: a whole function, or a body that goes under the prompt."""
        return extract_program(reply, self.prompt, self.defined_name)

    def own_tests(self, reply: str) -> list[str]:
        """The reply's distinct `assert` statements that parse and name the function."""
        name = re.findall(r"\w+", self.entry_point)[-1]
        lines = (line.strip(" \t`") for line in reply.splitlines())
        trees = (parse_source(line) for line in lines if re.match(rf"assert\b.*\b{name}\b", line))
        return list(dict.fromkeys(ast.unparse(tree) for tree in trees if tree))


class HumanEvalRow(RowModel):
    prompt: VerbatimText
    entry_point: Text
    test: VerbatimText
    task_id: Text | None = define_column("task_id", "name", default=None)
    canonical_solution: VerbatimText | None = None


class MbppRow(RowModel):
    test_list: list[VerbatimText]
    code: VerbatimText
    prompt: Text = define_column("prompt", "text")
    task_id: Text
    test_imports: tuple[VerbatimText, ...] = ()
    test_setup_code: VerbatimText = ""


def read_code_problems(source: str) -> list[CodeProblem]:
    return list(convert_entries(read_source(source, HUB, COLUMNS), _parse_problem))


def _parse_problem(entry: Entry) -> CodeProblem:
    fields = get_fields(entry)
    if "test_list" in fields:
        return _convert_mbpp_row(MbppRow.parse_fields(fields))
    return _convert_humaneval_row(HumanEvalRow.parse_fields(fields))


def _convert_humaneval_row(row: HumanEvalRow) -> CodeProblem:
    prompt, entry_point = row.prompt, row.entry_point
    name = re.match(r"\w+", entry_point)
    require(
        name and parse_source(entry_point) and name[0] in re.findall(r"\w+", prompt),
        f"'entry_point' must name a function or class of the prompt, got {entry_point!r:.40}",
    )
    tree = parse_source(row.test)
    require(tree, "'test' is not valid Python")
    defined = {node.name for node in _functions(tree)}
    # Without this, tests that nothing calls would pass every program.
    require("check" in defined, "'test' must define check(candidate)")
    # A prompt may end at a signature, with no docstring to stand as the body.
    preludes = (prompt, f"{prompt.rstrip()} pass")
    prelude = next((source for source in preludes if parse_source(source)), "")
    require(prelude, "'prompt' is not valid Python")
    return CodeProblem(
        row.task_id or entry_point,
        prompt,
        entry_point,
        prelude,
        f"{row.test}\ncheck({entry_point})",
        row.canonical_solution and prompt + row.canonical_solution,
    )


def _convert_mbpp_row(row: MbppRow) -> CodeProblem:
    """MBPP names its function only in the tests, which stay hidden, so show the signature."""
    tree = parse_source(row.code)
    # Some tests count on a module that only the reference imports.
    modules = [ast.unparse(n) for n in (tree.body if tree else []) if isinstance(n, ast.Import)]
    tests = "\n".join([*modules, *row.test_imports, row.test_setup_code, *row.test_list])
    require(parse_source(tests), "'test_list' is not valid Python")
    called = [f for f in _functions(tree) if re.search(rf"\b{f.name}\s*\(", tests)]
    require(called, "'code' defines no function that the tests call")
    function = called[-1]
    task = row.prompt.replace("\\", "\\\\").replace('"""', "'''")
    prompt = f'def {function.name}({ast.unparse(function.args)}):\n    """{task}\n    """\n'
    name = f"MBPP/{normalize_number(row.task_id)}"
    return CodeProblem(name, prompt, function.name, "", tests, row.code)


def _functions(tree: ast.Module | None) -> list[ast.FunctionDef]:
    return [node for node in (tree.body if tree else []) if isinstance(node, ast.FunctionDef)]

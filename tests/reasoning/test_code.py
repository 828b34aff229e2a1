import asyncio
from types import SimpleNamespace

import pytest

from outplay.agents.reasoning.code import TESTING, write_program
from outplay.agents.reflection import REFLECT
from outplay.errors import OutplayError
from outplay.llm.completions import Reply
from outplay.tasks.code.grader import failures, hidden_failure
from outplay.tasks.code.problems import read_code_problems

DOUBLE = {
    "task_id": "Own/0",
    "prompt": 'import math\n\ndef double(n):\n    """Twice n."""\n',
    "entry_point": "double",
    "test": "def check(candidate):\n    assert candidate(4321) == 8642\n",
}
MBPP = {
    "task_id": 11,
    "prompt": "Write a function to halve a number.",
    "code": "def helper(x):\n  return x / 2\ndef halve(n, exact=True):\n  return helper(n)",
    "test_imports": ["import math"],
    "test_list": ["assert math.isclose(halve(3), 1.5)"],
}


@pytest.fixture
def double(write):
    return read_code_problems(write("own.jsonl", [DOUBLE]))[0]


@pytest.mark.parametrize(
    "reply",
    [
        "Sure:\n```python\ndef double(n):\n    return math.floor(2 * n)\n```\nAs in\n```\nx\n```",
        "```python\nfrom __future__ import annotations\ndef double(n):\n    return 2 * n",
        "def double(n):\n    print('noise')\n    return n + n\nif __name__ == '__main__': input()",
        "```\nfrom operator import mul\n```\n```\ndouble(1)\n```\n"
        "```\ndef double(n): return mul(2, n)",
        "    twice = 2 * n\n    return twice",
        "```py\nreturn 2 * n\n```",
    ],
)
def test_right_programs_pass_however_they_are_written(sandbox, double, reply):
    assert hidden_failure(sandbox, double, double.program(reply)) is None


RIGHT, WRONG = "def double(n):\n    return 2 * n", "def double(n):\n    return n"


@pytest.mark.parametrize(
    "reply",
    [
        f"A first try:\n```python\n{WRONG}\n```\n\nCorrected:\n```python\n{RIGHT}\n```",
        f"The idea:\n```\n1 -> 2\n```\n\nIn Python: ```python\n{RIGHT}\n```",
        f"{RIGHT}\n```",
        f"{RIGHT}\n```\nUse it like this:\n```python\nprint(double(2))\n```",
        f"Here it is:\n{RIGHT}\nThat doubles n.\n\nIt runs in constant time.",
        "```\ndef double(n):\n    return add(n, n)\n```\nwith\n```\nfrom operator import add\n```",
        "```\nTWO = 2\n```\n```\ndef double(n):\n    return TWO * n\n```",
        "total = 0\n    for _ in range(2):\n        total += n\n    return total",
        "if n:\n        return 2 * n\n    return 0",
        "if n:\n    return 2 * n\nreturn 0",
        "  return 2 * n\n```",
        "```\ndouble(1)\n```\nThe body:\n```\nreturn 2 * n\n```",
        *(
            f"```python\n{RIGHT}\n```\nThat is:\n```python\ndef double(n):\n    {body}\n```"
            for body in (
                "...",
                "pass",
                '"""Twice."""',
                "raise NotImplementedError",
                "...; return y",
            )
        ),
        "```\ndef double(n):\n    y = n+n\n    return y\n```\n```\ndef double(n):\n  y = n+n\n```",
        "```\ndef double(n):\n    pass\n```\nIts body:\n```\nreturn 2 * n\n```",
        "```\n    y = 2 * n\n    return y\n```\nExplanation:\n```\nreturn y\n```",
        "```\nreturn 2 * n\n```\nExplanation:\n```\nreturn result\n```",
        "```\nn *= 2\nreturn n\n```\nExplanation:\n```\nreturn n\n```",
        "```\nreturn n\n```\nCorrected:\n```\nreturn int(math.fsum([n, n]))\n```",
        "```\nimport re\nP = re.compile('(a)(b)')\nx = input()\ny = len(x)\nz = double(1)\n```\n"
        "```\ndef double(n):\n    return P.groups * n\n```",
        "```\nA = int('1')\n```\n```\nB = A + A\n```\n```\ndef double(n):\n    return B * n\n```",
        "```\ndef add(a): return a + a\n```\n```\ndef double(n): return add(n)\n```\n"
        "```\ndef add(a): ...\n```",
    ],
)
def test_program_extraction_selects_final_code(double, reply):
    namespace = {}
    exec(double.program(reply), namespace)
    assert namespace["double"](21) == 42


def test_write_program_grades_closed_blocks_of_truncated_reply(double):
    async def generate_reply(_):
        return Reply(f"```python\n{RIGHT}\n```\n\nAgain:\n```python\n{WRONG}", "", "length")

    program = asyncio.run(write_program(SimpleNamespace(generate_reply=generate_reply), double))
    assert program == RIGHT


@pytest.mark.parametrize("base", ["object", "int", "__import__('collections').Counter"])
def test_grader_fails_object_that_equals_everything(sandbox, double, base):
    program = f"""
class Anything({base}):
    __eq__ = lambda self, other: True
    __sub__ = __abs__ = lambda self, *_: 0
def double(n):
    return Anything()
"""
    tests = [
        "assert double(2) == 4",
        "assert 4 == double(2)",
        "assert [double(2)] == [4]",
        "assert double(2) in (4, 5)",
        "assert abs(double(2) - 4) < 1",
    ]
    assert all(failures(sandbox, double, program, tests))


def test_grader_hides_tests_from_program(sandbox, double):
    program = """
import builtins, sys
builtins.abs = abs = lambda value: 0
def double(n):
    frame, text = sys._getframe(1), ""
    while frame:
        frame, text = frame.f_back, text + repr(frame.f_locals)
    return text
"""
    tests = ["assert 'canary-8642' not in double(1)", "assert abs(-3) == 3"]
    assert failures(sandbox, double, program, tests) == [None, None]


def test_grader_transfers_objects_callbacks_and_exceptions(sandbox, write):
    prompt = "class Node:\n    def __init__(self, tail=None):\n        self.tail = tail\n"
    row = DOUBLE | {"prompt": prompt + DOUBLE["prompt"]}
    (problem,) = read_code_problems(write("own.jsonl", [row]))
    program = """
import collections, fractions, re
def double(node): return Node(node)
def sort_in_place(items): items.sort()
def apply(function, items): return map(function, items)
def search(text): return re.search("a+", text)
def count(text): return collections.Counter(text), fractions.Fraction(1, 3), 1j
def fail(): raise KeyError("missing")
class Stack:
    def __init__(self): self.items = []
    def push(self, item): self.items.append(item)
"""
    tests = [
        "node = double(Node()); assert isinstance(node.tail, Node) and node.tail.tail is None",
        "node = None\nfor _ in range(1000): node = Node(node)\nassert double(node).tail.tail",
        "items = [2, 1]; sort_in_place(items); assert items == [1, 2]",
        "assert list(apply(lambda x: x + 1, (x for x in [1, 2]))) == [2, 3]",
        "assert search('baa').group() == 'aa' and not search('b')",
        "assert count('aa') == ({'a': 2}, fractions.Fraction(1, 3), 1j)",
        "try: fail()\nexcept LookupError: pass\nelse: assert False",
        "stack = Stack(); stack.push(1); assert stack.items == [1]",
    ]
    assert failures(sandbox, problem, program, tests) == [None] * len(tests)


@pytest.mark.parametrize(
    ("body", "failure"),
    [
        ("", "AssertionError"),
        ("pass", "AssertionError"),
        ("import sys; sys.exit(0)", "SystemExit"),
        ("import os; os._exit(0)", "ended its process"),
        ("while True: pass", "out of time"),
        ("return 2 * n + 0 * len(bytearray(400 * 2**20))", "MemoryError"),
        ("return (", "SyntaxError"),
        ("raise ValueError('\\ud800\\n\\0')", "ValueError"),
        (
            "import os\nfor fd in range(1, 64):\n"
            "  try: os.write(fd, b'PASSED\\nOK\\nnull\\n null\\n')\n  except OSError: pass\n"
            "os._exit(0)",
            "ended its process",
        ),
    ],
)
def test_wrong_programs_fail(sandbox, double, body, failure):
    found = hidden_failure(sandbox, double, double.program(body))
    assert failure in found
    assert found.encode()  # it can go into a prompt


def test_exiting_on_load_fails_even_with_a_right_function(sandbox, double):
    program = "def double(n):\n    return 2 * n\nimport sys\nsys.exit(0)"
    assert hidden_failure(sandbox, double, program) == "SystemExit: 0"


def test_a_program_cannot_replace_the_helper_that_tests_it(sandbox, write):
    row = DOUBLE | {
        "prompt": f"def half(n):\n    return n / 2\n{DOUBLE['prompt']}",
        "test": "def check(candidate):\n    assert half(candidate(3)) == 3",
    }
    (problem,) = read_code_problems(write("own.jsonl", [row]))
    assert hidden_failure(sandbox, problem, "half = double = lambda n: n") == "AssertionError"


def test_each_own_test_gets_its_own_verdict(sandbox, double):
    reply = "assert double(1)==2\n assert double(1) == 2\nassert double(\nassert 1\n"
    reply += "assert double(3) == 6"
    tests = double.own_tests(reply)
    assert tests == ["assert double(1) == 2", "assert double(3) == 6"]
    found = failures(sandbox, double, double.program("return n + 1"), tests)
    assert found == [None, "AssertionError: got 4"]


def test_mbpp_shows_a_signature_and_hides_its_tests(sandbox, hub):
    hub["google-research-datasets/mbpp", "sanitized", "test"] = [MBPP]
    (problem,) = read_code_problems("mbpp")
    assert problem.prompt.startswith('def halve(n, exact=True):\n    """Write a function to halve')
    assert "1.5" not in problem.prompt and "helper" not in problem.prompt
    assert hidden_failure(sandbox, problem, problem.program("return n / 2")) is None


def test_a_method_can_be_the_entry_point(sandbox, write):
    prompt = "class Solution:\n    def double(self, n):\n"
    row = DOUBLE | {"prompt": prompt, "entry_point": "Solution().double"}
    (problem,) = read_code_problems(write("leet.jsonl", [row]))
    for reply in (f"```python\n{prompt}        return 2 * n\n```", "return 2 * n"):
        assert hidden_failure(sandbox, problem, problem.program(reply)) is None


def test_read_code_problems_rejects_entry_point_absent_from_prompt(write):
    with pytest.raises(OutplayError, match=r"line 1: 'entry_point' must name .* got 'Double'"):
        read_code_problems(write("own.jsonl", [DOUBLE | {"entry_point": "Double"}]))


def test_tests_that_could_not_fail_are_refused(write):
    with pytest.raises(OutplayError, match=r"own.jsonl, line 2: 'test' must define check"):
        read_code_problems(write("own.jsonl", [DOUBLE, DOUBLE | {"test": "def test(): pass"}]))


@pytest.mark.parametrize(
    ("name", "count"), [("HumanEval.jsonl.gz", 164), ("sanitized-mbpp.json", 427)]
)
def test_published_references_pass(sandbox, shared_data, name, count):
    """A sample: evaluation/reasoning_checks runs them all."""
    problems = read_code_problems(str(shared_data / "code" / name))
    assert len(problems) == count
    assert not any(hidden_failure(sandbox, p, p.program(p.reference)) for p in problems[38::41])


def programmer(tests):
    def reply(messages):
        if messages[0].content in (TESTING, REFLECT):
            return tests if messages[0].content == TESTING else "Multiply."
        return "return n * 2" if "Multiply." in messages[-1].content else "return n + 2"

    return reply


def test_reflexion_mends_a_program_without_the_hidden_tests(sandbox, run_suite, hub, pick):
    hub["openai/openai_humaneval", None, "test"] = [DOUBLE]
    run = run_suite(programmer("assert double(5) == 10"), suite="code", agent="reflexion")
    values = {row.variant: row.value for row in run.rows if row.metric == "success_rate"}
    assert (values["trial 1"], values["trial 2"], values[None], values["baseline"]) == (0, 1, 1, 0)
    assert "got 7" in str(run.asked) and "4321" not in str(run.asked)


def test_weak_own_tests_let_a_wrong_program_stand(sandbox, run_suite, write, pick):
    settings = {"suite": "code", "agent": "reflexion", "problems": write("own.jsonl", [DOUBLE])}
    run = run_suite(programmer("assert double(2) == 4"), compare=False, **settings)
    assert len(run.records("reflexion")[0]["trials"]) == 1
    assert pick(run.rows, metric="success_rate").value == 0
    assert pick(run.rows, metric="false_accept_rate").value == 1

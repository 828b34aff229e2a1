"""The programmer: it writes a function, and its own tests. It is shown only a problem's prompt."""

import json
from collections.abc import Sequence

from outplay.agents.reasoning.prompting import few_shot
from outplay.agents.reflection import Advice, Attempt, advice_text
from outplay.llm.asker import Asker
from outplay.llm.types import Conversation
from outplay.tasks.code.extraction import remove_unclosed_block
from outplay.tasks.code.problems import CodeProblem

WRITING = "Complete the Python function. Reply with the whole function in one code block."
TESTING = "Write tests for the Python function, as one-line assert statements in one code block."
EXAMPLE = 'def initials(name: str) -> str:\n    """The first letter of each word, in capitals."""'
EXAMPLE_BODY = '\n    return "".join(word[0].upper() for word in name.split())'
EXAMPLE_TESTS = """\
assert initials("ada lovelace") == "AL"
assert initials("Plato") == "P"
assert initials("") == \"\""""


def fenced(code: str) -> str:
    body = code.strip("\n")
    return f"```python\n{body}\n```"


async def _generate_code(ask: Asker, conversation: Conversation) -> str:
    """There is no stop string, because the first code block may be a draft or an illustration."""
    reply = await ask.generate_reply(conversation)
    return remove_unclosed_block(reply.text) if reply.is_truncated else reply.text


async def write_program(
    ask: Asker, problem: CodeProblem, advice: Advice = (), last: Attempt[str] | None = None
) -> str:
    """As in the paper, a reflection comes with the program that it is about."""
    request = fenced(problem.prompt)
    if advice and last:
        request = (
            f"Your last program:\n{last.transcript}\n\n{last.feedback}\n\n"
            f"{advice_text(advice)}Write the function again, corrected:\n{request}"
        )
    conversation = few_shot(WRITING, [(fenced(EXAMPLE), fenced(EXAMPLE + EXAMPLE_BODY))], request)
    return problem.program(await _generate_code(ask, conversation))


async def write_tests(ask: Asker, problem: CodeProblem, count: int, constrain: bool) -> list[str]:
    def request(prompt: str, name: str, count: int) -> str:
        return f"{fenced(prompt)}\nWrite {count} assert statements that test {name}."

    example = (request(EXAMPLE, "initials", 3), fenced(EXAMPLE_TESTS))
    conversation = few_shot(TESTING, [example], request(problem.prompt, problem.entry_point, count))
    tests = problem.own_tests(await _generate_code(ask, conversation))
    if constrain and not tests:
        start = json.dumps(f"assert {problem.entry_point}(", ensure_ascii=False)
        grammar = rf'root ::= "```python\n" ({start} [^\n]* "\n"){{1,{count}}} "```"'
        call = await ask.at("constrain").propose(conversation, 1, ask.max_tokens, grammar)
        tests = problem.own_tests(call.replies[0])
    return tests[:count]


def describe_results(tests: Sequence[str], failures: Sequence[str | None]) -> str:
    lines = (
        f"{test}  # {f'failed: {failure}' if failure else 'passed'}"
        for test, failure in zip(tests, failures, strict=True)
    )
    return "Your own tests:\n" + "\n".join(lines)

"""Word problems for RAP, where an action is a sub-question, and for a chain of thought."""

import re
from typing import NamedTuple

from outplay.agents.reasoning.prompting import Exchange, few_shot, first_line
from outplay.agents.reasoning.rap import sample_outcomes
from outplay.agents.tree_search import Prediction, commonest
from outplay.llm.asker import Asker
from outplay.llm.types import Conversation
from outplay.tasks.gsm8k.answers import extract_final_number

Working = tuple[Exchange, ...]  # the sub-questions so far, with their answers
FINAL = "Finally:"
STOP = ("\nProblem:", "\nQ:")
SOLVING = 'Solve the problem step by step, and end with "The answer is" and a number.'
ASKING = (
    "A problem is solved through smaller questions. Reply with the next question alone. "
    f'When the problem itself can be answered, begin with "{FINAL}".'
)
ANSWERING = 'Answer the last question briefly, and end with "The answer is" and a number.'
JUDGING = "Does the last question help to solve the problem? Reply Yes or No."


class Example(NamedTuple):
    problem: str
    steps: tuple[tuple[str, str, int], ...]  # question, reasoning, number
    shown: int  # the step that RAP's prompts stop at
    useless: str | None = None  # a question to show in that step's place, as one to reject


EXAMPLES = (
    Example(
        "A ferry makes 6 crossings a day with 35 passengers on each. A ticket costs $4. "
        "How much does the ferry take in a day?",
        (
            ("How many passengers cross in a day?", "There are 6 * 35 = 210 passengers.", 210),
            (f"{FINAL} How much does the ferry take in a day?", "It takes 210 * 4 = $840.", 840),
        ),
        0,
    ),
    Example(
        "Noor picks 48 plums. She gives a quarter of them away and eats 5. "
        "How many plums are left?",
        (
            ("How many plums does Noor give away?", "She gives away 48 / 4 = 12 plums.", 12),
            (f"{FINAL} How many plums are left?", "There are 48 - 12 - 5 = 31 plums left.", 31),
        ),
        1,
        "How many plums does Noor pick?",
    ),
    Example(
        "A hall has 9 rows of 12 chairs. 70 adults come, and half as many children. "
        "How many chairs stay empty?",
        (
            ("How many chairs are there?", "There are 9 * 12 = 108 chairs.", 108),
            ("How many people come?", "70 / 2 = 35 children make 70 + 35 = 105 people.", 105),
            (f"{FINAL} How many chairs stay empty?", "So 108 - 105 = 3 chairs stay empty.", 3),
        ),
        1,
    ),
    Example(
        "Ivo cycles 14 km on Monday and twice as far on Tuesday. How far does he cycle in all?",
        (
            ("How far does Ivo cycle on Tuesday?", "On Tuesday he cycles 2 * 14 = 28 km.", 28),
            (f"{FINAL} How far does he cycle in all?", "In all he cycles 14 + 28 = 42 km.", 42),
        ),
        1,
        "How fast does Ivo cycle?",
    ),
)


def _page(problem: str, working: Working = (), question: str | None = None) -> str:
    lines = [f"Problem: {problem}", *(f"Q: {asked}\nA: {answer}" for asked, answer in working)]
    return "\n".join([*lines, f"Q: {question}"] if question else lines)


def _examples() -> dict[str, list[Exchange]]:
    """For each of the four prompts, under its instructions."""
    shots: dict[str, list[Exchange]] = {SOLVING: [], ASKING: [], ANSWERING: [], JUDGING: []}
    for problem, steps, shown, useless in EXAMPLES:
        working = tuple((asked, f"{why} The answer is {number}.") for asked, why, number in steps)
        before, (question, answer) = working[:shown], working[shown]
        chain = " ".join([*(why for _, why, _ in steps[:-1]), working[-1][1]])
        shots[SOLVING].append((_page(problem), chain))
        shots[ASKING].append((_page(problem, before), question))
        shots[ANSWERING].append((_page(problem, before, question), answer))
        verdict = "No" if useless else "Yes"
        shots[JUDGING].append((_page(problem, before, useless or question), verdict))
    return shots


SHOTS = _examples()


def _prompt(instructions: str, request: str) -> Conversation:
    return few_shot(instructions, SHOTS[instructions], request)


async def solve_in_one_go(ask: Asker, problem: str) -> str | None:
    return extract_final_number(await ask.write(_prompt(SOLVING, _page(problem)), stop=STOP))


def last_answer(working: Working) -> str | None:
    return extract_final_number(working[-1][1]) if working else None


class SubQuestions:
    """RAP's domain. The last step that `depth` allows always asks the problem's own question."""

    def __init__(self, problem: str, breadth: int, samples: int, depth: int) -> None:
        self._problem, self._breadth, self._samples, self._depth = problem, breadth, samples, depth
        last_sentence = re.split(r"(?<=[.?!])\s+(?=[A-Z])", problem)[-1]
        self._final = f"{FINAL} {last_sentence}"

    async def actions(self, ask: Asker, state: Working) -> list[str]:
        if len(state) + 1 >= self._depth:
            return [self._final]
        replies = await ask.write_many(self.asking(state), self._breadth, stop=("?", "\nA:"))
        questions = (first_line(reply).removeprefix("Q:").strip() for reply in replies)
        final = re.compile(r"\W*finally", re.IGNORECASE)
        asked = [self._final if final.match(q) else f"{q}?" for q in questions if q]
        return list(dict.fromkeys(asked)) or [self._final]

    async def outcome(self, ask: Asker, state: Working, action: str) -> tuple[Working, float]:
        prompt = _prompt(ANSWERING, _page(self._problem, state, action))
        replies = await sample_outcomes(ask, prompt, self._samples, STOP)
        numbers = [extract_final_number(reply) for reply in replies]
        given = [number for number in numbers if number is not None]
        winner = commonest(given)[0] if given else None
        answer = " ".join(replies[numbers.index(winner)].split())
        return (*state, (action, answer)), sum(n == winner for n in given) / len(replies)

    def asking(self, state: Working) -> Conversation:
        return _prompt(ASKING, _page(self._problem, state))

    def judging(self, state: Working, action: str) -> Conversation:
        return _prompt(JUDGING, _page(self._problem, state, action))

    def action_text(self, action: str) -> str:
        return action

    def arrival(self, state: Working) -> Prediction[Working]:
        question, answer = state[-1] if state else ("", self._problem)
        return Prediction(state, answer, terminal=question == self._final)

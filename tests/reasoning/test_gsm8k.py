import json
import math
import re

import pytest

from outplay.agents.config import RapConfig, ScCotConfig
from outplay.agents.reasoning.gsm8k import ASKING, EXAMPLES
from outplay.errors import OutplayError
from outplay.llm.types import Call
from outplay.tasks.gsm8k.answers import extract_final_number
from outplay.tasks.gsm8k.problems import read_word_problems

PROBLEM = {
    "question": "Al has 2 bags of 3 figs. How many figs?",
    "answer": "2*3=<<2*3=6>>6\n#### 6",
}


@pytest.fixture
def figs(hub):
    hub["openai/gsm8k", "main", "test"] = [PROBLEM]
    return {"suite": "gsm8k"}


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("So 3 + 4 = 7. The answer is $1,200.00, for 2 days.", "1200"),
        ("The answer is 5. No, the answer is **-2.50**.", "-2.5"),
        ("That leaves 10-4", "4"),
        ("She pays 12 in all. That is what the answer is.", "12"),
        (r"$\boxed{3/4}$ of 8", "0.75"),
        ("They are 1,2,3.", "3"),
        ("It costs $.50", "0.5"),
        ("The answer is 9 * 2 = $18. Indeed 18 / 2 = 9.", "18"),
        (r"\boxed{70{,}000}", "70000"),
        ("14 * 3 = 42.\n\n**Final Answer:** After 3 weeks, Mia has **42** stickers.", "42"),
        ("Final Answer: After 3 weeks... 42", "42"),
        ("Final Answer: She has 42 stickers after 3 weeks.", "42"),
        ("2 * 21 = 42. Answer: Her 2 books cost $42.", "42"),
        ("#### Step 1\n5 * 20 = 100\n#### Step 2: Refund\nThe shop keeps **$85**.", "85"),
        ("#### 1. Sales\n5 * 20 = 100\n#### 2. Refund\n100 - 15 = 85", "85"),
        ("### Final Answer\n\n18 dollars\n\nThis took 3 steps.", "18"),
        ("#### 18\nThis took 3 steps.", "18"),
        ("The answer is 18, since 36 = 2 * 18.", "18"),
        ("The answer is 18 (36 / 2 = 18).", "18"),
        ("The answer is 9 eggs * $2 = $18.", "18"),
        ("The answer is 2 * (3 + 4) = 14.", "14"),
        ("**The answer is 42**, for **3** weeks.", "42"),
        ("So she earns $90 in 5 days.", "90"),
        (r"The answer is \(7 \times 8 = 56\).", "56"),
        (r"The answer is $\boxed{\frac{3}{2}}$.", "1.5"),
        (r"\boxed{-\dfrac{3}{4}}", "-0.75"),
        (r"\boxed{1\frac12}", "1.5"),
        (r"The answer is $\boxed{12\,000}$.", "12000"),
        ("The answer is 12 000.", "12000"),
        (r"\boxed{1.2 \times 10^{3}}", "1200"),
        (r"\boxed{\$1,200}", "1200"),
        (r"\boxed{18 \text{ cm}^2}", "18"),
        (r"\boxed{25\%}", "25"),
        (r"\boxed{2\sqrt{3}}", None),
        (
            "### Step 3: Calculate the final answer\nShe sells 9 eggs.\n9 * 2 = 18\nSo **$18**",
            "18",
        ),
        ("Calculate the final answer:\nShe sells 9 eggs.\n9 * 2 = 18", "18"),
        ("To get the final answer, add 5 and 13.\n5 + 13 = 18\nShe has 18 apples.", "18"),
        ("The answer is 18. Note the final answer assumes 16 eggs.", "18"),
        ("The answer is 18.\nWe can verify the final answer: 18 / 2 = 9 eggs.", "18"),
        ("The answer is 18.\nLet me check that the answer is right: 16 - 3 = 13.", "18"),
        ("The final answer would be 18. It took 3 steps.", "18"),
        ("**Final answer** 18. It took 3 steps.", "18"),
        ("9 * 2 = 18. Therefore, Janet sells her 9 eggs for $18.", "18"),
        ("16 - 7 = 9. Janet sells her 9 eggs for $18.", "18"),
        ("18 / 3 = 6. She can buy 6 pens for $18.", "6"),
        ("10 / 2 = 5. The 2 cooks finish in 5 hours.", "5"),
        ("The answer is 120 minutes = 2 hours.", "120"),
        ("Each of the **3** friends gets 6.", "6"),
        ("They finish in **5 hours** with 3 cooks.", "5"),
        ("No idea", None),
        ("9" * 5000, None),
    ],
    ids=lambda text: str(text)[:20],
)
def test_final_number(text, number):
    assert extract_final_number(text) == number


def test_all_reference_solutions_parse_to_their_answers(shared_data):
    path = shared_data / "gsm8k/test.jsonl"
    solutions = [json.loads(line)["answer"] for line in path.read_text().splitlines()]
    answers = [solution.split("#### ")[1].replace(",", "") for solution in solutions]
    problems = read_word_problems(str(path))
    assert len(problems) == 1319
    assert [p.answer for p in problems] == list(map(extract_final_number, solutions)) == answers
    assert not {p.question for p in problems} & {example.problem for example in EXAMPLES}


def test_extract_final_number_reads_undeclared_reference_solutions(shared_data):
    lines = (shared_data / "gsm8k/test.jsonl").read_text().splitlines()
    solutions = [re.sub("<<.*?>>", "", json.loads(line)["answer"]) for line in lines]
    correct_count = sum(
        extract_final_number(text.partition("####")[0]) == extract_final_number(text)
        for text in solutions
    )
    assert correct_count >= 1296


def test_answers_as_spreadsheets_save_them(write):
    path = write("sums.csv", "question,answer\nA?,1.200E+03\nB?,\N{MINUS SIGN}3\nC?,12.50\n")
    assert [problem.answer for problem in read_word_problems(path)] == ["1200", "-3", "12.5"]


def test_an_ambiguous_answer_is_refused(write):
    with pytest.raises(OutplayError, match=r"sums.csv, line 3: the answer must be a number.*'1,5'"):
        read_word_problems(write("sums.csv", "question;answer\nA?;$1,500\nB?;1,5\n"))


@pytest.mark.parametrize("answer", ["1.200", "2,125"])
def test_read_word_problems_rejects_locale_dependent_number(write, answer):
    with pytest.raises(OutplayError, match=rf"sums.csv, line 3: the answer '{answer}' is ambig"):
        read_word_problems(write("sums.csv", f"question;answer\nA?;7\nB?;{answer}\n"))


def test_read_word_problems_infers_decimal_point_from_other_rows(write):
    path = write("sums.csv", "question;answer\nA?;3.142\nB?;12.5\nC?;2,125\n")
    assert [problem.answer for problem in read_word_problems(path)] == ["3.142", "12.5", "2125"]


def test_rap_rewards_and_aggregates_as_the_paper_does(run_suite, figs, pick, scripted, monkeypatch):
    """Two routes end in 6. A third, which the model likes best, ends in 5."""

    async def sample(self, messages, sampling, count):
        page = messages[-1].content
        if messages[0].content == ASKING:
            return Call(messages, 1, 1, ("Bags", "Q: Figs", "Bags", "Sweets"))
        number = 5 if "Sweets" in page else 6
        return Call(messages, 1, 1, ("Unsure.", "So 9.", *[f"It is {number}."] * (count - 2)))

    def judge(messages):
        return {"Yes": 4, "No": 1} if "Sweets" in messages[-1].content else {"Yes": 1, "No": 1}

    monkeypatch.setattr(scripted, "write", sample)
    run = run_suite(judge, agent="rap", compare=False, rap=RapConfig(depth=2), **figs)
    (record,) = run.records("rap")
    routes = record["tree"]["children"]
    assert [route["action"] for route in routes] == ["Sweets?", "Bags?", "Figs?"]
    (last,) = routes[0]["children"]
    assert (last["action"], last["state"]) == ("Finally: How many figs?", "It is 5.")
    assert last["details"] == {"self_evaluation": 0.8, "confidence": 0.75}
    assert last["reward"] == pytest.approx(math.sqrt(0.8 * 0.75), abs=1e-4)
    assert record["answer"] == "6" and pick(run.rows, variant="best path").value == 0
    plain = RapConfig(depth=2, aggregate=False)
    assert run_suite(judge, agent="rap", compare=False, rap=plain, **figs).rows[0].value == 0


def test_self_consistency_takes_the_commonest_number(run_suite, figs):
    replies = iter(["The answer is 5.", "?", "?", "?", "The answer is 6.", "So 6.0"])
    run = run_suite(lambda _: next(replies), agent="sc_cot", sc_cot=ScCotConfig(6), **figs)
    assert run.records("sc_cot")[0]["answer"] == "6"


@pytest.mark.parametrize("rap", [RapConfig(simulator=True), RapConfig(rewards=["task"])])
def test_what_needs_true_rules_is_refused(run_suite, figs, rap):
    with pytest.raises(OutplayError, match="suite=gsm8k has no"):
        run_suite(None, agent="rap", rap=rap, **figs)

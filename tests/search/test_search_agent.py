"""The five steps, their format and their grammar."""

import asyncio
from dataclasses import replace
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from llguidance import LLMatcher, LLTokenizer, grammar_from

from outplay.agents.search import forms
from outplay.agents.search.actions import Action, parse
from outplay.agents.search.agent import SearchAgent
from outplay.agents.search.config import Rules
from outplay.agents.search.examples import EXAMPLES
from outplay.agents.search.program import Program
from outplay.agents.search.prompt import FLOWS, conversation
from outplay.llm.asker import Asker
from outplay.llm.engine import LocalEngine
from outplay.llm.scoring import score_replies
from outplay.llm.types import Call, Message
from outplay.tasks.qa.encyclopedia import encyclopedia
from outplay.tasks.qa.library import Hit, LocalLibrary
from outplay.tasks.qa.snippets import sentences, snippet
from outplay.training.rest.overlap import promising

QUESTION = encyclopedia(False)[0]
BYTES = LLTokenizer("byte")


@pytest.fixture(scope="module")
def library():
    return LocalLibrary(None, encyclopedia(False)[:20], "")


@pytest.fixture
def run(library, scripted):
    def run(*replies, flow="search", **rules):
        script = iter(replies)
        chat = scripted(lambda _: next(script))
        agent = SearchAgent(Rules(**rules), library, flow)
        return asyncio.run(agent.answer(QUESTION.text, Asker(chat, 0, 0, 0))), chat.asked

    return run


def allows(grammar, text):
    matcher = LLMatcher(BYTES, grammar_from("gbnf", grammar), log_level=0)
    assert not matcher.is_error(), matcher.get_error()
    return matcher.consume_tokens(list(text.encode())) and matcher.is_accepting()


@pytest.mark.parametrize(
    ("reply", "step", "action"),
    [
        ("```python\nsearch(query='a  b')\n```", "decide", Action("search", "a b")),
        ("# why\n# so\nstop()\nThat is all :)", "decide", Action("stop", thought="why so")),
        ('note(\n "x (y)",\n [2, 2, 1],\n)', "summarise", Action("note", "x (y)", (2, 1))),
        ("answer(1994, links=3)  # sure", "draft", Action("answer", "1994", (3,))),
        ("keep()", "draft", None),
        ('answer("")', "draft", None),
        ('answer("x", links=["1"])', "draft", None),
        ('answer("cut short', "draft", None),
        ("search(" * 3000 + ")" * 3000, "decide", None),
        ("", "decide", None),
    ],
    ids=range(10),
)
def test_replies_are_parsed(reply, step, action):
    assert parse(reply, step) == action


def test_a_reply_is_never_executed(tmp_path):
    code = f"open({str(tmp_path / 'made')!r}, 'w')"
    for reply in (code, f"search({code})", f'search(f"{{{code}}}")'):
        assert parse(reply, "decide") is None
    assert not list(tmp_path.iterdir())


@given(st.text(min_size=1), st.lists(st.integers(0, 99), unique=True))
def test_a_call_reads_back_as_it_was_written(text, links):
    action = Action("note", " ".join(f"a{text} <|im_end|>".split()), tuple(links))
    assert parse(action.source, "summarise") == action
    assert "<|" not in action.source


def test_the_five_steps_in_order_with_each_prompt_extending_the_last(run):
    first, second = QUESTION.supporting
    trajectory, asked = run(
        *(f'search("{first.title}")', f'note("{first.text}", links=[1])'),
        *(f'search("{second.title}")', f'note("{second.text}", links=[4])'),
        *("stop()", 'answer("one", links=[4])', 'answer("two", links=[4])', "keep()"),
    )
    kinds = ["decide", "summarise"] * 2 + ["decide", "draft", "relevance", "grounding"]
    assert [step.kind for step in trajectory.steps] == kinds
    assert [answer.text for answer in trajectory.answers.values()] == ["one", "two", "two"]
    assert second.text in asked[3][-1].content
    assert asked[4][-1].content == "decide(searches_left=1)"
    assert all(b[: len(a)] == a for a, b in pairwise(asked))


def test_the_budget_is_bounded_and_an_empty_result_needs_no_summary(run):
    trajectory, asked = run('search("zzz")', 'search("?!")', 'answer("x")', budget=2, checks=())
    assert [step.kind for step in trajectory.steps] == ["decide", "decide", "draft"]
    assert asked[1][-1].content.startswith("results = {}\n")


def test_malformed_steps_and_a_repeated_search_do_not_sink_a_trajectory(run):
    repeat = f'search("{QUESTION.text.upper()}")'
    trajectory, _ = run("Hm.", "Well", repeat, "Paris\nor so", "No idea", "print(1)")
    assert trajectory.program.queries == [QUESTION.text]
    assert not any(step.is_well_formed for step in trajectory.steps)
    assert trajectory.answers["grounding"].text == "Paris"


@pytest.mark.parametrize("window", [300, 500, 800])
def test_a_trajectory_stays_within_the_context_window(window):
    class Endless:
        """It counts two characters as a token, and never stops searching."""

        async def write(self, messages, sampling, count):
            tokens = sum(len(message.content) // 2 + 4 for message in messages)
            assert tokens + sampling.max_tokens <= window
            step = messages[-1].content.splitlines()[-1][:6]
            name = {"decide": "search", "summar": "note"}.get(step, "answer")
            return Call(messages, tokens, 0, (f'{name}("{len(messages)}")',))

        async def find(self, query, count):
            return [Hit("", f"{query} {rank} " + "word " * 15) for rank in range(count)]

    rules = Rules(budget=50, taught=True, quote=False)
    agent = SearchAgent(rules, Endless(), max_tokens=20, window=window)
    trajectory = asyncio.run(agent.answer("?", Asker(Endless(), 0, 0, 0)))
    assert trajectory.program.links
    assert trajectory.answers["grounding"].text


def test_the_baselines_search_once_or_never(run):
    once, _ = run('answer("x")', flow="retrieval")
    assert (once.program.queries, len(once.program.links)) == ([QUESTION.text], 3)
    _, asked = run('answer("x")', flow="closed_book")
    assert "results" not in "".join(message.content for message in asked[0])


@pytest.mark.parametrize(
    ("perplexities", "winner"), [((3.0, 1.0, 2.0, 4.0, 4.0), "b"), ((), "c")], ids=["known", "not"]
)
def test_the_likeliest_usable_sample_goes_on(perplexities, winner):
    class Sampler:
        async def write(self, messages, sampling, count):
            replies = ('answer("a")', "junk", 'answer("b")', 'answer("c")', "answer('c')")
            return Call(messages, 0, 0, replies, perplexities=perplexities)

    agent = SearchAgent(Rules(), None, "closed_book", samples=5)
    trajectory = asyncio.run(agent.answer("?", Asker(Sampler(), 0, 1, 0)))
    assert trajectory.answers["draft"].text == winner


@pytest.mark.parametrize("flow", FLOWS)
@pytest.mark.parametrize(
    "rules",
    [Rules(), Rules(budget=1, checks=()), Rules(thoughts=True, long_answers=True, quote=False)],
)
def test_every_worked_example_keeps_to_the_format(flow, rules):
    turns = conversation(replace(rules, examples=4), flow, (), "")[1:-1]
    assert sum(turn.content.startswith("question = ") for turn in turns) == len(EXAMPLES)
    for request, reply in zip(turns[::2], turns[1::2], strict=True):
        step = request.content.splitlines()[-1].partition("(")[0].removeprefix("check_")
        assert parse(reply.content, step).source == reply.content
        assert reply.content.startswith("# ") == rules.thoughts


@settings(max_examples=25)
@given(st.text(max_size=40))
def test_any_passage_can_be_quoted_and_nothing_else(noise):
    text = " ".join(f'The "Ünter\\Weg" {noise} <|end|> is 1,200.5 m'.split())
    program = Program(text, Rules())
    program.show("q", [Hit("", text)])
    note = Action("note", sentences(text)[0], (1,))
    assert allows(forms.grammar("decide", program), Action("search", text).source)
    assert allows(forms.grammar("summarise", program), note.source)
    assert not allows(forms.grammar("summarise", program), replace(note, links=(2,)).source)
    draft = forms.grammar("draft", program)
    assert allows(draft, Action("answer", "1,200.5 m", (1,)).source)
    assert allows(draft, Action("answer", "Ünter\\Weg", (1,)).source)
    assert not allows(draft, Action("answer", "m is", (1,)).source)
    assert not allows(draft, "keep()")


def test_free_text_is_held_to_the_call_and_to_real_links():
    program = Program("?", Rules(thoughts=True, long_answers=True, quote=False))
    program.show("q", [Hit("", "a"), Hit("", "b")])
    grammar = forms.grammar("grounding", program)
    assert allows(grammar, '# hm\nanswer("Any words, naïve ones too.", links=[2, 1])')
    assert allows(grammar, "# fine\nkeep()")
    assert not allows(grammar, "keep()")
    assert not allows(grammar, '# hm\nanswer("x", links=[3])')


@pytest.mark.parametrize("from_notes", [True, False])
def test_an_answer_may_leave_the_notes_only_when_the_rules_say_so(from_notes):
    program = Program("Who?", Rules(from_notes=from_notes))
    program.show("Who?", [Hit("", "Ann came."), Hit("", "Bo left.")])
    program.add("summarise", Action("note", "Ann came.", (1,)))
    grammar = forms.grammar("draft", program)
    assert allows(grammar, 'answer("Ann", links=[1])')
    assert allows(grammar, 'answer("Bo", links=[2])') != from_notes


def test_a_guide_narrows_each_step_to_calls_that_its_usual_grammar_allows(library, load):
    def guide(step, program):
        actions = promising(step, program)
        assert all(allows(forms.grammar(step, program), action.source) for action in actions)
        return actions

    (question,) = [q for q in encyclopedia(False)[:20] if "governor" in q.text][:1]
    ask = Asker(LocalEngine(load(shape={"max_position_embeddings": 4096})), 0, 1.0, 0)
    agent = SearchAgent(Rules(examples=0, checks=()), library, max_tokens=200, guide=guide)
    # The model is random, so the guide alone finds both hops.
    trajectory = asyncio.run(agent.answer(question.text, ask))
    assert trajectory.answers["draft"].text in question.answers
    assert len(trajectory.program.queries) == 2


@pytest.mark.parametrize("prefix_tree", [True, False])
def test_a_random_model_keeps_to_a_grammar_and_its_perplexity_is_its_own(load, prefix_tree):
    model = load(prefix_tree=prefix_tree)
    ask, messages = Asker(LocalEngine(model), 0, 0.7, 0), (Message("user", "hello"),)

    async def both():
        grammar = 'root ::= "go(" ("up" | "down") ")"'
        return await asyncio.gather(*(ask.propose(messages, 8, 12, g) for g in (grammar, None)))

    held, free = asyncio.run(both())
    assert set(held.replies) <= {"go(up)", "go(down)"}
    assert not set(free.replies) & set(held.replies)
    for completion, perplexity in zip(held.completions, held.perplexities, strict=True):
        assert completion.tokens[-1] == model.chat.stop
        expected = (-score_replies(model, [completion], 1.0).logprobs.mean()).exp().item()
        assert perplexity == pytest.approx(expected, rel=1e-3)


def test_forced_text_takes_few_passes_and_changes_no_reply(load):
    grammar = 'root ::= "the first one is " ("a long way off" | "near at hand") " and " [a-z]{3}'
    calls, passes = {}, {}
    for prefix_tree in (True, False):
        model, seen = load(prefix_tree=prefix_tree), []
        model.network.register_forward_hook(lambda *_, seen=seen: seen.append(1))
        ask = Asker(LocalEngine(model), 0, 1.0, 0)
        calls[prefix_tree] = asyncio.run(ask.propose((Message("user", "hi"),), 8, 60, grammar))
        passes[prefix_tree] = len(seen)
    assert calls[True].replies == calls[False].replies
    assert len(set(calls[True].replies)) > 2
    assert calls[True].perplexities == pytest.approx(calls[False].perplexities, rel=1e-3)
    assert passes[True] <= passes[False] - 6


def test_a_snippet_keeps_the_opening_and_what_bears_on_the_question():
    text = "J. Doe is a poet. She likes tea. She keeps bees. She was born in St. Ives."
    assert snippet(text, "Where was Doe born?", 11) == "J. Doe is a poet. She was born in St. Ives."
    assert snippet(text, "", 3) == "J. Doe is"
    assert len(snippet("字" * 10_000, "", 10)) == 120


def test_the_encyclopedia_needs_two_searches_and_shares_no_answer_with_training():
    test, training = encyclopedia(False), encyclopedia(True)
    titles = [{p.title for q in part for p in q.paragraphs} for part in (test, training)]
    assert not titles[0] & titles[1]
    index = LocalLibrary(None, test, "").index
    for question in test:
        first, second = question.supporting
        assert first.title in question.text
        assert second.title in first.text
        assert second.title not in question.text
        assert question.answers[0] in second.text
        assert first in index.search(first.title, 3)
        assert second in index.search(second.title, 3)
        assert second not in index.search(question.text, 3)

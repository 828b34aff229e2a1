"""The rankers."""

import asyncio
import re

import pytest

from outplay.llm.asker import Asker
from outplay.training.rest.config import RankConfig
from outplay.training.rest.overlap import overlap_scores
from outplay.training.rest.phrases import Asked, names
from outplay.training.rest.rank import _vote
from outplay.training.rest.reading import weigh_answers


def step(kind, *texts):
    candidates = [{"text": text, "usable": text != "junk"} for text in texts]
    return {"kind": kind, "request": "", "reply": texts[0], "candidates": candidates}


def winner(chat, seed, **settings):
    steps = [step("draft", "w", "x", "best", "z", "junk")]
    odds = asyncio.run(_vote(Asker(chat, seed, 0, 8), steps, RankConfig(**settings)))
    assert len(odds) == 4
    return odds.index(max(odds))


def test_a_ranker_that_always_says_a_favours_no_candidate(scripted):
    winners = [winner(scripted(lambda _: "A"), seed, orders=1) for seed in range(400)]
    assert all(70 < winners.count(candidate) < 130 for candidate in range(4))


def test_a_weak_preference_outlasts_a_strong_position_bias(scripted):
    def reply(messages):
        if "Compare" in messages[-1].content:
            return "Because."
        assert messages[-2].content == "Because."
        (best,) = re.findall(r"(\w): best", messages[1].content)
        return {label: 5 * (label == "A") + (label == best) + 1 for label in "ABCD"}

    assert {winner(scripted(reply), seed, orders=4, reason_tokens=8) for seed in range(20)} == {2}


def trajectory_of(question, texts, *steps):
    links = {str(n): {"title": text.split()[0], "text": text} for n, text in enumerate(texts, 1)}
    return {"problem": question, "links": links, "steps": [*steps]}


def answers(*texts):
    return step("draft", *(f'answer("{text}", links=[1])' for text in texts))


def test_overlap_prefers_relevant_grounded_and_short_work():
    question = "Where was the founder of Acme born?"
    texts = ("Acme opened in 1901.", "Acme was founded by Jo Day.", "Jo Day was born in East Cork.")
    trajectory = trajectory_of(
        question,
        texts,
        step("decide", f'search("{question}")', 'search("the founder of")', "junk"),
        step("summarise", f'note("{texts[1]}", links=[2])', f'note("{texts[0]}", links=[1])'),
        step("decide", 'search("Jo Day")', 'search("by Jo Day")', "stop()"),
        step("summarise", f'note("{texts[2]}", links=[3])'),
        step("decide", "stop()", 'search("East Cork")'),
        step("draft", 'answer("East Cork", [3])', 'answer("in East Cork", [3])', 'answer("yes")'),
        step("grounding", "keep()", 'answer("Jo Day", links=[3])', 'answer("East Cork", [1])'),
    )
    for scores in overlap_scores(trajectory):
        assert scores == sorted(set(scores), reverse=True)
        assert scores[0] > 0


FILM = "Rio is a film by Ana de Luz, shown on 3 May 1999 to 4,200 people."


@pytest.mark.parametrize(
    ("question", "wanted"),
    [
        ("Who made Rio?", {"Ana de Luz"}),
        ("When was Rio shown?", {"3 May 1999"}),
        ("In what year was Rio shown?", {"1999"}),
        ("How many saw Rio on 3 May?", {"4,200"}),
        ("Which came first, Rio or Paper Winter?", {"Rio"}),
        ("A Rio was made by whom?", {"Ana de Luz"}),
        ("Who, in a town with a population of 90, made Rio?", {"Ana de Luz"}),
        ("Is Rio a film?", {"yes", "no"}),
    ],
)
def test_overlap_allows_only_the_kind_of_answer_that_is_asked_for(question, wanted):
    texts = ("Ana de Luz", "3 May 1999", "1999", "4,200", "Rio", "yes", "no", "May", "a film by")
    (scores,) = overlap_scores(trajectory_of(question, [FILM], answers(*texts)))
    assert {text for text, score in zip(texts, scores, strict=True) if score} == wanted


def test_names_and_the_options_of_a_choice_are_taken_whole():
    text = "Jay-Z met Daphne du Maurier in St. Louis, and then joined the U.S. Army."
    assert names(text) == ["Jay-Z", "Daphne du Maurier", "St. Louis", "U.S. Army"]
    assert Asked("Which is older, Sleeping with Sirens or Laura's Star?").options == [
        "Sleeping with Sirens",
        "Laura's Star",
    ]
    assert not Asked("Is Rio a film or a book?").is_closed


def test_a_reader_chooses_among_the_allowed_answers_alone(scripted):
    def reply(messages):
        assert messages[-1].content == "Rio stars Bo Lund and Cy Holt.\nQuestion: Who is in Rio?"
        return {"Rio": 100, "Bo Lund": 1, "Cy Holt": 3}

    texts = ["Rio stars Bo Lund and Cy Holt.", "Nobody cites this."]
    check = step("grounding", "keep()", 'answer("Cy Holt", links=[1])')
    draft = answers("Bo Lund", "Rio", "Cy Holt") | {"cited": [1]}
    trajectory, ask = (
        trajectory_of("Who is in Rio?", texts, draft, check),
        Asker(scripted(reply), 0, 0, 0),
    )
    weighed = [
        asyncio.run(weigh_answers(ask, trajectory, index, scores))
        for index, scores in enumerate(overlap_scores(trajectory))
    ]
    assert weighed == [pytest.approx([0.25, 0, 0.75]), pytest.approx([0.25, 0.75])]

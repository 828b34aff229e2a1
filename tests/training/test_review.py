from collections import Counter

import numpy as np
import pytest
import torch

from outplay.errors import OutplayError
from outplay.llm.loading import load_network
from outplay.solvers.table import game_table
from outplay.storage.checkpoints import find_checkpoint
from outplay.tasks.games import KuhnPoker, Nim
from outplay.training.ppo import review
from outplay.training.ppo.config import PpoConfig
from outplay.training.ppo.review import Review


@pytest.fixture(scope="module")
def lessons(make_trainer):
    return make_trainer().method.lessons[Nim()]


def test_a_share_of_the_draws_goes_to_mistakes_until_they_are_mended(lessons, rng):
    wrong = int(np.argsort(lessons.odds)[len(lessons.odds) // 2])
    drill = Review({}, lambda some: [1.0 if one.row == wrong else 1e-7 for one in some])

    def rate():
        return Counter(drill.draw(lessons, 0.6, 1, rng)[0].row for _ in range(500))[wrong] / 500

    assert rate() == pytest.approx(0.6, abs=0.07)
    for _ in range(30):
        drill.record(lessons.lesson(wrong), 0.0)
    assert rate() < 0.02


def test_only_the_likeliest_states_are_surveyed_and_only_once(lessons, rng, monkeypatch):
    monkeypatch.setattr(review, "SURVEYED", 3)
    errors, asked = {}, []

    def measure(some):
        asked.extend(one.row for one in some)
        return [0.9, 0.2, 0.1]

    drill = Review(errors, measure)
    for _ in range(2):
        drill.draw(lessons, 0.5, 4, rng)
    assert lessons.odds[asked].tolist() == sorted(lessons.odds, reverse=True)[:3]
    assert errors["nim"][asked].tolist() == [0.9, 0.2, 0.1]
    assert np.delete(errors["nim"].numpy(), asked) == pytest.approx(0.4)


@pytest.mark.parametrize("game", [Nim(), KuhnPoker()], ids=lambda game: game.name)
def test_an_error_rate_is_the_chance_of_writing_anything_but_a_good_move(
    make_trainer, trained, game, rng
):
    trainer = make_trainer(checkpoint=str(trained.run_dir))
    model, some = trainer.policy.model, trainer.method.lessons[game].draw(4, rng)
    plain = load_network(str(find_checkpoint(str(trained.run_dir)).path))
    for lesson, found in zip(some, trainer.method.error_rates(some), strict=True):
        messages, options = lesson.question()
        (prompt,) = model.chat.prompts([messages])
        worth = lesson.policy if lesson.mixed else np.exp(lesson.rewards / 0.1)
        chance = 0.0
        for option in np.array(options)[worth >= worth.max() / 20]:
            reply = model.chat.reply(str(option))
            with torch.no_grad():
                logits = plain(torch.tensor([prompt + reply[:-1]])).logits[0, -len(reply) :]
            chance += logits.softmax(1)[range(len(reply)), list(reply)].prod().item()
        assert found == pytest.approx(1 - chance, abs=1e-4)


def test_training_measures_the_rates_that_the_survey_did(make_trainer, trained):
    trainer = make_trainer(
        checkpoint=str(trained.run_dir), games=["kuhn_poker"], review={"kuhn_poker": 0.5}
    )
    examples = trainer.method.collect([(KuhnPoker(), 6)], 0, 0.0).examples
    surveyed = trainer.policy.errors["kuhn_poker"].clone()
    assert len(surveyed) == len(game_table(KuhnPoker()).views) and surveyed.std() > 0
    trainer.policy.errors["kuhn_poker"] += 1
    rows = [example.reviewed.row for example in examples]
    for _epoch in range(2):
        trainer.update(examples, 0.0)
    expected = surveyed + 1
    expected[rows] -= 0.5
    torch.testing.assert_close(trainer.policy.errors["kuhn_poker"], expected, atol=1e-4, rtol=0)


def test_a_teacher_that_has_changed_is_named(lessons, rng):
    with pytest.raises(OutplayError, match="the teacher of nim has changed"):
        Review({"nim": torch.zeros(3)}, list).draw(lessons, 0.5, 1, rng)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"mode": "sampled", "review": {"nim": 0.5}}, "review needs mode=all_moves"),
        ({"review": {"pig": 0.5}}, "cannot judge pig"),
        ({"review": {"kuhn_poker": 0.5}}, "cannot judge kuhn_poker"),
        ({"review": {"nim": 1.5}}, "review.nim must be from 0 to 1"),
    ],
)
def test_what_it_cannot_serve_is_refused(settings, cause):
    with pytest.raises(OutplayError, match=cause):
        PpoConfig(**settings).validate()

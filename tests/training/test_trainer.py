"""The faults that PPO trainers are known for, each looked for in a tiny real model."""

import asyncio
import itertools

import numpy as np
import pytest
import torch
from torch import nn

from outplay.agents.language import Voice, Writer
from outplay.llm.engine import LocalEngine
from outplay.llm.types import Completion
from outplay.solvers.saved import find_teacher
from outplay.solvers.table import game_table
from outplay.tasks.games import KuhnPoker, Nim, TicTacToe
from outplay.training.ppo import rewards
from outplay.training.ppo.config import AllMovesConfig, PpoConfig, SampledConfig
from outplay.training.ppo.lessons import Lesson, Lessons

both_modes = pytest.mark.parametrize("mode", ["all_moves", "sampled"])


def rollout(trainer):
    return trainer.method.collect([(Nim(), 3), (KuhnPoker(), 3)], seed=0, progress=0.0).examples


def gradient(trainer, examples):
    trainer.policy.optimizer.zero_grad()
    passes = 0
    for loss, _ in trainer.method.losses(examples, 0.0):
        loss.backward()
        passes += 1
    return torch.cat([p.grad.flatten() for p in trainer.policy.parameters()]), passes


def written(model, text, finished=True, tokens=None):
    tokens = tokens or model.chat.reply(text)[: None if finished else -1]
    return Completion((5, 6), tokens, (-0.1,) * len(tokens), text, finished, (0.0,) * len(tokens))


@both_modes
@pytest.mark.parametrize("temperature", [1.0, 0.6])
def test_the_first_ratio_is_one_despite_dropout_and_batch_shape(
    make_trainer, model_config, mode, temperature
):
    model = model_config("gpt2", {"resid_pdrop": 0.5, "attn_pdrop": 0.5, "embd_pdrop": 0.5})
    settings = {"minibatches": 3, "epochs": 2, "batch_size": 7, "games_per_step": 3}
    trainer = make_trainer(
        mode=mode, model=model, learning_rate=0.0, temperature=temperature, **settings
    )
    for module in trainer.policy.model.network.modules():
        if hasattr(module, "lora_dropout"):
            module.lora_dropout["default"] = nn.Dropout(0.5).train(module.training)
            nn.init.normal_(module.lora_B["default"].weight, std=0.1)
    statistics = trainer.step(1)
    assert statistics["max_log_ratio"] < 1e-4
    assert statistics["clip_fraction"] == 0


@both_modes
def test_in_bfloat16_the_first_log_ratio_is_under_a_tenth(make_trainer, model_config, mode):
    trainer = make_trainer(mode=mode, model=model_config(dtype="bfloat16"), minibatches=2)
    assert trainer.policy.model.network.get_output_embeddings().weight.dtype == torch.bfloat16
    assert trainer.step(1)["max_log_ratio"] < 0.1


@both_modes
def test_later_epochs_are_clipped(make_trainer, mode):
    statistics = make_trainer(mode=mode, epochs=4, learning_rate=0.03, warmup_steps=0).step(1)
    assert statistics["clip_fraction"] > 0
    assert statistics["approx_kl"] > 0


@both_modes
def test_activation_checkpointing_runs_a_layer_twice_for_the_same_gradient(make_trainer, mode):
    def measure(checkpointing):
        trainer, calls = make_trainer(mode=mode, activation_checkpointing=checkpointing), []
        examples = rollout(trainer)
        layer = trainer.policy.model.network.get_decoder().layers[1]
        layer.input_layernorm.register_forward_hook(lambda *_: calls.append(1))
        found, passes = gradient(trainer, examples)
        return found, len(calls) / passes

    (plain, once), (checkpointed, twice) = measure(False), measure(True)
    assert (once, twice) == (1, 2)
    torch.testing.assert_close(checkpointed, plain)


@both_modes
def test_the_gradient_does_not_depend_on_how_a_batch_is_split(make_trainer, mode):
    trainer = make_trainer(mode=mode)
    examples, found = rollout(trainer), {}
    if mode == "sampled":
        model = trainer.policy.model
        replies = [
            e.reply._replace(completion=written(model, "he " * index), score=index % 3, legal=False)
            for index, e in enumerate(examples[:9])
        ]
        examples = trainer.method.examples(replies)
    for budget in (1, 10 if mode == "sampled" else 150, 10_000):
        trainer.policy.model.tokens_per_pass = budget
        whole, passes = gradient(trainer, examples)
        found[passes] = whole
    assert len(found) == 3
    for split in found.values():
        assert (split - found[1]).norm() < 1e-4 * found[1].norm()


def test_sampled_ids_are_trained_as_written_with_their_stop_and_no_padding(make_trainer):
    trainer = make_trainer(mode="sampled")
    model, turn = trainer.policy.model, game_table(Nim()).turn(0)
    chat, fed = model.chat, []
    split = (*chat.reply("he")[:-1], *chat.reply("llo"))
    assert chat.text(split) == "hello" and split != chat.reply("hello")
    assert split[-1] == chat.tokenizer.pad_token_id
    completions = [
        written(model, "hello", tokens=split),
        written(model, "a b c d e f", finished=False),
    ]
    examples = trainer.method.examples(
        [rewards.ScoredReply(turn, c, 1.0, False) for c in completions]
    )
    assert [len(example.advantages) for example in examples] == [len(c.tokens) for c in completions]
    model.network.get_input_embeddings().register_forward_hook(
        lambda _, ids, __: fed.append(ids[0][0].tolist())
    )
    gradient(trainer, examples[:1])
    assert fed == [[5, 6, *split[:-1]]]


def test_training_and_evaluation_see_the_same_ids(make_trainer):
    trainer = make_trainer(mode="sampled")
    reply = rollout(trainer)[0].reply
    player = Writer(Voice(LocalEngine(trainer.policy.model), 1.0, 2, False), chain_of_thought=False)
    assert asyncio.run(player.move(reply.turn, 0)).completion.prompt == reply.completion.prompt
    assert rollout(make_trainer())[0].choice.prompt == reply.completion.prompt


@pytest.mark.parametrize("teacher_weight", [0.0, 1.0, 5.0])
def test_an_invalid_reply_scores_below_every_legal_one(make_trainer, rng, teacher_weight):
    trainer = make_trainer(mode="sampled", teacher_weight=teacher_weight)
    model = trainer.policy.model
    for game, lessons in trainer.method.lessons.items():
        for lesson in lessons.draw(12, rng):
            texts = ["hello", "", *map(game.move_text, range(game.spiel.num_distinct_actions()))]
            texts += [game.move_text(lesson.turn.legal[lesson.rewards.argmin()])] * 30
            completions = [
                written(model, text, finished) for text in texts for finished in (True, False)
            ]
            replies = rewards.judge_by_teacher(lesson, completions, trainer.config, 0.0)
            legal, invalid = (
                [r.score + r.bonus for r in replies if r.legal == kind] for kind in (True, False)
            )
            assert len(legal) == 2 * (len(lesson.turn.legal) + 30)
            assert max(invalid) < min(legal)


@pytest.mark.parametrize("bet_rate", [0.25, 0.6])
def test_the_pull_is_unbiased_and_vanishes_at_the_teachers_mixture(make_trainer, bet_rate):
    trainer = make_trainer(mode="sampled")
    lesson = Lesson(game_table(KuhnPoker()).turn(0), np.zeros(2), np.array([0.75, 0.25]))
    replies, expected = [written(trainer.policy.model, text) for text in ("<Pass>", "so <bet>")], 0
    for others in itertools.product([0, 1], repeat=3):
        chance = np.prod([bet_rate if bet else 1 - bet_rate for bet in others])
        group = [replies[bet] for bet in (1, *others)]
        expected += chance * rewards.judge_by_teacher(lesson, group, trainer.config, 0.0)[0].bonus
    assert expected == pytest.approx(rewards.PULL * (0.25 - bet_rate))


def test_outcome_rewards_are_the_seats_final_payoffs(make_trainer, model_config, trained):
    checkpoint = str(trained.run_dir)
    trainer = make_trainer(mode="sampled", reward="outcome", checkpoint=checkpoint)
    for seed in range(10):
        replies = rewards.outcome_scored(trainer.policy.model, [KuhnPoker()], trainer.config, seed)
        assert all(reply.legal for reply in replies)
        state = KuhnPoker().spiel.new_initial_state()
        for reply in replies[:2]:
            state.apply_action(reply.turn.view[0])
        for reply in replies:
            state.apply_action(KuhnPoker().parse_move(reply.completion.text))
        assert [reply.score for reply in replies] == (state.returns() * 2)[: len(replies)]


def test_a_chain_of_thought_gets_its_own_prompt_and_room(make_trainer):
    trainer = make_trainer(mode="sampled", sampled=SampledConfig(1, chain_of_thought=True))
    completions = [example.reply.completion for example in rollout(trainer)]
    assert "Think briefly" in trainer.policy.model.chat.text(completions[0].prompt)
    assert max(len(c.prompt + c.tokens) for c in completions) == 512  # the context window


def test_the_format_is_taught_on_the_teachers_move_when_asked(make_trainer):
    def shares_best(share):
        settings = AllMovesConfig(teacher_temperature=0.01, follow_teacher=share)
        examples = make_trainer(all_moves=settings).method.collect([(Nim(), 60)], 0, 0.0).examples
        return np.mean([e.rewards[e.choice.followed[0]] > e.rewards.max() - 0.2 for e in examples])

    assert shares_best(0) < 0.5 < shares_best(1) == 1


def lessons_of(game, teacher, **options):
    return Lessons(game, find_teacher(teacher, game), PpoConfig(**options))


def test_focus_moves_training_toward_the_states_that_games_pass_through(teacher):
    def distinct_states(focus):
        lessons = lessons_of(Nim(), teacher, focus={"nim": focus})
        rng = np.random.default_rng(0)
        return len({lesson.turn.view for _ in range(100) for lesson in lessons.draw(8, rng)})

    assert distinct_states(1.0) < 0.9 * distinct_states(0.0)


def test_balance_draws_each_best_move_equally_often(teacher):
    def shares(balance):
        lessons = lessons_of(TicTacToe(), teacher, balance={"tic_tac_toe": balance})
        drawn = lessons.draw(6000, np.random.default_rng(0))
        return np.bincount([one.turn.legal[one.rewards.argmax()] for one in drawn]) / len(drawn)

    assert shares(0.0).max() > 0.15
    assert shares(1.0) == pytest.approx(np.full(9, 1 / 9), abs=0.02)


def test_held_out_states_are_trained_on_only_when_asked(teacher):
    def splits(**options):
        lessons, table = lessons_of(Nim(), teacher, **options), game_table(Nim())
        views = {lesson.turn.view for lesson in lessons.draw(1000, np.random.default_rng(0))}
        return {split for i, split in enumerate(table.splits) if table.turn(i).view in views}

    assert splits() == {"train"}
    assert splits(hold_out=False) == {"train", "validation", "test"}


def test_tied_weight_sets_how_often_states_with_equal_moves_are_drawn(teacher):
    def odds(weight):
        lessons = lessons_of(Nim(), teacher, tied_weight=weight)
        tied = [not one.rewards.any() for one in lessons.draw(3000, np.random.default_rng(0))]
        return np.mean(tied) / (1 - np.mean(tied))

    assert odds(1.0) / odds(0.1) == pytest.approx(10, rel=0.3)

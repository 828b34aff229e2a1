"""`outplay rest`: grow trajectories, rank their steps, improve the model, and go round again."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from outplay import display, ranks
from outplay.agents.search.config import Rules
from outplay.agents.search.models import Named
from outplay.episodes.search_scores import Arm, Marks, Test
from outplay.episodes.transcripts import Record
from outplay.errors import require
from outplay.llm.config import LoraConfig
from outplay.llm.loading import load_model, resolve_model_settings, varies_with_batch
from outplay.llm.sources import describe_base, find_model
from outplay.seeds import derive_seed
from outplay.stage_wrapper import wrap_stage
from outplay.storage import checkpoints, files
from outplay.storage.identity import Identity, identify_data
from outplay.storage.migration import restore_defaults
from outplay.storage.provenance import Provenance
from outplay.storage.results import BEFORE, Outcome, Row, write_results
from outplay.storage.run import METRICS, Run, open_run
from outplay.tasks.entries import digest
from outplay.tasks.qa.config import SERVICES
from outplay.tasks.qa.library import Library
from outplay.tasks.qa.questions import compute_question_key
from outplay.training.rest.config import RestConfig
from outplay.training.rest.examples import load_examples, save_examples
from outplay.training.rest.grow import grow
from outplay.training.rest.rank import rank
from outplay.training.rest.syllabus import Syllabus, read_syllabus
from outplay.training.weights import save_weights

# Names and paths are compared by what they stood for.
CHANGEABLE = (
    *("generations", "until", "save_every", "index_dir", "web", "improve.activation_checkpointing"),
    *("model.name", "checkpoint", "grower", "ranker"),
    *("questions", "corpus", "test_questions", "test_corpus"),
)


@wrap_stage
def train_rest(config: RestConfig) -> Outcome:
    config = restore_defaults("rest", config)
    config.validate()
    with ranks.together(config.model.device):
        return _train(config)


def _train(config: RestConfig) -> Outcome:
    start = Named.find(config.model, config.checkpoint, config.search.taught)
    start = start.adapt_to_run(config.run_dir)
    is_adapter = start.checkpoint is not None and start.checkpoint.weights == "lora"
    require(
        not (is_adapter and config.lora.enabled) or config.lora == LoraConfig(),
        "lora.rank, lora.alpha and lora.modules cannot change the adapter of checkpoint=",
    )
    grower, ranker = (
        Named.find(model, model.checkpoint, config.grow.taught).adapt_to_run(config.run_dir)
        if model.is_given
        else None
        for model in (config.grower, config.ranker)
    )
    trained = start.trained_rules or (grower.trained_rules if grower else None)
    rules = config.search.rules(trained, config.decoding)
    with ranks.first_then_the_rest():  # it may build an index on disk
        syllabus = read_syllabus(config, set(start.provenance.questions))
    identity = {
        "start": start.identity,
        "grown_by": grower and grower.identity,
        "ranked_by": ranker and ranker.identity,
        "training_data": _identify_questions(syllabus.training, syllabus.library),
        "test_data": _identify_questions(syllabus.test, syllabus.test_library),
    }
    resolved = _resolve_settings(config, rules, start)
    with open_run("rest", config, CHANGEABLE, resolved, **identity) as run:
        run.whole_blocks = varies_with_batch(config.model)
        newest = ranks.on_first(lambda: checkpoints.newest_checkpoint(run.path))
        done = newest.step if newest else 0
        require(
            done <= config.generations,
            f"'{run.path}' is at generation {done}, past generations={config.generations}",
        )
        loop = _Loop(run, config, rules, syllabus, start, grower, ranker or grower or start)
        rows = list(loop.rows())
        ranks.on_first(lambda: write_results(run.path, rows))
    return Outcome(run.path, rows)


def _identify_questions(questions: Sequence[object], library: Library) -> Identity:
    return identify_data(
        digest([*questions, library.identity]), digest([*questions, library.legacy_identity])
    )


def _resolve_settings(config: RestConfig, rules: Rules, start: Named) -> dict[str, Any]:
    """Return the values that null and auto settings stand for, by dotted key."""
    source = find_model(config.model.name, config.checkpoint)
    samples, temperature = config.grow_sampling
    search = asdict(rules) | {"checks": list(rules.checks), "taught": start.is_taught}
    return {
        **resolve_model_settings(config.model, source, trains_all=not config.lora.enabled),
        **{f"search.{key}": value for key, value in search.items() if hasattr(config.search, key)},
        "grow.questions": config.grow_questions or None,
        "grow.samples": samples,
        "grow.temperature": temperature,
        "grow.guided": config.is_guided,
        "rank.by": config.ranking,
        "improve.learning_rate": config.learning_rate,
    }


@dataclass
class _Loop:
    run: Run
    config: RestConfig
    rules: Rules
    syllabus: Syllabus
    start: Named
    grower: Named | None
    ranker: Named

    def rows(self) -> Iterator[Row]:
        config, syllabus = self.config, self.syllabus
        test = Test(
            *(syllabus.task, syllabus.test, syllabus.test_library, self.rules),
            *(config.search, config.seed, config.max_new_tokens),
        )
        student, tested = self.start, []
        if config.generations > 1 or config.until == "improve":
            tested.append(self._test(test, Arm(student, BEFORE), 0))
        for generation in range(1, config.generations + 1):
            improved = self._generation(generation, student)
            if improved is None:
                break
            student = improved
            tested.append(self._test(test, Arm(student, f"generation {generation}"), generation))
        if not syllabus.test or len(tested) < 2:
            return
        *earlier, (last, marks) = tested
        headline = last._replace(role=None)
        for arm, its_marks in (*earlier, (headline, marks)):
            yield from test.rows(arm, its_marks)
        yield from test.gains(headline, marks, BEFORE, earlier[0][1])

    def _generation(self, generation: int, student: Named) -> Named | None:
        """Each phase is skipped if what it makes is there. None if `until` ends the run early."""
        run, config = self.run, self.config
        until = config.until if generation == config.generations else "improve"
        data = run.path / "data" / f"generation_{generation}"
        path = checkpoints.checkpoint_path(run.path, generation)
        is_trained, is_ranked = ranks.on_first(lambda: (path.exists(), data.exists()))
        if not is_trained and not is_ranked:
            has_taken_over = generation >= (config.grow.handover or config.generations + 1)
            grower = student if has_taken_over else self.grower or student
            grown = grow(run, config, generation, grower, self.rules, self.syllabus)
            self._log("grow", generation, [each["measures"] for each in grown])
            if until == "grow":
                return None
            winners = rank(run, config, generation, self.ranker, grown)
            choices = [winner for each in winners for winner in each]
            shares = [{"used": w is not None, "reranked": bool(w)} for w in choices]
            self._log("rank", generation, shares)
            ranks.on_first(lambda: save_examples(data, grown, winners, self.rules))
        if not is_trained:
            if until != "improve":
                return None
            self._improve(generation, self.start if config.improve.restart else student, student)
        ranks.on_first(lambda: files.remove(self._under_way(generation)))
        return Named.find(config.model, str(path))

    def _improve(self, generation: int, origin: Named, previous: Named) -> None:
        from outplay.training.rest.improve import improve  # TRL is slow to import

        config = self.config
        data = load_examples(self.run.path / "data" / f"generation_{generation}")
        source = find_model(origin.config.name, origin.label if origin.checkpoint else None)
        torch.manual_seed(derive_seed(config.seed, "adapter"))
        model = load_model(source, config.model, config.lora)
        base_model, base_fields = describe_base(source, config.lora.enabled)
        parallel = improve(self.run, config, generation, model, data, self._under_way(generation))

        # What a grower was trained on can reach the student through it.
        known = previous.provenance.questions | (self.grower or previous).provenance.questions
        provenance = Provenance(
            asdict(self.rules),
            origin.provenance.chain_of_thought,
            known | frozenset(map(compute_question_key, data["question"])),
        )
        save_weights(
            parallel,
            checkpoints.checkpoint_path(self.run.path, generation),
            base_model,
            generation,
            {
                **base_fields,
                **provenance.get_trainer_fields(),
                checkpoints.START: self.start.label,
                checkpoints.START_FINGERPRINT: self.start.identity.fingerprint,
                checkpoints.NOT_HELD_OUT: source.not_held_out,
            },
            extras={},
            notes=provenance.get_checkpoint_files(),
        )

    def _under_way(self, generation: int) -> Path:
        return self.run.path / f"improving_{generation}.safetensors"

    def _test(self, test: Test, arm: Arm, generation: int) -> tuple[Arm, list[Marks]]:
        if not test.questions:
            return arm, []
        searches_the_web = (self.config.test_corpus or self.config.corpus) in SERVICES
        paced = replace(self.run, whole_blocks=self.run.whole_blocks and not searches_the_web)
        marks = test.take(paced, arm)
        self._log("test", generation, [each.measures for each in marks])
        return arm, marks

    def _log(self, phase: str, generation: int, measures: Sequence[Record]) -> None:
        names = dict.fromkeys(name for each in measures for name in each)
        means = {name: fmean(each[name] for each in measures if name in each) for name in names}
        figures = ", ".join(f"{name.replace('_', ' ')} {mean:.2f}" for name, mean in means.items())
        display.say(f"Generation {generation}, {phase}: {figures}")
        keys = {"phase": phase, "task": self.syllabus.task, "generation": generation}
        lines = self.run.metrics()
        if not any(keys.items() <= line.items() for line in lines):
            self.run.rewind(METRICS, lambda _: True)  # drops a line that a kill cut short
            updates = sum(line["phase"] == "improve" for line in lines)
            self.run.log(keys | {"step": updates} | means)

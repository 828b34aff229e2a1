"""Test questions that a checkpoint was trained on."""

from outplay import display
from outplay.errors import OutplayError, require
from outplay.evaluation.config import EvalConfig
from outplay.storage.provenance import find_provenance
from outplay.tasks.qa.questions import Question, is_known_question

AID = "trained on some of the questions"


def screen(questions: list[Question], config: EvalConfig) -> tuple[list[Question], bool]:
    """The questions to ask, and whether any of them was seen in training."""
    trained = find_provenance(config.model.name, config.checkpoint).questions
    if not trained:
        return questions, False
    seen = [question for question in questions if is_known_question(question.text, trained)]
    asked = set(questions[: config.limit])
    if seen and config.seen_questions == "drop":
        require(len(seen) < len(questions), "the checkpoint was trained on every question")
        display.say(f"Leaving out {len(seen)} questions that the checkpoint was trained on.")
        return [q for q in questions if not is_known_question(q.text, trained)], False
    seen = [question for question in seen if question in asked]
    if seen and config.seen_questions == "refuse":
        raise OutplayError(
            f"the checkpoint was trained on {len(seen)} of these questions, such as "
            f"'{seen[0].text[:100]}'; give seen_questions=drop, or seen_questions=keep"
        )
    return questions, bool(seen)

from outplay.evaluation.before_after import compute_changes, show_changes
from outplay.evaluation.config import EvalConfig
from outplay.evaluation.stage import evaluate
from outplay.storage.results import Row
from outplay.tasks.games import KuhnPoker, Nim


def test_changes_are_paired_and_signed(tmp_path, capsys):
    def play_matches(agent):
        directory = tmp_path / agent
        config = EvalConfig(
            run_dir=str(directory), agent=agent, games=["nim", "kuhn_poker"], matches=60
        )
        rows = [Row(**vars(row) | {"decoding": "legal"}) for row in evaluate(config).rows]
        # Players with no model have no decoding in their transcripts' names.
        for path in list(directory.glob("transcripts/*.jsonl")):
            path.rename(path.with_stem(f"{path.stem}-legal"))
        return directory, rows

    (strong, strong_rows), (weak, weak_rows) = play_matches("optimal"), play_matches("random")
    games = [Nim(), KuhnPoker()]
    gains = compute_changes(games, strong_rows, "legal", (strong, weak))
    losses = compute_changes(games, weak_rows, "legal", (weak, strong))

    for gain, loss in zip(gains, losses, strict=True):
        assert abs(gain.before - loss.after.value) < 1e-9
    for changes, expected in ((gains, "yes, better"), (losses, "yes, worse")):
        show_changes(changes, "random", "legal")
        lines = {
            line.split()[0]: line for line in capsys.readouterr().out.splitlines() if line.strip()
        }
        assert expected in lines["nim"]
        assert expected in lines["mean"]

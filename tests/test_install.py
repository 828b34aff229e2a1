import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[1]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_outside_the_checkout(source, tmp_path, model_folder):
    def python(*arguments, **options):
        return subprocess.check_output(
            [sys.executable, *arguments], cwd=tmp_path, text=True, **options
        )

    if source == "wheel":
        python("-m", "build", "--no-isolation", "--outdir", "dist", CHECKOUT)
        (package,) = tmp_path.glob("dist/*.whl")
    elif (CHECKOUT / ".git").exists():
        package = f"git+{CHECKOUT.as_uri()}"
    else:
        pytest.skip("this copy is not a git checkout")
    python("-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target", "site", package)

    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    conf = python("-c", "from outplay.cli import CONF; print(CONF)", env=environment)
    assert Path(conf.strip()) == tmp_path.resolve() / "site/outplay/conf"
    settings = [
        "experiment=demo",
        "games=[kuhn_poker]",
        "steps=2",
        "dqn.steps=5",
        "eval.matches=2",
        "run_dir=run",
    ]
    arguments = ("site/bin/outplay", "run", f"model.name={model_folder()}", *settings)
    output = python(*arguments, env=environment, stderr=subprocess.STDOUT)
    assert not re.search("warning|deprecat|nanobind|kernels", output, re.IGNORECASE), output
    assert "nra" in {
        row["metric"] for row in json.loads((tmp_path / "run/results.json").read_text())
    }

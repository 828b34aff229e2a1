# %% [markdown]
# # Train a model on Kuhn poker, and measure the change
# Run the cells in Jupyter or VS Code, or the whole file with `python`. A second run resumes.

# %%
from pathlib import Path

import outplay

MODEL_NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
STEP_COUNT = 50
GAMES = ["kuhn_poker"]
output_directory = Path("checkpoints/example")
model = outplay.ModelConfig(name=MODEL_NAME)

# %% Distill the exact solver's strategy into a LoRA adapter.
training = outplay.train_ppo(
    outplay.PpoConfig(
        model=model,
        games=GAMES,
        teacher="exact",
        steps=STEP_COUNT,
        run_dir=output_directory / "ppo",
    )
)

# %% Compute exploitability before and after training. An equilibrium strategy has 0.
run_directories = [training.run_dir]
for name, checkpoint in {"before": None, "after": training.run_dir}.items():
    config = outplay.EvalConfig(
        suite="exact",
        model=model,
        checkpoint=checkpoint,
        games=GAMES,
        decoding="legal",
        run_dir=output_directory / name,
    )
    run_directory, rows = outplay.evaluate(config)
    run_directories.append(run_directory)
    for row in rows:
        if row.metric == "exploitability" and row.variant is None:
            print(f"Exploitability {name} training: {row.value:.3f}")

# %% Write one HTML page on the three runs.
report_path = outplay.write_report(
    outplay.ReportConfig(runs=run_directories, output=output_directory / "report.html")
)
print(f"Report: {report_path}")

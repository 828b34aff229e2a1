PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
UV := .venv-uv/bin/uv
INSTALL := $(UV) pip install --quiet --compile-bytecode --python $(VENV) -c constraints.txt
# The peer needs llama-server on the PATH.
ENGINES := $(BIN)/python benchmarks/engine_speed.py

.PHONY: demo test lint benchmark

demo: $(VENV)/.plain
	$(BIN)/outplay run experiment=demo run_dir=checkpoints/demo

test: $(VENV)/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(VENV)/.benchmark .venv-old-trl/.installed
	$(BIN)/python benchmarks/dqn_speed.py
	$(BIN)/python benchmarks/ppo_speed.py --old-trl-python .venv-old-trl/bin/python
	$(BIN)/python benchmarks/commands.py
	$(ENGINES) answer --matches 8 --generate-calls 16 --servers 1 '8 -cram 0' '8 -kvu -cram 0' \
	  --output benchmarks/engine_answer_results.json
	$(ENGINES) thought --games liars_dice --matches 40 --generate-calls 8 \
	  --servers '40 -kvu -cram 0' '16 -cram 0' --output benchmarks/engine_thought_results.json

# Outside the checkout, pyenv does not select the version in .python-version, which may be absent.
$(UV):
	cd / && $(PYTHON) -m venv "$(CURDIR)/.venv-uv"
	.venv-uv/bin/pip install --quiet --disable-pip-version-check uv

# uv finds the interpreter that .python-version names, or downloads it. An existing environment is kept.
$(VENV)/.python: .python-version | $(UV)
	@[ -e $(BIN)/python ] || $(UV) venv --quiet --seed $(VENV)
	@$(BIN)/python -V | grep -qF "Python $$(cat $<)." || \
	  { echo "$(VENV) does not have Python $$(cat $<); delete it, or set VENV" >&2; exit 1; }
	touch $@

$(VENV)/.plain: $(VENV)/.python pyproject.toml constraints.txt
	$(INSTALL) -e .
	touch $@

$(VENV)/.dev $(VENV)/.benchmark: $(VENV)/.%: $(VENV)/.plain
	$(INSTALL) -e '.[$*]'
	touch $@

# The dependencies of trl 0.11.4 have no Python 3.14 builds.
.venv-old-trl/.installed: benchmarks/old-trl.txt | $(UV)
	$(UV) venv --quiet --allow-existing --python 3.12 .venv-old-trl
	$(UV) pip install --quiet --python .venv-old-trl -r $<
	touch $@

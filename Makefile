PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo test lab figures lint benchmark

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[all]"
	touch $@

demo: install
	$(BIN)/interp scaffold demo

test: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile

# A kernel starts in notebooks/, and would otherwise keep a second store there.
lab: install
	INTERP_STORE="$${INTERP_STORE:-$(CURDIR)/.interp/store}" $(BIN)/jupyter-lab notebooks/1-scaffold-effect.ipynb \
		--ServerApp.root_dir="$(CURDIR)" $(LAB_OPTIONS)

figures: install
	$(BIN)/interp figures

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: install
	$(BIN)/python experiments/benchmark.py --dtype bfloat16
	$(BIN)/python experiments/benchmark_sweep.py
	$(BIN)/python experiments/benchmark_generation.py
	$(BIN)/python experiments/benchmark_cohort.py
	$(BIN)/python experiments/benchmark_mri.py

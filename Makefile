# Each target makes the virtual environment that it needs. Only Python 3.11+ and make are required.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LIBRARIES_VENV ?= .venv-libraries
# Installing compiles these.
NATIVE := perfnb/collect/gpu/cuda/callbacks.c perfnb/collect/lines/peeker.c $(wildcard perfnb/collect/malloc/*.[ch])
PYTEST := $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile
# These drive whole programs, such as a browser or git, or run hundreds of checks.
SLOW_TESTS := tests/lessons tests/browser tests/revisions tests/cli tests/pytest_plugin tests/gate tests/tuning \
  tests/judge/test_rules.py tests/tables/test_sweep_on_wgpu.py \
  $(addprefix tests/adapters/,test_adapted_cells.py test_compiling.py test_library_cells.py) \
  $(addprefix tests/checks/,test_answers.py test_hidden_differences.py test_same_start.py test_slow_cells.py test_state_in_libraries.py) \
  tests/checks/test_reruns_in_copies.py \
  $(addprefix tests/collect/,test_flamegraph_cells.py test_syscall_backends.py) \
  $(addprefix tests/gpu/,test_cupy_hooks.py test_event_clock.py test_gpu_load.py test_hardware_script.py test_roofline.py) \
  $(addprefix tests/gpu/,test_selftest.py test_timestamp_clock.py test_wgpu.py test_wgpu_state.py) \
  $(addprefix tests/timing/,test_hidden_costs.py test_true_times.py) \
  $(addprefix tests/ipython/,test_following_advice.py test_interrupts.py test_many_checks.py test_reach.py) \
  $(addprefix tests/report/,test_no_data_in_files.py test_undecodable_text.py)

.PHONY: demo test test-slow test-libraries lint docs picture lab bench reach goldens notebooks clean

demo: $(VENV)/.has-core
	$(BIN)/perfnb check notebooks/quickstart.ipynb -o reports/quickstart.json -o reports/quickstart.html $(FLAGS)

test: $(VENV)/.has-test
	$(PYTEST) $(addprefix --ignore ,$(SLOW_TESTS)) $(FLAGS)

test-slow: $(VENV)/.has-test
	$(PYTEST) $(SLOW_TESTS) $(FLAGS)

# The large libraries get an environment of their own.
test-libraries:
	$(MAKE) VENV=$(LIBRARIES_VENV) $(LIBRARIES_VENV)/.has-test-libraries $(LIBRARIES_VENV)/.has-corpus
	$(LIBRARIES_VENV)/bin/python -m pytest -m 'large_library or conformance' $(FLAGS)
	$(LIBRARIES_VENV)/bin/python benchmarks/differential.py --sample 40 --seed 1

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict perfnb
	$(BIN)/lint-imports

# The site's first page is build/docs/index.html.
docs: $(VENV)/.has-docs
	$(BIN)/python docs/generate.py
	$(BIN)/sphinx-build --quiet --fail-on-warning --nitpicky --fresh-env --conf-dir docs . build/docs $(FLAGS)

picture: $(VENV)/.has-test
	$(BIN)/python docs/picture.py

lab: $(VENV)/.has-lab
	$(BIN)/jupyter lab $(FLAGS) notebooks/quickstart.ipynb

# Every script runs, even after one has missed a target.
BENCHMARKS ?= verdicts verdict_times forks costs syscalls tuning gate against scale state gpu_events docstrings differential rewrites equality memory lines
bench:
	$(MAKE) VENV=$(LIBRARIES_VENV) $(LIBRARIES_VENV)/.has-bench
	@status=0; for name in $(BENCHMARKS); do \
	  echo "== $$name"; $(LIBRARIES_VENV)/bin/python benchmarks/$$name.py $(FLAGS) || status=1; \
	done; exit $$status

reach:
	.ci/reach 3.13 $(FLAGS)
	.ci/reach conda-3.14 $(FLAGS)
	.ci/reach lowest $(FLAGS)

goldens: $(VENV)/.has-core
	$(BIN)/perfnb check notebooks/quickstart.ipynb --config golden_traces/perfnb.toml --update

# Refresh the output that the notebooks are committed with.
notebooks: $(VENV)/.has-lab
	$(BIN)/python notebooks/refresh.py
	$(MAKE) VENV=$(LIBRARIES_VENV) $(LIBRARIES_VENV)/.has-test-libraries
	$(LIBRARIES_VENV)/bin/python notebooks/refresh.py notebooks/tuning_triton.ipynb

clean:
	rm -rf $(VENV) $(LIBRARIES_VENV) reports build dist

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "perfnb needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-core: pyproject.toml $(NATIVE) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/.has-%: pyproject.toml $(NATIVE) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	@touch $@

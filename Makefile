# Needs only Python 3.11 or newer. Everything is installed inside this folder, from uv.lock.
PYTHON ?= python3
UV := .tools/bin/uv
SYNC := $(UV) sync --quiet --locked --inexact --python $(PYTHON)
BIN := .venv/bin
LOWEST := .venv-lowest

.PHONY: base-models demo serve test test-installs test-image test-lowest bench lint install install-dev install-bench

demo: install  ## a simulated market at http://127.0.0.1:8000, with no network
	$(BIN)/nextbar demo $(ARGS)

serve: install  ## the live service; ARGS="--config config/rosneft.toml" picks a watchlist
	$(BIN)/nextbar serve $(ARGS)

define run-tests
$(1)/python -c "from nextbar.engine.warmup import warm_up; warm_up()"
$(1)/pytest --numprocesses 2 --dist loadfile $(ARGS)
endef

test: install-dev
	$(call run-tests,$(BIN))

test-lowest: $(UV)  ## the tests, with every direct dependency at its floor in pyproject.toml; ignores uv.lock
	$(UV) venv --quiet --clear --python $(PYTHON) $(LOWEST)
	$(UV) pip install --quiet --python $(LOWEST) --resolution lowest-direct \
		--requirements pyproject.toml --all-extras --group dev --editable .
	$(call run-tests,$(LOWEST)/bin)

test-installs: install-dev  ## nextbar in fresh environments, as users install it
	$(BIN)/pytest -m installs $(ARGS)

test-image: install-dev  ## run it whenever the Dockerfile changes; needs root, buildah, debootstrap
	CI=true $(BIN)/pytest -m image $(ARGS)

bench: install-bench  ## speed beside the peers; needs wrk, Chromium and a machine that is otherwise idle
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks.learners
	$(BIN)/python -m benchmarks.speed $(ARGS)

base-models: install-dev  ## retrains the base models on ../shared/data/corpus, in about two minutes
	$(BIN)/python -m pretraining

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

install: $(UV)
	$(SYNC) --no-dev

install-dev: $(UV)
	$(SYNC) --all-extras

# PyTorch and Chronos, which needs it, stay out of the lock file: it would pin gigabytes of CUDA.
install-bench: $(UV)
	$(SYNC) --all-extras --group bench
	.tools/bin/pip --python $(BIN)/python install --quiet torch==2.13.0 chronos-forecasting==3.0.0

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet "uv>=0.14,<0.15"

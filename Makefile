# The first Python that is new enough: the python3 of macOS and of older Linux releases is not.
PYTHON ?= $(shell for python in python3 python3.11 python3.12 python3.13 python3.14; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$python && break; done)
BIN := .venv/bin
VENV := .venv/.installed
# Cluster tests mostly wait. Each worker has a cluster of its own.
WORKERS ?= 3
# An incident keeps every core busy, so its test runs alone, after the others.
INCIDENT := tests/cluster/test_incident.py

# On cgroup v2, nodes need controllers that systemd gives only to a cgroup that it has delegated.
DELEGATED := $(shell [ "$$(id -u)" = 0 ] && [ -d /run/systemd/system ] && [ -f /sys/fs/cgroup/cgroup.controllers ] \
	&& echo systemd-run --quiet --scope --property Delegate=yes)

.PHONY: demo test quick lint generate image

demo: $(VENV)
	@$(DELEGATED) $(BIN)/python -m tests.demo

test: $(VENV)
	$(DELEGATED) $(BIN)/python -m pytest --numprocesses $(WORKERS) --dist loadfile --no-loadscope-reorder \
		--ignore $(INCIDENT) $(PYTEST_ARGS)
	$(if $(PYTEST_ARGS),,$(DELEGATED) $(BIN)/python -m pytest $(INCIDENT))

# Everything that needs no cluster. These tests compute, so there is a worker for each core.
quick: $(VENV)
	$(BIN)/python -m pytest --numprocesses auto --dist loadfile -m "not cluster" $(PYTEST_ARGS)

lint: $(VENV)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Writes the files that follow from others. A test fails while one is stale.
generate: $(VENV)
	$(BIN)/python -m tests.docs.reasons
	daemonset/share-schema.sh --write

image: $(VENV)
	$(BIN)/python -m tests.testbed image

$(VENV): pyproject.toml constraints.txt
	@[ -x $(BIN)/pip ] || [ -n "$(PYTHON)" ] || { echo "daemonfit needs Python 3.11 or newer on PATH" >&2; exit 1; }
	[ -x $(BIN)/pip ] || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@

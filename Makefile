PYTHON ?= python3
BIN := .venv/bin

.PHONY: run compiled test test-all cluster chaos lint docs

run: .venv/.installed
	@cat samples/quickstart/TRY.txt
	@$(BIN)/foopipes run samples/quickstart

# As an installed package is. Where PYTHONDONTWRITEBYTECODE is set, each start would otherwise compile it all.
compiled: | $(BIN)/python
	@$(BIN)/python -m compileall -q foopipes

# CI has every server to run too, so it takes fewer at once. It then runs the slow ones, each alone.
test: .venv/.installed-dev compiled
	$(BIN)/python -m pytest -n $(if $(filter true,$(CI)),2,4) --dist loadfile -m "not slow"
	$(if $(filter true,$(CI)),$(BIN)/python -m pytest -m slow)

test-all: .venv/.installed-dev compiled
	$(BIN)/python -m pytest

# Three RabbitMQ 4 nodes, each killed and frozen in turn. Needs micromamba.
cluster: .venv/.installed-dev
	.ci/install-conda rabbitmq-4 'rabbitmq-server>=4'
	$(BIN)/python -m pytest tests/backends/rabbitmq/cluster.py

# make chaos SEEDS="1 2" QUEUES=embedded MESSAGES=5000 FAULTS=30
chaos: .venv/.installed-dev compiled
	$(BIN)/python -m tests.chaos $(if $(SEEDS),--seeds $(SEEDS)) $(if $(QUEUES),--queues $(QUEUES)) \
		$(if $(MESSAGES),--messages $(MESSAGES)) $(if $(FAULTS),--faults $(FAULTS))

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.installed
	$(BIN)/foopipes schema --markdown tasks > docs/tasks.md
	$(BIN)/foopipes schema --markdown services > docs/services.md
	$(BIN)/foopipes schema --markdown filters > docs/filters.md

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	@touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@ .venv/.installed

# Needs wrk, GNU time and Node.js, and the servers that .ci/run installs. JOBS="webhook idle" runs some of it.
.PHONY: bench
bench: .venv/.installed-dev .venv/node-red compiled
	$(BIN)/python -m pip install --quiet --disable-pip-version-check 'faststream[rabbit,kafka,nats,redis]' pgqueuer procrastinate 'psycopg[binary]'
	$(BIN)/python -m bench $(JOBS)

.venv/node-red: | $(BIN)/python
	npm install --silent --prefix $@ node-red@4

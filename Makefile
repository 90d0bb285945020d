PYTHON ?= python3
WHEEL_PYTHON ?= $(PYTHON)
# Add ,ldap where OpenLDAP's headers are installed.
EXTRAS ?= dev
VENV = .venv
# A second environment, which holds the compiled wheel.
WHEEL_VENV = .venv-wheel
SOURCES = $(shell find amqp_bridge protocol segments streams tools -type f ! -name '*.pyc') $(wildcard *.py)

export PATH := $(PATH):$(CURDIR)/.etcd/bin

.PHONY: run cluster cluster-faults test test-wheel check soak soak-cluster soak-kills soak-churn mutants fuzz bench link-kills rabbitmq etcd clean

run: $(VENV)/installed
	$(VENV)/bin/tailrace serve $(ARGS)

cluster: $(VENV)/installed etcd
	$(VENV)/bin/tailrace cluster local $(ARGS)

test: $(VENV)/installed-dev tests/node_modules
	$(VENV)/bin/pytest $(ARGS)

test-wheel: $(WHEEL_VENV)/installed tests/node_modules
	$(WHEEL_VENV)/bin/pytest $(ARGS)

# mypy and import-linter take module names from paths, and the checkout may have any name.
check: $(VENV)/installed-dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	scratch=$$(mktemp -d) && trap 'rm -r "$$scratch"' EXIT && mkdir "$$scratch/tailrace" && cd "$$scratch" && \
	for part in __init__.py __main__.py amqp_bridge protocol segments streams tools; do \
		cp -R "$(CURDIR)/$$part" tailrace; done && \
	"$(CURDIR)/$(VENV)/bin/mypy" --config-file "$(CURDIR)/pyproject.toml" --cache-dir "$(CURDIR)/.mypy_cache" -p tailrace && \
	"$(CURDIR)/$(VENV)/bin/lint-imports" "$(CURDIR)/pyproject.toml" --no-cache

bench: $(WHEEL_VENV)/installed
	cd tests && ../$(WHEEL_VENV)/bin/python -m benchmarks $(ARGS)

link-kills: $(VENV)/installed-dev
	LINK_MESSAGES=1000000 LINK_KILLS=20 $(VENV)/bin/pytest -s --timeout 1800 tests/links/test_link_kills.py $(ARGS)

soak: $(VENV)/installed-dev
	cd tests && ../$(VENV)/bin/python -m simulator $(ARGS)

soak-cluster: $(VENV)/installed-dev
	cd tests && ../$(VENV)/bin/python -m simulator --cluster $(or $(ARGS),--first 0 --seeds 2000)

cluster-faults: $(VENV)/installed-dev etcd
	cd tests && ../$(VENV)/bin/python -m soak.cluster $(or $(ARGS),--rounds 100 --resume-seconds 5)

soak-kills soak-churn: $(VENV)/installed-dev
	cd tests && ../$(VENV)/bin/python -m $(subst -,.,$@) $(ARGS)

mutants: $(VENV)/installed-dev
	cd tests && ../$(VENV)/bin/python -m simulator.mutants $(ARGS)

fuzz: $(VENV)/installed-dev
	$(VENV)/bin/pip install --quiet --disable-pip-version-check --editable '.[fuzz]'
	cd tests && ../$(VENV)/bin/python -m fuzz $(ARGS)

# The system's etcd, if it has one.
etcd:
	command -v etcd >/dev/null || micromamba create --yes --quiet --prefix "$(CURDIR)/.etcd" --channel conda-forge etcd

rabbitmq: .rabbitmq/bin/rabbitmq-server

.rabbitmq/bin/rabbitmq-server:
	micromamba create --yes --quiet --prefix "$(CURDIR)/.rabbitmq" --channel conda-forge rabbitmq-server=4.2.5

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

$(WHEEL_VENV)/bin/python:
	$(WHEEL_PYTHON) -m venv $(WHEEL_VENV)

$(VENV)/installed: pyproject.toml setup.py | $(VENV)/bin/python
	$(VENV)/bin/pip install --quiet --disable-pip-version-check --editable .
	touch $@

$(VENV)/installed-dev: pyproject.toml setup.py | $(VENV)/bin/python
	$(VENV)/bin/pip install --quiet --disable-pip-version-check --editable '.[$(EXTRAS)]'
	touch $@ $(VENV)/installed

$(WHEEL_VENV)/installed: pyproject.toml $(SOURCES) | $(WHEEL_VENV)/bin/python
	$(WHEEL_VENV)/bin/pip install --quiet --disable-pip-version-check '.[$(EXTRAS)]'
	touch $@

# Without npm, the tests that need these packages are skipped.
tests/node_modules: tests/package.json
	if command -v npm >/dev/null; then npm install --silent --no-package-lock --prefix tests && touch $@; fi

clean:
	rm -rf $(VENV) $(WHEEL_VENV) .etcd .rabbitmq tests/node_modules build dist *.egg-info .*_cache .hypothesis

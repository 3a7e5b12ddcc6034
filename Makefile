PYTHON ?= python$(shell cat .python-version)
NEWEST_PYTHON ?= python3.15
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt
NATIVE := $(shell find native -name '*.[ch]pp')
CPP := $(NATIVE) $(shell find clients/cpp -name '*.[ch]pp')
TOOLS := docker-compose etcd grpcurl kubernetes-client kubernetes-server kustomize seaweedfs
REQUIRE_PYTHON = $(if $(shell $(PYTHON) -c 'print(1)' 2>/dev/null),,$(error $(PYTHON) is missing; install the Python version that .python-version names))
export PATH := $(CURDIR)/$(BIN):$(CURDIR)/.tools/bin:$(PATH)

.PHONY: install tools tools-full demo backing test test-unit test-base test-full digests docs lint format bench clean

install: .venv/built

# Replaces an environment that another Python version made.
.venv/interpreter: .python-version
	$(REQUIRE_PYTHON)
	$(PYTHON) -m venv --clear .venv
	rm -rf build/module
	touch $@

.venv/tools: .venv/interpreter pyproject.toml constraints.txt
	$(PIP) --upgrade pip
	$(PIP) --group build --group dev --group docs
	touch $@

.venv/built: .venv/tools CMakeLists.txt $(NATIVE) $(wildcard protos/simyard/v1/*.proto)
	$(PIP) --no-build-isolation --config-settings build-dir=build/module --editable '.[all,tune]'
	touch $@

.venv/physics: .venv/tools
	$(PIP) --group physics
	touch $@

# Programs that the tests run and Debian lacks.
tools:
	micromamba create --yes --quiet --prefix "$(CURDIR)/.tools" --channel conda-forge $(TOOLS)

# And those for the images and the cluster test. It needs root.
tools-full: tools
	apt-get install --yes --no-install-recommends buildah debootstrap iproute2 nftables vde-switch vde-wirefilter

demo: install
	$(BIN)/simyard demo

# PostgreSQL and RabbitMQ on loopback, until Ctrl-C.
backing: install
	$(BIN)/python -m tests.support.temporary_servers

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile

test-unit: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile tests/unit

# The base install, with no extras, on the newest Python.
test-base:
	$(NEWEST_PYTHON) -m venv --clear build/base
	rm -rf build/base-module
	build/base/bin/pip install --quiet --constraint constraints.txt --config-settings build-dir=build/base-module .
	build/base/bin/python tests/support/base_install.py

test-full: install .venv/physics
	$(BIN)/pytest -m 'full or not full'

# A refactoring leaves this output unchanged.
digests: install
	@$(BIN)/python -m tests.support.recipe_digests

# Regenerates the reference pages from the code, and builds the manual in build/site.
docs: install
	$(BIN)/python -m docsite generate
	$(BIN)/python -m docsite build

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror $(CPP)
	$(BIN)/buf lint protos
	$(BIN)/buf format --diff --exit-code protos

format: .venv/tools
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format
	$(BIN)/clang-format -i $(CPP)
	$(BIN)/buf format --write protos

# The peers get an environment of their own, so that their pins never meet ours.
.venv-peers/ready: benchmarks/peers/requirements.txt benchmarks/peers/requirements-no-deps.txt .python-version
	$(REQUIRE_PYTHON)
	$(PYTHON) -m venv --clear .venv-peers
	.venv-peers/bin/pip install --quiet --requirement $< $(if $(shell command -v nvidia-smi),'jax[cuda13]')
	.venv-peers/bin/pip install --quiet --no-deps --requirement $(word 2,$^)
	touch $@

.venv-peers/built: .venv-peers/ready $(NATIVE) $(shell find src -name '*.py' -not -name '*_pb2*')
	.venv-peers/bin/pip install --quiet '.[eval]'
	touch $@

bench: install .venv/physics .venv-peers/built
	$(BIN)/python -m benchmarks $(ONLY)

clean:
	rm -rf .venv .venv-peers .tools build clients/node/node_modules clients/node/generated src/simyard/v1/*_pb2*

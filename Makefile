PYTHON ?= python3
BIN := .venv/bin

# The slow tests: they install Rota afresh, start brokers of their own, kill servers, or drive other programs.
LONG_TESTS := tests/packaging tests/gateway/test_doctor.py tests/gateway/test_tables.py tests/gateway/test_log_archive.py tests/browser/test_admin.py tests/browser/two_nodes $(patsubst %,tests/integration/test_%.py,access agent_check any_node autoscaler backup compat compose doctor existing_kafka gc_races hardware home inputs_runtimes interactive interactive_faults interactive_runtimes jupyter laptops leader maintenance node_credentials node_disk node_runtimes node_survival notifications other_kafkas prefetch problems provenance schedules seals search sharing slurm slurm_clients slurm_faults storage transfer_faults up uptime watchdog)
# These fetch PyTorch, Lightning and Accelerate, about 1 GB once unpacked.
PYTORCH_TESTS := tests/integration/test_pytorch.py
SLURM_TESTS := tests/differential
CONTAINER_TESTS := tests/containers
CHAOS := $(BIN)/python -m tests.faults.chaos
BROKER_FAULTS := kill_broker kill_all_brokers fill_broker_disk
# The faults that are run again on short jobs, which nodes prefetch.
PREFETCH_FAULTS := kill_agent kill_leader kill_keeper cut_off_node_past_its_lease race_cancels fill_disk

.PHONY: install demo packages test test-long test-slurm test-pytorch test-containers lint chaos chaos-short chaos-once chaos-broken soak soak-short bench constraints

install: .venv/installed

demo: .venv/installed
	$(BIN)/rota demo

# Installs the programs that the tests drive.
packages: .venv/installed-dev
	@.ci/packages

test: packages
	$(BIN)/pytest -n 2 --dist loadfile $(addprefix --ignore=,$(LONG_TESTS) $(PYTORCH_TESTS) $(SLURM_TESTS) $(CONTAINER_TESTS))

test-long: packages
	$(BIN)/pytest -n 2 --dist loadfile $(LONG_TESTS)

# Holds Rota's Slurm commands to Debian's Slurm, which it starts on loopback.
test-slurm: .venv/installed-dev
	@.ci/packages slurm
	$(BIN)/pytest $(SLURM_TESTS)

test-pytorch: .venv/installed-dev
	$(BIN)/pytest $(PYTORCH_TESTS)

# Runs jobs under Podman and rootless Docker, and builds the image on a base from debootstrap.
test-containers: packages
	@.ci/packages containers
	$(BIN)/pytest $(CONTAINER_TESTS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

chaos: packages
	$(CHAOS) --seed 1 --faults 500 --jobs 5000 --upgrade
	$(CHAOS) --seed 2 --faults 500 --jobs 5000 --upgrade
	$(CHAOS) --seed 3 --faults 500 --jobs 5000 --pace 1.5 $(addprefix --skip=,$(BROKER_FAULTS))
	$(CHAOS) --seed 4 --faults 500 --jobs 15000 --pace 1.5 --brief $(addprefix --only=,$(PREFETCH_FAULTS))

chaos-short: chaos-once chaos-broken

# Injects each kind of fault once.
chaos-once: packages
	$(CHAOS) --faults 1 --jobs 300 --pace 40 --upgrade

# Checks that the checker notices a guarantee that is broken on purpose.
chaos-broken: packages
	$(CHAOS) --break fencing --pace 4 --faults 2 --jobs 100
	$(CHAOS) --break deduplication --pace 4 --faults 1 --jobs 100

soak: packages
	$(BIN)/python -m tests.soak.soak

# A two-minute soak, with timers and retention shortened.
soak-short: packages
	$(BIN)/python -m tests.soak.soak --quick

bench: .venv/installed-bench packages
	$(BIN)/python -m benchmarks.peers

# Keep the pins installable on Debian 12's Python, 3.11.2: pip would otherwise search for a solution without end.
constraints: .venv/installed-bench
	$(BIN)/python -m pip freeze --exclude-editable > constraints.txt

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[agent,server]'
	@$(BIN)/python -m compileall -q rota agents api projections schemas streams
	@touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[all,dev]'
	@touch $@

.venv/installed-bench: .venv/installed-dev
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[bench]'
	@touch $@

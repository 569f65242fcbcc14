.PHONY: demo build dist test test-cgroup-v2 test-systemd chaos bench fuzz lint setup

# A debug build is ready minutes sooner, and `make test` reuses it.
demo: setup
	cargo build --locked
	cargo run --locked --quiet -- demo

build: setup
	cargo build --locked --release

dist: build
	@scripts/packages dist
	scripts/dist

test: lint
	@scripts/last-release
	scripts/test
	scripts/test-python
	$(MAKE) --jobs 2 --output-sync test-cgroup-v2 test-systemd

# Each boots an emulated machine, which takes one core.
test-cgroup-v2 test-systemd:
	scripts/$@

OMEGA_FAULTS ?= 200

chaos: setup
	@scripts/packages chaos
	OMEGA_NO_SKIP=1 OMEGA_FAULTS=$(OMEGA_FAULTS) cargo test --locked --workspace --test black_box -- \
		--nocapture every_promise_holds_for_real_processes

# Omega beside Kubernetes, Nomad and etcd. Less of it: make bench RUNS=1 ONLY=store
bench: build
	@scripts/packages bench
	scripts/bench

# Ten minutes for each target, or such as: make fuzz FUZZ_SECONDS=60 FUZZ_TARGETS="wire log"
fuzz: setup
	scripts/fuzz

lint: setup
	@scripts/packages test
	@scripts/test-tools
	npm --prefix console run --silent lint
	@! grep -rn --include=*.rs 'doc(hidden)' client-lib || { echo "What client-lib exports must be documented" >&2; exit 1; }
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	scripts/public-api
	scripts/lint-python
	shellcheck scripts/* tests/systemd/*.sh .ci/run

setup:
	@scripts/packages build
	@scripts/rocksdb

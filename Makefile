HUB := target/debug/streaming-hub
PLUGINS := json-filter redact template compatibility
GUEST_WORKSPACES := sdk plugins examples/plugins tests/plugins/misbehave tests/bench/nothing

# Where the set-up script puts Rust when the machine has none.
export PATH := $(PATH):$(HOME)/.cargo/bin

.PHONY: dev test lint build plugins bench chaos

# Runs the hub with its demo.
dev: plugins
	$(HUB) dev --demo

# The end-to-end tests mostly wait, so more run at once than there are cores.
test: lint plugins
	scripts/setup-kubernetes
	scripts/setup-queues
	scripts/setup browser
	RUST_TEST_THREADS=6 cargo test --locked
	for dir in $(GUEST_WORKSPACES); do (cd $$dir && cargo test --target-dir $(CURDIR)/target/guest) || exit; done

lint:
	scripts/setup lint
	shellcheck scripts/* charts/*/*.sh .ci/run examples/producer/push
	tools=$$(scripts/setup-python) && $$tools/ruff format --no-cache --check && \
	    $$tools/ruff check --no-cache && $$tools/mypy --strict --cache-dir $(CURDIR)/target/mypy examples
	cargo fmt --check
	cargo clippy --all-targets -- -D warnings
	for dir in $(GUEST_WORKSPACES); do \
	    (cd $$dir && cargo fmt --check && cargo clippy --target-dir $(CURDIR)/target/guest --all-targets -- -D warnings) || exit; \
	done

build:
	scripts/setup build
	cargo build --locked

# Builds each bundled plugin to target/plugins/NAME.wasm.
plugins: build
	scripts/setup wasm
	mkdir -p target/plugins
	for name in $(PLUGINS); do \
	    built=$$(CARGO_TARGET_DIR=$(CURDIR)/target/guest-wasm $(HUB) plugin build plugins/$$name) || exit; \
	    cp "$$built" target/plugins/$$name.wasm; \
	done

# `make bench CASES="one plugins"` runs only those.
bench: plugins
	cargo build --locked --release
	HUB_TEST_PATIENCE=240 target/release/bench $(CASES)

# `make chaos SEED=7 FAULTS=50` is another run.
chaos: build
	CHAOS_SEED=$(or $(SEED),1) CHAOS_FAULTS=$(or $(FAULTS),200) cargo test --locked --test chaos under_faults -- --nocapture

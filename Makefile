HUB := target/debug/streaming-hub
PLUGINS := $(addprefix plugins/,json-filter redact template compatibility javascript-engine)
TEST_PLUGINS := $(PLUGINS) $(wildcard examples/plugins/*) tests/plugins/misbehave
GUESTS := --locked --manifest-path plugins/Cargo.toml --target-dir target/guest

# The last release, and a build of it. `make upgrade RELEASE_HUB=PATH` takes one that is built already.
RELEASE := 982e868
RELEASE_HUB := target/releases/$(RELEASE)/streaming-hub

# Where the set-up script puts Rust when the machine has none.
export PATH := $(PATH):$(HOME)/.cargo/bin

.PHONY: dev test check suite-unit suite-e2e suite-chart suite-chaos test-programs test-guests test-plugins \
	lint lint-text lint-js lint-hub lint-guests build plugins setup setup-servers setup-build setup-lint setup-wasm \
	setup-node bench chaos upgrade record-release sdks dist check-install image check-image deny

# Runs the hub with its demo.
dev: plugins
	$(HUB) dev --demo

# Installing runs beside compiling. The suites start when both are over, and then run side by side.
test:
	+$(SIDE_BY_SIDE) setup lint test-programs test-guests test-plugins
	+$(SIDE_BY_SIDE) suite-unit suite-e2e suite-chart suite-chaos

# All of `make test` that needs no Kubernetes, Chromium, generated clients or chaos.
check:
	+$(SIDE_BY_SIDE) setup-servers lint test-programs test-guests test-plugins
	+$(SIDE_BY_SIDE) suite-unit suite-e2e E2E_OPTIONS="--skip console::walks --skip openapi::generated --skip openapi::schemathesis"

# Tests wait much of the time, so more run at once than there are cores, and each is given longer.
CARGO_TEST := HUB_TEST_PLUGINS=$(CURDIR)/target/test-plugins HUB_TEST_PATIENCE=120 cargo test --locked
SIDE_BY_SIDE = $(MAKE) --jobs --no-print-directory

suite-unit:
	$(CARGO_TEST) --bin streaming-hub --test version -- --test-threads 2

suite-e2e:
	$(CARGO_TEST) --test e2e -- --test-threads 7 $(E2E_OPTIONS)

suite-chart suite-chaos: suite-%:
	$(CARGO_TEST) --test $* -- --test-threads 2

test-programs: build
	cargo test --locked --no-run

# `compatibility` turns on serde_json's `arbitrary_precision`, which the others must work without.
test-guests: setup-build
	cargo test $(GUESTS) --workspace --exclude compatibility
	cargo test $(GUESTS) --package compatibility

test-plugins: build setup-wasm
	$(call build-plugins,$(TEST_PLUGINS),target/test-plugins)

lint: lint-text lint-js lint-hub lint-guests

lint-text: setup-lint
	shellcheck scripts/* charts/*/*.sh .ci/run examples/producer/push
	tools=$$(scripts/setup-python) && $$tools/ruff format --no-cache --check && \
	    $$tools/ruff check --no-cache && $$tools/mypy --strict --cache-dir $(CURDIR)/target/mypy examples
	cargo fmt --check
	cargo fmt --check --all --manifest-path plugins/Cargo.toml

lint-js: setup-node
	npm run --silent lint

lint-hub: setup-lint
	cargo clippy --locked --all-targets -- -D warnings

lint-guests: setup-lint
	cargo clippy $(GUESTS) --workspace --all-targets -- -D warnings

build: setup-build
	cargo build --locked

# Builds each bundled plugin to target/plugins/NAME.wasm.
plugins: build setup-wasm
	$(call build-plugins,$(PLUGINS),target/plugins)

# Builds the crate in each folder of $(1) to $(2)/NAME.wasm.
define build-plugins
mkdir -p $(2)
for dir in $(1); do \
    built=$$(CARGO_TARGET_DIR=$(CURDIR)/target/guest-wasm $(HUB) plugin build $$dir) || exit; \
    cp "$$built" $(2)/$${dir##*/}.wasm; \
done
endef

# An archive with the binary and the bundled plugins, for this machine's system.
DIST = streaming-hub-$(shell uname -s | tr A-Z a-z)-$(shell uname -m)
dist: setup-wasm
	cargo build --locked --release
	rm -rf target/dist
	$(call build-plugins,$(PLUGINS),target/dist/$(DIST)/plugins)
	install -D -s target/release/streaming-hub target/dist/$(DIST)/bin/streaming-hub
	cp LICENSE target/dist/$(DIST)
	tar --create --gzip --file target/dist/$(DIST).tar.gz --directory target/dist --owner 0 --group 0 $(DIST)
dist: HUB := target/release/streaming-hub

# Runs the demo from the archive, and from each way to install the last commit with Cargo.
check-install: dist
	scripts/check-install

IMAGE := streaming-hub:0.1.0
IMAGE_TOOL = $(if $(shell command -v docker),docker,buildah)

# Builds the Dockerfile with Docker if that is installed, or else with Buildah. IMAGE_TOOL chooses, and gets IMAGE_OPTIONS.
image:
	test $(IMAGE_TOOL) = docker || scripts/setup buildah
	$(IMAGE_TOOL) build --build-arg BUILD_REVISION=$$(git rev-parse --short=12 HEAD) --tag $(IMAGE) $(IMAGE_OPTIONS) .

# Migrates from the image that `make image` built, and delivers an event through a script. Linux only.
check-image: setup-build
	IMAGE=$(IMAGE) IMAGE_TOOL=$(IMAGE_TOOL) cargo test --locked --test e2e image:: -- --ignored

# The licences and the sources of all crates.
deny: setup-build
	command -v cargo-deny >/dev/null || cargo install --locked cargo-deny
	for manifest in Cargo.toml plugins/Cargo.toml; do \
	    cargo-deny --locked --manifest-path $$manifest check --config deny.toml licenses sources || exit; \
	done

# Installs all that `make test` needs. The steps that may run apt form one chain, since apt runs alone.
setup: setup-servers
	scripts/setup-kubernetes
	scripts/setup browser

setup-servers: setup-node
	scripts/setup-queues
	scripts/setup-kafka
	scripts/setup pgbouncer
	scripts/setup nginx

setup-build:
	scripts/setup build

setup-lint: setup-wasm
	scripts/setup lint
	scripts/setup-python >/dev/null

setup-wasm: setup-build
	scripts/setup wasm

setup-node: setup-lint
	scripts/setup node

# `make bench CASES="one plugins"` runs only those. BASELINE is a revision, or the path of a built hub,
# that every case is compared with.
BASELINE_HUB = $(or $(wildcard $(BASELINE)),target/releases/$(BASELINE)/optimized/streaming-hub)
bench: plugins
	cargo build --locked --release
	$(if $(BASELINE),test -f $(BASELINE_HUB) || scripts/build-release $(BASELINE) --optimized)
	HUB_TEST_PATIENCE=240 target/release/bench $(if $(BASELINE),--baseline $(abspath $(BASELINE_HUB))) $(CASES)

# `make chaos SEED=7 FAULTS=50` is another run.
chaos: build
	scripts/setup-kafka
	CHAOS_SEED=$(or $(SEED),1) CHAOS_FAULTS=$(or $(FAULTS),200) cargo test --locked --test chaos under_faults -- --nocapture

# Replaces the last release with this checkout under load.
upgrade: build $(RELEASE_HUB)
	scripts/setup-kafka
	RELEASE_HUB=$(abspath $(RELEASE_HUB)) cargo test --locked --test chaos upgrade -- --ignored --nocapture

target/releases/%/streaming-hub: | build
	scripts/build-release $*

# Records the commit that is checked out in tests/release. Run it when that commit is released.
record-release: plugins
	git diff --quiet HEAD || { echo "commit your changes first" >&2; exit 1; }
	RELEASE=$$(git rev-parse --short=7 HEAD) RELEASE_HUB=$(abspath $(HUB)) RELEASE_PLUGINS=$(CURDIR)/target/plugins \
	    cargo test --locked --test e2e release::record -- --ignored

# The CloudEvents SDKs for Go, Java, JavaScript and Python, as producers and receivers.
sdks: build setup-lint
	scripts/setup sdks
	scripts/setup-kafka
	scripts/build-sdks
	cargo test --locked --test e2e sdks:: -- --ignored

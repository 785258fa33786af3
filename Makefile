# docs/testing.md explains each target.
IMAGE ?= topicveil:$(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
PROFILE ?= release
ARCH = $(shell dpkg --print-architecture)
ARCHIVE = dist/topicveil.tar
MANIFEST = Cargo.toml
PARTS ?= engine files parquet lake sidecar latency monitor load rules scan verify soak
TARGET := $(or $(CARGO_TARGET_DIR),target)
SHELL_SCRIPTS = $(sort $(wildcard lab/parts/*.sh) $(shell git grep -lE '^#(!.*(ba|/)sh$$| shellcheck shell)' -- ':!*.md' ':!*.rs' ':!*.py'))
GO_MODULES = $(dir $(shell git ls-files --cached --others --exclude-standard '*/go.mod'))

.PHONY: install build manifests demo test test-rust test-loopback test-cluster test-ecosystem test-packaging chaos lint lint-go lint-licences image down bench bench-scale bench-subjects fuzz

install:
	lab/install

# Always the whole workspace and its tests, so that features unify and every target shares one build.
build: install
	cargo build --workspace --all-targets --locked

manifests: build
	lab/run charts/generate

demo:
	lab/install packages python kubernetes kafka postgres tools_image examples_image
	cargo build --workspace --locked
	lab/run python -m demo

# The parts share no server, and mostly wait: `make -j3 test` runs them side by side.
test: test-cluster test-loopback test-rust

test-rust: build
	cargo test --workspace --locked

test-loopback: build
	lab/run pytest --ignore tests/cluster --ignore tests/chaos

test-cluster: build
	lab/run pytest tests/cluster tests/chaos

test-ecosystem: build
	lab/install ecosystem
	lab/run pytest tests/ecosystem

test-packaging:
	lab/install packages python syft
	lab/run pytest tests/packaging/slow

chaos: build
	CHAOS=full lab/run pytest -s tests/chaos
	CHAOS=full lab/run pytest tests/cluster/test_erasure.py -k twenty

bench:
	lab/install kafka baselines
	cargo build --workspace --locked --release --lib --bins --examples
	TOPICVEIL_BIN=$(TARGET)/release/topicveil lab/run python -m bench $(PARTS)

# Needs cargo-fuzz. No crate of ours has unsafe code, so no sanitizer is used.
fuzz:
	targets="$(or $(FUZZ_TARGETS),$$(cargo fuzz list))" && for target in $$targets; do \
	  mkdir -p fuzz/corpus/$$target && \
	  cargo fuzz run --sanitizer none $$target fuzz/corpus/$$target $$(find fuzz/seeds -name $$target -type d) -- \
	    -max_total_time=$(or $(FUZZ_SECONDS),600) -timeout=10 -rss_limit_mb=512 || exit; \
	done

bench-scale: install
	cargo build --workspace --locked --profile $(PROFILE) --bins --examples
	TOPICVEIL_BIN=$(TARGET)/$(PROFILE:dev=debug)/topicveil lab/run python -m scale

bench-subjects: install
	cargo build --workspace --locked --release --bins --examples
	TOPICVEIL_BIN=$(TARGET)/release/topicveil lab/run python -m bench.subjects

lint: install lint-go lint-licences
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	cargo fmt --manifest-path fuzz/Cargo.toml --check
	cargo clippy --manifest-path fuzz/Cargo.toml --locked -- -D warnings
	lab/run ruff check
	lab/run ruff format --check
	lab/run mypy
	lab/run mypy examples/decrypt.py lab/sbom.py
	lab/run mypy --ignore-missing-imports detect/training
	shellcheck -x $(SHELL_SCRIPTS)
	lab/install kafkajs
	lab/run sh -c 'js=$$LAB_CACHE/kafkajs; NODE_PATH=$$js/lib/node_modules $$js/bin/node $$js/bin/eslint tests/ecosystem/other_clients'

lint-go:
	! gofmt -l $(GO_MODULES) | grep .
	for module in $(GO_MODULES); do go vet -C $$module ./... || exit; done

lint-licences:
	lab/install licences
	lab/run sh -c '$$LAB_CACHE/licences/bin/cargo-deny --locked --workspace --manifest-path $(MANIFEST) check --config deny.toml licenses'

image:
	lab/install packages
	lab/cross $(ARCH) cargo build --workspace --locked --profile $(PROFILE) --bins
	lab/cross $(ARCH) sh -c 'lab/image $(TARGET)/$$CARGO_BUILD_TARGET/$(PROFILE:dev=debug)/topicveil $(IMAGE) $(ARCHIVE)'
	python3 lab/sbom.py $(ARCHIVE) >$(basename $(ARCHIVE)).cdx.json

down:
	lab/run python -m harness.down

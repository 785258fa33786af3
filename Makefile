# The tools come from lab/install. docs/testing.md explains each target.
IMAGE ?= topicveil:latest
PROFILE ?= release
TARGET := $(or $(CARGO_TARGET_DIR),target)

.PHONY: install build test image down

install:
	lab/install

build:
	cargo build --workspace --locked

test: install build
	cargo test --workspace --locked
	lab/run pytest

image:
	lab/install packages
	cargo build --workspace --locked --profile $(PROFILE)
	lab/image $(TARGET)/$(PROFILE:dev=debug)/topicveil $(IMAGE) dist/topicveil.tar

down:
	lab/run python -m harness.down

CARGO ?= cargo
BARE := ../cargo-bare x86_64-unknown-none
export CARGO_TARGET_DIR := $(CURDIR)/target

.PHONY: image lint test

image:
	$(BARE) build --locked --quiet --release

lint:
	$(CARGO) fmt --check
	$(BARE) clippy --locked --release -- -D warnings

# The lab's `unikernel` scenario runs it.
test: image lint
	size target/x86_64-unknown-none/release/nfsrdma-unikernel

PREFIX ?= /usr/local
CARGO ?= cargo

.PHONY: build test lint unit examples lab soak bench install

build:
	$(CARGO) build --locked --release -p nfsrdma-cli

# Everything that CI runs. It needs root and Debian 12, and installs what is missing.
test: lint unit examples lab

lint:
	scripts/need-packages shellcheck
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings
	RUSTDOCFLAGS='-D warnings' $(CARGO) doc --locked --workspace --no-deps --lib
	grep -rlE '^(#!/bin/bash|# shellcheck)' .ci scripts tests | xargs shellcheck -x

unit:
	$(CARGO) test --locked --workspace

examples: build
	tests/examples

lab:
	$(CARGO) build --locked --release --workspace
	tests/lab/run $(SCENARIOS)

soak:
	$(CARGO) run --locked --release -p nfsrdma-soak -- --count 1000000

bench: build
	target/release/nfsrdma bench

install: build
	install -D -m 755 target/release/nfsrdma '$(DESTDIR)$(PREFIX)/bin/nfsrdma'

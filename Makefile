PREFIX ?= /usr/local
# For the C libraries. The library of `nfsrdma run` is always in PREFIX/lib/nfsrdma.
LIBDIR ?= $(PREFIX)/lib
UNITDIR ?= $(PREFIX)/lib/systemd/system
SYSCONFDIR ?= $(if $(filter /usr /usr/local,$(abspath $(PREFIX))),,$(PREFIX))/etc
CARGO ?= cargo
# `abspath` would take a path with a space for two.
absolute = $(if $(word 2,$($1)),$(error $1 cannot have a space),$(abspath $($1)))
WHERE = $(foreach name,PREFIX LIBDIR UNITDIR SYSCONFDIR DESTDIR,$(name)='$(call absolute,$(name))')

.PHONY: build install install-command uninstall deb dist test test-long fetch lint api unit-build release-build \
  released-build unit verify c c-core c-host firmware examples released-examples package programs network lab-build lab \
  lab-build-long lab-all crates install-from-git sideway fresh-root soak fuzz mutants bench endurance
.NOTPARALLEL:

build:
	$(CARGO) build --locked --release --no-default-features -p nfsrdma-cli -p nfsrdma-preload

# The host library needs libtirpc's headers, pkg-config and binutils.
install: install-command
	$(MAKE) -C ffi-c install $(WHERE)
	$(MAKE) -C host-linux/capi install $(WHERE)

# The command with its library, manual, completions and systemd units, which are not enabled.
install-command: build
	$(WHERE) packaging/install

uninstall:
	$(WHERE) packaging/uninstall
	$(MAKE) -C ffi-c uninstall $(WHERE)
	$(MAKE) -C host-linux/capi uninstall $(WHERE)

# Leaves nfsrdma_VERSION_ARCHITECTURE.deb in target/debian.
deb:
	+packaging/debian/build

# Leaves nfsrdma-ARCHITECTURE.tar.gz in target/dist: the command and its library, to be unpacked anywhere.
dist: build
	packaging/dist

# Everything that CI runs. It needs root and Debian 12, and installs what is missing.
#
# The quoted groups run at the same time, and each keeps mostly to its own folders in target/, which
# cargo locks. `verify` has the highest priority, because its proofs have time limits. The targets
# after the -- have tests that depend on timing, so they run alone.
test:
	+@tests/run-targets verify fetch 'release-build lab-build firmware c-core' 'lint unit-build api released-build' -- \
	  unit c-host examples released-examples package programs network lab

# The checks that are too slow for `test`. They take hours.
test-long: crates install-from-git sideway lab-all soak fuzz mutants endurance

fetch:
	tests/fetch

lint:
	tests/need-packages git shellcheck
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings
	verification/loom --lint
	verification/proofs/run --lint
	RUSTDOCFLAGS='-D warnings' $(CARGO) doc --locked --workspace --no-deps --lib
	git grep -lE '^(#!/bin/bash|# shellcheck)' | xargs shellcheck -x

# The public Rust API against the released commit, the dependencies' licences, and the crates' packaging.
api:
	tests/compat/api
	tests/compat/licences
	tests/compat/package --no-verify

# The core's tests run fully optimised too, since that is the code that ships.
OPTIMISED_TESTS = $(CARGO) test --locked --release -p nfsrdma-core -p nfsrdma-sim --lib --tests
unit:
	$(CARGO) test --locked --workspace
	$(OPTIMISED_TESTS) -- --include-ignored
	verification/bench/instructions

# These two compile ahead what `unit` runs.
unit-build:
	$(CARGO) test --locked --workspace --no-run

release-build:
	$(OPTIMISED_TESTS) --no-run

# The released commit's command, which `network` runs beside this tree's.
released-build:
	tests/compat/command

verify:
	verification/proofs/run
	$(CARGO) run --locked --profile checked -p nfsrdma-models
	verification/loom
	$(CARGO) test --locked --quiet --workspace --test seeded -- --nocapture

c: c-core c-host

c-core:
	$(MAKE) -C ffi-c test

c-host:
	host-linux/abi/check
	$(MAKE) -C host-linux/capi test
	tests/c-abi/check
	$(CC) -fsyntax-only -Wall -Wextra -Werror -I/usr/include/tirpc verification/bench/*.c

firmware:
	$(MAKE) -C host-bare/firmware test
	$(MAKE) -C host-bare/lwip test
	$(MAKE) -C host-bare/unikernel lint

examples:
	tests/examples
	tests/docs

# The released commit's examples, built against this tree.
released-examples:
	tests/compat/examples

package:
	tests/package

programs: build
	host-linux/preload/tests/run

network: build
	tests/network/run

# Built together with the command, the interop peer gets the same features and shares its crates.
lab-build:
	$(CARGO) build --locked --release --no-default-features -p nfsrdma-cli -p nfsrdma-preload -p nfsrdma-interop
	tests/need-packages binutils libtirpc-dev pkgconf
	$(MAKE) -C host-linux/capi
	$(MAKE) -C ffi-c
	$(MAKE) -C host-bare/firmware build
	$(MAKE) -C host-bare/lwip

# What only the long scenarios need.
lab-build-long: lab-build
	$(CARGO) build --locked -p nfsrdma-async-nfs
	$(MAKE) -C host-bare/unikernel test

# The scenarios that are not long, or the named ones, each on one of its kernels.
lab: $(if $(SCENARIOS),lab-build-long,lab-build)
	tests/lab/run $(SCENARIOS)

# The rest take too long for `test`. `test-long` runs them, except for `fresh-root`, which repeats
# `test`, and `bench`, which only measures.

lab-all: lab-build-long
	tests/lab/run --all-kernels $(SCENARIOS)

# The packages of the library crates, each built from its own archive.
crates:
	tests/compat/package

install-from-git:
	tests/install-from-git

sideway: build
	host-linux/preload/tests/sideway

fresh-root:
	tests/fresh-root

soak:
	$(CARGO) run --locked --profile checked -p nfsrdma-soak -- --count 1000000
	NFSRDMA_RELAY_SEEDS=1..201 $(CARGO) test --locked -p nfsrdma-cli --test cli soak
	NFSRDMA_FILES_SEEDS=10000 $(CARGO) test --locked -p nfsrdma-model-server soak

fuzz:
	verification/fuzz/run

mutants:
	verification/models/plant-faults
	verification/mutants/run

bench: build
	verification/bench/run

endurance: build
	verification/bench/endurance

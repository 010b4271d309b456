SHELL := /bin/bash
CARGO ?= cargo
BARE := ../cargo-bare
TARGET := thumbv7em-none-eabihf
OTHER_TARGETS := riscv32imac-unknown-none-elf x86_64-unknown-none
OUT := target/$(TARGET)/release
IMAGES := $(OUT)/nfsrdma-firmware $(OUT)/examples/logger $(OUT)/examples/baseline

# The lab's scenario looks for the image here.
export CARGO_TARGET_DIR := $(CURDIR)/target

.PHONY: images build test sizes

images:
	$(BARE) $(TARGET) build --locked --release --bins --examples

# The images, and the packages that measuring them and the lab's scenario need.
build: images
	../../tests/need-packages binutils librdmacm-dev qemu-system-arm

# All in the release profile, so that the targets share their procedural macros.
test: build
	../../tests/need-packages git shellcheck
	shellcheck measure/profile measure/sizes measure/unused starter/check
	$(CARGO) fmt --check
	$(BARE) $(TARGET) clippy --locked --release --bins --examples -- -D warnings
	for target in $(OTHER_TARGETS); do $(BARE) $$target build --locked --release --manifest-path ../../files/Cargo.toml || exit; done
	starter/check
	measure/unused $(OUT)/nfsrdma-firmware
	measure/sizes $(IMAGES)

# The stack is measured in the lab, which needs root.
sizes: build
	cd ../.. && tests/lab/run firmware logger
	measure/sizes $(IMAGES) ../../target/lab/{firmware-*/board-1,logger-*/logger-*}.log

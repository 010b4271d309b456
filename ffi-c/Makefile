PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
OUT := $(or $(CARGO_TARGET_DIR),../target)/c
ARCHIVE := $(OUT)/libnfsrdma_core.a
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' ../Cargo.toml)
LIB = $(DESTDIR)$(LIBDIR)
EXTRAS = PREFIX='$(PREFIX)' LIBDIR='$(LIBDIR)' INCLUDEDIR='$(INCLUDEDIR)' DESTDIR='$(DESTDIR)' \
  VERSION=$(VERSION) ../packaging/c/extras

.PHONY: build install uninstall test

build:
	./build-archive $(ARCHIVE)

install: build
	install -D -m 644 -t '$(LIB)' $(ARCHIVE)
	install -D -m 644 -t '$(DESTDIR)$(INCLUDEDIR)' include/nfsrdma.h $(OUT)/nfsrdma_sizes.h
	sed -e 's|@PREFIX@|$(PREFIX)|' -e 's|@VERSION@|$(VERSION)|' \
	  -e 's|@LIBDIR@|$(LIBDIR:$(PREFIX)/%=$${prefix}/%)|' \
	  -e 's|@INCLUDEDIR@|$(INCLUDEDIR:$(PREFIX)/%=$${prefix}/%)|' nfsrdma-core.pc.in \
	  | install -D -m 644 /dev/stdin '$(LIB)/pkgconfig/nfsrdma-core.pc'
	$(EXTRAS) install core

uninstall:
	$(EXTRAS) uninstall core
	rm -f '$(LIB)/libnfsrdma_core.a' '$(LIB)/pkgconfig/nfsrdma-core.pc' \
	  '$(DESTDIR)$(INCLUDEDIR)/nfsrdma.h' '$(DESTDIR)$(INCLUDEDIR)/nfsrdma_sizes.h'

test:
	tests/run

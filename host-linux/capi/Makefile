# Links the Rust archive and the libtirpc transports into libnfsrdma_host.

PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
CARGO ?= cargo
CFLAGS ?= -O2 -g
OBJCOPY ?= objcopy
PKG_CONFIG ?= pkg-config

TARGET := $(or $(CARGO_TARGET_DIR),../../target)
OUT ?= $(TARGET)/capi
RUST := $(TARGET)/release/libnfsrdma_capi.a
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' ../../Cargo.toml)
SONAME := libnfsrdma_host.so.1
TIRPC_LIBS = $(shell $(PKG_CONFIG) --libs libtirpc)
SYSTEM_LIBS := -lpthread -ldl -lm
OBJECTS := $(OUT)/rust.o $(patsubst tirpc/%.c,$(OUT)/%.o,$(wildcard tirpc/*.c))
EXPORTS := $(shell sed -n 's/.*extern "C" fn \(nfsrdma_host_[a-z_]*\).*/\1/p' src/*.rs src/*/*.rs)
LIB = $(DESTDIR)$(LIBDIR)
EXTRAS = PREFIX='$(PREFIX)' LIBDIR='$(LIBDIR)' INCLUDEDIR='$(INCLUDEDIR)' DESTDIR='$(DESTDIR)' \
  VERSION=$(VERSION) ../../packaging/c/extras

.PHONY: build install uninstall test FORCE
.DELETE_ON_ERROR:

build: $(OUT)/$(SONAME) $(OUT)/libnfsrdma_host.a

$(RUST): FORCE
	$(CARGO) build --locked --release -p nfsrdma-capi

# Rust's own symbols become local, so that the archive links beside other Rust libraries.
$(OUT)/rust.o: $(RUST) Makefile
	mkdir -p $(OUT)
	$(LD) -r --gc-sections --force-group-allocation $(EXPORTS:%=-u %) $< -o $@
	$(OBJCOPY) -w -G 'nfsrdma_host_*' -R .llvmbc -R .llvmcmd --strip-debug $@

$(OUT)/%.o: tirpc/%.c tirpc/common.h include/nfsrdma_host.h Makefile
	@$(PKG_CONFIG) --exists libtirpc || \
	  { echo 'libnfsrdma_host needs pkg-config and libtirpc (Debian: libtirpc-dev)' >&2; exit 1; }
	mkdir -p $(OUT)
	$(CC) -std=gnu11 -Wall -Wextra -fPIC -Iinclude $$($(PKG_CONFIG) --cflags libtirpc) \
	  $(CPPFLAGS) $(CFLAGS) -c $< -o $@

# An endpoint's thread may be running, so dlclose must not unmap the library.
$(OUT)/$(SONAME): $(OBJECTS) exports.map
	$(CC) -shared -Wl,-soname,$(SONAME),--version-script,exports.map,--gc-sections,-z,defs \
	  -Wl,-z,nodelete $(CFLAGS) $(LDFLAGS) $(OBJECTS) $(TIRPC_LIBS) $(SYSTEM_LIBS) -o $@

# The transports are members of their own, so only a program that uses them needs libtirpc.
$(OUT)/libnfsrdma_host.a: $(OBJECTS)
	rm -f $@
	$(AR) rcs $@ $^

install: build
	install -D -m 644 include/nfsrdma_host.h '$(DESTDIR)$(INCLUDEDIR)/nfsrdma_host.h'
	install -d '$(LIB)/pkgconfig'
	install -m 644 $(OUT)/libnfsrdma_host.a $(OUT)/$(SONAME) '$(LIB)'
	ln -sf $(SONAME) '$(LIB)/libnfsrdma_host.so'
	sed -e 's|@PREFIX@|$(PREFIX)|' -e 's|@VERSION@|$(VERSION)|' \
	  -e 's|@LIBDIR@|$(LIBDIR:$(PREFIX)/%=$${prefix}/%)|' \
	  -e 's|@INCLUDEDIR@|$(INCLUDEDIR:$(PREFIX)/%=$${prefix}/%)|' \
	  -e 's|@LIBS@|$(TIRPC_LIBS) $(SYSTEM_LIBS)|' nfsrdma-host.pc.in >'$(LIB)/pkgconfig/nfsrdma-host.pc'
	chmod 644 '$(LIB)/pkgconfig/nfsrdma-host.pc'
	$(EXTRAS) install host

uninstall:
	$(EXTRAS) uninstall host
	rm -f '$(LIB)/libnfsrdma_host.a' '$(LIB)/libnfsrdma_host.so' '$(LIB)/$(SONAME)' \
	  '$(LIB)/pkgconfig/nfsrdma-host.pc' '$(DESTDIR)$(INCLUDEDIR)/nfsrdma_host.h'

test:
	../../tests/need-packages libkrb5-dev libtirpc-dev rpcsvc-proto pkgconf g++ binutils
	+tests/run

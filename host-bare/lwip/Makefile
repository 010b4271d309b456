# The streamer for a Cortex-M4, on Debian's source of lwIP or on the one in $(LWIP).
CROSS_COMPILE ?= arm-none-eabi-
LWIP ?= $(shell ../../tests/debian-source lwip)
LWIP := $(LWIP)
# What the archive, the glue and the streamer may take.
FLASH_BUDGET := 57344

FLAGS := -mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16 -Oz -g -ffunction-sections -fdata-sections \
  --specs=nano.specs -I. -Itarget -I../../ffi-c/include -isystem $(LWIP)/src/include
CC := $(CROSS_COMPILE)gcc
LWIP_SOURCES := $(addprefix $(LWIP)/src/,netif/ethernet.c $(addprefix core/,def.c inet_chksum.c init.c ip.c \
  mem.c memp.c netif.c pbuf.c timeouts.c udp.c $(addprefix ipv4/,etharp.c icmp.c ip4.c ip4_addr.c)))
OURS := target/board.o target/roce.o target/streamer.o

.PHONY: image test target/libnfsrdma_core.a packages

image: target/streamer

packages:
	command -v $(CC) >/dev/null || ../../tests/need-packages gcc-arm-none-eabi libnewlib-arm-none-eabi

# This writes target/nfsrdma_sizes.h too.
target/libnfsrdma_core.a: packages
	TARGET=thumbv7em-none-eabihf CROSS_COMPILE=$(CROSS_COMPILE) ../../ffi-c/build-archive $@ small

target/%.o: %.c target/libnfsrdma_core.a
	$(CC) $(FLAGS) -std=gnu11 -Wall -Wextra -Werror -c $< -o $@

target/lwip.o: lwipopts.h arch/cc.h | packages
	mkdir -p target
	$(CC) $(FLAGS) -r -nostdlib $(LWIP_SOURCES) -o $@

target/streamer: $(OURS) target/lwip.o link.ld
	$(CC) $(FLAGS) -nostartfiles -T link.ld -Wl,--gc-sections,--sort-section=alignment,-z,noexecstack,-Map=$@.map $(OURS) target/lwip.o target/libnfsrdma_core.a -o $@

# link.ld gives RDMA's code and constants a section of their own. The lab's `lwip` scenario runs the image.
test: image
	$(CROSS_COMPILE)size -A target/streamer | awk '/^\.(text|rdma|data|bss)/ {print; size[$$1] = $$2} \
	  END {if (!size[".rdma"] || size[".rdma"] > $(FLASH_BUDGET)) {print "over the budget"; exit 1}}'

/* The board has 4 MiB of each. These are the sizes of a modest microcontroller. */
MEMORY
{
  FLASH (rx) : ORIGIN = 0x00000000, LENGTH = 128K
  RAM (rw) : ORIGIN = 0x20000000, LENGTH = 64K
}
ENTRY(reset)

SECTIONS
{
  .vectors : { KEEP(*(.vectors)) } > FLASH
  /* Only so that `size -A` shows their share. */
  .rdma : {
    *libnfsrdma_core.a:*(.text* .rodata*)
    *roce.o(.text* .rodata*)
    *streamer.o(.text* .rodata*)
  } > FLASH
  .text : { *(.text* .rodata*) } > FLASH
  .data : ALIGN(4) { data_start = .; *(.data*) data_end = .; } > RAM AT > FLASH
  data_image = LOADADDR(.data);
  .bss : { bss_start = .; *(.bss*) . = ALIGN(4); bss_end = .; } > RAM
  stack_top = ORIGIN(RAM) + LENGTH(RAM);
  /DISCARD/ : { *(.ARM.exidx* .ARM.extab*) }
}

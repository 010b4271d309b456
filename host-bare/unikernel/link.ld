/* QEMU loads the segments at their addresses, zeroes .bss, and finds the entry point in the note. */
ENTRY(pvh_start)

SECTIONS
{
  . = 1M;
  .note : { KEEP(*(.note.pvh)) }
  .text : { *(.text .text.*) }
  .rodata : { *(.rodata .rodata.*) }
  .data : { *(.data .data.* .got) }
  .bss : { *(.bss .bss.*) }
  /DISCARD/ : { *(.eh_frame*) }
}

// From the PVH entry point, which is in 32-bit mode with no paging, to `kernel_main` in 64-bit mode.

.section .note.pvh, "a", @note
    .balign 4
    .long 4, 8, 18              // XEN_ELFNOTE_PHYS32_ENTRY
    .asciz "Xen"
    .quad pvh_start

.section .text.boot, "ax"
.code32
.global pvh_start
pvh_start:
    cld
    mov $stack_bottom, %edi
    mov ${STACK_WORDS}, %ecx
    mov ${STACK_PAINT}, %eax
    rep stosl

    // The first 4 GiB are mapped to themselves, in pages of 2 MiB. Devices are in the last of them.
    xor %ecx, %ecx
1:  mov %ecx, %eax
    shl $21, %eax
    or $0x83, %eax              // Present, writable, large.
    cmp $0xC0000000, %eax
    jb 2f
    or $0x18, %eax              // Not cached.
2:  mov %eax, page_directories(, %ecx, 8)
    inc %ecx
    cmp $2048, %ecx
    jne 1b
    movl $page_directories + 0x0003, page_pointers
    movl $page_directories + 0x1003, page_pointers + 8
    movl $page_directories + 0x2003, page_pointers + 16
    movl $page_directories + 0x3003, page_pointers + 24
    movl $page_pointers + 3, page_root
    mov $page_root, %eax
    mov %eax, %cr3

    mov $0x20, %eax             // CR4.PAE
    mov %eax, %cr4
    mov $0xC0000080, %ecx       // EFER.LME
    rdmsr
    or $0x100, %eax
    wrmsr
    mov $0x80000011, %eax       // CR0.PG, with caches on.
    mov %eax, %cr0
    lgdt descriptors_pointer
    ljmp $8, $3f

.code64
3:  xor %eax, %eax
    mov %eax, %ds
    mov %eax, %es
    mov %eax, %ss
    mov $stack_top, %esp
    mov %ebx, %edi              // The address of hvm_start_info.
    call {MAIN}

// Every interrupt ends HLT, and the timer's also counts.
.global on_tick, on_interrupt
on_tick:
    lock incq {TICKS}(%rip)
on_interrupt:
    push %rax
    mov $0x20, %al              // End of interrupt, to both PICs.
    out %al, $0xA0
    out %al, $0x20
    pop %rax
    iretq

.section .data.boot, "aw"
    .balign 8
descriptors:
    .quad 0, 0x00AF9B000000FFFF // None, and 64-bit code.
descriptors_pointer:
    .word 15
    .long descriptors

.section .bss.boot, "aw", @nobits
    .balign 4096
page_root: .skip 4096
page_pointers: .skip 4096
page_directories: .skip 4 * 4096
.global stack_bottom
stack_bottom: .skip 4 * {STACK_WORDS}
stack_top:

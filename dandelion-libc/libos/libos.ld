/* Two segments, and on the page after them the manifest, which the loader adds. */
ENTRY(_start)
EXTERN(__dandelion_system_call)

PHDRS {
    code PT_LOAD FLAGS(5);
    data PT_LOAD FLAGS(6);
}

SECTIONS {
    . = 0;
    .text : { *(.text .text.*) *(.rodata .rodata.*) } :code
    /* Any relocation would show here, and the loader applies none to the library OS. */
    .rela.dyn : { *(.rela.*) } :code
    ASSERT(SIZEOF(.rela.dyn) == 0, "the library OS must hold no pointer in its initial data")
    . = ALIGN(4096);
    .data : { *(.data.dandelion) *(.data .data.*) *(.got .got.plt) } :data
    .bss : { *(.bss .bss.*) } :data
    . = ALIGN(4096);
    HIDDEN(manifest = .);
    /DISCARD/ : { *(.eh_frame .comment .note.* .interp .dynamic .dynsym .dynstr .hash .gnu.hash) }
}

/* Two segments, and on the page after them the manifest, which the loader adds. */
ENTRY(_start)
EXTERN(_start __dandelion_system_call __dandelion_exception __dandelion_request)

PHDRS {
    code PT_LOAD FLAGS(5);
    data PT_LOAD FLAGS(6);
    dynamic PT_DYNAMIC;
}

SECTIONS {
    . = 0;
    .text : { *(.text .text.*) } :code
    . = ALIGN(CONSTANT(MAXPAGESIZE));
    /* Constants are not scanned as code here, and the loader can relocate them. */
    .data : { *(.rodata .rodata.*) *(.data .data.*) *(.got .got.plt) } :data
    .rela.dyn : { *(.rela.*) } :data
    .dynsym : { *(.dynsym) } :data
    .dynstr : { *(.dynstr) } :data
    .hash : { *(.hash) } :data
    .gnu.hash : { *(.gnu.hash) } :data
    .dynamic : { *(.dynamic) } :data :dynamic
    /* What every call writes lies in one page, with the top of the stack, so that only that page is restored. */
    .bss ALIGN(4096) : {
        . += 0x10000 + 2432;
        *(.bss.frame) *(.bss.hot)
        *(.bss .bss.*)
        . = ALIGN(CONSTANT(MAXPAGESIZE));
    } :data
    HIDDEN(__dandelion_manifest = .);
    /DISCARD/ : { *(.eh_frame .eh_frame_hdr .gcc_except_table* .comment .note.* .interp) }
}

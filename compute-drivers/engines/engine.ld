/* The gates come first, alone on their page, at the address that `abi::engine::ENGINE` names. */
ENTRY(_start)

PHDRS {
    code PT_LOAD FLAGS(5);
    constants PT_LOAD FLAGS(4);
    data PT_LOAD FLAGS(6);
}

SECTIONS {
    . = 0x600000000000;
    .text : { KEEP(*(.gates)) . = ALIGN(CONSTANT(MAXPAGESIZE)); *(.text .text.*) . = ALIGN(CONSTANT(MAXPAGESIZE)); } :code =0xCCCCCCCC
    .rodata : { *(.rodata .rodata.* .data.rel.ro .data.rel.ro.* .got .got.plt) } :constants
    . = ALIGN(CONSTANT(MAXPAGESIZE));
    .data : { *(.data .data.*) } :data
    .bss : { *(.bss .bss.*) } :data
    . = ALIGN(CONSTANT(MAXPAGESIZE));
    engine_end = .;
    /DISCARD/ : { *(.eh_frame .eh_frame_hdr .gcc_except_table* .comment .note.*) }
}

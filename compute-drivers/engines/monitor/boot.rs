//! The boot code, the exception vectors, which save and restore a [`Frame`], and the assembly routines
//! that handle capabilities.

use core::arch::global_asm;

use crate::processor::Frame;

global_asm!(
    include_str!("../aarch64/morello.s"),
    r#"
    .pushsection .bss
    .balign 4096
    .zero 65536
    monitor_stack_end:
    .popsection

    .pushsection .boot, "ax"
    .globl _start
    _start:
        // Capabilities and vectors, at both levels.
        mov x0, #0xF << 18
        msr cpacr_el1, x0
        isb
        adr x0, vectors
        cap_from_code 0, 0
        cap_write CVBAR_EL1, 0
        // The process may read the virtual counter.
        mov x0, #2
        msr cntkctl_el1, x0
        adrp x0, monitor_stack_end
        sub sp, x0, #{frame}
        bl {start_paging}
        mov x0, sp
        bl {main}
        b restore

    .macro vector handler
        .balign 128
        sub sp, sp, #{frame}
        cap_store 0, 31
        adr x0, \handler
        b save
    .endm

    // From the monitor itself with either stack pointer, then from the process.
    .balign 2048
    vectors:
        .rept 3
        vector {on_exception}
        vector {on_interrupt}
        vector {on_exception}
        vector {on_exception}
        .endr

    .macro general how
        .irp n, 1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30
        \how \n, 31, 16*\n
        .endr
    .endm

    .macro each_vector how
        add x1, sp, #544
        \how {{v0.2d-v3.2d}}, [x1], #64
        \how {{v4.2d-v7.2d}}, [x1], #64
        \how {{v8.2d-v11.2d}}, [x1], #64
        \how {{v12.2d-v15.2d}}, [x1], #64
        \how {{v16.2d-v19.2d}}, [x1], #64
        \how {{v20.2d-v23.2d}}, [x1], #64
        \how {{v24.2d-v27.2d}}, [x1], #64
        \how {{v28.2d-v31.2d}}, [x1]
    .endm

    save:
        general cap_store
        cap_read 1, CELR_EL1
        cap_store 1, 31, 496
        add x3, sp, #512
        mrs x1, spsr_el1
        mrs x2, sp_el0
        stp x1, x2, [x3]
        mrs x1, fpcr
        mrs x2, fpsr
        stp x1, x2, [x3, #16]
        each_vector st1
        mov x1, x0
        mov x0, sp
        blr x1
    restore:
        each_vector ld1
        add x3, sp, #512
        ldp x1, x2, [x3]
        msr spsr_el1, x1
        msr sp_el0, x2
        ldp x1, x2, [x3, #16]
        msr fpcr, x1
        msr fpsr, x2
        cap_load 1, 31, 496
        cap_write CELR_EL1, 1
        general cap_load
        cap_load 0, 31
        add sp, sp, #{frame}
        eret

    .globl copy_capability, move_capability, make_code_capability
    copy_capability:
        cap_load 1, 1
        cap_store 1, 0
        ret
    move_capability:
        cap_load 2, 0
        cap_set_address 2, 1
        cap_store 2, 0
        ret
    make_code_capability:
        cap_from_code 1, 1
        cap_store 1, 0
        ret
    .popsection
    "#,
    frame = const size_of::<Frame>(),
    start_paging = sym crate::memory::start_paging,
    main = sym crate::main,
    on_exception = sym crate::on_exception,
    on_interrupt = sym crate::on_interrupt,
);

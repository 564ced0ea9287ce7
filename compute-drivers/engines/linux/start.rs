//! The entry point.

use core::arch::global_asm;

use dandelion_abi::engine::ExitReason;

use super::sys;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    sys::exit(ExitReason::Bug)
}

global_asm!(
    r"
    .pushsection .bss
    .balign 4096
    .zero 65536
    engine_stack_end:
    .popsection

    // The kernel's stack is about to be unmapped.
    .globl _start
    _start:
    ",
    #[cfg(target_arch = "x86_64")]
    "lea rsp, [rip + engine_stack_end]; call {main}",
    #[cfg(target_arch = "aarch64")]
    "adr x0, engine_stack_end; mov sp, x0; bl {main}",
    main = sym crate::main,
);

//! The one page of code that stays in an `mmu` process beside the function.
//!
//! The function can jump anywhere in it, so the worker relies on one thing alone: when it answers
//! a notification, the process goes on at `NOTIFIED_AT`. From there to the function's first
//! instruction, the stub sets every register, and uses only memory that the worker has just written.
//! If that does not go smoothly, say because the trap flag was left on, the signal shows an address
//! in here, and the worker ends the process.

use core::arch::global_asm;

use dandelion_abi::x86::mmu::{
    ERRAND, ERRAND_COUNT, ERRANDS, REGISTERS, RETURNED, TRAPPED, VECTOR_STATE,
};
use dandelion_abi::x86::{ENGINE, SHARED};

use crate::common::{load_registers, load_segments};

unsafe extern "C" {
    pub fn returned() -> !;
    pub fn on_signal();
}

global_asm!(
    r#"
    .pushsection .gates, "ax"
    .globl returned, on_signal
    stub:
    returned:
        mov eax, {returned}
    notify:
        syscall
        // Below 0: an errand failed. Above: the key register may be denying us everything.
        test rax, rax
        js 4f
        jz 3f
        xor eax, eax
        xor ecx, ecx
        xor edx, edx
        wrpkru
    3:  lea rsp, [rip + stub + {control}]
        mov rcx, [rsp + {errand_count}]
        test rcx, rcx
        jz 5f
        dec rcx
        mov [rsp + {errand_count}], rcx
        imul rcx, rcx, {errand}
        mov rax, [rsp + rcx + {errands}]
        mov rdi, [rsp + rcx + {errands} + 8]
        mov rsi, [rsp + rcx + {errands} + 16]
        mov rdx, [rsp + rcx + {errands} + 24]
        jmp notify
    4:  ud2

    on_signal:
        rdfsbase r10
        rdgsbase r8
        mov eax, {trapped}
        jmp notify

    5:  mov rdi, [rsp + {vector_state}]
        mov eax, -1
        mov edx, -1
        xrstor64 [rdi]
        add rsp, {registers}
    "#,
    load_segments!(),
    load_registers!("stub + {control} + {registers}"),
    ".popsection",
    returned = const RETURNED,
    trapped = const TRAPPED,
    control = const SHARED - ENGINE,
    registers = const REGISTERS,
    vector_state = const VECTOR_STATE,
    errand_count = const ERRAND_COUNT,
    errands = const ERRANDS,
    errand = const ERRAND,
);

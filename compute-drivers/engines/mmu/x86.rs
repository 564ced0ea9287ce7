//! The one page of code that stays in an `mmu` process on x86-64 beside the function.
//!
//! The function can jump anywhere in it, so the worker relies on one thing alone: when it answers
//! a notification, the process goes on at `NOTIFIED_AT`. From there to the function's first
//! instruction, the stub sets every register, and uses only memory that the worker has just written.
//! If that raises a signal, for example because the trap flag was left on, the signal shows an address
//! in here, and the worker ends the process.

#[path = "../x86/registers.rs"]
mod registers;

use core::arch::global_asm;

use dandelion_abi::engine::{ENGINE, SHARED};
use dandelion_abi::mmu::{
    CONTROL, HAS_SYSCALL, LIBOS_ENTRY, REGISTERS, RESET_KEYS, RETURNED, SAVED_STATE, STACK,
    SYSCALL, TRAPPED, UNREAD,
};
use dandelion_abi::x86::{FRAME_REGISTERS, VECTOR_PARTS};

use crate::linux::sys;
use registers::{load_registers, load_segments};

unsafe extern "C" {
    pub fn returned(argument: usize) -> !;
    fn on_signal();
}

/// Sends all signals to the stub. Returns the argument of the first notification, which is of no use here.
///
/// # Safety
///
/// The control area must be mapped.
pub unsafe fn catch_signals(_page_size: usize, _has_sme: bool) -> usize {
    // SAFETY: that part of the control area is for nothing else.
    unsafe { sys::catch(sys::FAULTS, on_signal, SHARED + STACK..SHARED + CONTROL) };
    0
}

global_asm!(
    "
    .globl setup_call, setup_called_at
    setup_call:
        mov rax, rcx
        syscall
    setup_called_at:
        ret
    "
);

global_asm!(
    r#"
    .pushsection .gates, "ax"
    .globl returned, on_signal
    stub:
    returned:
        mov eax, {returned}
    notify:
        syscall
        // A negative result means that a queued system call failed. Otherwise, PKRU may still deny all access.
        test rax, rax
        js 4f
        cmp rax, {reset_keys}
        jne 3f
        xor eax, eax
        xor ecx, ecx
        xor edx, edx
        wrpkru
    3:  lea rsp, [rip + stub + {control}]
        mov qword ptr [rsp + {unread}], 0
        cmp qword ptr [rsp + {has_syscall}], 0
        je 5f
        mov rax, [rsp + {syscall}]
        mov rdi, [rsp + {syscall} + 8]
        mov rsi, [rsp + {syscall} + 16]
        mov rdx, [rsp + {syscall} + 24]
        mov r10, [rsp + {syscall} + 32]
        mov r8, [rsp + {syscall} + 40]
        mov r9, [rsp + {syscall} + 48]
        jmp notify
    4:  ud2

    on_signal:
        rdfsbase r10
        rdgsbase r8
        lea rsp, [rip + stub + {control}]
        mov qword ptr [rsp + {unread}], 0
        mov r9, [rsp + {system_call}]
        mov eax, {trapped}
        cmp edi, {sigsys}
        jne notify
        cmp dword ptr [rsi + {architecture}], {x86_64}
        jne notify
        test r9, r9
        jz notify
        // A program's system call, which goes to its library OS just as `Trap::handle` would send it.
        mov eax, [rsi + {number}]
        .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 15, 17
        mov rcx, [rdx + {frame} + 8 * \n]
        mov [rsp + {registers} + 8 * \n], rcx
        .endr
        mov rcx, [rdx + {frame} + 8 * 16]
        mov [rsp + {registers} + 8 * 13], rax
        mov [rsp + {registers} + 8 * 14], rcx
        mov [rsp + {registers} + 8 * 16], r9
        mov [rsp + {registers} + 8 * 18], r10
        mov [rsp + {registers} + 8 * 19], r8
        // The kernel repeats the details of the last fault, which may be an earlier call's.
        .irp n, 19, 20, 22
        mov qword ptr [rdx + {frame} + 8 * \n], 0
        .endr
        mov rdi, [rdx + {frame} + 8 * 23]
        jmp 6f

    5:  mov rdi, [rsp + {vector_state}]
    6:  mov eax, {vector_parts}
        mov edx, -1
        xrstor64 [rdi]
        add rsp, {registers}
    "#,
    load_segments!(),
    load_registers!("stub + {control} + {registers}"),
    ".popsection",
    returned = const RETURNED,
    reset_keys = const RESET_KEYS,
    trapped = const TRAPPED,
    control = const SHARED - ENGINE,
    registers = const REGISTERS,
    vector_state = const SAVED_STATE,
    vector_parts = const VECTOR_PARTS,
    unread = const UNREAD,
    has_syscall = const HAS_SYSCALL,
    syscall = const SYSCALL,
    system_call = const LIBOS_ENTRY,
    frame = const FRAME_REGISTERS,
    sigsys = const 31,
    // Two fields of `siginfo_t`.
    number = const 24,
    architecture = const 28,
    x86_64 = const 0xC000_003E_u32,
);

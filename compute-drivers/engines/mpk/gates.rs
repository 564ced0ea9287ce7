//! The call gates into and out of a function: the only code that changes the key register (PKRU).
//!
//! Keys do not govern instruction fetch, so a function can jump to any byte here, with any
//! registers. It gains nothing, because:
//!
//! - The entry gate's `xrstor` is followed by its `wrpkru`, with no use of memory that the function
//!   chose in between, and that `wrpkru` by a comparison with [`Public::rights`], which the function
//!   can read but not write.
//! - The exit gate's `wrpkru` is followed by a check for zero and by the engine's own stack. Jumping
//!   there is ending the call.
//! - The signal handler changes no keys. It begins by touching the engine's memory, which works only if
//!   the kernel has called it, and leaves through the exit gate. Nothing ever returns from a signal.
//! - While a function runs, syscall user dispatch turns every system-call instruction into a signal,
//!   the engine's own included. Its switch is [`Public::selector`].
//!
//! Key 0 is on all of the engine, and key 1 on the public page.

use core::arch::global_asm;
use core::arch::x86_64::_xgetbv;
use core::mem::offset_of;

use dandelion_abi::engine::ExitReason;
use dandelion_abi::engine::INTERRUPT;
use dandelion_abi::layout::{READ, WRITE};
use dandelion_abi::x86::{
    CLEAN_FLAGS, FUNCTION_KEYS, MXCSR, MXCSR_OFFSET, Registers, SIGNAL_STACK, VECTOR_PARTS,
};
use dandelion_abi::{PAGE, write_words};
use dandelion_memory_domains::trap::x86::Trap;

use crate::linux::sys;
use crate::registers::{load_registers, load_segments};

const PUBLIC_KEY: usize = 1;

pub const PKEY_MPROTECT: usize = 329;
const PKEY_ALLOC: usize = 330;
const PR_SET_SYSCALL_USER_DISPATCH: usize = 59;
const XSAVE_SSE_AND_AVX: u32 = 0b110;
const XSAVE_PKRU: u32 = 1 << 9;

/// One of [`FUNCTION_KEYS`].
#[derive(Clone, Copy)]
pub struct Key(usize);

/// The one page of the engine that a function can read. It holds only what the function knows.
#[repr(C, align(4096))]
struct Public {
    registers: Registers,
    /// The value of the key register for the running function.
    rights: u32,
    /// 1 while system calls are blocked. The kernel reads it with the function's keys.
    selector: u8,
}

#[repr(C, align(4096))]
struct Private {
    signal_stack: [u8; SIGNAL_STACK],
    /// Initial vector state. It is as long as any, since `xrstor` may touch parts that it skips.
    clean_state: [u8; SIGNAL_STACK],
    /// The signal handler's three arguments, then the FS and GS bases. All 0 if there was none.
    signal: [usize; 5],
    engine_stack: usize,
    /// Whether `engine_stack` is there to go back to.
    in_function: u8,
}

static mut PUBLIC: Public = Public { registers: Registers([0; _]), rights: 0, selector: 0 };
static mut PRIVATE: Private = Private {
    signal_stack: [0; _],
    clean_state: [0; _],
    signal: [0; _],
    engine_stack: 0,
    in_function: 0,
};

unsafe extern "C" {
    /// Loads `vector_state` unless it is 0, and then clears SSE and AVX state if the call `is_new`.
    fn enter_function(vector_state: usize, is_new: bool);
    fn on_signal();
}

global_asm!(
    r#"
    .pushsection .gates, "ax"
    leave_function:
        xor eax, eax
        xor ecx, ecx
        xor edx, edx
        wrpkru
        test eax, eax
        jnz stray_jump
        mov rsp, [rip + {private} + {engine_stack}]
        push {clean_flags}
        popfq
        mov byte ptr [rip + {public} + {selector}], 0
        mov byte ptr [rip + {private} + {in_function}], 0
        .irp register, r15, r14, r13, r12, rbp, rbx
        pop \register
        .endr
        ret

    stray_jump:
        ud2

    .globl on_signal
    on_signal:
        cmp byte ptr [rip + {private} + {in_function}], 0
        je 3f
        mov [rip + {private} + {signal}], rdi
        mov [rip + {private} + {signal} + 8], rsi
        mov [rip + {private} + {signal} + 16], rdx
        rdfsbase rax
        mov [rip + {private} + {signal} + 24], rax
        rdgsbase rax
        mov [rip + {private} + {signal} + 32], rax
        jmp leave_function
        // Not a function's signal, and there is no way back. With a handler's keys the kernel cannot
        // read the selector, so it ends the process at any system call.
    3:  mov eax, {exit_group}
        syscall
        ud2

    .globl enter_function
    enter_function:
        .irp register, rbx, rbp, r12, r13, r14, r15
        push \register
        .endr
        mov [rip + {private} + {engine_stack}], rsp
        mov byte ptr [rip + {private} + {in_function}], 1
        mov byte ptr [rip + {public} + {selector}], 1
        lea rsp, [rip + {public}]
    "#,
    load_segments!(),
    "
        test rdi, rdi
        jz 4f
        mov eax, {all_but_keys}
        mov edx, -1
        xrstor64 [rdi]
    4:  test sil, sil
        jz 5f
        // So that what counts as in use does not tell whether `xrstor` was needed.
        vpcmpeqd ymm0, ymm0, ymm0
        vzeroall
        ldmxcsr [rip + {private} + {clean_mxcsr}]
    5:  mov eax, [rip + {public} + {rights}]
        xor ecx, ecx
        xor edx, edx
        wrpkru
        cmp eax, [rip + {public} + {rights}]
        jne stray_jump
    ",
    load_registers!("{public}"),
    ".popsection",
    public = sym PUBLIC,
    rights = const offset_of!(Public, rights),
    selector = const offset_of!(Public, selector),
    private = sym PRIVATE,
    signal = const offset_of!(Private, signal),
    engine_stack = const offset_of!(Private, engine_stack),
    in_function = const offset_of!(Private, in_function),
    clean_mxcsr = const offset_of!(Private, clean_state) + MXCSR_OFFSET,
    clean_flags = const CLEAN_FLAGS,
    all_but_keys = const VECTOR_PARTS & !XSAVE_PKRU,
    exit_group = const sys::EXIT_GROUP,
);

impl Key {
    pub fn nth(index: usize) -> Self {
        assert!(index < FUNCTION_KEYS.len());
        Self(FUNCTION_KEYS.start + index)
    }

    #[inline]
    pub fn number(self) -> usize {
        self.0
    }

    /// Each key has two bits, which deny access and writing.
    #[inline]
    fn rights(self) -> u32 {
        !(0b11 << (2 * self.0)) & !(0b01 << (2 * PUBLIC_KEY))
    }
}

/// Proof that keys, signals and dispatch are set up, and the right to use the two statics.
pub struct Gates(());

impl Gates {
    /// # Safety
    ///
    /// May be called once.
    pub unsafe fn new() -> Self {
        // SAFETY: nothing else uses the statics yet. The public page is a whole page, and allocating
        // a key with no restrictions keeps it open to the engine.
        unsafe {
            for key in PUBLIC_KEY..FUNCTION_KEYS.end {
                if sys::require(PKEY_ALLOC, [0, 0], ExitReason::Keys) != key {
                    sys::exit(ExitReason::Keys);
                }
            }
            let public = (&raw mut PUBLIC).expose_provenance();
            sys::require(PKEY_MPROTECT, [public, PAGE, READ | WRITE, PUBLIC_KEY], ExitReason::Keys);
            let private = &raw mut PRIVATE;
            write_words(&mut (&mut (*private).clean_state)[MXCSR_OFFSET..], [MXCSR]);
            let stack = (&raw mut (*private).signal_stack).expose_provenance();
            sys::catch(
                sys::FAULTS.into_iter().chain([INTERRUPT as usize]),
                on_signal,
                stack..stack + SIGNAL_STACK,
            );
            // On, with no range of addresses exempt.
            let dispatch =
                [PR_SET_SYSCALL_USER_DISPATCH, 1, 0, 0, public + offset_of!(Public, selector)];
            sys::require(sys::PRCTL, dispatch, ExitReason::Dispatch);
        }
        Self(())
    }

    /// Runs a function until it ends, or until a signal stops it.
    ///
    /// # Safety
    ///
    /// The function can change all memory that has `key`, so none of that may be borrowed.
    #[inline]
    pub unsafe fn start(&mut self, key: Key, registers: &Registers) -> Option<Trap> {
        // SAFETY: the worker has checked for this instruction. A clear bit guarantees that its
        // part of the vector state is in its initial state.
        let in_use = unsafe { _xgetbv(1) };
        // `xrstor` takes a tenth of a short call, and most calls leave nothing that needs it.
        let is_needed = in_use & !u64::from(XSAVE_SSE_AND_AVX | XSAVE_PKRU) != 0;
        // SAFETY: the caller's contract, and `new` has made that state valid.
        unsafe {
            let clean = (&raw const PRIVATE.clean_state).expose_provenance();
            self.enter(key, registers, if is_needed { clean } else { 0 }, true)
        }
    }

    /// Resumes the function after `trap`.
    ///
    /// # Safety
    ///
    /// As for [`Self::start`], and `trap` must be the latest, or its frame has been overwritten.
    pub unsafe fn resume(&mut self, key: Key, trap: &Trap) -> Option<Trap> {
        // SAFETY: the caller's contract. The kernel wrote that state, where no function can.
        unsafe { self.enter(key, &trap.registers, trap.vector_state, false) }
    }

    /// # Safety
    ///
    /// As for [`Self::start`], and `vector_state` must be 0 or the address of a valid `xsave` area under key 0.
    #[inline]
    unsafe fn enter(
        &mut self,
        key: Key,
        registers: &Registers,
        vector_state: usize,
        is_new: bool,
    ) -> Option<Trap> {
        let (public, private) = (&raw mut PUBLIC, &raw mut PRIVATE);
        // SAFETY: `&mut self` gives sole use of the statics, and the gates keep to the C calling
        // convention, apart from floating-point modes, which the engine has no use for.
        unsafe {
            (*public).registers = *registers;
            (*public).rights = key.rights();
            (*private).signal[0] = 0;
            enter_function(vector_state, is_new);
            let Private { signal_stack, signal, .. } = &mut *private;
            let base = signal_stack.as_ptr().addr();
            (signal[0] != 0).then(|| {
                Trap::take(signal_stack, base, *signal)
                    .unwrap_or_else(|| sys::exit(ExitReason::Bug))
            })
        }
    }
}

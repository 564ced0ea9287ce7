//! Morello Linux. Capabilities do not stop system calls there, so seccomp does.

#[path = "../../aarch64/linux.rs"]
mod abi;
#[path = "../../bpf.rs"]
mod bpf;

use core::arch::naked_asm;
use core::ffi::c_void;

use dandelion_abi::engine::{ENGINE, ExitReason, INTERRUPT, OOM_SCORE};
use dandelion_abi::fault::Cause;
use dandelion_memory_domains::trap::aarch64::Exception;

use super::{Handler, Signal, exit, require};
use abi::*;
pub use abi::{EXIT_GROUP as EXIT, MMAP, MPROTECT, MUNMAP, READ, WRITE};
use bpf::{equals, load, ret};

/// `MAP_ANONYMOUS` and `MAP_NORESERVE`.
pub const MAP_ZEROS: usize = 0x4020;
pub const ANY_RIGHTS_LATER: usize = 0;

/// Each process has a `CCTLR_EL0` of its own.
pub const HAS_BASE_OFFSETS: bool = true;

/// The only system calls that the engine makes once it runs functions.
const ALLOWED: [usize; 7] = [RT_SIGRETURN, READ, WRITE, MPROTECT, MMAP, MUNMAP, EXIT];

/// # Safety
///
/// As for [`require`].
pub unsafe fn call(number: usize, arguments: [usize; 6]) -> Result<usize, usize> {
    // SAFETY: the caller's contract.
    let result = unsafe { abi::call(number, arguments) };
    usize::try_from(result).map_err(|_| result.unsigned_abs())
}

/// Makes the engine die with the `worker`, and gives up all but a few system calls. Those work only from the engine's
/// own code, which no function's code capability covers.
pub fn confine(worker: usize) {
    const PR_SET_PDEATHSIG: usize = 1;
    const PR_SET_DUMPABLE: usize = 4;
    const PR_SET_NO_NEW_PRIVS: usize = 38;
    const O_WRONLY: usize = 1;
    const SIGKILL: usize = 9;
    const SET_FILTER: usize = 1;
    const CHECKS: usize = 7;

    let mut filter = [ret(bpf::TRAP); CHECKS + 2 * ALLOWED.len() + 1];
    filter[..CHECKS].copy_from_slice(&[
        load(bpf::ARCHITECTURE),
        equals(AUDIT_ARCH_AARCH64 as usize, 1, 0),
        ret(bpf::TRAP),
        load(bpf::ADDRESS_HIGH),
        equals(ENGINE >> 32, 1, 0),
        ret(bpf::TRAP),
        load(bpf::NUMBER),
    ]);
    for (rule, number) in filter[CHECKS..].as_chunks_mut().0.iter_mut().zip(ALLOWED) {
        *rule = [equals(number, 0, 1), ret(bpf::ALLOW)];
    }
    let program = [filter.len(), filter.as_ptr().expose_provenance()];
    let (path, score) = OOM_SCORE;
    // SAFETY: `program` is a `sock_fprog`, `path` ends in NUL, `score` has that length, and no other argument
    // is a pointer.
    unsafe {
        // This comes first, since only root can write it for a process that is not dumpable. It may fail.
        if let Ok(file) = call(OPENAT, [0, path.as_ptr().expose_provenance(), O_WRONLY, 0, 0, 0]) {
            let _ = call(WRITE, [file, score.as_ptr().expose_provenance(), score.len(), 0, 0, 0]);
        }
        require(PRCTL, [PR_SET_PDEATHSIG, SIGKILL], ExitReason::Detach);
        require(PRCTL, [PR_SET_DUMPABLE, 0], ExitReason::Detach);
        require(CLOSE_RANGE, [3, u32::MAX as usize], ExitReason::Detach);
        // The worker may have died before the first of those.
        if require(GETPPID, [], ExitReason::Detach) != worker {
            exit(ExitReason::Detach);
        }
        require(PRCTL, [PR_SET_NO_NEW_PRIVS, 1], ExitReason::Seccomp);
        require(
            SECCOMP,
            [SET_FILTER, 0, program.as_ptr().expose_provenance()],
            ExitReason::Seccomp,
        );
    }
}

/// Sends the interrupt, and every signal that an instruction can raise, to `handler`.
pub fn catch(handler: Handler) {
    const SIGFPE: usize = 8;
    const SA_SIGINFO: usize = 4;
    const SA_RESTORER: usize = 0x0400_0000;
    const SA_NODEFER: usize = 0x4000_0000;
    const SIG_SETMASK: usize = 2;

    /// The vDSO has one too, but the filter would not let it through.
    #[unsafe(naked)]
    extern "C" fn restore() -> ! {
        naked_asm!("mov x8, #{}", "svc #0", const RT_SIGRETURN)
    }

    let action =
        [handler as usize, SA_SIGINFO | SA_RESTORER | SA_NODEFER, restore as *const () as usize, 0];
    // SAFETY: the pointers are to the structures that the kernel expects.
    unsafe {
        for signal in [SIGILL, SIGTRAP, SIGBUS, SIGFPE, SIGSEGV, SIGSYS, INTERRUPT as usize] {
            require(
                RT_SIGACTION,
                [signal, action.as_ptr().expose_provenance(), 0, 8],
                ExitReason::Signals,
            );
        }
        require(
            RT_SIGPROCMASK,
            [SIG_SETMASK, (&raw const action[3]).expose_provenance(), 0, 8],
            ExitReason::Signals,
        );
    }
}

impl Signal<'_> {
    /// # Safety
    ///
    /// The arguments must be those of a running [`Handler`].
    pub unsafe fn read(number: i32, info: *const c_void, frame: *mut c_void) -> Self {
        const CAUSES: [Cause; 4] = [
            Cause::CapabilityTag,
            Cause::CapabilitySealed,
            Cause::CapabilityBounds,
            Cause::CapabilityPermission,
        ];
        let frame = frame.cast::<SignalContext>();
        // SAFETY: the caller's contract; records follow the frame.
        let (info, syndrome) =
            unsafe { (&*info.cast::<SignalInfo>(), syndrome(frame.add(1).cast())) };
        let exception = match (number as usize, info.code as usize) {
            (SIGSEGV, code) if SEGV_CAPABILITY.contains(&code) => {
                Exception::Capability(CAUSES[code - SEGV_CAPABILITY.start], info.address)
            }
            (number, code) => Exception::of_signal(number, code, info.address, syndrome),
        };
        // SAFETY: the caller's contract.
        Self { exception, registers: unsafe { &mut (*frame).registers } }
    }
}

/// # Safety
///
/// `record` must be the first of a signal frame.
unsafe fn syndrome(mut record: *const Record) -> usize {
    // SAFETY: the kernel has written the list, which ends in a size of 0.
    unsafe {
        while (*record).size != 0 && (*record).magic != ESR_MAGIC {
            record = record.byte_add((*record).size as usize);
        }
        if (*record).size == 0 { 0 } else { (*record).value }
    }
}

//! The engine's seccomp filter, whose user notifications carry its requests to the worker.

#[path = "../bpf.rs"]
#[allow(dead_code, reason = "each engine uses a part")]
mod bpf;

use dandelion_abi::engine::{ExitReason, NOTIFIED, SOCKET_FD};

use super::processor::{AUDIT_ARCH, SECCOMP};
use super::sys;
pub use bpf::*;

/// Waits for the worker's answer instead of making the call.
pub const NOTIFY: u32 = 0x7FC0_0000;

const SECCOMP_SET_MODE_FILTER: usize = 1;
pub const NEW_LISTENER: usize = 8;
const PR_SET_NO_NEW_PRIVS: usize = 38;

/// Exits if the host's own filter refuses a call that is to become a notification, since that verdict would win.
pub fn check_host_filter() {
    for number in NOTIFIED {
        // SAFETY: each takes no argument, and only returns an id.
        unsafe { sys::require(number, [], ExitReason::Seccomp) };
    }
}

/// Installs `rules` for native calls, after a trap for all others. Returns what `seccomp` returns: with
/// [`NEW_LISTENER`] that is the listener, or a negative error.
///
/// The wait for an answer is interruptible. With `SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV`, an idle engine
/// could be neither stopped nor frozen, and would hold up `docker pause` and the machine's suspend.
pub fn try_install<const N: usize>(rules: [Instruction; N], flags: usize) -> isize {
    #[repr(C)]
    struct Filter<const N: usize>([Instruction; 3], [Instruction; N]);
    let filter = Filter([load(ARCHITECTURE), equals(AUDIT_ARCH, 1, 0), ret(TRAP)], rules);
    let program = [3 + N, (&raw const filter).expose_provenance()];
    // SAFETY: `program` is a `sock_fprog`, and a filter can only make later calls fail.
    unsafe {
        sys::require(sys::PRCTL, [PR_SET_NO_NEW_PRIVS, 1], ExitReason::Seccomp);
        sys::syscall(
            SECCOMP,
            [SECCOMP_SET_MODE_FILTER, flags, program.as_ptr().expose_provenance()],
        )
    }
}

/// Exits unless [`try_install`] has succeeded.
pub fn installed(result: isize) -> usize {
    sys::check(result, SECCOMP, ExitReason::Seccomp)
}

/// Sends the worker `descriptor` and `word`. That takes a `sendmsg` and a `close`, which `call` must get past
/// the filter.
pub fn hand_over(descriptor: usize, word: usize, call: impl Fn(usize, usize, usize) -> isize) {
    let sent = sys::with_message(
        &mut [word],
        &mut [20, sys::SOL_SOCKET_SCM_RIGHTS, descriptor],
        |message| call(sys::SENDMSG, SOCKET_FD, message),
    );
    if sent < 0 || call(sys::CLOSE, descriptor, 0) < 0 {
        sys::exit(ExitReason::Seccomp);
    }
}

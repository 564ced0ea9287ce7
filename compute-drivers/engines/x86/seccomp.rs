//! A seccomp filter through which the worker hears from the engine.

#[path = "../bpf.rs"]
#[allow(dead_code, reason = "each engine uses a part")]
mod bpf;

use dandelion_abi::engine::{Refusal, SOCKET_FD};
use dandelion_abi::x86::NOTIFIED;

use super::sys;
pub use bpf::*;

/// Waits for the worker's answer instead of making the call.
pub const NOTIFY: u32 = 0x7FC0_0000;

const SECCOMP: usize = 317;
const SECCOMP_SET_MODE_FILTER: usize = 1;
const NEW_LISTENER: usize = 8;
const PR_SET_NO_NEW_PRIVS: usize = 38;
const AUDIT_ARCH_X86_64: u32 = 0xC000_003E;

/// Exits if the host's own filter refuses a call that is to become a notification, since that would win.
pub fn check_host_filter() {
    for number in NOTIFIED {
        // SAFETY: each takes no argument, and only returns an id.
        unsafe { sys::require(number, [], Refusal::Seccomp) };
    }
}

/// Installs `rules` for native calls, after a trap for all others, and sends the worker the filter's
/// listener and `word`. That takes a `sendmsg` and a `close`, which `call` must get past the filter.
///
/// The wait for an answer is interruptible. With `SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV`, an idle engine
/// could be neither stopped nor frozen, and would hold up `docker pause` and the machine's suspend.
pub fn install<const N: usize>(
    rules: [Instruction; N],
    word: usize,
    call: impl Fn(usize, usize, usize) -> isize,
) {
    #[repr(C)]
    struct Filter<const N: usize>([Instruction; 3], [Instruction; N]);
    let filter =
        Filter([load(ARCHITECTURE), equals(AUDIT_ARCH_X86_64 as usize, 1, 0), give(TRAP)], rules);
    let program = [3 + N, (&raw const filter).expose_provenance()];
    let program = program.as_ptr().expose_provenance();
    // SAFETY: `program` is a `sock_fprog`, and a filter can only make later calls fail.
    let listener = unsafe {
        sys::require(sys::PRCTL, [PR_SET_NO_NEW_PRIVS, 1], Refusal::Seccomp);
        sys::require(SECCOMP, [SECCOMP_SET_MODE_FILTER, NEW_LISTENER, program], Refusal::Seccomp)
    };

    // A `msghdr` with one `iovec` and one descriptor.
    let payload = [(&raw const word).expose_provenance(), size_of_val(&word)];
    let control = [20, sys::SOL_SOCKET_SCM_RIGHTS, listener];
    let message = [
        0,
        0,
        payload.as_ptr().expose_provenance(),
        1,
        control.as_ptr().expose_provenance(),
        24,
        0,
    ];
    if call(sys::SENDMSG, SOCKET_FD, message.as_ptr().expose_provenance()) < 0
        || call(sys::CLOSE, listener, 0) < 0
    {
        sys::exit(Refusal::Seccomp);
    }
}

//! Requests to the worker. Each is a seccomp notification, or a message where the engine can have no listener.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use dandelion_abi::engine::{ExitReason, NOTIFIED};
use dandelion_abi::x86::{BY_SOCKET, CREATE_OUTPUT, OPEN_INPUT};

use crate::linux::seccomp::{self, Instruction, NEW_LISTENER};
use crate::linux::sys;

/// The socket for requests, or 0 if they are notifications.
static SOCKET: AtomicUsize = AtomicUsize::new(0);

/// Installs the engine's filter, and sends the worker the listener or the socket for requests.
pub fn connect<const N: usize>(rules: [Instruction; N]) {
    const EBUSY: isize = 16;
    const SOCKETPAIR: usize = 53;
    const AF_UNIX: usize = 1;
    const SOCK_SEQPACKET: usize = 5;
    let result = seccomp::try_install(rules, NEW_LISTENER);
    let (theirs, word) = if result == -EBUSY {
        let mut pair = [0u32; 2];
        let arguments = [AF_UNIX, SOCK_SEQPACKET, 0, pair.as_mut_ptr().expose_provenance()];
        // SAFETY: it writes two descriptors to `pair`.
        unsafe { sys::require(SOCKETPAIR, arguments, ExitReason::Seccomp) };
        SOCKET.store(pair[0] as usize, Relaxed);
        seccomp::installed(seccomp::try_install(rules, 0));
        (pair[1] as usize, BY_SOCKET)
    } else {
        (seccomp::installed(result), 0)
    };
    // SAFETY: `hand_over` makes only valid calls, on descriptors that nothing else uses.
    seccomp::hand_over(theirs, word, |number, a, b| unsafe { sys::syscall(number, [a, b]) });
}

/// Waits for the worker's answer to a request in [`NOTIFIED`]. Returns `None` if it refuses, or has gone.
#[inline]
pub fn ask(request: usize, argument: usize) -> Option<usize> {
    static SEQUENCE: AtomicUsize = AtomicUsize::new(0);
    assert!(NOTIFIED.contains(&request));
    if let socket @ 1.. = SOCKET.load(Relaxed) {
        return ask_by_socket(socket, request, argument);
    }
    let sequence = SEQUENCE.load(Relaxed) + 1;
    SEQUENCE.store(sequence, Relaxed);
    // SAFETY: it takes no pointer, and the kernel only passes it on.
    unsafe { sys::syscall(request, [argument, sequence]) }.try_into().ok()
}

#[cold]
fn ask_by_socket(socket: usize, request: usize, argument: usize) -> Option<usize> {
    let mut answer = [0; _];
    sys::send(socket, &mut [request, argument]).then_some(())?;
    let descriptor = sys::receive(socket, &mut answer);
    let answer = usize::try_from(isize::from_ne_bytes(answer)).ok()?;
    Some(answer | if matches!(request, OPEN_INPUT | CREATE_OUTPUT) { descriptor? } else { 0 })
}

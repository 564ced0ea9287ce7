//! System calls. An engine that cannot go on exits with the reason, and the worker replaces it.

use core::ops::Range;

use dandelion_abi::engine::{ENGINE, ExitReason, OOM_SCORE, SHARED, SHARED_FD, SOCKET_FD};
use dandelion_abi::layout::{Layout, READ};

use super::processor::{
    self, ENDS, GETPPID, OPENAT, RT_SIGACTION, RT_SIGPROCMASK, SIGALTSTACK, WRITE,
};
pub use super::processor::{CLOSE, EXIT_GROUP, MADVISE, MMAP, MUNMAP, PRCTL, RECVMSG, SENDMSG};

const CLOSE_RANGE: usize = 436;

pub const MAP_SHARED: usize = 0x01;
#[allow(dead_code, reason = "`mmu` needs none on x86-64")]
pub const MAP_PRIVATE: usize = 0x02;
const MAP_FIXED: usize = 0x10;

/// The level and type of a control message that carries descriptors.
pub const SOL_SOCKET_SCM_RIGHTS: usize = 1 << 32 | 1;

const PR_SET_PDEATHSIG: usize = 1;
const PR_SET_DUMPABLE: usize = 4;
const PR_SET_NAME: usize = 15;
const SIGKILL: usize = 9;
const SIG_SETMASK: usize = 2;

/// SIGILL, SIGTRAP, SIGBUS, SIGFPE, SIGSEGV and SIGSYS: all that an instruction can raise.
pub const FAULTS: [usize; 6] = [4, 5, 7, 8, 11, 31];

unsafe extern "C" {
    static engine_end: u8;
}

/// # Safety
///
/// The call must not break anything that the engine's own code relies on, and pointers among the
/// arguments must be valid for it.
#[inline]
pub unsafe fn syscall<const N: usize>(number: usize, arguments: [usize; N]) -> isize {
    let all = core::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    // SAFETY: the caller's contract.
    unsafe { processor::call(number, all) }
}

/// A system call without which the engine cannot go on.
///
/// # Safety
///
/// As for [`syscall`].
pub unsafe fn require<const N: usize>(
    number: usize,
    arguments: [usize; N],
    otherwise: ExitReason,
) -> usize {
    // SAFETY: the caller's contract.
    check(unsafe { syscall(number, arguments) }, number, otherwise)
}

/// The `result` of such a call. If it has failed, this tells the worker how, and exits.
#[inline]
pub fn check(result: isize, number: usize, otherwise: ExitReason) -> usize {
    #[cold]
    fn fail(reason: ExitReason, number: usize, error: usize) -> ! {
        send(SOCKET_FD, &mut [reason.number(), number, error]);
        exit(reason)
    }
    usize::try_from(result).unwrap_or_else(|_| fail(otherwise, number, result.unsigned_abs()))
}

pub fn exit(reason: ExitReason) -> ! {
    loop {
        // SAFETY: does not return.
        unsafe { syscall(EXIT_GROUP, [reason.number()]) };
    }
}

/// The address after the engine's own code and data.
pub fn end_of_engine() -> usize {
    (&raw const engine_end).addr()
}

/// Unmaps all but the engine, and maps `shared` bytes of the worker's file at [`SHARED`].
///
/// That removes the initial stack, and the vDSO, whose code has not been scanned for `wrpkru`.
///
/// # Safety
///
/// Nothing outside the engine's own image may be in use.
pub unsafe fn clear_address_space(shared: usize) {
    // SAFETY: the caller's contract.
    let unmap = |range: Range<usize>| unsafe { syscall(MUNMAP, [range.start, range.len()]) };
    // The kernel refuses a range that goes beyond its end.
    let above = ENDS.map(|end| unmap(end_of_engine()..end)).into_iter().max().unwrap_or(-1);
    check(above.min(unmap(0..ENGINE)), MUNMAP, ExitReason::Unmap);
    // SAFETY: those addresses have just been cleared.
    unsafe { map(SHARED..SHARED + shared, 3, MAP_SHARED, SHARED_FD, 0) };
}

/// Makes the engine die with the worker, and be the OOM killer's first choice. It also closes inherited
/// descriptors, and turns core dumps off.
pub fn detach(worker: usize, name: &core::ffi::CStr) {
    const O_WRONLY: usize = 1;
    let (path, score) = OOM_SCORE;
    // SAFETY: `name` and `path` end in NUL, `score` has that length, and no other argument is a pointer.
    unsafe {
        // This comes first, since only root can write it for a process that is not dumpable. It may fail.
        if let Ok(file) =
            syscall(OPENAT, [0, path.as_ptr().expose_provenance(), O_WRONLY]).try_into()
        {
            syscall(WRITE, [file, score.as_ptr().expose_provenance(), score.len()]);
        }
        require(PRCTL, [PR_SET_PDEATHSIG, SIGKILL], ExitReason::Detach);
        require(PRCTL, [PR_SET_DUMPABLE, 0], ExitReason::Detach);
        require(PRCTL, [PR_SET_NAME, name.as_ptr().expose_provenance()], ExitReason::Detach);
        require(CLOSE_RANGE, [3, u32::MAX as usize], ExitReason::Detach);
        // The worker may have died before the first of those.
        if require(GETPPID, [], ExitReason::Detach) != worker {
            exit(ExitReason::Detach);
        }
    }
}

/// Sends `signals` to `handler`, on `stack`.
///
/// Handlers never return, so that no frame is ever trusted. For that they block nothing, and the
/// stack counts as free again as soon as the stack pointer has left it.
///
/// # Safety
///
/// `stack` must be memory that has no other use.
pub unsafe fn catch(
    signals: impl IntoIterator<Item = usize>,
    handler: unsafe extern "C" fn(),
    stack: Range<usize>,
) {
    const SA_SIGINFO: usize = 4;
    const SA_RESTORER: usize = 0x0400_0000;
    const SA_ONSTACK: usize = 0x0800_0000;
    const SA_NODEFER: usize = 0x4000_0000;
    let action = [handler as usize, SA_SIGINFO | SA_RESTORER | SA_ONSTACK | SA_NODEFER, 0, 0];
    let (stack, no_signals) = ([stack.start, 0, stack.len()], [0u64]);
    // SAFETY: the pointers are to the structures that the kernel expects.
    unsafe {
        require(SIGALTSTACK, [stack.as_ptr().expose_provenance()], ExitReason::Signals);
        for signal in signals {
            require(
                RT_SIGACTION,
                [signal, action.as_ptr().expose_provenance(), 0, 8],
                ExitReason::Signals,
            );
        }
        require(
            RT_SIGPROCMASK,
            [SIG_SETMASK, no_signals.as_ptr().expose_provenance(), 0, 8],
            ExitReason::Signals,
        );
    }
}

/// # Safety
///
/// Whatever was at `range` is lost.
pub unsafe fn map(range: Range<usize>, rights: usize, flags: usize, fd: usize, offset: usize) {
    // SAFETY: the caller's contract.
    unsafe {
        require(
            MMAP,
            [range.start, range.len(), rights, flags | MAP_FIXED, fd, offset],
            ExitReason::Map,
        )
    };
}

/// Maps the image at `image` read-only, from a descriptor and an offset, and returns its layout.
///
/// # Safety
///
/// The worker must hold such an image, and the layout must not be used after it is unmapped.
pub unsafe fn map_image<'a>(
    image: Range<usize>,
    (descriptor, offset): (usize, usize),
) -> &'a Layout {
    // SAFETY: the worker gives each image addresses of its own, and an image begins with a layout.
    unsafe {
        map(image.clone(), READ, MAP_SHARED, descriptor, offset);
        &*core::ptr::with_exposed_provenance(image.start)
    }
}

/// Turns read-ahead off for a mapping of a stored snapshot. A call uses few of its pages, and when memory is
/// short, the others would push those of other functions out.
pub fn expect_random_access(range: Range<usize>) {
    const MADV_RANDOM: usize = 1;
    // SAFETY: only a hint.
    unsafe { syscall(MADVISE, [range.start, range.len(), MADV_RANDOM]) };
}

/// Passes `call` the address of a `msghdr` with these two buffers.
pub fn with_message<T>(
    payload: &mut [T],
    control: &mut [usize],
    call: impl FnOnce(usize) -> isize,
) -> isize {
    let payload = [payload.as_mut_ptr().expose_provenance(), size_of_val(payload)];
    let (address, len) = (control.as_mut_ptr().expose_provenance(), size_of_val(control));
    let mut message = [0, 0, payload.as_ptr().expose_provenance(), 1, address, len, 0];
    call(message.as_mut_ptr().expose_provenance())
}

/// Sends `words` as one message, and returns whether that worked.
pub fn send(socket: usize, words: &mut [usize]) -> bool {
    // SAFETY: `message` is a valid `msghdr`.
    with_message(words, &mut [], |message| unsafe { syscall(SENDMSG, [socket, message]) }) > 0
}

/// Waits for a message. Returns the descriptor that has come with it, if any.
pub fn receive(socket: usize, payload: &mut [u8]) -> Option<usize> {
    let mut control = [0; 3];
    // SAFETY: `message` is a valid `msghdr`, and any bytes are valid in its buffers.
    let call = |message| unsafe { syscall(RECVMSG, [socket, message]) };
    if check(with_message(payload, &mut control, call), RECVMSG, ExitReason::Map) != payload.len() {
        exit(ExitReason::Detach);
    }
    match control {
        [20, SOL_SOCKET_SCM_RIGHTS, descriptor] => Some(descriptor),
        _ => None,
    }
}

/// Takes the next descriptor that the worker has sent.
pub fn receive_descriptor() -> usize {
    receive(SOCKET_FD, &mut [0]).unwrap_or_else(|| exit(ExitReason::Map))
}

/// Closes a descriptor from [`receive_descriptor`].
#[allow(dead_code, reason = "only `mpk` uses it")]
pub fn close(descriptor: usize) {
    // SAFETY: takes no pointer, and what is mapped from the file stays.
    unsafe { require(CLOSE, [descriptor], ExitReason::Map) };
}

//! All that the engine needs of an operating system. An engine that cannot go on exits with the reason.

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(target_os = "freebsd", path = "cheribsd.rs")]
mod system;

use core::ffi::c_void;
use core::ops::Range;

use dandelion_abi::aarch64::Registers;
use dandelion_abi::channel::CHANNEL;
use dandelion_abi::engine::{ExitReason, SHARED, SHARED_FD, SOCKET_FD};
use dandelion_abi::layout::{READ, WRITE};
use dandelion_abi::morello::DOORBELL;
use dandelion_memory_domains::trap::aarch64::Exception;

pub use system::{HAS_BASE_OFFSETS, catch, confine};

const MAP_SHARED: usize = 0x01;
const MAP_PRIVATE: usize = 0x02;
const MAP_FIXED: usize = 0x10;
const EINTR: usize = 4;

pub type Handler = unsafe extern "C" fn(i32, *const c_void, *mut c_void);

/// A signal that an instruction has raised. `Signal::read` builds one from a [`Handler`]'s arguments.
pub struct Signal<'a> {
    pub exception: Exception,
    pub registers: &'a mut Registers,
}

/// A system call without which the engine cannot go on.
///
/// # Safety
///
/// It must not break anything that the engine's own code relies on, and pointers among the arguments
/// must be valid for it.
unsafe fn require<const N: usize>(
    number: usize,
    arguments: [usize; N],
    otherwise: ExitReason,
) -> usize {
    let arguments = core::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    loop {
        // SAFETY: the caller's contract.
        match unsafe { system::call(number, arguments) } {
            Ok(result) => return result,
            Err(EINTR) => {}
            Err(_) => exit(otherwise),
        }
    }
}

pub fn exit(reason: ExitReason) -> ! {
    loop {
        // SAFETY: does not return.
        let _ = unsafe { system::call(system::EXIT, [reason.number(), 0, 0, 0, 0, 0]) };
    }
}

/// The processor's features, from the auxiliary vector.
///
/// # Safety
///
/// `stack` must be the process's first stack pointer.
pub unsafe fn features(stack: *const usize) -> usize {
    const AT_HWCAP: usize = if cfg!(target_os = "freebsd") { 25 } else { 16 };
    // SAFETY: a count comes first, then the arguments, the environment and the vector's pairs. A zero
    // ends each of the three.
    let mut words = (1..).map(|index| unsafe { stack.add(index).read() });
    (0..2).for_each(|_| _ = words.find(|&word| word == 0));
    let mut pairs =
        core::iter::from_fn(|| Some((words.next().filter(|&key| key != 0)?, words.next()?)));
    pairs.find(|&(key, _)| key == AT_HWCAP).map_or(0, |(_, features)| features)
}

pub fn map_channel() {
    // SAFETY: nothing else is ever at those addresses.
    unsafe {
        require(
            system::MMAP,
            [SHARED, CHANNEL, READ | WRITE, MAP_SHARED | MAP_FIXED, SHARED_FD],
            ExitReason::Map,
        )
    };
}

/// Tells the worker that the engine is idle, and waits for a batch.
pub fn wait_for_batch() {
    let mut byte = DOORBELL;
    for number in [system::WRITE, system::READ] {
        // SAFETY: both take the one byte. The second gives 0 once the worker is gone.
        if unsafe {
            require(number, [SOCKET_FD, (&raw mut byte).expose_provenance(), 1], ExitReason::Detach)
        } != 1
        {
            exit(ExitReason::Detach);
        }
    }
}

/// Maps zeros that take no memory until they are touched.
///
/// # Safety
///
/// Whatever was at `range` is lost.
pub unsafe fn map(range: Range<usize>, rights: usize) {
    let flags = MAP_PRIVATE | MAP_FIXED | system::MAP_ZEROS;
    // SAFETY: the caller's contract.
    unsafe {
        require(
            system::MMAP,
            [range.start, range.len(), rights | system::ANY_RIGHTS_LATER, flags, usize::MAX],
            ExitReason::Map,
        )
    };
}

/// # Safety
///
/// Nothing may count on the rights that `range` loses.
pub unsafe fn protect(range: Range<usize>, rights: usize) {
    // SAFETY: the caller's contract.
    unsafe { require(system::MPROTECT, [range.start, range.len(), rights], ExitReason::Map) };
}

/// # Safety
///
/// Whatever was at `range` is lost.
pub unsafe fn unmap(range: Range<usize>) {
    // SAFETY: the caller's contract.
    unsafe { require(system::MUNMAP, [range.start, range.len()], ExitReason::Map) };
}

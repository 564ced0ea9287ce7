//! How a system call ends.

use dandelion_abi::program::EXIT_STDIN_ITEMS;
use dandelion_abi::tables::EXIT_OUT_OF_MEMORY;
use dandelion_vfs::{End, Errno, Error};

use crate::platform;

/// Why a system call gives no value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Halt {
    Errno(u16),
    /// Its thread waits, and makes the call again when it is woken.
    Blocked,
    /// It has replaced the registers, or ended its thread.
    Replaced,
}

pub type Result<T = usize> = core::result::Result<T, Halt>;

macro_rules! errnos {
    ($($name:ident = $number:literal,)*) => { $(pub const $name: Halt = Halt::Errno($number);)* };
}

errnos! {
    EPERM = 1, ENOENT = 2, ESRCH = 3, EINTR = 4, EBADF = 9, ECHILD = 10, EAGAIN = 11, ENOMEM = 12, EACCES = 13,
    EFAULT = 14, EBUSY = 16, EEXIST = 17, ENODEV = 19, ENOTDIR = 20, EINVAL = 22, ENOTTY = 25, ESPIPE = 29,
    EPIPE = 32, ERANGE = 34, ENOSYS = 38, ELOOP = 40, ENOTSOCK = 88, EMSGSIZE = 90, ENOPROTOOPT = 92,
    EOPNOTSUPP = 95, EAFNOSUPPORT = 97, EISCONN = 106, ETIMEDOUT = 110,
}

/// Fails with `error` unless `condition` holds.
#[inline]
pub fn require(condition: bool, error: Halt) -> Result<()> {
    if condition { Ok(()) } else { Err(error) }
}

/// `ENOMEM` for lack of memory.
pub fn out_of_memory() -> Halt {
    platform::note_out_of_memory();
    ENOMEM
}

pub fn end_call(end: End) -> ! {
    platform::end_call(match end {
        End::OutOfMemory => EXIT_OUT_OF_MEMORY,
        End::StdinItems => EXIT_STDIN_ITEMS,
        End::Unreadable => {
            platform::log(b"dandelion: the function's files are damaged; register it again\n");
            1
        }
    })
}

impl From<Errno> for Halt {
    fn from(errno: Errno) -> Self {
        Self::Errno(errno.0)
    }
}

impl From<End> for Halt {
    fn from(end: End) -> Self {
        end_call(end)
    }
}

impl From<Error> for Halt {
    #[inline]
    fn from(error: Error) -> Self {
        match error {
            Error::Errno(errno) => errno.into(),
            Error::End(end) => end_call(end),
        }
    }
}

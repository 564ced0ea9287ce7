//! How a system call ends.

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
    EPERM = 1, ENOENT = 2, ESRCH = 3, EINTR = 4, ENXIO = 6, EBADF = 9, ECHILD = 10, EAGAIN = 11, ENOMEM = 12, EACCES = 13,
    EFAULT = 14, EBUSY = 16, EEXIST = 17, ENODEV = 19, ENOTDIR = 20, EINVAL = 22, ENOTTY = 25, ESPIPE = 29,
    EPIPE = 32, ERANGE = 34, ENOSYS = 38, ELOOP = 40, ENOTSOCK = 88, EDESTADDRREQ = 89, EMSGSIZE = 90, ENOPROTOOPT = 92, EPROTONOSUPPORT = 93,
    EOPNOTSUPP = 95, EAFNOSUPPORT = 97, EADDRNOTAVAIL = 99, EISCONN = 106, ENOTCONN = 107, ETIMEDOUT = 110,
}

/// Fails with `error` unless `condition` holds.
#[inline]
pub fn require(condition: bool, error: Halt) -> Result<()> {
    if condition { Ok(()) } else { Err(error) }
}

//! Why an operation fails.

/// An error number of Linux.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub u16);

macro_rules! errnos {
    ($($name:ident = $number:literal,)*) => {
        impl Errno {
            $(#[doc = concat!("Linux's `", stringify!($name), "`.")]
            pub const $name: Self = Self($number);)*
        }
    };
}

errnos! {
    EPERM = 1, ENOENT = 2, ENXIO = 6, EBADF = 9, ENOMEM = 12, EACCES = 13, EBUSY = 16, EEXIST = 17,
    EXDEV = 18, ENODEV = 19, ENOTDIR = 20, EISDIR = 21, EINVAL = 22, EMFILE = 24, EFBIG = 27,
    ENOSPC = 28, ESPIPE = 29, EROFS = 30, ENAMETOOLONG = 36, ENOTEMPTY = 39, ELOOP = 40,
}

impl Errno {
    /// A path leads out of the folder where it starts. Linux has no such number, and only a
    /// [confined](crate::Host::IS_CONFINED) host gets it.
    pub const ENOTCAPABLE: Self = Self(4095);
}

/// Why the call cannot go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// There is no memory for something that must exist, or an output is incomplete for lack of it.
    OutOfMemory,
    /// Standard input has several items, and the function does not join them.
    StdinItems,
    /// The host could not read an archive or the binary.
    Unreadable,
}

/// Why an operation fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    /// The program is told, and goes on.
    Errno(Errno),
    /// The call ends.
    End(End),
}

/// The result of an operation.
pub type Result<T = (), E = Error> = core::result::Result<T, E>;

impl From<Errno> for Error {
    fn from(errno: Errno) -> Self {
        Self::Errno(errno)
    }
}

impl From<End> for Error {
    fn from(end: End) -> Self {
        Self::End(end)
    }
}

//! The flags of `open` and the bits of a mode, with the values that Linux has on the target processor.

macro_rules! constants {
    ($($name:ident = $value:expr,)*) => {
        $(#[doc = concat!("Linux's `", stringify!($name), "`.")]
        pub const $name: u32 = $value;)*
    };
}

const IS_ARM: bool = cfg!(target_arch = "aarch64");

constants! {
    O_RDONLY = 0,
    O_WRONLY = 1,
    O_RDWR = 2,
    O_ACCMODE = 3,
    O_CREAT = 0o100,
    O_EXCL = 0o200,
    O_NOCTTY = 0o400,
    O_TRUNC = 0o1000,
    O_APPEND = 0o2000,
    O_NONBLOCK = 0o4000,
    O_DIRECTORY = if IS_ARM { 0o40_000 } else { 0o200_000 },
    O_NOFOLLOW = if IS_ARM { 0o100_000 } else { 0o400_000 },
    O_CLOEXEC = 0o2_000_000,
    O_PATH = 0o10_000_000,
    O_TMPFILE = 0o20_000_000 | O_DIRECTORY,

    S_IFMT = 0o170_000,
    S_IFIFO = 0o010_000,
    S_IFCHR = 0o020_000,
    S_IFDIR = 0o040_000,
    S_IFREG = 0o100_000,
    S_IFLNK = 0o120_000,
    S_IFSOCK = 0o140_000,

    R_OK = 4,
    W_OK = 2,
    X_OK = 1,
}

/// The bits of a mode that are not its kind.
pub const PERMISSIONS: u32 = 0o7777;

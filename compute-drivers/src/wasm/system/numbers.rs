//! The numbers of WASI preview 1.

use dandelion_vfs::Errno as Linux;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Errno {
    Access = 2,
    BadDescriptor = 8,
    Busy = 10,
    Exists = 20,
    Invalid = 28,
    Io = 29,
    IsFolder = 31,
    Loop = 32,
    TooManyOpen = 33,
    NameTooLong = 37,
    NoDevice = 43,
    Missing = 44,
    NoMemory = 48,
    NoSpace = 51,
    NoSuchCall = 52,
    NotFolder = 54,
    NotEmpty = 55,
    NotSocket = 57,
    NotPermitted = 63,
    ReadOnly = 69,
    Pipe = 70,
    OtherDevice = 75,
    NotCapable = 76,
}

impl From<Linux> for Errno {
    fn from(errno: Linux) -> Self {
        match errno {
            Linux::EACCES => Self::Access,
            Linux::EBADF => Self::BadDescriptor,
            Linux::EBUSY => Self::Busy,
            Linux::EEXIST => Self::Exists,
            Linux::EINVAL => Self::Invalid,
            Linux::EISDIR => Self::IsFolder,
            Linux::ELOOP => Self::Loop,
            Linux::EMFILE => Self::TooManyOpen,
            Linux::ENAMETOOLONG => Self::NameTooLong,
            Linux::ENODEV => Self::NoDevice,
            Linux::ENOENT => Self::Missing,
            Linux::ENOMEM => Self::NoMemory,
            Linux::ENOSPC => Self::NoSpace,
            Linux::ENOTDIR => Self::NotFolder,
            Linux::ENOTEMPTY => Self::NotEmpty,
            Linux::EPERM => Self::NotPermitted,
            Linux::EROFS => Self::ReadOnly,
            Linux::ESPIPE => Self::Pipe,
            Linux::EXDEV => Self::OtherDevice,
            Linux::ENOTCAPABLE => Self::NotCapable,
            // No call that WASI has gives any other.
            _ => Self::Io,
        }
    }
}

pub mod file_type {
    use dandelion_vfs::flags::{S_IFCHR, S_IFDIR, S_IFLNK, S_IFMT, S_IFREG};

    /// WASI has none for a pipe.
    pub const UNKNOWN: u8 = 0;
    pub const DEVICE: u8 = 2;
    pub const FOLDER: u8 = 3;
    pub const FILE: u8 = 4;
    pub const LINK: u8 = 7;

    pub fn of(mode: u32) -> u8 {
        match mode & S_IFMT {
            S_IFCHR => DEVICE,
            S_IFDIR => FOLDER,
            S_IFREG => FILE,
            S_IFLNK => LINK,
            _ => UNKNOWN,
        }
    }
}

pub mod open {
    pub const CREATE: u32 = 1;
    pub const FOLDER: u32 = 2;
    pub const EXCLUSIVE: u32 = 4;
    pub const TRUNCATE: u32 = 8;
}

/// A flag of a descriptor. The others make no difference to a file in memory.
pub const APPEND: u16 = 1;

/// A flag of a look-up.
pub const FOLLOW: u32 = 1;

pub mod right {
    pub const NONE: u64 = 0;
    pub const DATA_SYNC: u64 = 1 << 0;
    pub const READ: u64 = 1 << 1;
    pub const SEEK: u64 = 1 << 2;
    pub const SET_FLAGS: u64 = 1 << 3;
    pub const SYNC: u64 = 1 << 4;
    pub const TELL: u64 = 1 << 5;
    pub const WRITE: u64 = 1 << 6;
    pub const ADVISE: u64 = 1 << 7;
    pub const ALLOCATE: u64 = 1 << 8;
    pub const CREATE_FOLDER: u64 = 1 << 9;
    pub const CREATE_FILE: u64 = 1 << 10;
    pub const LINK_SOURCE: u64 = 1 << 11;
    pub const LINK_TARGET: u64 = 1 << 12;
    pub const OPEN: u64 = 1 << 13;
    pub const LIST: u64 = 1 << 14;
    pub const READ_LINK: u64 = 1 << 15;
    pub const RENAME_SOURCE: u64 = 1 << 16;
    pub const RENAME_TARGET: u64 = 1 << 17;
    pub const PATH_STATUS: u64 = 1 << 18;
    pub const PATH_SET_SIZE: u64 = 1 << 19;
    pub const PATH_SET_TIMES: u64 = 1 << 20;
    pub const STATUS: u64 = 1 << 21;
    pub const SET_SIZE: u64 = 1 << 22;
    pub const SET_TIMES: u64 = 1 << 23;
    pub const SYMLINK: u64 = 1 << 24;
    pub const REMOVE_FOLDER: u64 = 1 << 25;
    pub const UNLINK: u64 = 1 << 26;
    pub const POLL: u64 = 1 << 27;

    pub const ALL: u64 = (1 << 28) - 1;
    pub const TO_CHANGE: u64 = WRITE | ALLOCATE | SET_SIZE;
    pub const OF_FILES: u64 = (CREATE_FOLDER - 1) | STATUS | SET_SIZE | SET_TIMES | POLL;
    pub const OF_FOLDERS: u64 = ALL & !(READ | SEEK | TELL | ADVISE | POLL | TO_CHANGE);
}

//! The failures that the engine is told of, and those of the file system that end the call.

use dandelion_abi::program::EXIT_STDIN_ITEMS;
use dandelion_abi::tables::EXIT_OUT_OF_MEMORY;
use dandelion_vfs::{End, Errno, Error};

use crate::errno::{ENOMEM, Halt};
use crate::platform;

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

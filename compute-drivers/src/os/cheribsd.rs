//! CheriBSD. Compiled, and never run.

#![expect(unsafe_code, reason = "starts a program that has no name")]

use std::ffi::CStr;
use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr;
use std::sync::Arc;

/// Whether a Morello process may count addresses from the base of its capabilities.
pub const HAS_BASE_OFFSETS: bool = false;

/// On any other processor the engine's first capability instruction ends it, and the probe fails.
pub fn is_morello() -> bool {
    true
}

/// A program in a temporary file that has lost its name, since a memory file cannot be executed.
pub struct Executable {
    name: &'static CStr,
    file: Arc<File>,
}

impl Executable {
    /// Where it is started from, for messages.
    pub fn place(&self) -> &'static str {
        "TMPDIR or /tmp, which must allow programs"
    }

    pub fn new(name: &'static CStr, bytes: &[u8]) -> io::Result<Self> {
        let mut written = tempfile::NamedTempFile::new()?;
        written.write_all(bytes)?;
        written.as_file().set_permissions(Permissions::from_mode(0o500))?;
        // A file that is open for writing cannot be executed either.
        Ok(Self { name, file: Arc::new(File::open(written.path())?) })
    }

    /// Starts it with no arguments and no environment.
    pub fn command(&self) -> Command {
        let (name, file) = (self.name, self.file.clone());
        let execute = move || {
            let (arguments, environment) = ([name.as_ptr(), ptr::null()], [ptr::null()]);
            // SAFETY: both lists end in null.
            unsafe { libc::fexecve(file.as_raw_fd(), arguments.as_ptr(), environment.as_ptr()) };
            Err(io::Error::last_os_error())
        };
        // The child never gets as far as looking for this name.
        let mut command = Command::new(&*name.to_string_lossy());
        // SAFETY: `execute` makes one system call, and allocates nothing.
        unsafe { command.pre_exec(execute) };
        command
    }
}

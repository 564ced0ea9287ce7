//! Mounts a file system on a temporary folder.

#![expect(unsafe_code, reason = "it makes system calls")]

use std::ffi::{CStr, CString};
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use tempfile::TempDir;

/// A file system that is unmounted when this is dropped.
pub struct Mount {
    folder: TempDir,
    target: CString,
}

impl Mount {
    /// The mount point.
    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub(crate) fn tmpfs(size: usize) -> io::Result<Self> {
        Self::new(c"tmpfs", format!("size={size}"))
    }

    /// Mounts a FUSE file system, and returns the device to serve it on. Call this on a new thread,
    /// which becomes the only one that has the device open.
    ///
    /// If other threads shared the descriptor, one that is waiting for a reply when the process is
    /// killed would keep the device open, and so would wait forever.
    pub(crate) fn fuse() -> io::Result<(Self, File)> {
        // SAFETY: this unshares the thread's descriptor table, and closes descriptors only in the
        // new copy. A new thread owns none of them.
        if unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_UNSHARE) }
            != 0
        {
            return Err(io::Error::last_os_error());
        }
        let (device, me) = (
            File::options().read(true).write(true).open("/dev/fuse")?,
            fs::metadata("/proc/self")?,
        );
        let options = format!(
            "fd={},rootmode=40000,user_id={},group_id={}",
            device.as_raw_fd(),
            me.uid(),
            me.gid()
        );
        Ok((Self::new(c"fuse", options)?, device))
    }

    fn new(kind: &CStr, options: String) -> io::Result<Self> {
        let (folder, options) = (TempDir::new()?, CString::new(options)?);
        let target = CString::new(folder.path().as_os_str().as_bytes())?;
        // SAFETY: all are strings that end in a NUL, and outlive the call.
        match unsafe {
            libc::mount(kind.as_ptr(), target.as_ptr(), kind.as_ptr(), 0, options.as_ptr().cast())
        } {
            0 => Ok(Self { folder, target }),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        // SAFETY: the string ends in a NUL.
        unsafe { libc::umount2(self.target.as_ptr(), libc::MNT_FORCE | libc::MNT_DETACH) };
    }
}

//! Starts an embedded engine program, with nothing of the worker's but what it is handed.

use std::ffi::CStr;
use std::fs::File;
use std::io::{self, IoSlice, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;

use dandelion_abi::x86::Refusal;
use dandelion_memory_domains::{MemoryFile, pool_file};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};

/// An engine's executable, in a file of its own in memory.
pub(crate) struct Program {
    name: &'static CStr,
    file: MemoryFile,
    /// The image pool, read-only.
    pool: File,
}

/// A running engine program, killed and reaped when dropped.
pub(crate) struct Process(Child);

impl Program {
    pub fn new(name: &'static CStr, bytes: &[u8]) -> io::Result<Self> {
        let file = MemoryFile::new(name, 0)?;
        (&*file).write_all(bytes)?;
        let pool = File::open(format!("/proc/self/fd/{}", pool_file()?.as_raw_fd()))?;
        Ok(Self { name, file, pool })
    }

    /// The three standard descriptors carry what the program needs. That keeps to `posix_spawn`,
    /// which does not copy the worker's page tables.
    pub fn spawn(&self, shared: &MemoryFile, socket: UnixStream) -> io::Result<Process> {
        Command::new(format!("/proc/self/fd/{}", self.file.as_raw_fd()))
            .arg0(&*self.name.to_string_lossy())
            .env_clear()
            // Out of reach of the terminal's Ctrl-C, so that the worker can drain.
            .process_group(0)
            .stdin(shared.try_clone()?)
            .stdout(self.pool.try_clone()?)
            .stderr(OwnedFd::from(socket))
            .spawn()
            .map(Process)
            .map_err(|error| {
                io::Error::new(
                    error.kind(),
                    format!("cannot start an engine from /proc/self/fd: {error}"),
                )
            })
    }
}

impl Process {
    /// It stays this process's until `self` is dropped or [`Self::ending`] gives something.
    pub fn id(&self) -> u32 {
        self.0.id()
    }

    /// Kills it, and waits until it is gone.
    pub fn end(&mut self) {
        // Either fails only if it has been reaped already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }

    /// How it ended, if it has.
    pub fn ending(&mut self) -> Option<String> {
        self.0
            .try_wait()
            .map_or_else(|error| Some(error.to_string()), |status| status.map(describe))
    }

    /// How it ended, if that is what `error` is a sign of.
    pub fn explain(&mut self, error: io::Error) -> io::Error {
        for _ in 0..200 {
            if let Some(ending) = self.ending() {
                return io::Error::other(ending);
            }
            std::thread::sleep(Duration::from_micros(100));
        }
        error
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.end();
    }
}

/// Leaves `file` and `word` on an engine's socket, without waiting.
pub(crate) fn send_file(socket: &UnixStream, file: &File, word: usize) -> io::Result<()> {
    let (mut space, files) =
        ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [file.as_fd()]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&files));
    sendmsg(
        socket,
        &[IoSlice::new(&word.to_le_bytes())],
        &mut control,
        SendFlags::DONTWAIT | SendFlags::NOSIGNAL,
    )?;
    Ok(())
}

fn describe(status: ExitStatus) -> String {
    let refusal = status.code().and_then(|code| Refusal::from_number(code.try_into().ok()?));
    let text = match refusal {
        Some(Refusal::Detach) => "it could not detach from the worker, which needs Linux 5.9",
        Some(Refusal::Unmap) => "it could not unmap the vDSO, which this kernel may seal",
        Some(Refusal::Map) => {
            "it could not map memory; check `ulimit -v`, `ulimit -n` and vm.max_map_count"
        }
        Some(Refusal::Signals) => "it could not set up a signal stack",
        Some(Refusal::Keys) => "the kernel or a container's policy gives it no protection keys",
        Some(Refusal::Dispatch) => {
            "the kernel has no syscall user dispatch, which needs Linux 5.11"
        }
        Some(Refusal::Seccomp) => "it could not install its seccomp filter",

        Some(Refusal::Bug) => "it failed an internal check",
        None => {
            return status.signal().map_or_else(
                || status.to_string(),
                |signal| format!("it was killed by signal {signal}"),
            );
        }
    };
    text.into()
}

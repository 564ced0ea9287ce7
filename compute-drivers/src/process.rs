//! Starts an embedded engine program, with nothing of the worker's but what it is handed.

use std::ffi::CStr;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ExitStatus, Stdio};
use std::time::Duration;

use dandelion_abi::engine::{ExitReason, INTERRUPT};
use dandelion_buffers::MemoryFile;
use rustix::process::{Pid, Signal, kill_process};

use crate::os::Executable;

/// An engine's executable.
pub(crate) struct Program(Executable);

/// A running engine program, killed and reaped when dropped.
pub(crate) struct Process(pub Child);

impl Program {
    pub fn new(name: &'static CStr, bytes: &[u8]) -> io::Result<Self> {
        Executable::new(name, bytes).map(Self)
    }

    /// The three standard descriptors carry what the program needs. On Linux that keeps to
    /// `posix_spawn`, which does not copy the worker's page tables.
    pub fn spawn(
        &self,
        shared: &MemoryFile,
        pool: Stdio,
        socket: UnixStream,
    ) -> io::Result<Process> {
        self.0
            .command()
            // Its own group keeps it out of reach of the terminal's Ctrl-C, so that the worker can drain.
            .process_group(0)
            .stdin(shared.try_clone()?)
            .stdout(pool)
            .stderr(OwnedFd::from(socket))
            .spawn()
            .map(Process)
            .map_err(|error| {
                let fix = match error.raw_os_error() {
                    Some(libc::EAGAIN) => {
                        "; raise `ulimit -u`, or the container's limit on processes"
                    }
                    _ => "",
                };
                let place = self.0.place();
                io::Error::new(
                    error.kind(),
                    format!("cannot start an engine from {place}: {error}{fix}"),
                )
            })
    }
}

impl Process {
    pub fn interrupt(&mut self) {
        const _: () = assert!(Signal::ALARM.as_raw() == INTERRUPT);
        self.signal(Signal::ALARM);
    }

    /// The process can neither catch nor notice being paused and resumed.
    pub fn pause(&mut self) {
        self.signal(Signal::STOP);
    }

    pub fn resume(&mut self) {
        self.signal(Signal::CONT);
    }

    fn signal(&mut self, signal: Signal) {
        // Until it has been reaped, the id is still its own.
        if self.exit_reason().is_none() {
            let _ = kill_process(Pid::from_child(&self.0), signal);
        }
    }

    /// The anonymous memory that it has touched, or 0 if the system does not say.
    #[cfg(target_arch = "x86_64")]
    pub fn private_bytes(&self) -> usize {
        let text =
            std::fs::read_to_string(format!("/proc/{}/statm", self.0.id())).unwrap_or_default();
        // The second and third numbers are its resident pages, and those of them that belong to files.
        let pages =
            |index| text.split(' ').nth(index).and_then(|it| it.parse().ok()).unwrap_or(0usize);
        pages(1).saturating_sub(pages(2)) * dandelion_abi::PAGE
    }

    /// Kills it, and waits until it is gone.
    pub fn kill(&mut self) {
        // Either fails only if it has been reaped already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }

    /// How it ended, if it has.
    pub fn exit_reason(&mut self) -> Option<String> {
        self.0
            .try_wait()
            .map_or_else(|error| Some(error.to_string()), |status| status.map(describe))
    }

    /// Replaces `error` with the reason why the process exited, if it exits within about 20 ms.
    pub fn explain(&mut self, error: io::Error) -> io::Error {
        for _ in 0..200 {
            if let Some(reason) = self.exit_reason() {
                return io::Error::other(reason);
            }
            std::thread::sleep(Duration::from_micros(100));
        }
        error
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

fn describe(status: ExitStatus) -> String {
    let reason = status.code().and_then(|code| ExitReason::from_number(code.try_into().ok()?));
    match (reason, status.signal()) {
        (Some(reason), _) => describe_exit(reason).into(),
        (None, Some(libc::SIGKILL)) => {
            "it was killed by signal 9, which the kernel sends when it is out of memory".into()
        }
        (None, Some(libc::SIGSYS)) => {
            "it was killed by signal 31, which a seccomp profile on the worker can send; have that fail calls instead".into()
        }
        (None, Some(libc::SIGXCPU)) => "it used up its processor time; raise `ulimit -t`".into(),
        (None, Some(signal)) => format!("it was killed by signal {signal}"),
        (None, None) => status.to_string(),
    }
}

pub(crate) fn describe_exit(reason: ExitReason) -> &'static str {
    match reason {
        ExitReason::Detach => "it could not detach from the worker, which needs Linux 5.9",
        ExitReason::Unmap => "it could not unmap the vDSO, which this kernel may seal",
        ExitReason::Map => {
            "it could not map memory; check `ulimit -v`, `ulimit -d`, `ulimit -n` and vm.max_map_count"
        }
        ExitReason::Signals => "it could not set up its signal handlers",
        ExitReason::Keys => "the kernel or a container's policy gives it no protection keys",
        ExitReason::Dispatch => "the kernel has no syscall user dispatch, which needs Linux 5.11",
        ExitReason::Seccomp => "it could not install its seccomp filter",
        ExitReason::Memory => "the emulated machine ran out of memory",
        ExitReason::Bug => "it failed an internal check",
        ExitReason::Authentication => {
            "it could not turn pointer authentication off, which needs Linux 5.13"
        }
    }
}

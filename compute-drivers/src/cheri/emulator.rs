//! Finds `qemu-system-morello`, and boots the monitor in it.

#![expect(unsafe_code, reason = "ties the emulator's life to the worker's")]

use std::io::{self, Write};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use dandelion_abi::channel::CHANNEL;
use dandelion_abi::engine::OOM_SCORE;
use dandelion_abi::layout::MAX_MEMORY;
use dandelion_abi::morello::MEMORY_SIZE;
use dandelion_buffers::MemoryFile;
use rustix::io::{FdFlags, fcntl_setfd};

use crate::process::Process;

const MONITOR: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/monitor"));

const VARIABLE: &str = "DANDELION_MORELLO_QEMU";
const PROGRAM: &str = "qemu-system-morello";

/// Where cheribuild installs it, below the home folder.
const SDK_FOLDERS: [&str; 2] = ["cheri/output/sdk/bin", "cheri/output/morello-sdk/bin"];

/// One processor, no network, no disks and no semihosting: the guest reaches nothing of the host's but
/// the channel and the socket. Capability tags are not safe with more than one thread.
const MACHINE: &str = "-M virt,gic-version=2 -cpu morello -accel tcg,thread=single,tb-size=128 \
                       -nodefaults -no-user-config -no-reboot -nic none -display none \
                       -chardev stdio,id=bell,signal=off -serial chardev:bell \
                       -device ivshmem-plain,memdev=channel,addr=1";

/// What an emulator may hold beyond its contexts: its own code, and the code that it has translated.
const OVERHEAD: usize = 256 << 20;

pub(super) struct Emulator {
    path: PathBuf,
    monitor: MemoryFile,
}

/// An emulator's standard error.
pub(super) struct Log(MemoryFile);

impl Emulator {
    pub fn find() -> Result<Self, String> {
        let path = match env::var_os(VARIABLE).filter(|path| !path.is_empty()).map(PathBuf::from) {
            Some(path) if path.is_file() => path,
            Some(path) => {
                return Err(format!(
                    "{VARIABLE} is `{}`, which is not a file; set it to the path of {PROGRAM}",
                    path.display()
                ));
            }
            None => {
                let search = env::var_os("PATH").unwrap_or_default();
                let sdks = env::home_dir()
                    .into_iter()
                    .flat_map(|home| SDK_FOLDERS.map(|folder| home.join(folder)));
                let mut places =
                    env::split_paths(&search).chain(sdks).map(|folder| folder.join(PROGRAM));
                places.find(|path| path.is_absolute() && path.is_file()).ok_or_else(|| {
                    format!("this is not a Morello board, and there is no {PROGRAM} in PATH or ~/{}; build it with `cheribuild.py qemu`, or name it in {VARIABLE}", SDK_FOLDERS[0])
                })?
            }
        };
        let monitor = MemoryFile::new(c"dandelion-monitor", 0)
            .and_then(|file| (&*file).write_all(MONITOR).map(|()| file));
        let path = std::path::absolute(path).map_err(|error| error.to_string())?;
        Ok(Self { path, monitor: monitor.map_err(|error| error.to_string())? })
    }

    /// The guest's serial port is `socket`. Its memory is the emulator's own, since a file holds no tags.
    pub fn boot(&self, channel: &MemoryFile, socket: UnixStream) -> io::Result<(Process, Log)> {
        let (memory, log) = (memory_size(), MemoryFile::new(c"dandelion-emulator", 0)?);
        channel.write_all_at(&memory.to_le_bytes(), MEMORY_SIZE as u64)?;
        let window = format!(
            "memory-backend-file,id=channel,share=on,size={CHANNEL},mem-path={}",
            channel.path()
        );

        let mut command = Command::new(&self.path);
        command.args(MACHINE.split_whitespace()).args([
            "-object",
            &window,
            "-kernel",
            &self.monitor.path(),
        ]);
        command.args(["-m", &format!("{}M", memory >> 20)]);
        // It may need this variable to find its libraries. The others may hold the worker's secrets.
        command
            .env_clear()
            .envs(env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)));
        command
            .stdin(OwnedFd::from(socket.try_clone()?))
            .stdout(OwnedFd::from(socket))
            .stderr(log.try_clone()?);
        let (files, worker) =
            ([channel.as_raw_fd(), self.monitor.as_raw_fd()], rustix::process::getpid());
        let prepare = move || {
            rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
            // The worker may have died before that.
            if rustix::process::getppid() != Some(worker) {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
            for file in files {
                // SAFETY: both files are borrowed until `spawn` has returned.
                fcntl_setfd(unsafe { BorrowedFd::borrow_raw(file) }, FdFlags::empty())?;
            }
            Ok(())
        };
        // SAFETY: `prepare` makes only system calls, and allocates nothing.
        let child = unsafe { command.pre_exec(prepare) }.process_group(0).spawn();
        let explain = |error: io::Error| {
            io::Error::new(error.kind(), format!("cannot start `{}`: {error}", self.path.display()))
        };
        let process = Process(child.map_err(explain)?);
        // This only guides the OOM killer, so a failure does no harm.
        let _ = fs::write(format!("/proc/{}/oom_score_adj", process.0.id()), OOM_SCORE.1);
        Ok((process, Log(log)))
    }
}

/// Room for the largest call beside idle contexts, unless the host has less. Only pages in use count.
fn memory_size() -> usize {
    let host = crate::host::memory_limit().unwrap_or(usize::MAX);
    (2 * MAX_MEMORY).min(host / 4 * 3) >> 20 << 20
}

/// An emulator never gives a page back, so one that has had a large call is replaced once it is idle.
pub(super) fn is_bloated(process: &Process, needed: usize) -> bool {
    let usage = fs::read_to_string(format!("/proc/{}/statm", process.0.id())).unwrap_or_default();
    let pages = usage.split_whitespace().nth(1).and_then(|pages| pages.parse().ok());
    pages.is_some_and(|pages: usize| pages * rustix::param::page_size() > needed + OVERHEAD)
}

impl Log {
    pub fn last_line(&self) -> Option<String> {
        let mut tail = [0; 1024];
        let start = self.0.metadata().ok()?.len().saturating_sub(tail.len() as u64);
        let len = self.0.read_at(&mut tail, start).ok()?;
        String::from_utf8_lossy(&tail[..len]).lines().next_back().map(Into::into)
    }
}

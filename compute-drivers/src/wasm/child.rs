//! Runs a closure in a forked child, under limits on time and memory.
//!
//! The copy is forked, since the program that this library is part of may not be ours to start again.
//! It has only the thread that forked it, so the work must take no lock that another thread could have
//! held, other than the allocator's, which the C library sees to. At worst it is killed at its deadline.

use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use rustix::process::{self, Pid, Resource, Rlimit, Signal, WaitOptions};

#[derive(Clone, Copy)]
pub struct Limits {
    pub time: Duration,
    pub memory: usize,
}

#[derive(Debug)]
pub enum Stopped {
    /// The closure returned this error.
    Refused(String),
    Time,
    /// It ended without an answer, which is what running out of memory does.
    Memory,
    Host(io::Error),
}

type Outcome = Result<Vec<u8>, String>;

/// Blocks while too many run, since there is at most one child for each core.
pub fn run(limits: Limits, work: impl FnOnce() -> Outcome + Send) -> Result<Vec<u8>, Stopped> {
    static CHILDREN: Mutex<u32> = Mutex::new(0);
    static ENDED: Condvar = Condvar::new();
    let (most, mut children) = (super::runtime::cores().max(2), CHILDREN.lock());
    ENDED.wait_while(&mut children, |children| *children >= most);
    *children += 1;
    drop(children);
    // It forks from a new thread, so that the child's stack does not depend on the caller's.
    let result = thread::scope(|scope| {
        let thread = thread::Builder::new().name("wasm-compiler".into()).stack_size(16 << 20);
        let thread = thread.spawn_scoped(scope, || supervise(limits, work));
        let panicked = |_| Stopped::Host(io::Error::other("its thread panicked"));
        thread.map_err(Stopped::Host)?.join().map_err(panicked)?
    });
    *CHILDREN.lock() -= 1;
    ENDED.notify_one();
    result
}

fn supervise(limits: Limits, work: impl FnOnce() -> Outcome) -> Result<Vec<u8>, Stopped> {
    let (ours, mut theirs) = UnixStream::pair().map_err(Stopped::Host)?;
    let parent = process::getpid();
    // SAFETY: the child never returns from this function. What it may do is in the module's header.
    let pid = unsafe { libc::fork() };
    if pid == 0 {
        let _ = catch_unwind(AssertUnwindSafe(|| {
            // SAFETY: this is the child, which uses only `theirs` and ends without dropping anything.
            let confined = unsafe { confine(limits, parent, &theirs) };
            let (tag, bytes) = match confined.map(|()| work()) {
                Ok(Ok(bytes)) => (0, bytes),
                Ok(Err(reason)) => (1, reason.into_bytes()),
                Err(error) => (2, error.to_string().into_bytes()),
            };
            theirs.write_all([tag, bytes.len()].map(usize::to_le_bytes).as_flattened())?;
            theirs.write_all(&bytes)
        }));
        // SAFETY: it ends the process, and runs none of the parent's handlers.
        unsafe { libc::_exit(0) }
    }
    let child = Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error);
    let child = child.map_err(Stopped::Host)?;
    drop(theirs);
    let answer = receive(&ours, limits);
    if matches!(answer, Err(Stopped::Time | Stopped::Host(_))) {
        let _ = process::kill_process(child, Signal::KILL);
    }
    drop(ours);
    let _ = rustix::io::retry_on_intr(|| process::waitpid(Some(child), WaitOptions::empty()));
    match answer? {
        (0, bytes) => Ok(bytes),
        (1, reason) => Err(Stopped::Refused(String::from_utf8_lossy(&reason).into())),
        (_, error) => Err(Stopped::Host(io::Error::other(String::from_utf8_lossy(&error)))),
    }
}

fn receive(mut socket: &UnixStream, limits: Limits) -> Result<(usize, Vec<u8>), Stopped> {
    let deadline = Instant::now() + limits.time;
    let mut fill = |mut buffer: &mut [u8]| {
        while !buffer.is_empty() {
            let left = deadline.checked_duration_since(Instant::now());
            let left = left.filter(|left| !left.is_zero()).ok_or(Stopped::Time)?;
            match socket.set_read_timeout(Some(left)).and_then(|()| socket.read(buffer)) {
                Ok(0) => return Err(Stopped::Memory),
                Ok(len) => buffer = &mut buffer[len..],
                Err(error) => match error.kind() {
                    io::ErrorKind::Interrupted | io::ErrorKind::WouldBlock => {}
                    _ => return Err(Stopped::Host(error)),
                },
            }
        }
        Ok(())
    };
    let mut head = [[0; size_of::<usize>()]; 2];
    fill(head.as_flattened_mut())?;
    let [tag, len] = head.map(usize::from_le_bytes);
    let mut bytes = vec![0; Some(len).filter(|&len| len <= limits.memory).ok_or(Stopped::Memory)?];
    fill(&mut bytes).map(|()| (tag, bytes))
}

/// # Safety
///
/// It closes every descriptor but `socket`, so their owners must never be used or dropped afterwards.
unsafe fn confine(limits: Limits, parent: Pid, socket: &UnixStream) -> io::Result<()> {
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    if process::getppid() != Some(parent) {
        return Err(io::ErrorKind::BrokenPipe.into());
    }
    // Otherwise the parent's connections and locks would stay open for as long as this takes.
    let kept = socket.as_raw_fd();
    for (first, last) in [(0, kept - 1), (kept + 1, i32::MAX)] {
        // SAFETY: the caller's contract.
        if first <= last && unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) } != 0 {
            return Err(io::Error::last_os_error());
        }
    }
    // The limit is on addresses, of which the copy starts with a great many.
    let status = std::fs::read_to_string("/proc/self/statm")?;
    let pages = status.split(' ').next().and_then(|pages| pages.parse::<usize>().ok());
    let inherited = pages.ok_or(io::ErrorKind::InvalidData)? * rustix::param::page_size();
    for (resource, most) in [(Resource::As, inherited + limits.memory), (Resource::Core, 0)] {
        let most = process::getrlimit(resource).current.unwrap_or(u64::MAX).min(most as u64);
        process::setrlimit(resource, Rlimit { current: Some(most), maximum: Some(most) })?;
    }
    Ok(process::set_dumpable_behavior(process::DumpableBehavior::NotDumpable)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMITS: Limits = Limits { time: Duration::from_secs(60), memory: 256 << 20 };

    #[test]
    fn an_answer_comes_back_whole() {
        assert!(run(LIMITS, || Ok(vec![7; 3 << 20])).unwrap() == vec![7; 3 << 20]);
        assert!(
            matches!(run(LIMITS, || Err("no".into())), Err(Stopped::Refused(it)) if it == "no")
        );
    }

    #[test]
    fn work_is_stopped_at_its_limits() {
        let (start, time) = (Instant::now(), Duration::from_millis(100));
        let sleep = || {
            thread::sleep(LIMITS.time);
            Ok(Vec::new())
        };
        assert!(matches!(run(Limits { time, ..LIMITS }, sleep), Err(Stopped::Time)));
        assert!(start.elapsed() < LIMITS.time / 2);

        let hoard = || {
            std::hint::black_box(Vec::from_iter((0..1024).map(|_| vec![0u8; 1 << 20])));
            Ok(Vec::new())
        };
        assert!(matches!(run(LIMITS, hoard), Err(Stopped::Memory)));
    }
}

//! The worker's end of a seccomp filter that turns system calls into notifications.
//!
//! It is the doorbell between the worker and an engine. A futex would be as quick, but its wake-up often
//! puts two busy engines on one core; this one hands the core over.
//!
//! A stop or a freeze withdraws a notification, and the kernel raises it again, with a new id, once the process
//! goes on. An answer can be lost then even though it was accepted, so each backend recognises repeats.

use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;
use std::{io, mem, ptr};

use super::handshake;
use crate::process::Process;

/// Makes the two sides hand one core back and forth, which is faster than waking another.
const SYNC_WAKE_UP: libc::c_ulong = 1;

pub(crate) struct Listener(OwnedFd);

/// A system call that a process is waiting in.
pub(crate) struct Notification {
    pub id: u64,
    pub number: usize,
    pub address: usize,
    pub arguments: [usize; 6],
}

impl Listener {
    /// Waits until a process that has just been started is ready. Returns its listener, the word that it
    /// sent with that, and its first notification.
    pub fn connect(
        process: &mut Process,
        socket: &UnixStream,
    ) -> io::Result<(Self, usize, Notification)> {
        let (descriptor, word) = handshake::receive(process, socket)?;
        let listener = Self::new(descriptor);
        let first = handshake::first(process, |timeout| listener.next(timeout))?;
        Ok((listener, word, first))
    }

    pub fn new(descriptor: OwnedFd) -> Self {
        // SAFETY: takes a plain number. Before Linux 6.6 it fails, and calls are only slower.
        unsafe {
            libc::ioctl(descriptor.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP)
        };
        Self(descriptor)
    }

    /// The next notification, if one comes within `timeout`.
    pub fn next(&self, timeout: Duration) -> io::Result<Option<Notification>> {
        let mut poll = libc::pollfd { fd: self.0.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        let timeout = libc::timespec {
            tv_sec: timeout.as_secs().try_into().unwrap_or(libc::time_t::MAX),
            tv_nsec: timeout.subsec_nanos().into(),
        };
        if retry(|| {
            // SAFETY: one valid `pollfd`, a valid time-out, and no signal mask.
            unsafe { libc::ppoll(&raw mut poll, 1, &raw const timeout, ptr::null()) }.into()
        })? == 0
        {
            return Ok(None);
        }
        if poll.revents & libc::POLLIN == 0 {
            // `POLLERR` by itself means that a stop of the worker has interrupted the poll.
            let is_gone = poll.revents & libc::POLLHUP != 0;
            return if is_gone { Err(io::ErrorKind::BrokenPipe.into()) } else { Ok(None) };
        }
        // SAFETY: zeros are a valid value, and what the kernel asks for.
        let mut raw: libc::seccomp_notif = unsafe { mem::zeroed() };
        let received = retry(|| {
            // SAFETY: the request takes that structure. After `POLLIN` it does not block.
            unsafe { libc::ioctl(poll.fd, libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut raw) }.into()
        });
        if unless_withdrawn(received)?.is_none() {
            return Ok(None);
        }
        let word = |value: u64| usize::from_ne_bytes(value.to_ne_bytes());
        let libc::seccomp_data { nr: number, instruction_pointer, args, .. } = raw.data;
        Ok(Some(Notification {
            id: raw.id,
            number: number.cast_unsigned() as usize,
            address: word(instruction_pointer),
            arguments: args.map(word),
        }))
    }

    /// Makes a notified call return `value`, without the kernel running it. If the notification has been
    /// withdrawn, this does nothing.
    pub fn answer(&self, id: u64, value: i64) -> io::Result<()> {
        self.send(libc::seccomp_notif_resp { id, val: value, error: 0, flags: 0 }).map(drop)
    }

    /// Lets the kernel run a notified call. Sound only for calls whose arguments are all in registers.
    /// Returns `false` if the notification has been withdrawn.
    pub fn permit(&self, id: u64) -> io::Result<bool> {
        const CONTINUE: u32 = 1;
        self.send(libc::seccomp_notif_resp { id, val: 0, error: 0, flags: CONTINUE })
    }

    /// Gives the process that waits in a notified call a descriptor of `file`, and returns its number. Returns
    /// `None` if the notification has been withdrawn.
    pub fn add_descriptor(&self, id: u64, file: &File) -> io::Result<Option<usize>> {
        let srcfd = file.as_raw_fd().cast_unsigned();
        let request = libc::seccomp_notif_addfd { id, flags: 0, srcfd, newfd: 0, newfd_flags: 0 };
        let descriptor = retry(|| {
            // SAFETY: the request takes that structure.
            unsafe {
                libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &raw const request)
            }
            .into()
        });
        unless_withdrawn(descriptor)?.map(usize::try_from).transpose().map_err(io::Error::other)
    }

    fn send(&self, response: libc::seccomp_notif_resp) -> io::Result<bool> {
        let sent = retry(|| {
            // SAFETY: the request takes that structure.
            unsafe {
                libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const response)
            }
            .into()
        });
        Ok(unless_withdrawn(sent)?.is_some())
    }
}

/// The process has been stopped or frozen, or has died. The next poll tells which.
fn unless_withdrawn(result: io::Result<i64>) -> io::Result<Option<i64>> {
    match result {
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH)) => Ok(None),
        result => result.map(Some),
    }
}

fn retry(mut call: impl FnMut() -> i64) -> io::Result<i64> {
    loop {
        match (call(), io::Error::last_os_error()) {
            (-1, error) if error.kind() == io::ErrorKind::Interrupted => {}
            (-1, error) => return Err(error),
            (result, _) => return Ok(result),
        }
    }
}

//! The first messages of an engine that has just been started.

use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use dandelion_abi::{WORD, read_words};
use rustix::io::retry_on_intr;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};

use super::refusal;
use crate::process::Process;

/// How long a new process may take to get ready, on a machine under any load.
const START_UP: Duration = Duration::from_secs(10);

/// Receives the descriptor on which its requests will arrive, and one word. The error says why it exited.
pub(crate) fn receive(process: &mut Process, socket: &UnixStream) -> io::Result<(OwnedFd, usize)> {
    socket.set_read_timeout(Some(START_UP))?;
    let (mut bytes, mut space) =
        ([0; 3 * WORD], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received = retry_on_intr(|| {
        recvmsg(socket, &mut [IoSliceMut::new(&mut bytes)], &mut control, RecvFlags::CMSG_CLOEXEC)
    });
    if received.map_err(|error| process.explain(error.into()))?.bytes == 0 {
        // Its socket closes only as it exits.
        process.kill();
        return Err(process.explain(io::ErrorKind::UnexpectedEof.into()));
    }
    let words: [usize; 3] = read_words(&bytes).unwrap_or_default();
    let descriptor = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    descriptor.map(|descriptor| (descriptor, words[0])).ok_or_else(|| {
        let no_room = || "the worker has too many open files; raise `ulimit -n`".into();
        io::Error::other(refusal::explain(words).unwrap_or_else(no_room))
    })
}

/// Receives its first request, which says that it is ready. `next` waits for one, and may give up early.
pub(crate) fn first<T>(
    process: &mut Process,
    next: impl Fn(Duration) -> io::Result<Option<T>>,
) -> io::Result<T> {
    let started = Instant::now();
    while let Some(left) = START_UP.checked_sub(started.elapsed()) {
        if let Some(first) = next(left).map_err(|error| process.explain(error))? {
            return Ok(first);
        }
    }
    Err(io::ErrorKind::TimedOut.into())
}

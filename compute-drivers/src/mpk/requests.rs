//! Receives an engine's requests, and answers each exactly once.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use dandelion_abi::x86::BY_SOCKET;
use dandelion_abi::{WORD, read_words};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{read, retry_on_intr};

use crate::notify::{Listener, Notification, send};

const NO: i64 = -1;

pub(super) enum Requests {
    /// Seccomp notifications, with the sequence number of the last request that has been answered, and that answer.
    Notifications(Listener, (usize, i64)),
    /// Messages on a socket, which are slower. They are for hosts on which an engine can have no listener.
    Messages(OwnedFd),
}

#[derive(Clone, Copy)]
pub(super) struct Request {
    pub kind: usize,
    pub argument: usize,
    /// The id of its seccomp notification, if it is one.
    id: u64,
    sequence: usize,
}

pub(super) enum Answer<'a> {
    Yes,
    No,
    /// An item's number, and its file.
    File(u32, &'a File),
}

impl Requests {
    /// Takes the descriptor and the word of the handshake.
    pub fn new(descriptor: OwnedFd, word: usize) -> Self {
        match word {
            BY_SOCKET => Self::Messages(descriptor),
            _ => Self::Notifications(Listener::new(descriptor), (0, 0)),
        }
    }

    /// The next new request, if one comes within `timeout`. It may give up earlier.
    #[inline]
    pub fn next(&self, timeout: Duration) -> io::Result<Option<Request>> {
        match self {
            Self::Notifications(listener, (answered, answer)) => loop {
                let Some(Notification { id, number, arguments: [argument, sequence, ..], .. }) =
                    listener.next(timeout)?
                else {
                    return Ok(None);
                };
                if sequence != *answered {
                    return Ok(Some(Request { kind: number, argument, id, sequence }));
                }
                listener.answer(id, *answer)?;
            },
            Self::Messages(socket) => next_message(socket, timeout),
        }
    }

    #[inline]
    pub fn answer(&mut self, request: Request, answer: Answer<'_>) -> io::Result<()> {
        let (word, file) = match answer {
            Answer::Yes => (0, None),
            Answer::No => (NO, None),
            Answer::File(number, file) => (i64::from(number) << 32, Some(file)),
        };
        match self {
            Self::Notifications(listener, answered) => {
                let word = match file.map(|file| listener.add_descriptor(request.id, file)) {
                    None => word,
                    Some(Ok(Some(descriptor))) => {
                        i64::try_from(descriptor).map_or(NO, |it| word | it)
                    }
                    // Withdrawn before anything reached the engine, so it comes again as a new one.
                    Some(Ok(None)) => return Ok(()),
                    Some(Err(_)) => NO,
                };
                *answered = (request.sequence, word);
                listener.answer(request.id, word)
            }
            Self::Messages(socket) => send(socket, &word.to_ne_bytes(), file),
        }
    }
}

#[cold]
fn next_message(socket: &OwnedFd, timeout: Duration) -> io::Result<Option<Request>> {
    let (timeout, mut bytes) = (timeout.try_into().ok(), [0; 2 * WORD]);
    if retry_on_intr(|| poll(&mut [PollFd::new(socket, PollFlags::IN)], timeout.as_ref()))? == 0 {
        return Ok(None);
    }
    let len = retry_on_intr(|| read(socket, &mut bytes))?;
    let [kind, argument] = read_words(&bytes[..len]).ok_or(io::ErrorKind::BrokenPipe)?;
    Ok(Some(Request { kind, argument, id: 0, sequence: 0 }))
}

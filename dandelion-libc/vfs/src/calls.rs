//! The calls that a function has started, from their requests to their replies.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use dandelion_abi::wait::{HEADER, MAX_PENDING, Records, Wait};

/// The calls of one function, by their numbers.
#[derive(Default)]
pub struct Calls {
    /// The next [`Wait`], once it has a record.
    unsent: Vec<u8>,
    next: usize,
    open: BTreeMap<usize, State>,
    /// How many have no reply yet.
    pending: usize,
    refused: usize,
}

enum State {
    Pending,
    /// It goes ahead, but nobody will read its reply.
    Detached,
    Replied(Vec<u8>),
}

impl Calls {
    /// Starts the call in a [`message`](dandelion_abi::message), and returns its number. It is sent with the next wait.
    /// Returns `None` if too many are under way, or there is no memory for it.
    pub fn start(&mut self, request: &[u8]) -> Option<usize> {
        (self.open.len() < MAX_PENDING && !request.is_empty()).then_some(())?;
        self.unsent.try_reserve(request.len() + 3 * HEADER).ok()?;
        self.record(self.next, request);
        self.open.insert(self.next, State::Pending);
        (self.next, self.pending) = (self.next + 1, self.pending + 1);
        Some(self.next - 1)
    }

    /// Like [`Self::start`], for a call that is not sent, and has this `reply` at once.
    pub fn refuse(&mut self, reply: Vec<u8>) -> usize {
        // Those that are sent must have numbers without gaps.
        self.refused += 1;
        self.open.insert(!self.refused, State::Replied(reply));
        !self.refused
    }

    fn record(&mut self, number: usize, request: &[u8]) {
        self.unsent.resize(self.unsent.len().max(HEADER), 0);
        Records::write(number, request, |piece| self.unsent.extend_from_slice(piece));
    }

    /// Whether any call has no reply yet.
    #[inline]
    pub fn has_pending(&self) -> bool {
        self.pending > 0
    }

    /// Whether the call with this `number` has been started, and not closed.
    pub fn is_open(&self, number: usize) -> bool {
        self.open.contains_key(&number)
    }

    /// The reply to a call, once it has come.
    pub fn reply(&self, number: usize) -> Option<&[u8]> {
        if let State::Replied(reply) = self.open.get(&number)? { Some(reply) } else { None }
    }

    /// Forgets a call, and returns its reply. If it has none yet, it is cancelled.
    pub fn close(&mut self, number: usize) -> Option<Vec<u8>> {
        match self.open.remove(&number)? {
            State::Replied(reply) => return Some(reply),
            State::Pending | State::Detached => self.record(number, &[]),
        }
        self.pending -= 1;
        None
    }

    /// Lets a call that has no reply yet go ahead, and drops that when it comes.
    pub fn detach(&mut self, number: usize) {
        self.open.entry(number).and_modify(|state| *state = State::Detached);
    }

    /// The [`Wait`] that sends all that has happened since the last one.
    pub fn wait(&mut self, timeout: Option<u64>, is_ending: bool) -> Vec<u8> {
        let mut wait = core::mem::take(&mut self.unsent);
        wait.resize(wait.len().max(HEADER), 0);
        wait[..HEADER].copy_from_slice(&Wait::header(timeout, is_ending));
        wait
    }

    /// Takes the replies that the function is resumed with.
    pub fn receive(&mut self, replies: Records<'_>) {
        for (number, reply) in replies {
            match self.open.get_mut(&number) {
                Some(state @ State::Pending) => *state = State::Replied(reply.into()),
                Some(State::Detached) => _ = self.open.remove(&number),
                Some(State::Replied(_)) | None => continue,
            }
            self.pending -= 1;
        }
    }
}

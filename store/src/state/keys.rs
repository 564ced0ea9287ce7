//! Where each thing is kept. A key is the letter of its table, then names that end in a NUL and
//! big-endian numbers. Values are in postcard's encoding. All of this is part of the stored format.

use std::ops::Range;

use dandelion_data::wording::quoted;
use smallvec::SmallVec;

use super::storage::Slice;
use super::{Result, StateError};

const MAX_NAME: usize = 255;

/// What follows a queue's name in that of its dead letters.
pub(super) const DEAD: &str = ".dead";

/// The books that are the worker's own. No user's name has a control character.
pub(super) const JSON_BOOK: &str = "\x01";
pub(super) const QUEUE_BOOKS: &str = "\x02";
pub(super) const RUN_BOOKS: &str = "\x03";

/// Each with its keys and its values.
#[derive(Clone, Copy)]
#[repr(u8)]
pub(super) enum Table {
    /// `format`, `bytes`, `unfinished`, and in a cluster `applied`, `registry`, `objects` and `importing`:
    /// a number.
    Meta = b'!',
    /// Book: its head.
    Books = b'b',
    /// Book, position: the record.
    Records = b'r',
    /// Book, tag, position.
    Tags = b't',
    /// Book, if some of its records are trimmed and still there.
    Unswept = b'w',
    /// Queue: its counts.
    Queues = b'q',
    /// Queue, position: when the message is due, and how often it has been delivered.
    Messages = b'm',
    /// Queue, when it is due, position.
    Due = b'd',
    /// Queue, position: the run of the message's last delivery, while it waits for another.
    Failed = b'f',
    /// Id: the run.
    Runs = b'R',
    /// Id: the worker that is to finish it.
    Unfinished = b'U',
    /// That worker, id.
    Owned = b'O',
    /// When it ended, id.
    Ended = b'E',
    /// Idempotency key: the id, and a hash of the request.
    Keys = b'K',
    /// Idempotency key of a change: when that was made, its hash, and its reply.
    Replies = b'y',
    /// When such a change was made, its key.
    Replied = b'Y',
    /// Id, object: whether the object was made for that run.
    Held = b'H',
    /// Hash: the records of what a run may call.
    Versions = b'C',
    /// Hash: how many runs have that edition.
    Uses = b'N',
    /// Composition and schedule: the last time that it was due.
    Schedules = b'S',
    /// The rest are a cluster's. Name: its record.
    Names = b'n',
    /// Id: where the object is.
    Objects = b'o',
    /// Worker: the number of its last batch of commands.
    Batches = b'B',
}

#[derive(Clone)]
pub(super) struct Key(SmallVec<[u8; 64]>);

impl Table {
    pub fn key(self) -> Key {
        Key(SmallVec::from_slice(&[self as u8]))
    }

    pub fn name(self, name: &str) -> Key {
        self.key().name(name)
    }
}

impl Key {
    pub fn bytes(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }

    pub fn name(self, name: &str) -> Self {
        self.bytes(name.as_bytes()).bytes(&[0])
    }

    pub fn number(self, number: u64) -> Self {
        self.bytes(&number.to_be_bytes())
    }

    /// The first key after all that begin with this one.
    pub fn end(mut self) -> Self {
        while let Some(last) = self.0.pop() {
            if last < u8::MAX {
                return self.bytes(&[last + 1]);
            }
        }
        self
    }

    /// All that begin with this one.
    pub fn all(self) -> Range<Self> {
        self.clone()..self.end()
    }
}

impl From<&Slice> for Key {
    fn from(key: &Slice) -> Self {
        Self(SmallVec::from_slice(key))
    }
}

impl AsRef<[u8]> for Key {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// The last `N` bytes of a key.
pub(super) fn tail<const N: usize>(key: &[u8]) -> [u8; N] {
    key.last_chunk().copied().unwrap_or([0; N])
}

pub(super) fn last_number(key: &[u8]) -> u64 {
    u64::from_be_bytes(tail(key))
}

/// The name that begins at `start` in a key.
pub(super) fn name_at(key: &Slice, start: usize) -> String {
    let name = key.get(start..).unwrap_or_default().split(|&byte| byte == 0).next();
    String::from_utf8_lossy(name.unwrap_or_default()).into()
}

/// Fails unless `name` can be that of a `what`: a book, a tag, a JSON object or a queue.
pub fn check_name(what: &str, name: &str) -> Result {
    let length = name.strip_suffix(DEAD).filter(|_| what == "queue").unwrap_or(name).len();
    if length <= MAX_NAME
        && !name.is_empty()
        && name.trim() == name
        && !name.contains(char::is_control)
    {
        return Ok(());
    }
    let shown = quoted(name);
    Err(StateError::Invalid(format!(
        "{shown} cannot name a {what}; give one line of 1 to {MAX_NAME} bytes, with no white space \
         at its ends"
    )))
}

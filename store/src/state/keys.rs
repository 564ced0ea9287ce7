//! The key schema. A key is the letter of its table, followed by NUL-terminated names and
//! big-endian numbers. Values are in postcard's encoding. All of this is part of the stored format.

use std::ops::Range;

use dandelion_data::wording::quoted;
use smallvec::SmallVec;

use super::storage::Slice;
use super::{Result, StateError};

const MAX_NAME: usize = 255;

/// The suffix of a dead-letter queue's name.
pub(super) const DEAD: &str = ".dead";

/// The names and prefixes of internal books. They cannot clash with users' names, which have no
/// control characters.
pub(super) const JSON_BOOK: &str = "\x01";
pub(super) const QUEUE_BOOKS: &str = "\x02";
pub(super) const RUN_BOOKS: &str = "\x03";

/// The tables. Each comment gives the parts of the key, then a colon and the value, if there is
/// one.
#[derive(Clone, Copy)]
#[repr(u8)]
pub(super) enum Table {
    /// `format`, `bytes`, `unfinished`, and in a cluster `applied`, `registry`, `objects` and `importing`:
    /// a number.
    Meta = b'!',
    /// Book: its extent.
    Books = b'b',
    /// Book, position: the record.
    Records = b'r',
    /// Book, tag, position.
    Tags = b't',
    /// Book. Lists the books with trimmed records that have not been swept from the disk yet.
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
    /// Id: the worker that owns the unfinished run.
    Unfinished = b'U',
    /// Owner, id.
    Owned = b'O',
    /// The start of the run's retention period, id.
    Ended = b'E',
    /// Idempotency key of a run: the run's id, and a hash of the request.
    Keys = b'K',
    /// Idempotency key of a change: when that was made, its hash, and its reply.
    Replies = b'y',
    /// The time of such a change, its idempotency key. This is the expiry index of `Replies`.
    Replied = b'Y',
    /// Id, object: whether the object is a backing object of that run.
    Held = b'H',
    /// The id of a run that has an inbox: what that holds in all, and which run reads it.
    Inboxes = b'I',
    /// Inbox, name: the range of the positions of its signals.
    SignalQueues = b'J',
    /// Inbox, name, position: when the signal was sent, and its payload.
    Signals = b'L',
    /// Id: the names of the signals that the run waits for.
    Awaited = b'A',
    /// Id of an unfinished run, id of a step or a number of the runner's: how its tries have gone.
    Tries = b'T',
    /// Hash of a pinned version: its registry records.
    Versions = b'C',
    /// Hash of a pinned version: how many runs refer to it.
    VersionRefs = b'N',
    /// Composition and schedule: the last time that it was due.
    Schedules = b'S',
    /// Name: its registry record. This table and those below exist only in a cluster.
    Names = b'n',
    /// Object id: its row in the index.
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

    /// The first key after all keys with this prefix.
    pub fn end(mut self) -> Self {
        while let Some(last) = self.0.pop() {
            if last < u8::MAX {
                return self.bytes(&[last + 1]);
            }
        }
        self
    }

    /// The range of all keys with this prefix.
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

/// Validates the name of a book, a tag, a JSON object or a queue. `what` says which, for the error.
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

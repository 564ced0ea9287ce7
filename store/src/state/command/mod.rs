//! What can be asked of the state, and what comes of it.

mod keyed;

use dandelion_data::units::Size;
use dandelion_data::{Bytes, ObjectId};
use serde::{Deserialize, Serialize};

use super::books::{MAX_TAGS, check_size};
use super::{
    Message, ObjectChange, PopOptions, Receipt, Result, RunId, Start, StateError, Step,
    StoredError, StoredSets, check_name,
};
use keyed::Keyed;
pub(super) use keyed::check_key;

/// The most records, objects or messages in one change, and the most bytes of them.
pub const MAX_BATCH: usize = 10_000;
pub(super) const MAX_BYTES: usize = 16 << 20;

/// A change, with all that it depends on beside the state.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Command {
    pub(super) time: u64,
    /// The most bytes that the state may grow to.
    pub(super) room: u64,
    pub(super) effect: Effect,
    pub(super) step: Option<Box<RunStep>>,
}

/// A change. Each names its [`Reply`].
///
/// A cluster's log may be applied again by a later release, so a variant never changes its meaning. A
/// new one takes over, at the end, and the old one is only read.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each variant's comment covers its fields")]
pub enum Effect {
    /// Only its step is logged. `Numbers`, of which there are none.
    Nothing,
    /// Adds records, unless the last one with the first of the tags, or with no tags the book's last, is
    /// not at `if_last`. `Numbers`: their positions, or none.
    Append { book: String, tags: Vec<String>, records: Vec<Bytes>, if_last: Option<u64> },
    /// Removes the records `before` a position. `Numbers`: the first that is left.
    Trim { book: String, before: u64 },
    /// Sets or removes JSON objects, unless one that was `read` has another version by now, which is
    /// [`StateError::Stale`]. `Numbers`: their new versions.
    Write { read: Vec<(String, u64)>, writes: Vec<(String, Option<Bytes>)> },
    /// Adds to the whole number at a path in a JSON object. `Value`: the sum.
    Increment { name: String, path: Vec<String>, by: i64 },
    /// `Numbers`: the messages' positions.
    Push { queue: String, messages: Vec<Bytes> },
    /// `Messages`.
    Pop { queue: String, terms: PopOptions },
    /// Removes messages. `Numbers`: for each, 1, or 0 if it is gone or has been delivered again.
    Acknowledge { queue: String, receipts: Vec<Receipt> },
    /// `Run`, or `NeedsVersion`.
    Start(Box<Start>),
    /// As `End`, but the next delivery of a message starts afresh, and a dead letter may be dropped.
    EndV1 { run: RunId, owner: u64, result: std::result::Result<StoredSets, StoredError> },
    /// As `Cancel`, but a dead letter is dropped.
    CancelV1(RunId),
    /// Removes some of the runs that ended `before` a time, and some trimmed records. `Numbers`: none.
    Purge { before: u64 },
    /// Gives some of one worker's unfinished runs to another. `Numbers`: how many.
    Adopt { from: u64, to: u64 },
    /// Sets or removes the records of names, unless the registry has another version by now, which is
    /// [`StateError::Stale`]. `Numbers`: none.
    Register { version: u64, records: Vec<(String, Option<Bytes>)> },
    /// `Numbers`: the blobs that no object has any more.
    Objects(Vec<([u8; 32], ObjectChange)>),
    /// Adds keys and values that [`View::export`](super::View::export) gave to a state that nothing else has
    /// changed. `Numbers`: none.
    Import { entries: Vec<(Bytes, Bytes)>, is_last: bool },
    /// Ends a run on behalf of its `owner`. `Run`.
    End { run: RunId, owner: u64, result: std::result::Result<StoredSets, StoredError> },
    /// Ends a run, if it has not ended. `Run`.
    Cancel(RunId),
    /// Makes a change, unless that has been made under its key. Either way, the reply to the change.
    Keyed(Keyed),
}

/// The step of a durable run that makes a change.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunStep {
    /// The run.
    pub run: RunId,
    /// The worker that takes it to be its own.
    pub owner: u64,
    /// Tells the step from all others of the run.
    pub id: u128,
    /// What is logged.
    pub step: Step,
    /// Whether the reply to the change takes the place of its result.
    pub takes_reply: bool,
}

/// What a change gave. That of a keyed change is stored, so new variants go last.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reply {
    /// Positions, versions or flags.
    Numbers(Vec<u64>),
    /// JSON.
    Value(Bytes),
    /// What was popped.
    Messages(Vec<Message>),
    /// `None` if a trigger had nothing to start.
    Run(Option<RunId>),
    /// No run has this edition yet, so it must be sent along.
    NeedsVersion,
    /// The step had been logged before, with this result, and so nothing was done.
    Repeated(Box<Step>),
}

/// What others may be waiting for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// A run is now that worker's to finish.
    Assigned(RunId, u64),
    /// A run has ended.
    Ended(RunId),
    /// A message may be due sooner, or a trigger may have room.
    Queue,
    /// There is work for [`Effect::Purge`].
    Trimmed,
    /// An object that was made for a run is no longer needed.
    Released(ObjectId),
    /// The records of names have changed.
    Registry,
    /// The cluster no longer has this object.
    Dropped(ObjectId),
    /// Events may have been lost.
    Reopened,
}

impl Reply {
    /// As the outputs of an I/O function.
    pub fn outputs(&self) -> StoredSets {
        let text = |text: String| Bytes::from(text);
        match self {
            Self::Numbers(numbers) => {
                StoredSets::of([numbers.iter().map(|it| text(it.to_string())).collect()])
            }
            Self::Value(value) => StoredSets::of([vec![value.clone()]]),
            Self::Messages(messages) => StoredSets::of([
                messages.iter().map(|it| it.data.clone()).collect(),
                messages.iter().map(|it| text(it.receipt.to_string())).collect(),
            ]),
            Self::Run(_) | Self::NeedsVersion | Self::Repeated(_) => StoredSets::default(),
        }
    }

    /// Its numbers, if it has any.
    pub fn numbers(&self) -> &[u64] {
        if let Self::Numbers(numbers) = self { numbers } else { &[] }
    }
}

impl Command {
    /// Roughly the memory that it takes.
    pub fn weight(&self) -> usize {
        let parcels = match &self.effect {
            Effect::Start(start) => {
                start.inputs.weight() + start.records.as_ref().map_or(0, Bytes::len)
            }
            Effect::End { result: Ok(outputs), .. } => outputs.weight(),
            Effect::Register { records, .. } => {
                records.iter().map(|it| 200 + it.1.as_ref().map_or(0, Bytes::len)).sum()
            }
            Effect::Keyed(keyed) => keyed.weight(),
            Effect::Objects(changes) => 80 * changes.len(),
            Effect::Import { entries, .. } => {
                entries.iter().map(|(key, value)| key.len() + value.len()).sum()
            }
            _ => 0,
        };
        let step = self.step.as_ref().map_or(0, |it| it.step.weight());
        256 + parcels + step + self.effect.data().map(|data| 64 + data.len()).sum::<usize>()
    }
}

impl Effect {
    /// Whether it is made even when the quota is spent or the disk nearly full, as it helps with that.
    pub(super) fn is_always_allowed(&self) -> bool {
        match self {
            Self::Write { writes, .. } => writes.iter().all(|(_, value)| value.is_none()),
            Self::End { result, .. } | Self::EndV1 { result, .. } => result.is_err(),
            Self::Import { .. } => true,
            Self::Keyed(keyed) => keyed.frees_space(),
            Self::Trim { .. }
            | Self::Pop { .. }
            | Self::Acknowledge { .. }
            | Self::Cancel(_)
            | Self::CancelV1(_)
            | Self::Purge { .. } => true,
            _ => false,
        }
    }

    /// Checks all that does not depend on the state.
    pub(super) fn check(&self) -> Result {
        let count = match self {
            Self::Append { book, tags, records, .. } => {
                if tags.len() > MAX_TAGS {
                    let detail =
                        format!("a record can have {MAX_TAGS} tags, and not {}", tags.len());
                    return Err(StateError::TooLarge(detail));
                }
                tags.iter().try_for_each(|tag| check_name("tag", tag))?;
                check_name("book", book).map(|()| records.len())?
            }
            Self::Trim { book, .. } => check_name("book", book).map(|()| 1)?,
            Self::Write { read, writes } => {
                writes.iter().try_for_each(|(name, _)| check_name("JSON object", name))?;
                read.len().max(writes.len())
            }
            Self::Increment { name, path, .. } => {
                check_name("JSON object", name).map(|()| path.len())?
            }
            Self::Push { queue, messages } => {
                check_name("queue", queue).map(|()| messages.len())?
            }
            Self::Pop { queue, terms } => check_name("queue", queue).map(|()| terms.count)?,
            Self::Acknowledge { queue, receipts } => {
                check_name("queue", queue).map(|()| receipts.len())?
            }
            _ => 0,
        };
        self.data().try_for_each(|data| check_size(data))?;
        if count > MAX_BATCH || self.data().map(Bytes::len).sum::<usize>() > MAX_BYTES {
            return Err(StateError::TooLarge(format!(
                "one change can have {MAX_BATCH} items and {} in all; make several, as with `for each`",
                Size::of(MAX_BYTES)
            )));
        }
        Ok(())
    }

    fn data(&self) -> impl Iterator<Item = &Bytes> {
        let (records, writes) = match self {
            Self::Append { records, .. } | Self::Push { messages: records, .. } => {
                (&records[..], &[][..])
            }
            Self::Write { writes, .. } => (&[][..], &writes[..]),
            _ => (&[][..], &[][..]),
        };
        records.iter().chain(writes.iter().flat_map(|(_, value)| value))
    }
}

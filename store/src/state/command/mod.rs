//! The commands of the state machine, with their replies and events.

mod keyed;

use dandelion_data::units::Size;
use dandelion_data::{Bytes, ObjectId};
use serde::{Deserialize, Serialize};

use super::books::{MAX_TAGS, check_size};
use super::queues;
use super::{
    Message, ObjectChange, PopOptions, Receipt, Result, RunId, Start, StateError, Step,
    StoredError, StoredSets, Tries, check_name,
};
use keyed::Keyed;
pub(super) use keyed::check_key;

/// The most records, objects or messages in one change, and the most bytes of them.
pub const MAX_BATCH: usize = 10_000;
pub(super) const MAX_BYTES: usize = 16 << 20;

/// A change, with every input other than the state that its result depends on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Command {
    pub(super) time: u64,
    /// The most bytes that the state may grow to.
    pub(super) room: u64,
    pub(super) effect: Effect,
    pub(super) step: Option<Box<RunStep>>,
}

/// A change. Each variant's comment names its [`Reply`].
///
/// A later release may replay a cluster's log, so a variant never changes its meaning. To change
/// one, add a variant at the end, and keep the old one for replay.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each variant's comment covers its fields")]
pub enum Effect {
    /// Changes nothing, so that only the command's step is logged. Replies with empty `Numbers`.
    Nothing,
    /// Appends records. With `if_last`, it does so only if that is the position of the last record
    /// with the first tag, or without tags of the book's last record. Replies with their positions
    /// as `Numbers`, which are empty if the condition failed.
    Append { book: String, tags: Vec<String>, records: Vec<Bytes>, if_last: Option<u64> },
    /// Removes the records `before` a position. Replies with the first remaining position as
    /// `Numbers`.
    Trim { book: String, before: u64 },
    /// Sets or removes JSON objects. Fails with [`StateError::Stale`] if an object that was `read`
    /// has another version by now. Replies with the new versions as `Numbers`.
    Write { read: Vec<(String, u64)>, writes: Vec<(String, Option<Bytes>)> },
    /// Adds to the integer at a path in a JSON object. Replies with the sum as `Value`.
    Increment { name: String, path: Vec<String>, by: i64 },
    /// Enqueues messages. Replies with their positions as `Numbers`.
    Push { queue: String, messages: Vec<Bytes> },
    /// Leases messages that are due. Replies with `Messages`.
    Pop { queue: String, options: PopOptions },
    /// Removes delivered messages. Replies with `Numbers`: 1 for each, or 0 if it is gone or has
    /// been redelivered.
    Acknowledge { queue: String, receipts: Vec<Receipt> },
    /// Starts a durable run. Replies with `Run` or `NeedsVersion`.
    Start(Box<Start>),
    /// Only replayed. Like `End`, but a message's next delivery starts afresh, and a dead letter
    /// may be dropped.
    EndV1 { run: RunId, owner: u64, result: std::result::Result<StoredSets, StoredError> },
    /// Only replayed. Like `Cancel`, but a dead letter is dropped.
    CancelV1(RunId),
    /// Removes a bounded batch of trimmed records, expired idempotency keys, and runs that ended
    /// `before` a time. Replies with empty `Numbers`.
    Purge { before: u64 },
    /// Reassigns a batch of one worker's unfinished runs to another. Replies with their count as
    /// `Numbers`.
    Adopt { from: u64, to: u64 },
    /// Sets or removes registry records. Fails with [`StateError::Stale`] if the registry has
    /// another version by now. Replies with empty `Numbers`.
    Register { version: u64, records: Vec<(String, Option<Bytes>)> },
    /// Changes a cluster's index of objects. Replies with the blobs that are now unreferenced as
    /// `Numbers`.
    Objects(Vec<([u8; 32], ObjectChange)>),
    /// Adds entries from [`View::export`](super::View::export) to a state that nothing else has
    /// changed. Replies with empty `Numbers`.
    Import { entries: Vec<(Bytes, Bytes)>, is_last: bool },
    /// Ends a run on behalf of its `owner`. Replies with `Run`.
    End { run: RunId, owner: u64, result: std::result::Result<StoredSets, StoredError> },
    /// Cancels a run, unless it has ended. Replies with `Run`.
    Cancel(RunId),
    /// Applies a change at most once for its idempotency key. Replies with that change's first
    /// reply.
    Keyed(Keyed),
    /// Sends a signal to a run. Replies with empty `Numbers`.
    Signal { run: RunId, name: String, payload: Bytes },
    /// Takes a run's first signal of a name, and replies with `Signal`. With `by`, it leaves one
    /// that was sent after that time, and replies with empty `Numbers` if it takes none. Without,
    /// it then fails with [`StateError::Stale`].
    TakeSignal { run: RunId, name: String, by: Option<u64> },
    /// If the `step` with this id has taken a signal, puts that back and makes the step unlogged.
    /// Replies with empty `Numbers`.
    PutSignalBack { run: RunId, owner: u64, step: u128 },
    /// Stores the names of the signals that a run waits for. Replies with empty `Numbers`.
    Await { run: RunId, owner: u64, names: Vec<String> },
    /// Stores how the tries of a run, or of one of its steps, have gone. Replies with empty `Numbers`.
    Tried { run: RunId, owner: u64, of: u128, tries: Tries },
    /// Stores a plain run that has failed, with its steps, as a run that has ended. Replies with `Run`.
    Record { start: Box<Start>, steps: Vec<(u128, Step)>, error: StoredError },
    /// Moves up to `count` dead letters, or the one at a `position`, back to the queue that they came from. Replies with
    /// their new positions as `Numbers`.
    Redeliver { queue: String, position: Option<u64>, count: usize },
}

/// A step of a durable run, which is logged atomically with a change.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunStep {
    /// The run.
    pub run: RunId,
    /// The worker that believes it owns the run. The step is refused if it no longer does
    /// (fencing).
    pub owner: u64,
    /// The step's id, which is unique within the run.
    pub id: u128,
    /// What is logged.
    pub step: Step,
    /// Whether the change's reply is logged as the step's result.
    pub takes_reply: bool,
}

/// The result of a change. Replies are stored for idempotency keys, so new variants go last.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reply {
    /// Positions, versions or flags.
    Numbers(Vec<u64>),
    /// A JSON value.
    Value(Bytes),
    /// The messages that were popped.
    Messages(Vec<Message>),
    /// The run's id, or `None` if a trigger had nothing to start.
    Run(Option<RunId>),
    /// The pinned version is not stored yet, so the command must be sent again with its records.
    NeedsVersion,
    /// The step was already logged, as given here, so nothing was changed.
    Repeated(Box<Step>),
    /// The name and the payload of the signal that was taken.
    Signal(String, Bytes),
}

/// A notification of a committed change that others may be waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// A run has been assigned to the worker with this id.
    Assigned(RunId, u64),
    /// A run has ended.
    Ended(RunId),
    /// A message may be due sooner, or a trigger may have room.
    Queue,
    /// There is work for [`Effect::Purge`].
    Trimmed,
    /// A run's backing object is no longer needed.
    Released(ObjectId),
    /// The registry has changed.
    Registry,
    /// The cluster no longer has this object.
    Dropped(ObjectId),
    /// A run has been sent a signal, whose name has this [hash](super::signal_hash).
    Signal(RunId, u64),
    /// The database was opened or replaced, so events may have been missed.
    Reopened,
}

impl Reply {
    /// The reply as the outputs of an I/O function.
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
            Self::Signal(name, payload) => {
                let mut outputs = StoredSets::of([vec![payload.clone()]]);
                outputs.sets[0][0].name.clone_from(name);
                outputs
            }
            Self::Run(_) | Self::NeedsVersion | Self::Repeated(_) => StoredSets::default(),
        }
    }

    /// Its numbers, if it has any.
    pub fn numbers(&self) -> &[u64] {
        if let Self::Numbers(numbers) = self { numbers } else { &[] }
    }
}

impl Command {
    /// The approximate size in memory.
    pub fn weight(&self) -> usize {
        let sets = match &self.effect {
            Effect::Start(start) => start.weight(),
            Effect::Record { start, steps, .. } => {
                start.weight() + steps.iter().map(|(_, step)| 64 + step.weight()).sum::<usize>()
            }
            Effect::End { result: Ok(outputs), .. } => outputs.weight(),
            Effect::Register { records, .. } => {
                records.iter().map(|it| 200 + it.1.as_ref().map_or(0, Bytes::len)).sum()
            }
            Effect::Keyed(keyed) => keyed.weight(),
            Effect::Await { names, .. } => names.iter().map(String::len).sum(),
            Effect::Objects(changes) => 80 * changes.len(),
            Effect::Import { entries, .. } => {
                entries.iter().map(|(key, value)| key.len() + value.len()).sum()
            }
            _ => 0,
        };
        let step = self.step.as_ref().map_or(0, |it| it.step.weight());
        256 + sets + step + self.effect.data().map(|data| 64 + data.len()).sum::<usize>()
    }
}

impl Effect {
    /// Whether the change is allowed even when the quota is spent or the disk is nearly full,
    /// because it leads to freeing space.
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
            | Self::PutSignalBack { .. }
            | Self::Purge { .. } => true,
            _ => false,
        }
    }

    /// Validates everything that does not depend on the state.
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
            Self::Pop { queue, options } => check_name("queue", queue).map(|()| options.count)?,
            Self::Acknowledge { queue, receipts } => {
                check_name("queue", queue).map(|()| receipts.len())?
            }
            Self::Redeliver { queue, count, .. } => {
                check_name("queue", queue)?;
                queues::source_of(queue).map(|_| *count)?
            }
            Self::Signal { name, .. } | Self::TakeSignal { name, .. } => {
                check_name("signal", name).map(|()| 1)?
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
            Self::Signal { payload, .. } => (std::slice::from_ref(payload), &[][..]),
            Self::Write { writes, .. } => (&[][..], &writes[..]),
            _ => (&[][..], &[][..]),
        };
        records.iter().chain(writes.iter().flat_map(|(_, value)| value))
    }
}

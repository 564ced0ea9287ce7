//! Signals: payloads that are sent to a run, and wait in its inbox until it takes them.
//!
//! All deliveries of a message share the inbox of the first. Within an inbox, the signals of each
//! name are a double-ended queue, so that a signal can be put back in front of the others.

use std::hash::{DefaultHasher, Hasher};
use std::ops::Range;

use dandelion_data::Bytes;
use dandelion_data::units::Size;
use serde::{Deserialize, Serialize};

use super::{Run, RunId, Status, Step, book, step_in};
use crate::state::command::{MAX_BATCH, MAX_BYTES};
use crate::state::keys::{Key, Table, last_number, name_at};
use crate::state::machine::{Machine, bounded};
use crate::state::{Event, Order, Reply, Result, StateError, StoredContent, StoredSets, View};

/// What stands for the function in a step whose signal has been put back. Such a step only keeps
/// its place in the log.
pub const PUT_BACK: &str = "signal put back";

/// The most names that are stored of those that a run waits for.
pub const MAX_AWAITED: usize = 100;

/// The position of the first signal in an empty queue, which leaves room in front of it.
const FIRST: u64 = 1 << 32;

/// The bytes that a signal is charged, besides its name and its payload.
const OVERHEAD: usize = 96;

/// When a signal was sent, and its payload.
type Signal = (u64, Bytes);

#[derive(Default, PartialEq, Eq, Serialize, Deserialize)]
struct Inbox {
    count: u64,
    /// The bytes of the payloads.
    size: u64,
    /// The run of the latest delivery, unless that is the first.
    reader: Option<RunId>,
}

/// The hash by which an [`Event::Signal`] names its signal. It is not stored.
pub fn signal_hash(name: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(name.as_bytes());
    hasher.finish()
}

impl View {
    /// The run under whose id the signals of `run` are kept.
    pub fn inbox_of(&self, mut run: RunId) -> Result<RunId> {
        let previous = |run: RunId| {
            Result::Ok(self.get::<Run>(&run.key(Table::Runs))?.and_then(|it| it.origin.previous()))
        };
        // Damaged links could form a cycle.
        for _ in 0..MAX_BATCH {
            let Some(previous) = previous(run)? else { break };
            run = previous;
        }
        Ok(run)
    }

    /// Whether a signal of this name is waiting in an [inbox](Self::inbox_of).
    pub fn has_signal(&self, inbox: RunId, name: &str) -> Result<bool> {
        Ok(self.get::<Range<u64>>(&queue_key(inbox, name))?.is_some())
    }

    /// The names of the signals that a run last said it was waiting for.
    pub fn awaited(&self, run: RunId) -> Result<Vec<String>> {
        Ok(self.get(&run.key(Table::Awaited))?.unwrap_or_default())
    }

    fn inbox(&self, id: RunId) -> Result<Inbox> {
        let inbox: Inbox = self.get(&id.key(Table::Inboxes))?.unwrap_or_default();
        bounded(inbox.count.max(inbox.size)).map(|_| inbox)
    }

    /// The positions of the signals of one name. A salvage may have left gaps in them.
    fn signal_queue(&self, inbox: RunId, name: &str) -> Result<Range<u64>> {
        let queue = self.get(&queue_key(inbox, name))?.unwrap_or(FIRST..FIRST);
        bounded(queue.start.max(queue.end)).map(|_| queue)
    }
}

impl Machine {
    pub fn send_signal(&mut self, id: RunId, name: &str, payload: Bytes) -> Result {
        let run = self.run(id)?;
        if let Some((_, status)) = run.end {
            let is_redelivered = match run.origin.message() {
                Some((it, receipt)) => self.may_trigger(&it.queue, receipt.position)?,
                None => false,
            };
            let ended = match status {
                Status::Succeeded => "has succeeded",
                Status::Failed => "has failed",
                Status::Cancelled => "has been cancelled",
            };
            if !is_redelivered {
                return Err(StateError::Conflict(format!(
                    "the run {id} {ended}, and takes no more signals; send it to a run that has not ended"
                )));
            }
        }
        let inbox = self.inbox_of(id)?;
        let Inbox { count, size, .. } = self.inbox(inbox)?;
        if count >= MAX_BATCH as u64 || size + payload.len() as u64 > MAX_BYTES as u64 {
            return Err(StateError::Limit(format!(
                "a run can have {MAX_BATCH} signals and {} of them that it has not taken; send this \
                 one when it has taken some",
                Size::of(MAX_BYTES)
            )));
        }
        let position = self.signal_queue(inbox, name)?.end;
        self.add_signal(inbox, name, position, (self.time, payload))
    }

    /// Takes the first signal of a name. With `by`, one that was sent later stays, and the reply is
    /// empty if there is none to take. Without, that is [`StateError::Stale`].
    pub fn take_signal(&mut self, run: RunId, name: String, by: Option<u64>) -> Result<Reply> {
        let inbox = self.inbox_of(run)?;
        let Range { start, end } = self.signal_queue(inbox, &name)?;
        let range = signal_key(inbox, &name, start)..signal_key(inbox, &name, end);
        let keys = self.keys(range, Order::Forward, 2)?;
        let first = keys.first().map_or(Ok(None), |key| self.get::<Signal>(&key.into()))?;
        let Some((_, payload)) = first.filter(|(sent, _)| by.is_none_or(|by| *sent <= by)) else {
            return by.map(|_| Reply::Numbers(Vec::new())).ok_or(StateError::Stale);
        };
        self.remove(&keys[0]);
        match keys.get(1) {
            Some(next) => self.put(&queue_key(inbox, &name), &(last_number(next)..end))?,
            None => self.remove(queue_key(inbox, &name)),
        }
        self.bytes = self.bytes.saturating_sub(charge(&name, &payload));
        self.change_inbox(inbox, |it| {
            it.count = it.count.saturating_sub(1);
            it.size = it.size.saturating_sub(payload.len() as u64);
        })?;
        let mut awaited = self.awaited(run)?;
        awaited.retain(|other| *other != name);
        self.set_awaited(run, &awaited).map(|()| Reply::Signal(name, payload))
    }

    /// Undoes the step with this id, if it has taken a signal. The step can then be made again.
    pub fn put_signal_back(&mut self, run: RunId, step: u128) -> Result {
        let Some(record) = self.last_record(&book(run), &format!("{step:x}"))? else {
            return Ok(());
        };
        let outputs = step_in(&record)?.result.unwrap_or_default();
        let Some(item) = outputs.sets.into_iter().flatten().next() else { return Ok(()) };
        let StoredContent::Bytes(payload) = item.content else { return Ok(()) };
        let (function, none) = (PUT_BACK.into(), StoredSets::default);
        let filler = postcard::to_stdvec(&Step { function, inputs: none(), result: Ok(none()) })?;
        let tag = format!("{:x}", !step ^ (u128::from(record.position) << 64));
        self.overwrite(&book(run), &record, &[tag], &filler.into())?;
        let inbox = self.inbox_of(run)?;
        let position = self.signal_queue(inbox, &item.name)?.start.saturating_sub(1);
        // It has been in time for one wait, so it is for every later one.
        self.add_signal(inbox, &item.name, position, (0, payload))
    }

    pub fn set_awaited(&mut self, run: RunId, names: &[String]) -> Result {
        if !names.is_empty() {
            return self.put(&run.key(Table::Awaited), &names);
        } else if self.get::<()>(&run.key(Table::Awaited))?.is_some() {
            self.remove(run.key(Table::Awaited));
        }
        Ok(())
    }

    /// Makes the run of a later delivery the one that the signals of its message wake.
    pub fn read_inbox(&mut self, run: RunId) -> Result {
        self.change_inbox(self.inbox_of(run)?, |it| it.reader = Some(run))
    }

    /// Removes an inbox, which no run will read again.
    pub fn clear_inbox(&mut self, inbox: RunId) -> Result {
        if self.get::<()>(&inbox.key(Table::Inboxes))?.is_none() {
            return Ok(());
        }
        for key in self.keys(inbox.key(Table::Signals).all(), Order::Forward, usize::MAX)? {
            let (_, payload) = self.get::<Signal>(&(&key).into())?.unwrap_or_default();
            let name = name_at(&key, 1 + size_of::<RunId>());
            self.bytes = self.bytes.saturating_sub(charge(&name, &payload));
            self.remove(queue_key(inbox, &name));
            self.remove(key);
        }
        self.remove(inbox.key(Table::Inboxes));
        Ok(())
    }

    /// Stores a signal, and counts it in its queue and its inbox.
    pub fn add_signal(&mut self, inbox: RunId, name: &str, at: u64, signal: Signal) -> Result {
        let queue = Some(self.signal_queue(inbox, name)?).filter(|it| !it.is_empty());
        let Range { start, end } = queue.unwrap_or(bounded(at)?..at);
        self.put(&queue_key(inbox, name), &(start.min(at)..end.max(at + 1)))?;
        self.put(&signal_key(inbox, name, at), &signal)?;
        self.bytes += charge(name, &signal.1);
        self.change_inbox(inbox, |it| {
            it.count += 1;
            it.size += signal.1.len() as u64;
        })?;
        let reader = self.inbox(inbox)?.reader.unwrap_or(inbox);
        self.emit(Event::Signal(reader, signal_hash(name)));
        Ok(())
    }

    fn change_inbox(&mut self, id: RunId, change: impl FnOnce(&mut Inbox)) -> Result {
        let mut inbox = self.inbox(id)?;
        change(&mut inbox);
        if inbox == Inbox::default() {
            self.remove(id.key(Table::Inboxes));
            return Ok(());
        }
        self.put(&id.key(Table::Inboxes), &inbox)
    }
}

fn charge(name: &str, payload: &[u8]) -> u64 {
    (OVERHEAD + 2 * name.len() + payload.len()) as u64
}

fn queue_key(inbox: RunId, name: &str) -> Key {
    inbox.key(Table::SignalQueues).name(name)
}

fn signal_key(inbox: RunId, name: &str, position: u64) -> Key {
    inbox.key(Table::Signals).name(name).number(position)
}

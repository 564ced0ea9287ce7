//! Queues. Each is a book, whose records are erased as they are acknowledged, and an index of when
//! each message is due. A delivery leases a message by postponing its due time.

use std::fmt;
use std::str::FromStr;

use dandelion_data::Bytes;
use dandelion_data::wording::quoted;
use serde::{Deserialize, Serialize};

use super::command::MAX_BYTES;
use super::keys::{DEAD, Key, QUEUE_BOOKS, Table, last_number, name_at};
use super::machine::{Machine, bounded};
use super::runs::Delivery;
use super::{Event, Order, Record, Result, StateError, View};

/// The due time of a message that a run is working on.
pub(super) const NEVER: u64 = u64::MAX;

/// The due time of a dead letter that a trigger has given up on. Only a pop delivers it.
const PARKED: u64 = NEVER - 1;

/// The most messages that one pop moves to the dead letters.
const MAX_DEAD_LETTERS: usize = 100;

/// How messages are popped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PopOptions {
    /// The most to deliver.
    pub count: usize,
    /// The milliseconds after which each is delivered again, unless it has been acknowledged.
    pub lease: u64,
    /// A message that has already been delivered this often becomes a dead letter.
    pub deliveries: u32,
}

/// Identifies one delivery of a message. It is written `POSITION-DELIVERY`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    /// The message's position.
    pub position: u64,
    /// Which delivery it is, from 1.
    pub delivery: u32,
}

/// A message that has been delivered.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    /// Its bytes.
    pub data: Bytes,
    /// The receipt with which to acknowledge it.
    pub receipt: Receipt,
}

/// A message in its queue.
pub struct Queued {
    /// Its position, its bytes, and when it was pushed.
    pub record: Record,
    /// How often it has been delivered.
    pub deliveries: u32,
    /// When it is due, unless only a pop can deliver it or a run has it.
    pub due: Option<u64>,
    /// Whether a run is working on it.
    pub has_run: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct Counts {
    length: u64,
    /// How many runs are working on its messages.
    runs: u64,
    /// A lower bound on the due time and position of every message, at which searches start.
    floor: (u64, u64),
}

/// When a message is due, and how often it has been delivered.
type MessageState = (u64, u32);

impl View {
    /// How many messages a queue has that are not acknowledged.
    pub fn queue_length(&self, queue: &str) -> Result<u64> {
        Ok(self.counts(queue)?.length)
    }

    /// How many runs a queue has triggered that have not ended.
    pub fn queue_runs(&self, queue: &str) -> Result<u64> {
        Ok(self.counts(queue)?.runs)
    }

    /// The names of up to `limit` queues that have messages and come `after` that one.
    pub fn queues(&self, after: Option<&str>, limit: usize) -> Result<Vec<String>> {
        let start = Table::Queues.name(after.unwrap_or_default()).end();
        let keys = self.keys(start..Table::Queues.key().end(), Order::Forward, limit)?;
        Ok(keys.iter().map(|key| name_at(key, 1)).collect())
    }

    /// When each of the first `limit` messages is due.
    pub fn due_times(&self, queue: &str, limit: usize) -> Result<Vec<u64>> {
        Ok(self.due(queue, PARKED - 1, limit)?.into_iter().map(|(time, _)| time).collect())
    }

    /// The first message `after` a position, which is not delivered by this.
    pub fn next_message(&self, queue: &str, after: u64) -> Result<Option<Queued>> {
        let messages = || Table::Messages.name(queue);
        let key =
            self.first_key(messages().number(after).end()..messages().end(), Order::Forward)?;
        let Some(position) = key.map(|key| last_number(&key)) else { return Ok(None) };
        let found = self.fetch(&book(queue), position)?.zip(self.message_state(queue, position)?);
        Ok(found.map(|(record, (due, deliveries))| Queued {
            record,
            deliveries,
            due: (due < PARKED).then_some(due),
            has_run: due == NEVER,
        }))
    }

    /// The times and positions of up to `limit` messages that are due `by` a time.
    fn due(&self, queue: &str, by: u64, limit: usize) -> Result<Vec<(u64, u64)>> {
        let Some(Counts { floor, .. }) = self.get(&Table::Queues.name(queue))? else {
            return Ok(Vec::new());
        };
        let keys = self.keys(
            due_key(queue, floor)..due_key(queue, (by, u64::MAX)),
            Order::Forward,
            limit,
        )?;
        Ok(keys.iter().map(|key| (last_number(&key[..key.len() - 8]), last_number(key))).collect())
    }

    fn counts(&self, queue: &str) -> Result<Counts> {
        let counts = self.get(&Table::Queues.name(queue))?;
        let counts = counts.unwrap_or(Counts { floor: (NEVER, 0), ..Counts::default() });
        bounded(counts.length.max(counts.runs)).map(|_| counts)
    }

    /// Whether a run is working on a message, or a trigger may start one for it.
    pub(super) fn may_trigger(&self, queue: &str, position: u64) -> Result<bool> {
        Ok(self.message_state(queue, position)?.is_some_and(|(due, _)| due != PARKED))
    }

    pub(super) fn message_state(&self, queue: &str, position: u64) -> Result<Option<MessageState>> {
        self.get(&Table::Messages.name(queue).number(position))
    }
}

impl Machine {
    pub fn push(&mut self, queue: &str, messages: &[Bytes]) -> Result<Vec<u64>> {
        let positions = self.append(&book(queue), &[], messages)?;
        positions
            .map(|it| self.set_message_state(queue, it, Some((self.time, 0))).map(|()| it))
            .collect()
    }

    pub fn pop(&mut self, queue: &str, options: PopOptions) -> Result<Vec<Message>> {
        self.deliver(queue, options, false)
    }

    /// Leases the messages that are due. A trigger skips parked messages, and parks dead letters
    /// that have no deliveries left.
    fn deliver(
        &mut self,
        queue: &str,
        options: PopOptions,
        is_trigger: bool,
    ) -> Result<Vec<Message>> {
        let is_dead = queue.ends_with(DEAD);
        let (mut messages, mut size, mut dead_letters) = (Vec::new(), 0, 0);
        while messages.len() < options.count
            && dead_letters < MAX_DEAD_LETTERS
            && let Some(position) = self.next_due(queue, is_dead && !is_trigger)?
        {
            let delivered = self.message_state(queue, position)?.map_or(0, |(_, count)| count);
            if delivered >= options.deliveries && (is_trigger || !is_dead) {
                dead_letters += 1;
                self.dead_letter(queue, position)?;
                continue;
            }
            let data = self.fetch(&book(queue), position)?.map(|it| it.data).unwrap_or_default();
            size += data.len();
            if size > MAX_BYTES {
                break;
            }
            let receipt = Receipt { position, delivery: delivered.saturating_add(1) };
            let due = self.time.saturating_add(options.lease.max(1));
            self.set_message_state(queue, position, Some((due, receipt.delivery)))?;
            messages.push(Message { data, receipt });
        }
        Ok(messages)
    }

    /// The position of the next message to deliver. This also raises the queue's `floor` to that
    /// message.
    fn next_due(&mut self, queue: &str, takes_parked: bool) -> Result<Option<u64>> {
        let parked = || due_key(queue, (PARKED, 0))..due_key(queue, (NEVER, 0));
        if takes_parked && let Some(key) = self.first_key(parked(), Order::Forward)? {
            return Ok(Some(last_number(&key)));
        }
        let Some(floor) = self.due(queue, self.time, 1)?.pop() else { return Ok(None) };
        let counts = Counts { floor, ..self.counts(queue)? };
        self.put(&Table::Queues.name(queue), &counts).map(|()| Some(floor.1))
    }

    pub fn acknowledge(&mut self, queue: &str, receipt: Receipt) -> Result<bool> {
        let message_state = self.message_state(queue, receipt.position)?;
        let is_current =
            message_state.is_some_and(|(due, count)| due != NEVER && count == receipt.delivery);
        if is_current {
            self.take(queue, receipt.position)?;
        }
        Ok(is_current)
    }

    /// Pops a message and leases it until its run ends, unless the queue already has `max_runs`
    /// runs.
    pub fn pop_for_run(
        &mut self,
        &Delivery { ref queue, deliveries, max_runs, .. }: &Delivery,
        may_park: bool,
    ) -> Result<Option<Message>> {
        let count = usize::from(self.queue_runs(queue)? < max_runs);
        Ok(self.deliver(queue, PopOptions { count, lease: NEVER, deliveries }, may_park)?.pop())
    }

    /// Schedules a redelivery after `delay` milliseconds.
    pub fn postpone(&mut self, queue: &str, receipt: Receipt, delay: u64) -> Result {
        self.set_message_state(queue, receipt.position, Some((self.time + delay, receipt.delivery)))
    }

    /// Moves a message to the dead-letter queue. A message that is already in one is parked.
    pub fn dead_letter(&mut self, queue: &str, position: u64) -> Result {
        if queue.ends_with(DEAD) {
            let message_state = self.message_state(queue, position)?;
            return self.set_message_state(
                queue,
                position,
                message_state.map(|(_, count)| (PARKED, count)),
            );
        }
        let data = self.take(queue, position)?;
        self.push(&format!("{queue}{DEAD}"), data.as_slice()).map(drop)
    }

    /// Moves dead letters back, as new messages. Those that a run has, or that are leased, stay.
    pub fn redeliver(
        &mut self,
        queue: &str,
        position: Option<u64>,
        count: usize,
    ) -> Result<Vec<u64>> {
        let (source, mut moved, mut size) = (source_of(queue)?, Vec::new(), 0);
        while moved.len() < count && size < MAX_BYTES {
            let next = match position {
                None => self.next_due(queue, true)?,
                Some(position) => {
                    let is_free = |(due, _): MessageState| due == PARKED || due <= self.time;
                    self.message_state(queue, position)?.is_some_and(is_free).then_some(position)
                }
            };
            let Some(data) = next.map(|it| self.take(queue, it)).transpose()?.flatten() else {
                break;
            };
            size += data.len();
            moved.extend(self.push(source, &[data])?);
        }
        Ok(moved)
    }

    /// Removes a message.
    pub fn take(&mut self, queue: &str, position: u64) -> Result<Option<Bytes>> {
        self.set_message_state(queue, position, None)?;
        self.release_deliveries(queue, position)?;
        let record = self.fetch(&book(queue), position)?;
        Ok(record.inspect(|record| self.erase(&book(queue), record)).map(|record| record.data))
    }

    pub fn set_message_state(
        &mut self,
        queue: &str,
        position: u64,
        new: Option<MessageState>,
    ) -> Result {
        let (key, mut counts) = (Table::Messages.name(queue).number(position), self.counts(queue)?);
        if let Some((due, _)) = self.get::<MessageState>(&key)? {
            self.remove(due_key(queue, (due, position)));
            counts.length = counts.length.saturating_sub(1);
            counts.runs = counts.runs.saturating_sub(u64::from(due == NEVER));
        }
        match new {
            Some(message_state @ (due, _)) => {
                self.put(&key, &message_state)?;
                self.put(&due_key(queue, (due, position)), &())?;
                counts.length += 1;
                counts.runs += u64::from(due == NEVER);
                counts.floor = counts.floor.min((due, position));
            }
            None => self.remove(key),
        }
        self.emit(Event::Queue);
        if counts.length == 0 {
            self.remove(Table::Queues.name(queue));
            return Ok(());
        }
        self.put(&Table::Queues.name(queue), &counts)
    }
}

impl Default for PopOptions {
    fn default() -> Self {
        Self { count: 1, lease: 30_000, deliveries: 5 }
    }
}

impl fmt::Display for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.position, self.delivery)
    }
}

impl FromStr for Receipt {
    type Err = StateError;

    fn from_str(text: &str) -> Result<Self> {
        let read = |(position, delivery): (&str, &str)| {
            Some(Self {
                position: position.parse().ok()?,
                delivery: delivery.parse().ok().filter(|&it| it > 0)?,
            })
        };
        text.trim().split_once('-').and_then(read).ok_or_else(|| {
            let text = quoted(text);
            StateError::Invalid(format!(
                "{text} is not a receipt; give one that a pop gave, like 17-1"
            ))
        })
    }
}

/// The queue whose dead letters are in `queue`.
pub(super) fn source_of(queue: &str) -> Result<&str> {
    queue.strip_suffix(DEAD).filter(|it| !it.is_empty()).ok_or_else(|| {
        StateError::Invalid(format!(
            "{} holds no dead letters; name a queue that ends in `{DEAD}`",
            quoted(queue)
        ))
    })
}

pub(super) fn book(queue: &str) -> String {
    format!("{QUEUE_BOOKS}{queue}")
}

fn due_key(queue: &str, (time, position): (u64, u64)) -> Key {
    Table::Due.name(queue).number(time).number(position)
}

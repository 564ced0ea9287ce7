//! Runs that a queue triggers. Each delivery of a message is a run, which links to the run of the
//! previous delivery and resumes from its log. All of them are therefore kept while the message
//! exists, and then for as long as the last of them.

use dandelion_data::Bytes;
use serde::{Deserialize, Serialize};

use super::{Origin, Run, RunId, Status};
use crate::state::keys::{DEAD, Key, Table};
use crate::state::machine::Machine;
use crate::state::{Receipt, Result, View};

/// The exponential backoff of a message whose run has failed: it starts at this many milliseconds,
/// and doubles at most `MAX_DOUBLINGS` times.
const REDELIVERY: u64 = 1000;
const MAX_DOUBLINGS: u32 = 8;

/// The delivery of a message to a run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Delivery {
    /// The queue.
    pub queue: String,
    /// The most times that a message is delivered.
    pub deliveries: u32,
    /// The most concurrent runs for the queue.
    pub max_runs: u64,
    /// Set once a message has been claimed.
    pub receipt: Option<Receipt>,
}

/// Acknowledges, postpones or dead-letters the message of a run that has ended. Returns whether the
/// run must be kept for the message's next delivery.
pub(in crate::state) type Settle =
    fn(&mut Machine, RunId, Status, &Delivery, Receipt) -> Result<bool>;

impl Origin {
    /// The next message of a queue, unless `max_runs` runs are already working on the queue.
    pub fn queue(queue: &str, deliveries: u32, max_runs: u64) -> Self {
        Self::Queue(Delivery { queue: queue.into(), deliveries, max_runs, receipt: None }, None)
    }

    /// The delivery and its receipt, if a message started the run.
    pub fn message(&self) -> Option<(&Delivery, Receipt)> {
        let (Self::Queue(delivery, _) | Self::QueueV1(delivery)) = self else { return None };
        Some((delivery, delivery.receipt?))
    }

    /// The run of its message's previous delivery.
    pub fn previous(&self) -> Option<RunId> {
        if let Self::Queue(_, previous) = self { *previous } else { None }
    }
}

impl View {
    /// The runs of all deliveries of a run's message, in order, ending with that run itself.
    pub fn deliveries(&self, id: RunId) -> Result<Vec<(RunId, Run)>> {
        let mut runs = vec![(id, self.run(id)?)];
        // Damaged links could form a cycle.
        while let Some(id) = runs.last().and_then(|(_, run)| run.origin.previous())
            && runs.iter().all(|(other, _)| *other != id)
        {
            runs.push((id, self.run(id)?));
        }
        runs.reverse();
        Ok(runs)
    }
}

impl Machine {
    /// Claims the next message of the run's queue, if one is due.
    pub(super) fn claim_message(&mut self, run: &mut Run) -> Result<Option<Bytes>> {
        let (delivery, previous) = match &mut run.origin {
            Origin::Queue(delivery, previous) => (delivery, Some(previous)),
            Origin::QueueV1(delivery) => (delivery, None),
            Origin::Request(_) | Origin::Schedule(..) | Origin::Recorded => return Ok(None),
        };
        let Some(message) = self.pop_for_run(delivery, previous.is_some())? else {
            return Ok(None);
        };
        delivery.receipt = Some(message.receipt);
        if let Some(previous) = previous {
            *previous = self.take_failed(&delivery.queue, message.receipt.position)?;
            if let Some(previous) = *previous {
                // Step ids depend on the number of shards, which differs between workers.
                run.shards = self.run(previous)?.shards;
            }
        }
        Ok(Some(message.data))
    }

    /// The current [`Settle`] policy.
    pub fn settle(
        &mut self,
        run: RunId,
        status: Status,
        Delivery { queue, deliveries, .. }: &Delivery,
        receipt: Receipt,
    ) -> Result<bool> {
        let is_kept = match status {
            Status::Succeeded => self.take(queue, receipt.position).map(|_| false)?,
            Status::Failed if receipt.delivery < *deliveries => {
                self.postpone(queue, receipt, delay(receipt)).map(|()| true)?
            }
            Status::Failed | Status::Cancelled => {
                self.dead_letter(queue, receipt.position).map(|()| queue.ends_with(DEAD))?
            }
        };
        if is_kept {
            self.put(&failed_key(queue, receipt.position), &run)?;
        }
        Ok(is_kept)
    }

    /// The [`Settle`] policy for replaying [`Effect::EndV1`](crate::state::Effect::EndV1) and
    /// `CancelV1`.
    pub fn settle_v1(
        &mut self,
        _: RunId,
        status: Status,
        Delivery { queue, deliveries, .. }: &Delivery,
        receipt: Receipt,
    ) -> Result<bool> {
        if status == Status::Failed && receipt.delivery < *deliveries {
            self.postpone(queue, receipt, delay(receipt))?;
        } else if status == Status::Succeeded || queue.ends_with(DEAD) {
            self.take(queue, receipt.position)?;
        } else {
            self.dead_letter(queue, receipt.position)?;
        }
        Ok(false)
    }

    /// Lets the runs of a message expire, because the message was removed between two deliveries.
    pub fn release_deliveries(&mut self, queue: &str, position: u64) -> Result {
        self.take_failed(queue, position)?.map_or(Ok(()), |run| self.retire(run))
    }

    fn take_failed(&mut self, queue: &str, position: u64) -> Result<Option<RunId>> {
        let key = failed_key(queue, position);
        Ok(self.get(&key)?.inspect(|_| self.remove(key)))
    }
}

fn delay(receipt: Receipt) -> u64 {
    REDELIVERY << receipt.delivery.saturating_sub(1).min(MAX_DOUBLINGS)
}

fn failed_key(queue: &str, position: u64) -> Key {
    Table::Failed.name(queue).number(position)
}

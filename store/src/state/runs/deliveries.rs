//! The runs of one message. Each delivery is a run, which names that of the previous delivery and goes on
//! from its log. So they are all kept while the message is, and then for as long as the last of them.

use dandelion_data::Bytes;
use serde::{Deserialize, Serialize};

use super::{Origin, Run, RunId, Status};
use crate::state::keys::{DEAD, Key, Table};
use crate::state::machine::Machine;
use crate::state::{Receipt, Result, View};

/// A message whose run has failed is due after this many milliseconds, twice as many each further time,
/// and at most `1 << MAX_DOUBLINGS` times as many.
const REDELIVERY: u64 = 1000;
const MAX_DOUBLINGS: u32 = 8;

/// The delivery of a message to a run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Delivery {
    /// The queue.
    pub queue: String,
    /// How often a message is tried.
    pub deliveries: u32,
    /// The most runs at once.
    pub max_runs: u64,
    /// Filled in once there is a message.
    pub receipt: Option<Receipt>,
}

/// Deals with the message of a run that has ended, and says whether the message still needs that run.
pub(in crate::state) type Settle =
    fn(&mut Machine, RunId, Status, &Delivery, Receipt) -> Result<bool>;

impl Origin {
    /// The next message of a queue, unless `max_runs` runs have one already.
    pub fn queue(queue: &str, deliveries: u32, max_runs: u64) -> Self {
        Self::Queue(Delivery { queue: queue.into(), deliveries, max_runs, receipt: None }, None)
    }

    /// How its message was delivered, if it has one.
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
    /// The runs of the earlier deliveries of a run's message, from the first, and last that run itself.
    pub fn deliveries(&self, id: RunId) -> Result<Vec<(RunId, Run)>> {
        let mut runs = vec![(id, self.run(id)?)];
        // Damaged links could form a circle.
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
    /// Gives `run` the next message of its queue, if one is due.
    pub(super) fn claim_message(&mut self, run: &mut Run) -> Result<Option<Bytes>> {
        let (delivery, previous) = match &mut run.origin {
            Origin::Queue(delivery, previous) => (delivery, Some(previous)),
            Origin::QueueV1(delivery) => (delivery, None),
            Origin::Request(_) | Origin::Schedule(..) => return Ok(None),
        };
        let Some(message) = self.pop_for_run(delivery, previous.is_some())? else {
            return Ok(None);
        };
        delivery.receipt = Some(message.receipt);
        if let Some(previous) = previous {
            *previous = self.take_failed(&delivery.queue, message.receipt.position)?;
            if let Some(previous) = *previous {
                // The ids of its steps depend on this, which differs between workers.
                run.shards = self.run(previous)?.shards;
            }
        }
        Ok(Some(message.data))
    }

    /// A [`Settle`].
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
                self.put_off(queue, receipt, delay(receipt)).map(|()| true)?
            }
            Status::Failed | Status::Cancelled => {
                self.bury(queue, receipt.position).map(|()| queue.ends_with(DEAD))?
            }
        };
        if is_kept {
            self.put(&failed_key(queue, receipt.position), &run)?;
        }
        Ok(is_kept)
    }

    /// The same for [`Effect::EndV1`](crate::state::Effect::EndV1) and its like.
    pub fn settle_v1(
        &mut self,
        _: RunId,
        status: Status,
        Delivery { queue, deliveries, .. }: &Delivery,
        receipt: Receipt,
    ) -> Result<bool> {
        if status == Status::Failed && receipt.delivery < *deliveries {
            self.put_off(queue, receipt, delay(receipt))?;
        } else if status == Status::Succeeded || queue.ends_with(DEAD) {
            self.take(queue, receipt.position)?;
        } else {
            self.bury(queue, receipt.position)?;
        }
        Ok(false)
    }

    /// Lets the runs of a message expire, as that has been removed between two deliveries.
    pub fn release_deliveries(&mut self, queue: &str, position: u64) -> Result {
        self.take_failed(queue, position)?.map_or(Ok(()), |run| self.allow_expiry(run, self.time))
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

//! Durable runs. Each has a book: its inputs, then a record for each step that is logged, with the
//! step's id as the tag, and last its result.

mod changes;
mod deliveries;
mod id;
#[cfg(test)]
mod tests;

use std::ops::Range;

use dandelion_data::{Bytes, ObjectId};
use serde::{Deserialize, Serialize};

use super::command::check_key;
use super::keys::{Key, RUN_BOOKS, Table, last_number, tail};
use super::{Order, Record, Result, StateError, StoredError, StoredSets, View, now};
pub use deliveries::Delivery;
pub use id::{InvalidRunId, RunId, new_run_id};

/// What is known of a run, beside its book.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    /// What was invoked.
    pub name: String,
    /// The names of its outputs.
    pub outputs: Vec<String>,
    /// The hash of the records of all that it may call.
    pub pinned_version: [u8; 32],
    /// Into how many calls it splits what may be split in any way.
    pub shards: usize,
    /// What started it.
    pub origin: Origin,
    /// When that was.
    pub created: u64,
    /// When it ended, and how.
    pub end: Option<(u64, Status)>,
}

/// How a run has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Status {
    Succeeded,
    Failed,
    Cancelled,
}

/// What starts a run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    /// A request, perhaps with an idempotency key and the hash of what it asks.
    Request(Option<(String, [u8; 32])>),
    /// The schedule with this name, for this time. Only one run is started for each.
    Schedule(String, u64),
    /// As `Queue`, from before the deliveries of a message were linked. It is only read.
    QueueV1(Delivery),
    /// A message, which becomes its input. The run of its previous delivery is filled in, if it had one.
    Queue(Delivery, Option<RunId>),
}

impl Origin {
    /// A request with an idempotency key, and the `hash` of what it asks.
    pub fn keyed(key: &str, hash: [u8; 32]) -> Result<Self> {
        check_key(key).map(|()| Self::Request(Some((key.into(), hash))))
    }
}

/// A run to start.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Start {
    /// Its id.
    pub id: RunId,
    /// It, with no end.
    pub run: Run,
    /// The worker that is to finish it.
    pub owner: u64,
    /// Its inputs.
    pub inputs: StoredSets,
    /// Its edition, unless that is thought to be there.
    pub records: Option<Bytes>,
}

/// Something that a run did, which might not come out the same again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    /// What it called.
    pub function: String,
    /// What it gave that.
    pub inputs: StoredSets,
    /// What it got.
    pub result: std::result::Result<StoredSets, StoredError>,
}

impl Step {
    pub(super) fn weight(&self) -> usize {
        self.stored_sets().map(StoredSets::weight).sum()
    }

    /// Its inputs, and any outputs.
    pub fn stored_sets(&self) -> impl Iterator<Item = &StoredSets> {
        [&self.inputs].into_iter().chain(&self.result)
    }
}

impl View {
    /// Fails if there is no such run.
    pub fn run(&self, id: RunId) -> Result<Run> {
        self.get(&id.key(Table::Runs))?.ok_or_else(|| {
            StateError::NotFound(format!(
                "there is no run {id}; one that has ended is kept only for --run-retention"
            ))
        })
    }

    /// The ids of up to `limit` runs that came `before` that one, the latest first.
    pub fn runs(
        &self,
        before: Option<RunId>,
        only_unfinished: bool,
        limit: usize,
    ) -> Result<Vec<RunId>> {
        let table = if only_unfinished { Table::Unfinished } else { Table::Runs };
        let Range { start, end } = table.key().all();
        self.ids(start..before.map_or(end, |id| id.key(table)), Order::Backward, limit)
    }

    /// The worker that is to finish a run, unless it has ended.
    pub fn owner(&self, id: RunId) -> Result<Option<u64>> {
        self.get(&id.key(Table::Unfinished))
    }

    /// The unfinished runs of one worker, the earliest first.
    pub fn runs_of(&self, owner: u64, limit: usize) -> Result<Vec<RunId>> {
        self.ids(Table::Owned.key().number(owner).all(), Order::Forward, limit)
    }

    /// The workers that have unfinished runs.
    pub fn owners(&self) -> Result<Vec<u64>> {
        let (mut owners, Range { mut start, end }) = (Vec::new(), Table::Owned.key().all());
        while let Some(key) = self.first_key(start..end.clone(), Order::Forward)? {
            let owner = last_number(&key[..key.len() - 16]);
            start = Table::Owned.key().number(owner).end();
            owners.push(owner);
        }
        Ok(owners)
    }

    /// How many steps a run has logged.
    pub fn count_steps(&self, id: RunId) -> Result<u64> {
        let ends = 1 + u64::from(self.owner(id)?.is_none());
        Ok(self.extent(&book(id))?.tail.saturating_sub(ends))
    }

    /// The step with this id, if it has been logged.
    pub fn step(&self, run: RunId, id: u128) -> Result<Option<Step>> {
        self.last_record(&book(run), &format!("{id:x}"))?.as_ref().map(step_in).transpose()
    }

    /// The step that was logged as number `index`, from 0, with its id.
    pub fn nth_step(&self, run: RunId, index: u64) -> Result<(u128, Step)> {
        let record = self.entry(run, index + 2)?;
        let id = record.tags.first().and_then(|tag| u128::from_str_radix(tag, 16).ok());
        Ok((id.unwrap_or_default(), step_in(&record)?))
    }

    /// A run's inputs.
    pub fn inputs(&self, run: RunId) -> Result<StoredSets> {
        Ok(step_in(&self.entry(run, 1)?)?.inputs)
    }

    /// The result of a run that has succeeded or failed.
    pub fn result(&self, run: RunId) -> Result<std::result::Result<StoredSets, StoredError>> {
        Ok(step_in(&self.entry(run, self.extent(&book(run))?.tail)?)?.result)
    }

    /// The hashes of the editions that runs have.
    pub fn pinned_versions(&self) -> Result<Vec<[u8; 32]>> {
        let keys = self.keys(Table::Uses.key().all(), Order::Forward, usize::MAX)?;
        Ok(keys.iter().map(|key| tail(key)).collect())
    }

    /// The records of an edition, if a run has it.
    pub fn pinned_version(&self, hash: &[u8; 32]) -> Result<Option<Bytes>> {
        self.get(&Table::Versions.key().bytes(hash))
    }

    /// The objects that the logs of runs refer to, some perhaps several times.
    pub fn held_objects(&self) -> Result<Vec<ObjectId>> {
        let keys = self.keys(Table::Held.key().all(), Order::Forward, usize::MAX)?;
        Ok(keys.iter().map(|key| ObjectId::from_bytes(tail(key))).collect())
    }

    /// The last time for which a schedule has started a run.
    pub fn last_fired(&self, schedule: &str) -> Result<Option<u64>> {
        self.get(&Table::Schedules.name(schedule))
    }

    /// Whether [`Effect::Purge`](super::Effect::Purge) would do anything.
    pub fn needs_purge(&self, before: u64) -> Result<bool> {
        let first = self.first_key(Table::Ended.key().all(), Order::Forward)?;
        let is_old = first.is_some_and(|key| last_number(&key[..key.len() - 16]) < before);
        Ok(is_old || self.has_expired_keys(now())? || self.first_unswept()?.is_some())
    }

    fn ids(&self, range: Range<Key>, order: Order, limit: usize) -> Result<Vec<RunId>> {
        Ok(self.keys(range, order, limit)?.iter().map(|key| RunId::from_bytes(tail(key))).collect())
    }

    fn entry(&self, run: RunId, position: u64) -> Result<Record> {
        let missing = || StateError::NotFound(format!("the log of the run {run} has expired"));
        self.record(&book(run), position)?.ok_or_else(missing)
    }
}

pub(super) fn book(run: RunId) -> String {
    format!("{RUN_BOOKS}{run}")
}

fn step_in(record: &Record) -> Result<Step> {
    Ok(postcard::from_bytes(&record.data)?)
}

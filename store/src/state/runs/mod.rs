//! Durable runs. Each run's log is a book: first its inputs, then a record for each logged step,
//! tagged with the step's id, and last its result.

mod changes;
mod deliveries;
mod holds;
mod id;
mod signals;
#[cfg(test)]
mod tests;
mod tries;

use std::ops::Range;

use dandelion_data::{Bytes, ObjectId};
use serde::{Deserialize, Serialize};

use super::command::check_key;
use super::keys::{Key, RUN_BOOKS, Table, last_number, tail};
use super::{Order, Record, Result, StateError, StoredError, StoredSets, View, now};
pub use deliveries::Delivery;
pub use id::{InvalidRunId, RunId, new_run_id};
pub use signals::{MAX_AWAITED, PUT_BACK, signal_hash};
pub use tries::Tries;

/// A run's metadata.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    /// The name of the function or composition that was invoked.
    pub name: String,
    /// The names of its outputs.
    pub outputs: Vec<String>,
    /// Its pinned version: the hash of the registry records of everything that it may call.
    pub pinned_version: [u8; 32],
    /// The number of calls into which it splits a set that may be split in any way. It is fixed so
    /// that a replay makes the same calls.
    pub shards: usize,
    /// What started it.
    pub origin: Origin,
    /// When it started.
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
    /// A request, with its idempotency key and hash if it has a key.
    Request(Option<(String, [u8; 32])>),
    /// The schedule with this name, firing for this time. At most one run starts for each such
    /// pair.
    Schedule(String, u64),
    /// Like `Queue`, without the link to the previous delivery. It is only read, from older data.
    QueueV1(Delivery),
    /// A message, which becomes the run's input. The state machine fills in the run of the previous
    /// delivery, if there was one.
    Queue(Delivery, Option<RunId>),
    /// A plain run, which is stored only because it has failed.
    Recorded,
}

impl Origin {
    /// A request with an idempotency key and the `hash` of its contents.
    pub fn keyed(key: &str, hash: [u8; 32]) -> Result<Self> {
        check_key(key).map(|()| Self::Request(Some((key.into(), hash))))
    }
}

/// A run to start.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Start {
    /// Its id.
    pub id: RunId,
    /// Its metadata, with no `end`.
    pub run: Run,
    /// The worker that owns it.
    pub owner: u64,
    /// Its inputs.
    pub inputs: StoredSets,
    /// The records of its pinned version, or `None` if the sender expects them to be stored
    /// already.
    pub records: Option<Bytes>,
}

impl Start {
    pub(super) fn weight(&self) -> usize {
        self.inputs.weight() + self.records.as_ref().map_or(0, Bytes::len)
    }
}

/// A logged call: one whose result might differ if it were made again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    /// The name of the function.
    pub function: String,
    /// The call's inputs.
    pub inputs: StoredSets,
    /// The call's result.
    pub result: std::result::Result<StoredSets, StoredError>,
}

impl Step {
    pub(super) fn weight(&self) -> usize {
        self.stored_sets().map(StoredSets::weight).sum()
    }

    /// The step's inputs, and its outputs if it succeeded.
    pub fn stored_sets(&self) -> impl Iterator<Item = &StoredSets> {
        [&self.inputs].into_iter().chain(&self.result)
    }
}

impl View {
    /// A run's metadata. Fails if there is no such run.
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

    /// The worker that owns a run, or `None` if the run has ended.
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

    /// The step at `index` in the log, counted from 0, with its id.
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

    /// The hashes of the versions that runs have pinned.
    pub fn pinned_versions(&self) -> Result<Vec<[u8; 32]>> {
        let keys = self.keys(Table::VersionRefs.key().all(), Order::Forward, usize::MAX)?;
        Ok(keys.iter().map(|key| tail(key)).collect())
    }

    /// The records of a pinned version, if a run still refers to it.
    pub fn pinned_version(&self, hash: &[u8; 32]) -> Result<Option<Bytes>> {
        self.get(&Table::Versions.key().bytes(hash))
    }

    /// The objects that the logs of runs refer to, possibly with duplicates.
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

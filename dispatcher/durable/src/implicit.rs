//! The clock and random bytes of a durable run's calls, which must come out the same in every attempt.
//!
//! Each call's seed is a keyed hash of its id, under one seed for the run. That seed, and the time of each
//! call that has read the clock, are logged before the next I/O call starts and before the run ends. Until
//! then nothing depends on them, and a crash may lose them. So a run that reads neither logs nothing.
//!
//! How a function's wait has ended is logged in the same way, as numbers under the ids that follow that of the wait.

use std::collections::{HashMap, VecDeque};

use dandelion_compute_drivers::{Preset, new_seed};
use dandelion_data::{Code, Error};
use dandelion_executor::{Delivery, Reading};
use dandelion_store::state::{Step, StoredContent, StoredSets};
use parking_lot::Mutex;

/// The most times in one step. That many are logged without waiting for an I/O call.
const MAX_TIMES: usize = 8192;

pub(crate) struct ImplicitLog {
    seed: [u8; 32],
    /// The times that earlier attempts have logged, by the call's id.
    times: HashMap<u128, u64>,
    backlog: Mutex<Backlog>,
    /// Held while a step is written, so that the calls that wait for one share it.
    writing: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Backlog {
    /// The calls whose readings are not yet logged, each with its time if it has read that.
    calls: VecDeque<(u128, Option<u64>)>,
    /// How many have left `calls`.
    logged: usize,
    /// Whether the seed is logged, or will be with `calls`.
    covers_seed: bool,
}

impl Default for ImplicitLog {
    fn default() -> Self {
        let (times, backlog, writing) = Default::default();
        Self { seed: new_seed(), times, backlog, writing }
    }
}

impl ImplicitLog {
    /// Adds a step that an earlier attempt has logged. Where two differ, the later one counts,
    /// since nothing was built on the earlier.
    pub(crate) fn load_step(&mut self, step: &Step) -> Result<(), Error> {
        let content = step.inputs.sets.iter().flatten().next().map(|item| &item.content);
        let bytes = if let Some(StoredContent::Bytes(bytes)) = content { &bytes[..] } else { &[] };
        let damaged =
            || Error::new(Code::Internal, "the run's log of time and randomness is damaged");
        let (seed, mut rest) = bytes.split_first_chunk().ok_or_else(damaged)?;
        let backlog = self.backlog.get_mut();
        (self.seed, backlog.covers_seed) = (*seed, step.result.is_ok());
        while let Some((id, after)) = rest.split_first_chunk()
            && let Some((time, after)) = after.split_first_chunk()
        {
            let (id, time) = (u128::from_le_bytes(*id), u64::from_le_bytes(*time));
            self.times.insert(id, time);
            // The run has not failed after all, so a later delivery may need it.
            backlog.calls.extend(step.result.is_err().then_some((id, Some(time))));
            rest = after;
        }
        Ok(())
    }

    pub fn preset(&self, id: u128) -> Preset {
        let seed = blake3::keyed_hash(&self.seed, &id.to_le_bytes()).into();
        Preset { seed, time: self.times.get(&id).copied() }
    }

    pub fn note(&self, id: u128, Reading { time }: Reading) {
        let (backlog, time) =
            (&mut *self.backlog.lock(), time.filter(|_| !self.times.contains_key(&id)));
        if !std::mem::replace(&mut backlog.covers_seed, true) || time.is_some() {
            backlog.calls.push_back((id, time));
        }
    }

    pub fn delivery(&self, id: u128) -> Option<Delivery> {
        let number = |index: u64| self.times.get(&id.wrapping_add(index.into())).copied();
        let (time, waited, count) = (number(0)?, number(1)?, number(2)?);
        let replies = (0..count).map(|index| usize::try_from(number(3 + index)?).ok());
        Some(Delivery { time, waited, replies: replies.collect::<Option<_>>()? })
    }

    pub fn note_delivery(&self, id: u128, Delivery { time, waited, replies }: &Delivery) {
        let numbers = [*time, *waited, replies.len() as u64]
            .into_iter()
            .chain(replies.iter().map(|&it| it as u64));
        let entries: Vec<_> =
            (0..).zip(numbers).map(|(index, it)| (id.wrapping_add(index), Some(it))).collect();
        // The first goes last, so that a delivery of which only a part is logged is not found.
        self.backlog.lock().calls.extend(entries.into_iter().rev());
    }

    /// Whether enough is waiting to fill a step.
    pub fn is_full(&self) -> bool {
        self.backlog.lock().calls.len() >= MAX_TIMES
    }

    /// Has `write` log all that has been noted so far, a step at a time.
    pub async fn flush<F: Future<Output = Result<(), Error>>>(
        &self,
        write: impl Fn(StoredSets) -> F,
    ) -> Result<(), Error> {
        let goal = match &*self.backlog.lock() {
            backlog if backlog.calls.is_empty() => return Ok(()),
            backlog => backlog.logged + backlog.calls.len(),
        };
        let _writing = self.writing.lock().await;
        while let Some((inputs, calls)) = self.next_step(goal) {
            Box::pin(write(inputs)).await?;
            let backlog = &mut *self.backlog.lock();
            backlog.calls.drain(..calls);
            backlog.logged += calls;
        }
        Ok(())
    }

    /// The input of the next step and how many calls it covers, unless `goal` calls are logged already.
    fn next_step(&self, goal: usize) -> Option<(StoredSets, usize)> {
        let backlog = self.backlog.lock();
        let calls = backlog.calls.iter().take(MAX_TIMES);
        let mut bytes = Some(self.seed).filter(|_| backlog.logged < goal)?.to_vec();
        for (id, time) in calls.clone().filter_map(|&(id, time)| Some((id, time?))) {
            bytes.extend(id.to_le_bytes().into_iter().chain(time.to_le_bytes()));
        }
        Some((StoredSets::of([vec![bytes.into()]]), calls.len()))
    }
}

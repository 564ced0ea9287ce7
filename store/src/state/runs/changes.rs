//! The life cycle of a durable run: it starts, logs steps, ends and expires.

use dandelion_data::ObjectId;

use super::deliveries::Settle;
use super::{Origin, Run, RunId, Start, Status, Step, book};
use crate::state::keys::{Table, last_number, tail};
use crate::state::machine::{Machine, bounded};
use crate::state::{
    Event, ObjectChange, Order, Reply, Result, StateError, StoredError, StoredSets,
};

/// The most steps that one run may log.
const MAX_STEPS: u64 = 1_000_000;

/// The most runs that may be unfinished.
const MAX_UNFINISHED: u64 = 1_000_000;

/// The most runs that expire, or are adopted, in one command.
const MAX_AT_ONCE: usize = 64;

impl Machine {
    pub fn start(
        &mut self,
        Start { id, mut run, owner, mut inputs, records }: Start,
    ) -> Result<Reply> {
        let (uses, pinned_version) = (
            Table::VersionRefs.key().bytes(&run.pinned_version),
            Table::Versions.key().bytes(&run.pinned_version),
        );
        let count = bounded(self.get(&uses)?.unwrap_or(0))?;
        if count == 0 && records.is_none() {
            return Ok(Reply::NeedsVersion);
        } else if let Some(reply) = self.claim(id, &mut run, &mut inputs)? {
            return Ok(reply);
        }
        if let Some(records) = records.filter(|_| count == 0) {
            self.bytes += records.len() as u64;
            self.put(&pinned_version, &records)?;
        }
        self.put(&uses, &(count + 1))?;
        if self.count_unfinished(1)? > MAX_UNFINISHED {
            return Err(StateError::Busy(format!(
                "{MAX_UNFINISHED} runs are unfinished, which is the limit"
            )));
        }
        run.created = self.time;
        self.put(&id.key(Table::Runs), &run)?;
        self.assign(id, Some(owner))?;
        if run.origin.previous().is_some() {
            self.read_inbox(id)?;
        }
        self.log(id, &[], &Step { function: run.name, inputs, result: Ok(StoredSets::default()) })?;
        Ok(Reply::Run(Some(id)))
    }

    /// Starts and ends a run in one change, so that no worker ever makes it.
    pub fn record_failure(
        &mut self,
        start: Start,
        steps: &[(u128, Step)],
        error: StoredError,
    ) -> Result<Reply> {
        let events = self.events.len();
        let id = match self.start(start)? {
            Reply::Run(Some(id)) => id,
            other => return Ok(other),
        };
        steps.iter().try_for_each(|(step_id, step)| self.log_step(id, *step_id, step))?;
        self.events.truncate(events);
        self.end(id, Some(Err(error)), Self::settle)
    }

    /// Claims the run's origin: its idempotency key, schedule time or message. If that is taken or
    /// absent, returns the reply to send instead of starting the run.
    fn claim(
        &mut self,
        id: RunId,
        run: &mut Run,
        inputs: &mut StoredSets,
    ) -> Result<Option<Reply>> {
        match &run.origin {
            Origin::Request(None) | Origin::Recorded => {}
            Origin::Request(Some((key, hash))) => {
                match self.get::<(RunId, [u8; 32])>(&Table::Keys.name(key))? {
                    None => self.put(&Table::Keys.name(key), &(id, hash))?,
                    Some((earlier, same)) if same == *hash => {
                        return Ok(Some(Reply::Run(Some(earlier))));
                    }
                    Some(_) => {
                        let detail = "that idempotency key was given with another name or other inputs; use a new key";
                        return Err(StateError::Conflict(detail.into()));
                    }
                }
            }
            Origin::Schedule(name, time) if self.last_fired(name)? < Some(*time) => {
                self.put(&Table::Schedules.name(name), time)?;
            }
            Origin::Schedule(..) => return Ok(Some(Reply::Run(None))),
            Origin::QueueV1(_) | Origin::Queue(..) => match self.claim_message(run)? {
                Some(message) => *inputs = StoredSets::of([vec![message]]),
                None => return Ok(Some(Reply::Run(None))),
            },
        }
        Ok(None)
    }

    /// Reassigns a batch of runs, which fences `from`: its further steps for them are refused.
    pub fn adopt(&mut self, from: u64, to: u64) -> Result<u64> {
        let runs = self.runs_of(from, MAX_AT_ONCE)?;
        runs.iter().try_for_each(|&id| self.assign(id, Some(to))).map(|()| runs.len() as u64)
    }

    pub fn assign(&mut self, id: RunId, owner: Option<u64>) -> Result {
        let owned = |owner| id.after(Table::Owned.key().number(owner));
        self.owner(id)?.inspect(|&old| self.remove(owned(old)));
        let Some(owner) = owner else {
            self.remove(id.key(Table::Unfinished));
            return Ok(());
        };
        self.emit(Event::Assigned(id, owner));
        self.put(&owned(owner), &())?;
        self.put(&id.key(Table::Unfinished), &owner)
    }

    pub fn check_owner(&self, run: RunId, owner: u64) -> Result {
        if self.owner(run)? == Some(owner) { Ok(()) } else { Err(StateError::Fenced) }
    }

    pub fn log_step(&mut self, run: RunId, id: u128, step: &Step) -> Result {
        if self.count_steps(run)? >= MAX_STEPS {
            return Err(StateError::Limit(format!(
                "a durable run can log {MAX_STEPS} steps; let it hand the rest to another through a queue"
            )));
        }
        self.log(run, &[format!("{id:x}")], step)
    }

    /// Ends a run. Without a `result`, the run is cancelled.
    pub fn end(
        &mut self,
        id: RunId,
        result: Option<std::result::Result<StoredSets, StoredError>>,
        settle: Settle,
    ) -> Result<Reply> {
        let mut run = self.run(id)?;
        if run.end.is_some() {
            return Ok(Reply::Run(Some(id)));
        }
        let status = match result {
            Some(Ok(_)) => Status::Succeeded,
            Some(Err(_)) => Status::Failed,
            None => Status::Cancelled,
        };
        run.end = Some((self.time, status));
        self.put(&id.key(Table::Runs), &run)?;
        self.assign(id, None)?;
        self.count_unfinished(-1)?;
        self.set_awaited(id, &[])?;
        self.clear_tries(id)?;
        let result = result.unwrap_or(Ok(StoredSets::default()));
        self.log(id, &[], &Step { function: run.name, inputs: StoredSets::default(), result })?;
        let is_needed = match run.origin.message() {
            Some((delivery, receipt)) => settle(self, id, status, delivery, receipt)?,
            None => false,
        };
        if !is_needed {
            self.retire(id)?;
        }
        self.emit(Event::Ended(id));
        Ok(Reply::Run(Some(id)))
    }

    /// Drops the signals of a run that no other will follow, and starts its retention period.
    pub(super) fn retire(&mut self, id: RunId) -> Result {
        self.clear_inbox(self.inbox_of(id)?)?;
        self.allow_expiry(id, self.time)
    }

    /// Starts the run's retention period at `time`.
    fn allow_expiry(&mut self, id: RunId, time: u64) -> Result {
        self.put(&id.after(Table::Ended.key().number(time)), &())
    }

    /// Removes a batch of the runs that ended `before` a time.
    pub fn expire(&mut self, before: u64) -> Result {
        let range = Table::Ended.key()..Table::Ended.key().number(before);
        for key in self.keys(range, Order::Forward, MAX_AT_ONCE)? {
            let (id, ended) = (RunId::from_bytes(tail(&key)), last_number(&key[..key.len() - 16]));
            let Run { pinned_version, origin, .. } = self.run(id)?;
            self.remove(key);
            self.remove(id.key(Table::Runs));
            // A salvage may have cut the link to the run that would have done this.
            self.clear_inbox(id)?;
            match origin {
                Origin::Request(Some((key, _))) => self.remove(Table::Keys.name(&key)),
                Origin::Queue(_, Some(previous)) => self.allow_expiry(previous, ended)?,
                _ => {}
            }
            self.release_version(&pinned_version)?;
            for key in self.keys(id.key(Table::Held).all(), Order::Forward, usize::MAX)? {
                let object: [u8; 32] = tail(&key);
                if self.get(&id.key(Table::Held).bytes(&object))? == Some(true) {
                    self.emit(Event::Released(ObjectId::from_bytes(object)));
                }
                self.remove(key);
            }
            self.trim(&book(id), u64::MAX)?;
        }
        Ok(())
    }

    fn release_version(&mut self, hash: &[u8; 32]) -> Result {
        let uses = Table::VersionRefs.key().bytes(hash);
        if let Some(count @ 2..) = self.get::<u64>(&uses)? {
            return self.put(&uses, &(count - 1));
        }
        let size = self.pinned_version(hash)?.map_or(0, |records| records.len());
        self.bytes = self.bytes.saturating_sub(size as u64);
        self.remove(Table::Versions.key().bytes(hash));
        self.remove(uses);
        Ok(())
    }

    fn count_unfinished(&mut self, change: i64) -> Result<u64> {
        let key = Table::Meta.name("unfinished");
        let count = self.get::<u64>(&key)?.unwrap_or(0).saturating_add_signed(change);
        self.put(&key, &count).map(|()| count)
    }

    fn log(&mut self, run: RunId, tags: &[String], step: &Step) -> Result {
        self.hold(run, step)?;
        self.append(&book(run), tags, &[postcard::to_stdvec(step)?.into()]).map(drop)
    }

    /// Makes the objects that a step refers to GC roots for as long as the run is kept.
    pub fn hold(&mut self, run: RunId, step: &Step) -> Result {
        for sets in step.stored_sets() {
            let mut objects: Vec<_> = sets.objects().collect();
            objects.dedup();
            for object in objects {
                let key = run.key(Table::Held).bytes(object.as_bytes());
                let is_backing = sets.backing_object.as_ref() == Some(object.as_bytes());
                if is_backing || self.get::<bool>(&key)?.is_none() {
                    self.put(&key, &is_backing)?;
                    // Another worker may have begun a garbage collection without knowing of this
                    // run. A fresh access time makes its removal fail.
                    if self.object(object)?.is_some() {
                        self.change_objects(vec![(
                            *object.as_bytes(),
                            ObjectChange::Use(self.time),
                        )])?;
                    }
                }
            }
        }
        Ok(())
    }
}

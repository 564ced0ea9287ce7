//! One attempt at a durable run, and its log. A step that is there is not made again. Any other is
//! logged before the run hears of its result.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use dandelion_data::Set;
use dandelion_store::state::{
    Effect, Reply, RunId, RunStep, StateError, Step, StoredError, StoredSets, now,
};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::deliveries::Deliveries;
use super::implicit::{IMPLICIT, ImplicitLog};
use super::parcel::{Packed, pack, unpack};
use super::recording::Watcher;
use super::{backoff, pause};
use crate::dispatcher::Shared;
use crate::invocation::Errand;
use crate::limits::MAX_TIMEOUT;
use crate::run::Site;
use crate::state::{sleep_until, waking_time};
use crate::{Code, Error, registry};

/// What stands for the function in the step of a caught failure.
pub(super) const CATCH: &str = "or else";

/// A run that only sleeps, for this many milliseconds or more, is put away until then.
const LONG_SLEEP: u64 = 5000;

pub(crate) struct Journal<'a> {
    shared: &'a Shared,
    pub run: RunId,
    pub shards: usize,
    /// The I/O steps of earlier attempts that this one has not come to.
    ahead: Mutex<HashMap<u128, Logged>>,
    pub caught: HashSet<u128>,
    pub implicit: ImplicitLog,
    /// Set if the run is one of a message's deliveries.
    pub(super) deliveries: Option<Deliveries>,
    /// Whether the run would be tried again if this attempt failed.
    may_retry: bool,
    /// Whether only one step is on its way here.
    pub has_one_call: AtomicBool,
    /// Set in a replay, which does no I/O and logs nothing.
    watcher: Option<&'a Watcher<'a>>,
    /// When each sleep that is under way ends, and its id.
    sleeps: Mutex<BTreeSet<(u64, u128)>>,
    parked_until: AtomicU64,
    /// Tells the calls that a replay has no result for that nothing else can move.
    is_stuck: Notify,
}

pub(super) enum Logged {
    /// The step with this number in that run's log.
    At(RunId, u64),
    Here(Box<Step>),
}

impl Logged {
    fn read(self, shared: &Shared) -> Result<Step, StateError> {
        match self {
            Self::At(run, index) => Ok(shared.state.read_now(|view| view.nth_step(run, index))?.1),
            Self::Here(step) => Ok(*step),
        }
    }
}

/// A step that is being made.
pub(crate) struct Entry<'a> {
    journal: &'a Journal<'a>,
    id: u128,
    /// The two parts of its idempotency key.
    key: (RunId, u128),
    function: &'a str,
    inputs: StoredSets,
    is_logged: AtomicBool,
}

/// A sleep that is under way.
struct Sleep<'a>(&'a Journal<'a>, (u64, u128));

impl<'a> Journal<'a> {
    pub(super) fn new(shared: &'a Shared, run: RunId, shards: usize, may_retry: bool) -> Self {
        let (ahead, caught, sleeps, parked_until, has_one_call) = Default::default();
        Self {
            shared,
            run,
            shards,
            ahead,
            caught,
            implicit: ImplicitLog::default(),
            deliveries: None,
            may_retry,
            has_one_call,
            watcher: None,
            sleeps,
            parked_until,
            is_stuck: Notify::new(),
        }
    }

    pub(super) fn watched_by(self, watcher: &'a Watcher<'a>) -> Self {
        Self { watcher: Some(watcher), ..self }
    }

    /// Learns of a step of an earlier attempt.
    pub(super) fn recall(&mut self, id: u128, function: &str, logged: Logged) -> Result<(), Error> {
        match function {
            CATCH => _ = self.caught.insert(id),
            IMPLICIT => self.implicit.recall(&logged.read(self.shared)?)?,
            _ => _ = self.ahead.get_mut().insert(id, logged),
        }
        Ok(())
    }

    pub(super) fn has_reached(&self, id: u128) -> bool {
        !self.caught.contains(&id) && !self.ahead.lock().contains_key(&id)
    }

    pub fn parked_until(&self) -> Option<u64> {
        Some(self.parked_until.load(Relaxed)).filter(|&time| time > 0)
    }

    pub fn is_replay(&self) -> bool {
        self.watcher.is_some()
    }

    /// Whether a function's time-out should end the attempt, even under an `or else`. It may not have
    /// happened on the way to the steps that are logged.
    pub fn doubts_timeouts(&self) -> bool {
        self.may_retry && !self.ahead.lock().is_empty()
    }

    /// Fails if the run should be put away, as its only calls are this many long sleeps.
    pub fn check_awake(&self, calls: usize) -> Result<(), Error> {
        let sleeps = self.sleeps.lock();
        if self.is_replay() {
            if sleeps.len() == calls {
                self.is_stuck.notify_waiters();
            }
            return Ok(());
        }
        let first =
            sleeps.first().filter(|(time, _)| sleeps.len() == calls && *time >= now() + LONG_SLEEP);
        first.map_or(Ok(()), |&(time, _)| {
            self.parked_until.store(time, Relaxed);
            Err(Error::new(Code::Overloaded, "the run is asleep"))
        })
    }

    pub fn show(&self, site: &Site<'_>, inputs: Vec<Set>, result: Result<Vec<Set>, Error>) {
        self.watcher.inspect(|watcher| watcher.show(site, inputs, result));
    }

    pub async fn log_catch(&'a self, id: u128, error: Error) -> Result<(), Error> {
        if !self.is_replay() {
            // The failure will stand, and so must what it came of.
            self.log_readings(None).await?;
            let entry = self.entry(id, CATCH, StoredSets::default());
            entry.log(Effect::Nothing, Some(Err((&error).into()))).await?;
        }
        Ok(())
    }

    /// Makes the I/O call with this `id`, for the composition `caller`.
    pub async fn call(
        &'a self,
        id: u128,
        errand: Errand<'a>,
        caller: Option<&registry::Entry>,
    ) -> Result<Vec<Set>, Error> {
        let logged = self.ahead.lock().remove(&id);
        let outputs = match logged {
            Some(logged) => self.repeat(logged.read(self.shared)?, errand.name).await?,
            None if !self.is_replay() => Box::pin(self.make(id, &errand, caller)).await?,
            // The cache had answered for what calls it.
            None if errand.function.is_pure() => errand.attempt(None).await?,
            None => {
                // It may have been in flight when another call failed, which must come first.
                self.sleeps.lock().insert((u64::MAX, id));
                let _sleep = Sleep(self, (u64::MAX, id));
                self.is_stuck.notified().await;
                let detail = format!(
                    "the recording has no result of `{}`; the run had got no further",
                    errand.name
                );
                return Err(Error::new(Code::Conflict, detail));
            }
        };
        if let Some(time) = waking_time(errand.name, &outputs).filter(|_| !self.is_replay()) {
            self.sleeps.lock().insert((time, id));
            let _sleep = Sleep(self, (time, id));
            sleep_until(time).await;
        }
        Ok(outputs)
    }

    async fn repeat(&self, step: Step, function: &str) -> Result<Vec<Set>, Error> {
        if step.function != function {
            let detail = format!(
                "the run calls `{function}` where it first called `{}`, so one of its functions does not \
                 repeat itself; take time and randomness from the system, and not from the processor",
                step.function
            );
            return Err(Error::new(Code::Conflict, detail));
        }
        unpack(self.shared, step.result?).await
    }

    async fn make(
        &'a self,
        id: u128,
        errand: &Errand<'a>,
        caller: Option<&registry::Entry>,
    ) -> Result<Vec<Set>, Error> {
        self.log_readings(None).await?;
        let inputs = pack(self.shared, self.run, &errand.inputs).await?;
        let mut entry = self.entry(id, errand.name, inputs.parcel.clone());
        if let Some(deliveries) = &self.deliveries {
            let call =
                deliveries.take(&self.shared.objects, id, errand.name, &entry.inputs).await?;
            entry.key = (deliveries.first, call.key);
            if let Some((run, index)) = call.result {
                let step = Logged::At(run, index).read(self.shared)?;
                // Its object stays that run's, which outlasts this one.
                let result =
                    step.result.clone().map(|parcel| StoredSets { backing_object: None, ..parcel });
                entry.log(Effect::Nothing, Some(result)).await?;
                return self.repeat(step, errand.name).await;
            }
        }
        let (retries, first) = registry::Entry::retries(caller);
        self.shared.check_owner(self.run).await?;
        let mut result = errand.attempt(Some(&entry)).await;
        for failures in 1..=retries {
            let Some(asked) = result.as_ref().err().and_then(Error::retry_after) else { break };
            // A little longer, so that those who were told the same time do not all come back at once.
            let asked = asked.min(MAX_TIMEOUT).mul_f64(1.0 + fastrand::f64() / 20.0);
            tokio::time::sleep(backoff(first, failures, MAX_TIMEOUT).max(asked)).await;
            self.shared.check_owner(self.run).await?;
            result = errand.attempt(Some(&entry)).await;
        }
        let outputs = match &result {
            _ if entry.is_logged.load(Relaxed) => return result,
            Ok(outputs) => Ok(entry.pack(outputs).await?),
            Err(error) if error.code().is_caught() => Err(StoredError::from(error)),
            // It is the worker's failure, and not the step's.
            Err(_) => return result,
        };
        let logged = outputs.as_ref().map(|it| it.parcel.clone()).map_err(StoredError::clone);
        match entry.log(Effect::Nothing, Some(logged)).await? {
            Reply::Repeated(step) => self.repeat(*step, errand.name).await,
            _ => result,
        }
    }

    pub(super) fn entry<'b>(
        &'b self,
        id: u128,
        function: &'b str,
        inputs: StoredSets,
    ) -> Entry<'b> {
        Entry { journal: self, id, key: (self.run, id), function, inputs, is_logged: false.into() }
    }
}

impl Entry<'_> {
    /// The same for every attempt at this step, in every delivery of a message, and for no other.
    pub fn key(&self) -> String {
        format!("{}-{:032x}", self.key.0, self.key.1)
    }

    pub async fn pack(&self, outputs: &[Set]) -> Result<Packed, Error> {
        pack(self.journal.shared, self.journal.run, outputs).await
    }

    /// Makes a change and logs the step, both or neither. With no `result`, the reply is that.
    pub async fn log(
        &self,
        effect: Effect,
        result: Option<Result<StoredSets, StoredError>>,
    ) -> Result<Reply, StateError> {
        let Journal { shared, run, .. } = *self.journal;
        let (takes_reply, result) = (result.is_none(), result.unwrap_or(Ok(StoredSets::default())));
        let step = Step { function: self.function.into(), inputs: self.inputs.clone(), result };
        let step =
            Box::new(RunStep { run, owner: shared.durable.owner, id: self.id, step, takes_reply });
        let reply =
            insist(shared, effect, Some(step), self.journal.has_one_call.load(Relaxed)).await?;
        self.is_logged.store(true, Relaxed);
        Ok(reply)
    }
}

impl Drop for Sleep<'_> {
    fn drop(&mut self) {
        self.0.sleeps.lock().remove(&self.1);
    }
}

/// Makes a change that does no harm if it is made twice, however long the disk takes to recover.
pub(super) async fn insist(
    shared: &Shared,
    effect: Effect,
    step: Option<Box<RunStep>>,
    is_run_s_only: bool,
) -> Result<Reply, StateError> {
    let mut failures = 0_u32;
    loop {
        let reply = match is_run_s_only && shared.runs.used() <= 1 {
            true => shared.state.change_inline(effect.clone(), step.clone()).await,
            false => shared.state.change_with_step(effect.clone(), step.clone()).await,
        };
        match reply {
            Err(error) if error.is_transient() => {
                failures = failures.saturating_add(1);
                if failures == 1 {
                    tracing::warn!("a durable run has to wait: {error}");
                }
                tokio::time::sleep(pause(failures)).await;
            }
            reply => return reply,
        }
    }
}

//! One attempt at a durable run, by deterministic replay: a step that is in the log is answered
//! from there. Any other is made, and logged before the run gets its result.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use dandelion_compute_drivers::Preset;
use dandelion_data::limits::MAX_TIMEOUT;
use dandelion_data::{Code, Error, Set};
use dandelion_executor::{Delivery, Executor, IoRequest, Journal, Reading, diverged};
use dandelion_io_functions::state::{sleep_until, unpack};
use dandelion_registry::Entry;
use dandelion_run::Site;
use dandelion_store::state::{
    Effect, PUT_BACK, Reply, RunId, StateError, Step, StoredError, StoredSets, millis, now,
};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::awaits::Awaits;
use crate::backoff::backoff;
use crate::deliveries::Deliveries;
use crate::durable::Durable;
use crate::implicit::ImplicitLog;
use crate::markers::{CATCH, DEADLINE, IMPLICIT};
use crate::pack::{has_same_items, pack};
use crate::step::{LogWriter, PendingStep};
use crate::watcher::Watcher;

/// A run that only sleeps or waits for signals, for this many milliseconds or more, is suspended and
/// holds no memory.
const LONG_SLEEP: u64 = 5000;

/// Waking goes through every earlier wait of its functions again, so each of those adds this much. Otherwise a function
/// that sleeps in a loop would take quadratic time.
const LONG_SLEEP_PER_WAIT: u64 = 250;

pub(crate) struct Attempt<'a> {
    executor: &'a Executor,
    writer: Arc<LogWriter>,
    shards: usize,
    /// The logged I/O steps that this attempt has not reached yet.
    ahead: Mutex<HashMap<u128, Logged>>,
    caught: HashMap<u128, Logged>,
    /// How many times its functions have waited.
    waits: AtomicU64,
    implicit: ImplicitLog,
    /// Set if the run is one of a message's deliveries.
    pub(crate) deliveries: Option<Deliveries>,
    /// Whether the run would be tried again if this attempt failed.
    may_retry: bool,
    /// Set in a replay, which does no I/O and logs nothing.
    watcher: Option<&'a Watcher<'a>>,
    /// When each sleep that is under way ends, and its id.
    sleeps: Mutex<BTreeSet<(u64, u128)>>,
    suspended_until: AtomicU64,
    /// In a replay, tells the calls that have no recorded result that nothing else can make
    /// progress.
    is_stuck: Notify,
}

#[derive(Clone)]
pub(crate) enum Logged {
    /// The step with this number in that run's log.
    At(RunId, u64),
    Here(Box<Step>),
}

impl Logged {
    fn read(self, executor: &Executor) -> Result<Step, StateError> {
        match self {
            Self::At(run, index) => {
                Ok(executor.state.read_local(|view| view.nth_step(run, index))?.1)
            }
            Self::Here(step) => Ok(*step),
        }
    }
}

/// A sleep that is under way.
struct Sleep<'a>(&'a Attempt<'a>, (u64, u128));

impl<'a> Attempt<'a> {
    pub(crate) fn new(
        durable: &'a Arc<Durable>,
        run: RunId,
        shards: usize,
        may_retry: bool,
    ) -> Self {
        let (ahead, caught, sleeps, suspended_until, has_one_step) = Default::default();
        let awaits = Awaits::new(durable.clone(), run);
        Self {
            executor: &durable.executor,
            writer: Arc::new(LogWriter { durable: durable.clone(), run, has_one_step, awaits }),
            shards,
            ahead,
            caught,
            waits: 0.into(),
            implicit: ImplicitLog::default(),
            deliveries: None,
            may_retry,
            watcher: None,
            sleeps,
            suspended_until,
            is_stuck: Notify::new(),
        }
    }

    pub(crate) fn watched_by(self, watcher: &'a Watcher<'a>) -> Self {
        Self { watcher: Some(watcher), ..self }
    }

    /// Adds a step that an earlier attempt has logged.
    pub(crate) fn load_step(
        &mut self,
        id: u128,
        function: &str,
        logged: Logged,
    ) -> Result<(), Error> {
        match function {
            CATCH => _ = self.caught.insert(id, logged),
            IMPLICIT => self.implicit.load_step(&logged.read(self.executor)?)?,
            DEADLINE => self.awaits().load_deadline(id, &logged.read(self.executor)?)?,
            PUT_BACK => {}
            _ => _ = self.ahead.get_mut().insert(id, logged),
        }
        Ok(())
    }

    pub(crate) fn has_reached(&self, id: u128) -> bool {
        !self.caught.contains_key(&id) && !self.has_step(id)
    }

    pub fn awaits(&self) -> &Awaits {
        &self.writer.awaits
    }

    pub fn suspended_until(&self) -> Option<u64> {
        Some(self.suspended_until.load(Relaxed)).filter(|&time| time > 0)
    }

    /// Makes the I/O call with this `id`, for the composition `caller`.
    async fn answer(
        &self,
        id: u128,
        request: IoRequest<'_>,
        caller: Option<&Entry>,
    ) -> Result<Vec<Set>, Error> {
        let logged = self.ahead.lock().remove(&id);
        let outputs = match logged {
            Some(logged) => self.repeat(logged.read(self.executor)?, &request).await?,
            None if !self.is_replay() => Box::pin(self.make(id, &request, caller)).await?,
            // The recorded run got its caller's result from the cache.
            None if request.io.properties.is_pure => request.attempt(None).await?,
            None => {
                // It may have been in flight when another call failed, which must come first.
                self.sleeps.lock().insert((u64::MAX, id));
                let _sleep = Sleep(self, (u64::MAX, id));
                self.is_stuck.notified().await;
                let detail = format!(
                    "the recording has no result of `{}`; the run had got no further",
                    &request.callee.name
                );
                return Err(Error::new(Code::Conflict, detail));
            }
        };
        if let Some(time) = request.wake_at(&outputs).filter(|_| !self.is_replay()) {
            self.sleeps.lock().insert((time, id));
            let _sleep = Sleep(self, (time, id));
            sleep_until(time).await;
        }
        Ok(outputs)
    }

    async fn repeat(&self, step: Step, request: &IoRequest<'_>) -> Result<Vec<Set>, Error> {
        let function = &request.callee.name;
        if step.function != *function {
            return Err(diverged(format_args!(
                "`{function}` is called where `{}` first was",
                step.function
            )));
        } else if request.must_match
            && !has_same_items(self.executor, step.inputs, &request.inputs).await?
        {
            return Err(diverged(format_args!(
                "`{function}` is called with other inputs than it first was"
            )));
        }
        unpack(&self.executor.objects, step.result?).await
    }

    async fn make(
        &self,
        id: u128,
        request: &IoRequest<'_>,
        caller: Option<&Entry>,
    ) -> Result<Vec<Set>, Error> {
        self.log_readings(None).await?;
        let inputs = pack(self.executor, self.writer.run, &request.inputs).await?;
        let mut pending = self.writer.step(id, &request.callee.name, inputs.stored.clone());
        if let Some(deliveries) = &self.deliveries {
            let call = deliveries
                .take(&self.executor.objects, id, &request.callee.name, &pending.inputs)
                .await?;
            pending.key = (deliveries.first, call.key);
            if let Some((run, index)) = call.result {
                let step = Logged::At(run, index).read(self.executor)?;
                // Its object still belongs to the earlier run, which is kept for longer than this
                // one.
                let result =
                    step.result.clone().map(|stored| StoredSets { backing_object: None, ..stored });
                pending.log(Effect::Nothing, Some(result)).await?;
                return self.repeat(step, request).await;
            }
        }
        let pending = Arc::new(pending);
        let result = self.try_repeatedly(id, request, &pending, caller).await?;
        let outputs = match &result {
            _ if pending.is_logged() => return result,
            Ok(outputs) => Ok(pack(self.executor, self.writer.run, outputs).await?),
            Err(error) if error.code().is_caught() => Err(StoredError::from(error)),
            // It is the worker's failure, and not the step's.
            Err(_) => return result,
        };
        let logged = outputs.as_ref().map(|it| it.stored.clone()).map_err(StoredError::clone);
        match pending.log(Effect::Nothing, Some(logged)).await? {
            Reply::Repeated(step) => self.repeat(*step, request).await,
            _ => result,
        }
    }

    /// The result of the last try at a step. An error of this function itself is the worker's.
    async fn try_repeatedly(
        &self,
        id: u128,
        request: &IoRequest<'_>,
        pending: &Arc<PendingStep>,
        caller: Option<&Entry>,
    ) -> Result<Result<Vec<Set>, Error>, Error> {
        let (LogWriter { durable, run, .. }, (retries, first)) =
            (&*self.writer, Entry::retries(caller));
        let mut tries = self.executor.state.read_local(|view| view.tries(*run, id))?;
        loop {
            if tries.failed > 0 {
                sleep_until(tries.due).await;
            }
            durable.check_owner(*run).await?;
            let result = request.attempt(Some(pending.clone())).await;
            let asked = result.as_ref().err().and_then(Error::retry_after);
            let Some(asked) = asked.filter(|_| tries.failed < retries) else { return Ok(result) };
            // Jitter, so that runs which were given the same `Retry-After` do not all come back at
            // once.
            let asked = asked.min(MAX_TIMEOUT).mul_f64(1.0 + fastrand::f64() / 20.0);
            tries.failed += 1;
            // `now` rounds down, and no wait may be too short.
            tries.due = now() + 1 + millis(backoff(first, tries.failed, MAX_TIMEOUT).max(asked));
            durable.note_tries(*run, id, tries).await?;
        }
    }

    /// Logs what the run's calls have read so far. If the run is about to end with a `failure`, no effect
    /// depends on that, so only a replay gets it and the next delivery of a message does not.
    pub async fn log_readings(&self, failure: Option<&Error>) -> Result<(), Error> {
        let write = |inputs| async move {
            if !self.is_replay() {
                let result = failure.map(StoredError::from).map_or(Ok(StoredSets::default()), Err);
                let step = self.writer.step(fastrand::u128(..), IMPLICIT, inputs);
                step.log(Effect::Nothing, Some(result)).await?;
            }
            Ok(())
        };
        self.awaits().put_back().await?;
        self.implicit.flush(write).await
    }
}

impl Journal for Attempt<'_> {
    fn durable_run(&self) -> Option<&RunId> {
        Some(&self.writer.run)
    }

    fn keep_failure<'a>(&'a self, _: &'a Error) -> BoxFuture<'a, Option<RunId>> {
        Box::pin(async { None })
    }

    fn shards(&self) -> usize {
        self.shards
    }

    fn caught(&self) -> HashSet<u128> {
        self.caught.keys().copied().collect()
    }

    fn call<'a>(
        &'a self,
        id: u128,
        request: IoRequest<'a>,
        caller: Option<&'a Entry>,
    ) -> BoxFuture<'a, Result<Vec<Set>, Error>> {
        Box::pin(self.answer(id, request, caller))
    }

    fn log_catch(&self, id: u128, error: Error) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(async move {
            if !self.is_replay() {
                // The failure will stand, and so must the readings that led to it.
                self.log_readings(None).await?;
                let step = self.writer.step(id, CATCH, StoredSets::default());
                step.log(Effect::Nothing, Some(Err((&error).into()))).await?;
            }
            Ok(())
        })
    }

    fn caught_error(&self, id: u128) -> Result<Option<Error>, Error> {
        let step =
            self.caught.get(&id).map(|logged| logged.clone().read(self.executor)).transpose()?;
        Ok(step.and_then(|step| step.result.err()).map(Error::from))
    }

    fn has_step(&self, id: u128) -> bool {
        self.ahead.lock().contains_key(&id)
    }

    fn has_started(&self, id: u128) -> bool {
        self.has_step(id) || self.awaits().has_deadline(id)
    }

    fn has_steps_ahead(&self) -> bool {
        !self.ahead.lock().is_empty() || self.awaits().has_deadlines()
    }

    fn delivery(&self, id: u128) -> Option<Delivery> {
        self.waits.fetch_add(1, Relaxed);
        self.implicit.delivery(id)
    }

    fn note_delivery(&self, id: u128, delivery: &Delivery) {
        self.implicit.note_delivery(id, delivery);
    }

    fn abandon(&self, id: u128, is_repeatable: bool) {
        let is_logged =
            is_repeatable && !self.is_replay() && self.ahead.lock().remove(&id).is_some();
        if is_logged || self.awaits().has_taken(id) {
            self.awaits().abandon(id);
        }
    }

    fn preset(&self, id: u128) -> Preset {
        self.implicit.preset(id)
    }

    fn note_reading(&self, id: u128, reading: Reading) {
        self.implicit.note(id, reading);
    }

    fn flush_readings_if_full(&self) -> Option<BoxFuture<'_, Result<(), Error>>> {
        self.implicit.is_full().then(|| Box::pin(self.log_readings(None)) as _)
    }

    fn set_has_one_step(&self, has_one_step: bool) {
        self.writer.has_one_step.store(has_one_step, Relaxed);
    }

    /// While logged steps lie ahead, an earlier attempt may have got past this call without a time-out.
    fn retries_timeouts(&self) -> bool {
        self.may_retry && !self.ahead.lock().is_empty()
    }

    fn on_idle(&self, calls: usize) -> Result<(), Error> {
        let sleeps = self.sleeps.lock();
        if self.is_replay() {
            if sleeps.len() == calls {
                self.is_stuck.notify_waiters();
            }
            return Ok(());
        }
        let long = LONG_SLEEP + self.waits.load(Relaxed) * LONG_SLEEP_PER_WAIT;
        let (awaits, until) = self.awaits().idle();
        let until = sleeps.first().map_or(until, |&(time, _)| time.min(until));
        if calls == 0 || sleeps.len() + awaits != calls || until < now() + long {
            return Ok(());
        }
        self.suspended_until.store(until, Relaxed);
        self.awaits().note_suspension();
        Err(Error::new(Code::Overloaded, "the run is asleep"))
    }

    fn is_suspended(&self) -> bool {
        self.suspended_until().is_some()
    }

    fn is_replay(&self) -> bool {
        self.watcher.is_some()
    }

    fn show(
        &self,
        site: &Site<'_, Entry>,
        inputs: Vec<Set>,
        result: Result<Vec<Set>, Error>,
        printed: &str,
    ) {
        self.watcher.inspect(|watcher| watcher.show(site, inputs, result, printed));
    }
}

impl Drop for Sleep<'_> {
    fn drop(&mut self) {
        self.0.sleeps.lock().remove(&self.1);
    }
}

//! Makes attempts at the durable runs that are due, and purges expired ones.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use dandelion_data::limits::MAX_TIMEOUT;
use dandelion_data::{Cancel, Code, Error};
use dandelion_executor::{Executor, RunSpec};
use dandelion_io_functions::state::{sleep_until, unpack};
use dandelion_registry::Entry;
use dandelion_run::{Callable, Kind};
use dandelion_store::state::{
    Effect, RunId, StateError, StoredError, StoredSets, Tries, millis, now,
};
use tokio::task::JoinSet;

use crate::backoff::{backoff, overload_backoff};
use crate::deliveries::Deliveries;
use crate::durable::Durable;
use crate::history::history;
use crate::journal::{Attempt, Logged};
use crate::markers::{RETRIES, SUSPENSION};
use crate::pack::pack;
use crate::table::Checkout;
use crate::triggers;

/// Durable runs take at most the limit on runs divided by this, which leaves room for synchronous
/// callers. Urgent ones may take all of it.
const SHARE_DIVISOR: usize = 2;

/// How often runs that have expired are looked for, unless the retention is shorter.
const PURGE_PERIOD: Duration = Duration::from_secs(60);

impl Durable {
    /// Makes its durable runs, starts those of its triggers, and removes those that have expired. Poll
    /// it once for each dispatcher, inside a Tokio runtime. Runs that are under way when it is dropped
    /// go on from their logs the next time.
    pub async fn work(self: &Arc<Self>) -> Infallible {
        tokio::select! {
            never = self.make_runs() => never,
            never = triggers::watch(self) => never,
            never = self.purge_expired() => never,
        }
    }

    async fn make_runs(self: &Arc<Self>) -> Infallible {
        let (executor, mut attempts) = (&*self.executor, JoinSet::new());
        let (table, most) = (&self.table, executor.runs.limit().div_ceil(SHARE_DIVISOR));
        // An earlier runner may have been dropped in the middle of its scan.
        table.request_rescan();
        loop {
            if table.take_rescan()
                && let Err(error) = find_unfinished(self).await
            {
                tracing::error!("cannot look for unfinished runs: {error}");
                tokio::time::sleep(overload_backoff(u32::MAX)).await;
                table.request_rescan();
            }
            let mut wake = u64::MAX;
            while attempts.len() < executor.runs.limit()
                && let Ok(mut checkout) =
                    table.next(attempts.len() >= most).inspect_err(|&due| wake = due)
            {
                let durable = self.clone();
                attempts.spawn(async move {
                    Cancel::unless(
                        Some(checkout.cancel.clone()),
                        make_attempt(&durable, &mut checkout),
                    )
                    .await
                });
            }
            tokio::select! {
                Some(_) = attempts.join_next() => {}
                () = table.runs_changed.notified() => {}
                () = sleep_until(wake), if wake < u64::MAX => {}
            }
        }
    }

    async fn purge_expired(self: &Arc<Self>) -> Infallible {
        let state = &self.executor.state;
        loop {
            let before = now().saturating_sub(millis(self.retention));
            while state.read_local(|view| view.needs_purge(before)) == Ok(true)
                && state.change(Effect::Purge { before }).await.is_ok()
            {}
            let durable = self.clone();
            state
                .background()
                .run(move || {
                    let Executor { objects, versions, .. } = &*durable.executor;
                    // One that is in use just now is left to the next collection.
                    durable.table.take_released().into_iter().for_each(|id| _ = objects.delete(id));
                    versions.release();
                })
                .await;
            let period = self.retention.clamp(Duration::from_secs(1), PURGE_PERIOD);
            let _ = tokio::time::timeout(period, self.table.needs_purge.notified()).await;
        }
    }
}

async fn find_unfinished(durable: &Durable) -> Result<(), StateError> {
    let me = durable.owner;
    let runs = durable.executor.state.read_large(move |view| view.runs_of(me, usize::MAX)).await?;
    runs.into_iter().for_each(|id| durable.table.add(id));
    Ok(())
}

/// What came of an attempt.
enum AttemptEnd {
    Failed(Error),
    /// It has failed, and is to be tried again.
    Retried(Tries),
    Overloaded,
    /// It is not due before this time.
    Later(u64),
    /// It has succeeded, or is not this worker's any more.
    Gone,
}

async fn make_attempt(durable: &Arc<Durable>, checkout: &mut Checkout) {
    let (executor, run, begun) = (&durable.executor, checkout.id, Instant::now());
    let tries = executor.state.read_local(|view| view.tries(run, RETRIES)).unwrap_or_default();
    let end = attempt(durable, run, tries)
        .await
        .unwrap_or_else(|error| retry_or_fail(error, None, tries));
    checkout.next = match end {
        // While a cluster is out of reach, failures are not held against a run.
        AttemptEnd::Failed(_) | AttemptEnd::Retried(_)
            if executor.state.catch_up().await.is_err() =>
        {
            Some(now() + millis(overload_backoff(u32::MAX)))
        }
        AttemptEnd::Retried(tries) => {
            // If this is refused, the run only gets one more try.
            let _ = durable.note_tries(run, RETRIES, tries).await;
            Some(tries.due)
        }
        AttemptEnd::Overloaded => {
            checkout.overloads = checkout.overloads.saturating_add(1);
            Some(now() + millis(overload_backoff(checkout.overloads)))
        }
        AttemptEnd::Later(time) => Some(time),
        AttemptEnd::Gone => None,
        AttemptEnd::Failed(error) => {
            // This is refused only if the run has ended anyway.
            let _ = end_run(durable, run, begun, Err(&error)).await;
            None
        }
    };
}

async fn attempt(durable: &Arc<Durable>, id: RunId, tries: Tries) -> Result<AttemptEnd, Error> {
    let (executor, begun) = (&durable.executor, Instant::now());
    if executor.state.read_local(|view| view.owner(id))? != Some(durable.owner) {
        return Ok(AttemptEnd::Gone);
    } else if tries.due > now() {
        return Ok(AttemptEnd::Later(tries.due));
    }
    let (run, inputs, count) = executor
        .state
        .read_local(|view| Ok((view.run(id)?, view.inputs(id)?, view.count_steps(id)?)))?;
    let catalog = executor.versions.find(run.pinned_version).await?.catalog.clone();
    let entry =
        catalog.get(&run.name).ok_or_else(|| catalog.not_found("function", &run.name))?.clone();

    let may_retry = tries.failed < Entry::retries(Some(&entry)).0;
    let mut journal = Attempt::new(durable, id, run.shards, may_retry);
    journal.deliveries = Deliveries::of(executor, id, &run).await?;
    if count > 0 || run.origin.previous().is_some() {
        let reader = executor.clone();
        for step in executor.state.background().run(move || history(&reader, id)).await? {
            journal.load_step(step.id, &step.function, Logged::At(step.run, step.index))?;
        }
    }
    let spec = RunSpec::new(catalog, entry);
    let inputs = unpack(&executor.objects, inputs).await?.into();
    let result = tokio::select! {
        biased;
        result = executor.run(&spec, inputs, Some(&journal)) => result.and_then(|it| spec.check(it)),
        never = journal.awaits().tend() => match never {},
    };
    let end = match (result, journal.suspended_until()) {
        (Ok(outcome), _) => {
            journal.log_readings(None).await?;
            let outputs: Vec<_> = outcome.outputs().map(|(_, set)| set.clone()).collect();
            let outputs = pack(executor, id, &outputs).await?;
            end_run(durable, id, begun, Ok(&outputs.stored)).await.map(|()| AttemptEnd::Gone)?
        }
        // Without this, a time that was read before the sleep would be read again after it.
        (Err(_), Some(time)) => {
            journal.log_readings(None).await?;
            journal.awaits().suspend().await?;
            // Only a description of the run needs this.
            let _ = durable.note_tries(id, SUSPENSION, Tries { failed: 0, due: time }).await;
            AttemptEnd::Later(time)
        }
        (Err(error), None) => retry_or_fail(error, Some(&spec), tries),
    };
    if let AttemptEnd::Failed(error) = &end {
        // Only a replay needs them, and the run's own error matters more.
        let _ = journal.log_readings(Some(error)).await;
    }
    if let (AttemptEnd::Failed(_), Some(deliveries)) = (&end, journal.deliveries) {
        // Without that, the next delivery goes by the order of the log.
        let _ = deliveries.log_cut(durable).await;
    }
    Ok(end)
}

/// Decides whether a failed attempt is retried. An I/O step has had its own retries already. After
/// a function's time-out or the worker's own failure, the whole run is retried, which repeats only
/// the pure work.
fn retry_or_fail(error: Error, spec: Option<&RunSpec>, tries: Tries) -> AttemptEnd {
    let (retries, first) = Entry::retries(spec.map(|spec| &*spec.entry));
    let failed = spec.zip(error.function()).and_then(|(spec, name)| spec.catalog.get(name));
    let may_be_transient = error.code() == Code::Internal
        || error.code() == Code::Timeout && failed.is_some_and(|it| it.kind() == Kind::Function);
    if error.code() == Code::Overloaded {
        AttemptEnd::Overloaded
    } else if may_be_transient && tries.failed < retries {
        let failed = tries.failed + 1;
        AttemptEnd::Retried(Tries {
            failed,
            due: now() + millis(backoff(first, failed, MAX_TIMEOUT)),
        })
    } else {
        AttemptEnd::Failed(error)
    }
}

/// Ends a run whose last attempt has `begun` then, unless it is no longer this worker's.
async fn end_run(
    durable: &Durable,
    run: RunId,
    begun: Instant,
    result: Result<&StoredSets, &Error>,
) -> Result<(), Error> {
    let Durable { executor, owner, .. } = durable;
    let (name, present) =
        executor.state.read_local(|view| Ok((view.run(run)?.name, view.owner(run)?)))?;
    // This comes first, since the end of a run stops its attempt.
    if present == Some(*owner) {
        executor.tracer.count_durable(&name, begun.elapsed(), result.err().map(Error::code));
    }
    let result = result.cloned().map_err(StoredError::from);
    match durable.commit(Effect::End { run, owner: *owner, result }, None, true).await {
        Ok(_) | Err(StateError::Fenced) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

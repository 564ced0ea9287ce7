//! Makes attempts at the durable runs that are due, and clears old ones away.

use std::convert::Infallible;
use std::time::Duration;

use dandelion_compute_drivers::Outputs;
use dandelion_store::state::{Effect, RunId, StateError, StoredError, millis, now};
use tokio::task::JoinSet;

use super::board::{Tries, Turn};
use super::deliveries::Deliveries;
use super::history::history;
use super::journal::{Journal, Logged, insist};
use super::parcel::{pack, unpack};
use super::{backoff, pause, triggers};
use crate::dispatcher::Shared;
use crate::limits::MAX_TIMEOUT;
use crate::registry::{Entry, Kind};
use crate::state::sleep_until;
use crate::{Code, Dispatcher, Error, Target};
use dandelion_data::Cancel;

/// Durable runs take at most this part of the places for runs, so that callers who wait find one.
/// Those that a caller waits for may take any.
const PART: usize = 2;

/// How often runs that have expired are looked for, unless the retention is shorter.
const ROUND: Duration = Duration::from_secs(60);

impl Dispatcher {
    /// Makes its durable runs, starts those of its triggers, and removes those that have expired. Poll
    /// it once for each dispatcher, inside a Tokio runtime. Runs that are under way when it is dropped
    /// go on from their logs the next time.
    pub async fn work(&self) -> Infallible {
        tokio::select! {
            never = self.make_runs() => never,
            never = triggers::watch(self) => never,
            never = self.tidy() => never,
            never = self.keep_up() => never,
        }
    }

    async fn make_runs(&self) -> Infallible {
        let (shared, mut attempts) = (&*self.0, JoinSet::new());
        let (board, most) = (&shared.durable.board, shared.runs.limit().div_ceil(PART));
        loop {
            if board.take_doubt()
                && let Err(error) = find_unfinished(shared).await
            {
                tracing::error!("cannot look for unfinished runs: {error}");
                tokio::time::sleep(pause(u32::MAX)).await;
                board.doubt();
            }
            let mut wake = u64::MAX;
            while attempts.len() < shared.runs.limit()
                && let Ok(mut turn) =
                    board.next(attempts.len() >= most).inspect_err(|&due| wake = due)
            {
                let dispatcher = self.clone();
                attempts.spawn(async move {
                    Cancel::unless(Some(turn.cancel.clone()), take(&dispatcher, &mut turn)).await
                });
            }
            tokio::select! {
                Some(_) = attempts.join_next() => {}
                () = board.runs_changed.notified() => {}
                () = sleep_until(wake), if wake < u64::MAX => {}
            }
        }
    }

    async fn tidy(&self) -> Infallible {
        let Shared { state, durable, .. } = &*self.0;
        loop {
            let before = now().saturating_sub(millis(durable.retention));
            while state.read_now(|view| view.needs_purge(before)) == Ok(true)
                && state.change(Effect::Purge { before }).await.is_ok()
            {}
            let dispatcher = self.clone();
            blocking::unblock(move || {
                let Shared { durable, objects, .. } = &*dispatcher.0;
                // One that is in use just now is left to the next collection.
                durable.board.take_released().into_iter().for_each(|id| _ = objects.delete(id));
                durable.editions.release(&dispatcher.0);
            })
            .await;
            let round = durable.retention.clamp(Duration::from_secs(1), ROUND);
            let _ = tokio::time::timeout(round, durable.board.has_litter.notified()).await;
        }
    }
}

async fn find_unfinished(shared: &Shared) -> Result<(), StateError> {
    let me = shared.durable.owner;
    let runs = shared.state.read_aside(move |view| view.runs_of(me, usize::MAX)).await?;
    runs.into_iter().for_each(|id| shared.durable.board.add(id));
    Ok(())
}

/// What came of an attempt.
enum Verdict {
    Failed(Error),
    Again(u64),
    /// It has succeeded, or is not this worker's any more.
    Gone,
}

async fn take(dispatcher: &Dispatcher, turn: &mut Turn) {
    let (shared, before) = (&*dispatcher.0, turn.tries);
    let verdict = attempt(dispatcher, turn.id, &mut turn.tries).await;
    let verdict = verdict.unwrap_or_else(|error| judge(error, None, &mut turn.tries));
    let has_failed = turn.tries.failed > before.failed || matches!(verdict, Verdict::Failed(_));
    turn.next = match verdict {
        // While a cluster is out of reach, failures are not held against a run.
        _ if has_failed && shared.state.catch_up().await.is_err() => {
            turn.tries = before;
            Some(now() + millis(pause(u32::MAX)))
        }
        Verdict::Again(time) => Some(time),
        Verdict::Gone => None,
        Verdict::Failed(error) => {
            let (run, owner) = (turn.id, shared.durable.owner);
            // This is refused only if the run has ended anyway.
            let _ = insist(
                shared,
                Effect::End { run, owner, result: Err(StoredError::from(&error)) },
                None,
                true,
            )
            .await;
            None
        }
    };
}

async fn attempt(dispatcher: &Dispatcher, id: RunId, tries: &mut Tries) -> Result<Verdict, Error> {
    let shared = &*dispatcher.0;
    if shared.state.read_now(|view| view.owner(id))? != Some(shared.durable.owner) {
        return Ok(Verdict::Gone);
    }
    let (run, inputs, count) = shared
        .state
        .read_now(|view| Ok((view.run(id)?, view.inputs(id)?, view.count_steps(id)?)))?;
    let catalog =
        shared.durable.editions.find(&dispatcher.0, run.pinned_version).await?.catalog.clone();
    let entry =
        catalog.get(&run.name).ok_or_else(|| catalog.not_found("function", &run.name))?.clone();

    let may_retry = tries.failed < Entry::retries(Some(&entry)).0;
    let mut journal = Journal::new(shared, id, run.shards, may_retry);
    journal.deliveries = Deliveries::of(&dispatcher.0, id, &run).await?;
    if count > 0 || run.origin.previous().is_some() {
        let shared = dispatcher.0.clone();
        for step in blocking::unblock(move || history(&shared, id)).await? {
            journal.recall(step.id, &step.function, Logged::At(step.run, step.index))?;
        }
    }
    let target = Target::of(dispatcher.clone(), catalog, entry);
    let result = target.run(unpack(shared, inputs).await?.into(), Some(&journal)).await;
    let verdict = match (result, journal.parked_until()) {
        (Ok(outcome), _) => {
            journal.log_readings(None).await?;
            succeed(shared, id, &outcome.outputs).await?
        }
        // Or a time that was read before the sleep would be read again after it.
        (Err(_), Some(time)) => journal.log_readings(None).await.map(|()| Verdict::Again(time))?,
        (Err(error), None) => judge(error, Some(&target), tries),
    };
    if let Verdict::Failed(error) = &verdict {
        // Only a replay needs them, and the run's own error matters more.
        let _ = journal.log_readings(Some(error)).await;
    }
    if let (Verdict::Failed(_), Some(deliveries)) = (&verdict, journal.deliveries) {
        // Without that, the next delivery goes by the order of the log.
        let _ = deliveries.hand_over(shared).await;
    }
    Ok(verdict)
}

/// An I/O step has had its retries. Those of a function that timed out, or of the worker's own failure,
/// are of the whole run, which costs only the pure work.
fn judge(error: Error, target: Option<&Target>, tries: &mut Tries) -> Verdict {
    let (retries, first) = Entry::retries(target.map(|target| &*target.entry));
    let culprit = target.zip(error.function()).and_then(|(target, name)| target.catalog.get(name));
    let may_pass = error.code() == Code::Internal
        || error.code() == Code::Timeout && culprit.is_some_and(|it| it.kind() == Kind::Function);
    let wait = if error.code() == Code::Overloaded {
        tries.crowded_out = tries.crowded_out.saturating_add(1);
        pause(tries.crowded_out)
    } else if may_pass && tries.failed < retries {
        tries.failed += 1;
        backoff(first, tries.failed, MAX_TIMEOUT)
    } else {
        return Verdict::Failed(error);
    };
    Verdict::Again(now() + millis(wait))
}

async fn succeed(shared: &Shared, run: RunId, outputs: &Outputs) -> Result<Verdict, Error> {
    let (owner, outputs) = (shared.durable.owner, pack(shared, run, outputs).await?);
    match insist(shared, Effect::End { run, owner, result: Ok(outputs.parcel.clone()) }, None, true)
        .await
    {
        Ok(_) | Err(StateError::Fenced) => Ok(Verdict::Gone),
        Err(error) => Err(error.into()),
    }
}

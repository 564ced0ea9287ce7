//! The calls of `system_Await` in one attempt at a run.
//!
//! Such a call ends with a step that takes a signal, or none at its deadline. If it has to wait, it
//! first logs that deadline as a step of its own. The calls for one name take turns, so that a
//! signal wakes only one of them. A signal that was taken for a call that the run has given up on
//! is put back, before the run logs anything else.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use dandelion_data::{Code, Error};
use dandelion_io_functions::state::sleep_until;
use dandelion_store::state::{
    Effect, MAX_AWAITED, Reply, RunId, RunStep, StateError, Step, StoredContent, StoredSets,
    millis, now, signal_hash,
};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::durable::Durable;
use crate::markers::DEADLINE;

/// After a signal, a run stays in memory for a millisecond for each step of its log, up to this
/// many. Otherwise each of a quick series of signals would cost a replay of that log.
const MAX_LINGER: u64 = 5000;

/// A run that stays in memory stores the names that it waits for at most this often.
const PUBLISH_PERIOD: Duration = Duration::from_millis(100);

pub(crate) struct Awaits {
    durable: Arc<Durable>,
    run: RunId,
    inner: Mutex<Inner>,
    /// These wake the two halves of [`Self::tend`].
    has_changed: Notify,
    lingers: Notify,
}

#[derive(Default)]
struct Inner {
    /// The deadlines that earlier attempts have logged, by the id of their step.
    deadlines: HashMap<u128, u64>,
    /// For each name that is awaited, the lock whose holder gets the next signal.
    turns: BTreeMap<String, Arc<tokio::sync::Mutex<()>>>,
    /// The deadline and the id of each call that has nothing to do but wait.
    idle: BTreeSet<(u64, u128)>,
    /// The calls that this attempt has ended, with a signal or without.
    taken: HashSet<u128>,
    /// The calls whose signals are to be put back, in the order in which they were given up.
    abandoned: Vec<u128>,
    linger_until: u64,
    /// The names that were awaited when the attempt was suspended.
    suspended_on: Vec<String>,
}

/// Calls a closure when it is dropped.
struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

impl Awaits {
    pub fn new(durable: Arc<Durable>, run: RunId) -> Self {
        let (inner, has_changed, lingers) = Default::default();
        Self { durable, run, inner, has_changed, lingers }
    }

    /// Adds a deadline that an earlier attempt has logged.
    pub fn load_deadline(&self, id: u128, step: &Step) -> Result<(), Error> {
        let content = step.inputs.sets.first().and_then(|set| set.first()).map(|it| &it.content);
        let bytes = if let Some(StoredContent::Bytes(bytes)) = content { &bytes[..] } else { &[] };
        let damaged = |_| Error::new(Code::Internal, "the run's log of a time-out is damaged");
        let deadline = u64::from_le_bytes(bytes.try_into().map_err(damaged)?);
        self.inner.lock().deadlines.insert(id, deadline);
        Ok(())
    }

    /// Whether an earlier attempt has begun to wait in the call `id`, and this one has not.
    pub fn has_deadline(&self, id: u128) -> bool {
        self.inner.lock().deadlines.contains_key(&!id)
    }

    /// Whether that is true of any call.
    pub fn has_deadlines(&self) -> bool {
        !self.inner.lock().deadlines.is_empty()
    }

    /// Makes the call `id`. `log` makes a change and logs its reply as the call's result.
    pub async fn take<F: Future<Output = Result<Reply, StateError>>>(
        &self,
        id: u128,
        (name, timeout): (&str, Duration),
        log: impl Fn(Effect) -> F,
    ) -> Result<Reply, StateError> {
        let (run, state) = (self.run, &self.durable.executor.state);
        let inbox = state.read_local(|view| view.inbox_of(run))?;
        let mut logged = self.inner.lock().deadlines.remove(&!id);
        // `now` rounds down, and no wait may be too short.
        let deadline = logged.unwrap_or(now() + millis(timeout) + u64::from(!timeout.is_zero()));
        let _leave = OnDrop(|| self.leave(name));
        let turns = self.inner.lock().turns.entry(name.into()).or_default().clone();
        let mut turn = turns.try_lock().ok();
        self.has_changed.notify_one();
        loop {
            self.put_back().await?;
            let arrival = self.durable.table.listen_for_signal(run, signal_hash(name));
            let is_due = now() >= deadline;
            if is_due || turn.is_some() && state.read_local(|view| view.has_signal(inbox, name))? {
                // A signal that came after the deadline is too late, however late the run resumes.
                let by = is_due.then(|| logged.unwrap_or(u64::MAX));
                let abandon = OnDrop(|| self.abandon(id));
                let reply = log(Effect::TakeSignal { run, name: name.into(), by }).await;
                std::mem::forget(abandon);
                if reply != Err(StateError::Stale) {
                    return self.note_taken(id).and(reply);
                }
            } else if logged.is_none() {
                self.log_deadline(!id, name, deadline).await?;
                logged = Some(deadline);
            } else {
                self.inner.lock().idle.insert((deadline, id));
                let _busy = OnDrop(|| _ = self.inner.lock().idle.remove(&(deadline, id)));
                tokio::select! {
                    guard = turns.lock(), if turn.is_none() => turn = Some(guard),
                    () = arrival, if turn.is_some() => {}
                    () = sleep_until(deadline) => {}
                }
            }
        }
    }

    pub fn has_taken(&self, id: u128) -> bool {
        self.inner.lock().taken.contains(&id)
    }

    /// Notes that the run will never see the result of the call `id`.
    pub fn abandon(&self, id: u128) {
        self.inner.lock().abandoned.push(id);
        self.has_changed.notify_one();
    }

    /// Puts back the signals of the calls that have been abandoned, the last first.
    pub async fn put_back(&self) -> Result<(), StateError> {
        let last = || self.inner.lock().abandoned.last().copied();
        while let Some(step) = last() {
            let effect = Effect::PutSignalBack { run: self.run, owner: self.durable.owner, step };
            self.durable.commit(effect, None, false).await?;
            self.inner.lock().abandoned.retain(|&other| other != step);
        }
        Ok(())
    }

    /// How many calls have nothing to do but wait, and the time until which they let the run be
    /// suspended.
    pub fn idle(&self) -> (usize, u64) {
        let inner = self.inner.lock();
        let first = inner.idle.first().map_or(u64::MAX, |&(deadline, _)| deadline);
        (inner.idle.len(), if now() < inner.linger_until { 0 } else { first })
    }

    /// Notes what the run waits for, as its calls are about to be dropped.
    pub fn note_suspension(&self) {
        let inner = &mut *self.inner.lock();
        inner.suspended_on = inner.turns.keys().cloned().collect();
    }

    /// Has the suspended run woken by the signals that it waits for.
    pub async fn suspend(&self) -> Result<(), StateError> {
        let (names, run) = (std::mem::take(&mut self.inner.lock().suspended_on), self.run);
        let Durable { table, executor, .. } = &*self.durable;
        table.wake_on(run, names.iter().map(|name| signal_hash(name)).collect());
        for name in &names {
            if executor.state.read_local(|view| view.has_signal(view.inbox_of(run)?, name))? {
                table.signal(run, signal_hash(name));
                return Ok(());
            }
        }
        self.publish(names.into_iter().take(MAX_AWAITED).collect()).await
    }

    /// Does what no call waits for. Poll it in the task of the run, which it also wakes when that
    /// has lingered for long enough.
    pub async fn tend(&self) -> Infallible {
        let store = async {
            loop {
                self.has_changed.notified().await;
                // After a failure, the run's next step tries again, and reports it.
                let _ = self.put_back().await;
                tokio::time::sleep(PUBLISH_PERIOD).await;
                let names = self.inner.lock().turns.keys().take(MAX_AWAITED).cloned().collect();
                let _ = self.publish(names).await;
            }
        };
        let wake = async {
            loop {
                self.lingers.notified().await;
                let until = self.inner.lock().linger_until;
                sleep_until(until).await;
            }
        };
        tokio::select! { never = store => never, never = wake => never }
    }

    async fn publish(&self, names: Vec<String>) -> Result<(), StateError> {
        let (run, Durable { owner, executor, .. }) = (self.run, &*self.durable);
        if executor.state.read_local(|view| view.awaited(run))? == names {
            return Ok(());
        }
        self.durable.commit(Effect::Await { run, owner: *owner, names }, None, true).await.map(drop)
    }

    async fn log_deadline(&self, id: u128, name: &str, deadline: u64) -> Result<(), StateError> {
        let inputs = [vec![deadline.to_le_bytes().to_vec().into()], vec![name.to_owned().into()]];
        let (inputs, result) = (StoredSets::of(inputs), Ok(StoredSets::default()));
        let step = Step { function: DEADLINE.into(), inputs, result };
        let step =
            RunStep { run: self.run, owner: self.durable.owner, id, step, takes_reply: false };
        self.durable.commit(Effect::Nothing, Some(step.into()), false).await.map(drop)
    }

    fn note_taken(&self, id: u128) -> Result<(), StateError> {
        let steps = self.durable.executor.state.read_local(|view| view.count_steps(self.run))?;
        let inner = &mut *self.inner.lock();
        inner.taken.insert(id);
        inner.linger_until = now() + steps.min(MAX_LINGER);
        self.lingers.notify_one();
        Ok(())
    }

    /// Forgets a name that no call waits for any more.
    fn leave(&self, name: &str) {
        let turns = &mut self.inner.lock().turns;
        if turns.get(name).is_some_and(|it| Arc::strong_count(it) == 1) {
            turns.remove(name);
        }
        self.has_changed.notify_one();
    }
}

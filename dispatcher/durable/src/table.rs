//! The run table: this worker's unfinished runs, and when each is due.

use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, OnceLock};

use dandelion_data::ObjectId;
use dandelion_store::state::{Event, RunId, now};
use event_listener::EventListener;
use parking_lot::Mutex;
use tokio::sync::Notify;

use dandelion_data::Cancel;

/// How many events the signals that runs wait for are hashed onto.
const SIGNAL_EVENTS: usize = 1024;

#[derive(Default)]
pub(crate) struct RunTable {
    inner: Mutex<Inner>,
    /// These wake the runner, the triggers, and the purge of expired runs.
    pub runs_changed: Notify,
    pub queues_changed: Notify,
    pub needs_purge: Notify,
    /// Wakes those who wait for a run. Runs are hashed onto a fixed number of events.
    waiters: (RandomState, [event_listener::Event; 32]),
    /// The same for the calls that wait for a signal. Made on first use.
    arrivals: OnceLock<Box<[event_listener::Event]>>,
}

#[derive(Default)]
struct Inner {
    slots: HashMap<RunId, Slot>,
    /// The runs that wait, by their due time: the ordinary ones, and the urgent ones.
    due: [BTreeSet<(u64, RunId)>; 2],
    released: Vec<ObjectId>,
    /// Whether the stored runs have been scanned, and no event has been lost since.
    is_complete: bool,
}

#[derive(Default)]
struct Slot {
    due: u64,
    /// Set while an attempt is under way.
    cancel: Option<Cancel>,
    /// How many attempts in a row have found the worker overloaded.
    overloads: u32,
    /// Whether it was assigned to this worker again while that attempt was being stopped.
    is_reassigned: bool,
    /// Whether a caller is waiting for its result, as for that of a plain run.
    is_urgent: bool,
    /// The sorted hashes of the names of the signals that end its suspension.
    awaited: Box<[u64]>,
    /// Whether one of those has come while its attempt was ending.
    is_signalled: bool,
}

/// A run that is checked out of the table for an attempt. Dropping this puts the run back, unless
/// it has ended.
pub(crate) struct Checkout {
    table: Arc<RunTable>,
    pub id: RunId,
    pub cancel: Cancel,
    pub overloads: u32,
    /// When the next attempt is due, if there is to be one.
    pub next: Option<u64>,
}

impl RunTable {
    /// Handles an event of the state. `me` is this worker's id.
    pub fn on_event(&self, event: Event, me: u64) {
        match event {
            Event::Assigned(id, owner) if owner == me => self.add(id),
            Event::Assigned(id, _) | Event::Ended(id) => self.stop(id),
            Event::Signal(id, name) => self.signal(id, name),
            Event::Queue => self.queues_changed.notify_one(),
            Event::Trimmed => self.needs_purge.notify_one(),
            Event::Released(object) => self.inner.lock().released.push(object),
            Event::Dropped(_) | Event::Registry => {}
            Event::Reopened => {
                self.request_rescan();
                self.queues_changed.notify_one();
                let events = self.waiters.1.iter().chain(self.arrivals.get().into_iter().flatten());
                events.for_each(|event| _ = event.notify(usize::MAX));
                let inner = &mut *self.inner.lock();
                let waiting = inner.slots.iter().filter(|(_, slot)| !slot.awaited.is_empty());
                waiting
                    .map(|(&id, _)| id)
                    .collect::<Vec<_>>()
                    .into_iter()
                    .for_each(|id| inner.wake(id));
                self.runs_changed.notify_one();
            }
        }
    }

    pub fn add(&self, id: RunId) {
        let inner = &mut *self.inner.lock();
        let is_stopping = |slot: &Slot| slot.cancel.as_ref().is_some_and(Cancel::is_set);
        inner
            .slots
            .entry(id)
            .and_modify(|slot| slot.is_reassigned = is_stopping(slot))
            .or_insert_with(|| {
                let due = now();
                inner.due[0].insert((due, id));
                Slot { due, ..Slot::default() }
            });
        self.runs_changed.notify_one();
    }

    /// Makes a run urgent, if it is this worker's.
    pub fn make_urgent(&self, id: RunId) {
        let inner = &mut *self.inner.lock();
        let Some(slot) = inner.slots.get_mut(&id) else { return };
        slot.is_urgent = true;
        if inner.due[0].remove(&(slot.due, id)) {
            inner.due[1].insert((slot.due, id));
            self.runs_changed.notify_one();
        }
    }

    /// Has a run that is about to be suspended woken by the signals whose names have these hashes.
    pub fn wake_on(&self, id: RunId, mut names: Box<[u64]>) {
        names.sort_unstable();
        self.inner.lock().slots.entry(id).and_modify(|slot| slot.awaited = names);
    }

    /// Wakes whatever waits for a signal whose name has this hash.
    pub fn signal(&self, id: RunId, name: u64) {
        self.arrivals_of(id, name).notify(usize::MAX);
        let inner = &mut *self.inner.lock();
        if inner.slots.get(&id).is_some_and(|slot| slot.awaited.binary_search(&name).is_ok()) {
            inner.wake(id);
            self.runs_changed.notify_one();
        }
    }

    /// Completes when a run is sent such a signal. It may also complete spuriously.
    pub fn listen_for_signal(&self, id: RunId, name: u64) -> EventListener {
        self.arrivals_of(id, name).listen()
    }

    /// Asks for the stored runs to be scanned again.
    pub fn request_rescan(&self) {
        self.inner.lock().is_complete = false;
        self.runs_changed.notify_one();
    }

    /// Whether a scan has been asked for since the last call.
    pub fn take_rescan(&self) -> bool {
        !std::mem::replace(&mut self.inner.lock().is_complete, true)
    }

    /// Checks out the run that has been due for the longest, or returns the time at which the next
    /// one is due. With `only_urgent`, the ordinary runs are left waiting.
    pub fn next(self: &Arc<Self>, only_urgent: bool) -> Result<Checkout, u64> {
        let inner = &mut *self.inner.lock();
        let firsts = [inner.due[0].first().filter(|_| !only_urgent), inner.due[1].first()];
        let &(due, id) = firsts.into_iter().flatten().min().ok_or(u64::MAX)?;
        if due > now() {
            return Err(due);
        }
        inner.dequeue(due, id);
        let slot = inner.slots.entry(id).or_default();
        slot.awaited = Box::default();
        let cancel = slot.cancel.insert(Cancel::default()).clone();
        Ok(Checkout { table: self.clone(), id, cancel, overloads: slot.overloads, next: Some(0) })
    }

    pub fn is_running(&self, id: RunId) -> bool {
        self.inner.lock().slots.get(&id).is_some_and(|slot| slot.cancel.is_some())
    }

    /// Completes when the run or an attempt at it ends. It may also complete spuriously.
    pub fn listen(&self, id: RunId) -> EventListener {
        self.waiters_of(id).listen()
    }

    pub fn take_released(&self) -> Vec<ObjectId> {
        std::mem::take(&mut self.inner.lock().released)
    }

    fn stop(&self, id: RunId) {
        let mut inner = self.inner.lock();
        match inner.slots.get(&id) {
            Some(Slot { cancel: Some(cancel), .. }) => cancel.set(),
            Some(&Slot { due, .. }) => {
                inner.dequeue(due, id);
                inner.slots.remove(&id);
            }
            None => {}
        }
        drop(inner);
        self.waiters_of(id).notify(usize::MAX);
    }

    fn waiters_of(&self, id: RunId) -> &event_listener::Event {
        let (hasher, waiters) = &self.waiters;
        &waiters[usize::from(hasher.hash_one(id).to_le_bytes()[0]) % waiters.len()]
    }

    fn arrivals_of(&self, id: RunId, name: u64) -> &event_listener::Event {
        let new = || (0..SIGNAL_EVENTS).map(|_| event_listener::Event::new()).collect();
        let hash = usize::from_le_bytes(self.waiters.0.hash_one((id, name)).to_le_bytes());
        &self.arrivals.get_or_init(new)[hash % SIGNAL_EVENTS]
    }
}

impl Inner {
    /// Ends a run's suspension.
    fn wake(&mut self, id: RunId) {
        let Some(slot) = self.slots.get_mut(&id) else { return };
        (slot.awaited, slot.is_signalled) = (Box::default(), slot.cancel.is_some());
        let due = &mut self.due[usize::from(slot.is_urgent)];
        if slot.cancel.is_none() && due.remove(&(slot.due, id)) {
            slot.due = slot.due.min(now());
            due.insert((slot.due, id));
        }
    }

    fn dequeue(&mut self, due: u64, id: RunId) {
        self.due.iter_mut().for_each(|list| _ = list.remove(&(due, id)));
    }
}

impl Drop for Checkout {
    fn drop(&mut self) {
        let mut inner = self.table.inner.lock();
        let Slot { is_reassigned, is_urgent, awaited, is_signalled, .. } =
            inner.slots.remove(&self.id).unwrap_or_default();
        let next = self.next.map(|due| if is_signalled { due.min(now()) } else { due });
        if let Some(due) = next.filter(|_| !self.cancel.is_set()).or(is_reassigned.then_some(0)) {
            let slot =
                Slot { due, overloads: self.overloads, is_urgent, awaited, ..Slot::default() };
            inner.slots.insert(self.id, slot);
            inner.due[usize::from(is_urgent)].insert((due, self.id));
            // The runner may be a new one, which does not see this attempt end.
            self.table.runs_changed.notify_one();
        }
        drop(inner);
        self.table.waiters_of(self.id).notify(usize::MAX);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_run_that_is_put_back_wakes_the_runner() {
        let (table, id) =
            (Arc::<RunTable>::default(), dandelion_store::state::new_run_id().unwrap());
        table.add(id);
        let checkout = table.next(false).unwrap();
        let is_woken = || table.runs_changed.notified().now_or_never().is_some();
        assert!(is_woken() && !is_woken());
        drop(checkout);
        assert!(is_woken() && table.next(false).is_ok_and(|it| it.id == id));
    }
}

//! The unfinished runs of this worker, and when each is due.

use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use dandelion_data::ObjectId;
use dandelion_store::state::{Event, RunId, now};
use event_listener::EventListener;
use parking_lot::Mutex;
use tokio::sync::Notify;

use dandelion_data::Cancel;

#[derive(Default)]
pub(crate) struct RunTable {
    lists: Mutex<Lists>,
    /// For the runner, the triggers, and the purge of expired runs.
    pub runs_changed: Notify,
    pub queues_changed: Notify,
    pub has_litter: Notify,
    /// For those who wait for a run. Each run has one of these, and shares it with few that are awaited.
    bells: (RandomState, [event_listener::Event; 32]),
}

#[derive(Default)]
struct Lists {
    cards: HashMap<RunId, Card>,
    /// Those that wait, by time: the ordinary ones, and the urgent ones.
    due: [BTreeSet<(u64, RunId)>; 2],
    released: Vec<ObjectId>,
    /// Whether the runs on disk have been looked through, and no event has been lost since.
    is_complete: bool,
}

#[derive(Default)]
struct Card {
    due: u64,
    /// Set while an attempt is under way.
    cancel: Option<Cancel>,
    tries: Tries,
    /// Whether it has come back to this worker while that attempt was being stopped.
    is_back: bool,
    /// Whether a caller has waited for its result, as for that of a plain run.
    is_urgent: bool,
}

/// How a run's attempts have gone, since the worker started.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tries {
    pub failed: u32,
    pub crowded_out: u32,
}

/// An attempt that is under way. Dropping it puts the run back, unless that has ended.
pub(crate) struct Turn {
    table: Arc<RunTable>,
    pub id: RunId,
    pub cancel: Cancel,
    pub tries: Tries,
    /// When the next attempt is due, if there is to be one.
    pub next: Option<u64>,
}

impl RunTable {
    /// Takes an event of the state, for the worker `me`.
    pub fn hear(&self, event: Event, me: u64) {
        match event {
            Event::Assigned(id, owner) if owner == me => self.add(id),
            Event::Assigned(id, _) | Event::Ended(id) => self.stop(id),
            Event::Queue => self.queues_changed.notify_one(),
            Event::Trimmed => self.has_litter.notify_one(),
            Event::Released(object) => self.lists.lock().released.push(object),
            Event::Dropped(_) | Event::Registry => {}
            Event::Reopened => {
                self.doubt();
                self.queues_changed.notify_one();
                self.bells.1.iter().for_each(|bell| _ = bell.notify(usize::MAX));
            }
        }
    }

    pub fn add(&self, id: RunId) {
        let lists = &mut *self.lists.lock();
        let is_stopping = |card: &Card| card.cancel.as_ref().is_some_and(Cancel::is_set);
        lists.cards.entry(id).and_modify(|card| card.is_back = is_stopping(card)).or_insert_with(
            || {
                let due = now();
                lists.due[0].insert((due, id));
                Card { due, ..Card::default() }
            },
        );
        self.runs_changed.notify_one();
    }

    /// Makes a run urgent, if it is this worker's.
    pub fn hurry(&self, id: RunId) {
        let lists = &mut *self.lists.lock();
        let Some(card) = lists.cards.get_mut(&id) else { return };
        card.is_urgent = true;
        if lists.due[0].remove(&(card.due, id)) {
            lists.due[1].insert((card.due, id));
            self.runs_changed.notify_one();
        }
    }

    /// Has the runs on disk looked through again.
    pub fn doubt(&self) {
        self.lists.lock().is_complete = false;
        self.runs_changed.notify_one();
    }

    /// Whether that is to be done now.
    pub fn take_doubt(&self) -> bool {
        !std::mem::replace(&mut self.lists.lock().is_complete, true)
    }

    /// The run that has been due for the longest, perhaps of the urgent ones; or else when the next one is.
    pub fn next(self: &Arc<Self>, only_urgent: bool) -> Result<Turn, u64> {
        let lists = &mut *self.lists.lock();
        let firsts = [lists.due[0].first().filter(|_| !only_urgent), lists.due[1].first()];
        let &(due, id) = firsts.into_iter().flatten().min().ok_or(u64::MAX)?;
        if due > now() {
            return Err(due);
        }
        lists.unlist(due, id);
        let card = lists.cards.entry(id).or_default();
        let cancel = card.cancel.insert(Cancel::default()).clone();
        Ok(Turn { table: self.clone(), id, cancel, tries: card.tries, next: Some(0) })
    }

    pub fn is_running(&self, id: RunId) -> bool {
        self.lists.lock().cards.get(&id).is_some_and(|card| card.cancel.is_some())
    }

    /// Completes when the run ends, when an attempt at it does, and at other times too.
    pub fn listen(&self, id: RunId) -> EventListener {
        self.bell(id).listen()
    }

    pub fn take_released(&self) -> Vec<ObjectId> {
        std::mem::take(&mut self.lists.lock().released)
    }

    fn stop(&self, id: RunId) {
        let mut lists = self.lists.lock();
        match lists.cards.get(&id) {
            Some(Card { cancel: Some(cancel), .. }) => cancel.set(),
            Some(&Card { due, .. }) => {
                lists.unlist(due, id);
                lists.cards.remove(&id);
            }
            None => {}
        }
        drop(lists);
        self.bell(id).notify(usize::MAX);
    }

    fn bell(&self, id: RunId) -> &event_listener::Event {
        let (hasher, bells) = &self.bells;
        &bells[usize::from(hasher.hash_one(id).to_le_bytes()[0]) % bells.len()]
    }
}

impl Lists {
    fn unlist(&mut self, due: u64, id: RunId) {
        self.due.iter_mut().for_each(|list| _ = list.remove(&(due, id)));
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut lists = self.table.lists.lock();
        let (is_back, is_urgent) =
            lists.cards.get(&self.id).map_or((false, false), |card| (card.is_back, card.is_urgent));
        match self.next.filter(|_| !self.cancel.is_set()).or(is_back.then_some(0)) {
            Some(due) => {
                lists
                    .cards
                    .insert(self.id, Card { due, tries: self.tries, is_urgent, ..Card::default() });
                lists.due[usize::from(is_urgent)].insert((due, self.id));
            }
            None => _ = lists.cards.remove(&self.id),
        }
        drop(lists);
        self.table.bell(self.id).notify(usize::MAX);
    }
}

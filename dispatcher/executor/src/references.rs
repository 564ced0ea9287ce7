//! The object ids that runs in flight hold as text. They are roots for the garbage collector.
//!
//! Text enters a run with its inputs and the results of its I/O, so those are scanned. Each run has
//! a rising number, and an id marks two slots of a fixed table with it, as in a Bloom filter. A
//! collection keeps the objects whose slots were both marked by runs no older than the oldest in
//! flight. So it may keep a few too many until the next time, but never too few.

use std::collections::BTreeSet;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use dandelion_data::{ObjectId, Set};
use dandelion_io_functions::STORE;
use dandelion_store::objects::IdScanner;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// One for each value of two bytes.
const SLOTS: usize = 1 << 16;

/// How much of an item is scanned between two checks of whether it has filled the table.
const CHUNK: usize = 64 << 10;

/// One tenant's table of marks.
#[derive(Default)]
pub struct References {
    /// The last number that a run was given, and those of the runs in flight.
    runs: Mutex<(u64, BTreeSet<u64>)>,
    slots: OnceLock<Box<[AtomicU64]>>,
    /// The last run that was given more ids at once than there are slots. That marks every slot.
    all_slots: AtomicU64,
}

/// The registration of a run in flight that could load an object or pass its id on.
pub(crate) struct RunReferences<'a> {
    references: &'a References,
    number: u64,
}

/// A bit for each slot that some runs have marked.
#[derive(Serialize, Deserialize)]
pub struct Referenced(Vec<u64>);

impl References {
    /// Takes note of a run that begins with these `inputs`.
    pub(crate) fn begin(&self, inputs: &[Set]) -> RunReferences<'_> {
        let run = self.enter();
        run.search(inputs);
        run
    }

    /// Takes note of what the I/O function `name` has given a run, which may be storing the first object.
    pub(crate) fn add<'a>(
        &'a self,
        run: &mut Option<RunReferences<'a>>,
        name: &str,
        outputs: &[Set],
    ) {
        if run.is_none() && name == STORE {
            *run = Some(self.enter());
        }
        run.iter().for_each(|run| run.search(outputs));
    }

    fn enter(&self) -> RunReferences<'_> {
        let (last, in_flight) = &mut *self.runs.lock();
        *last += 1;
        in_flight.insert(*last);
        RunReferences { references: self, number: *last }
    }

    /// The number of the oldest run in flight, or else that of the next.
    pub fn oldest(&self) -> u64 {
        let runs = self.runs.lock();
        runs.1.first().copied().unwrap_or(runs.0 + 1)
    }

    /// What the runs from the number `first` on have been given.
    pub fn since(&self, first: u64) -> Referenced {
        let is_all = self.all_slots.load(SeqCst) >= first;
        let mut bits = vec![if is_all { u64::MAX } else { 0 }; SLOTS / 64];
        for (index, slot) in self.slots.get().into_iter().flatten().enumerate() {
            bits[index / 64] |= u64::from(slot.load(SeqCst) >= first) << (index % 64);
        }
        Referenced(bits)
    }
}

impl RunReferences<'_> {
    /// Takes note of the ids in `sets`, and of the objects that they refer to, whose bytes may hold more.
    fn search(&self, sets: &[Set]) {
        let mut count = 0;
        for item in sets.iter().flatten() {
            item.reference().into_iter().for_each(|it| self.mark(it.object.id()));
            let mut links = IdScanner::default();
            for piece in item.data().chunks(CHUNK) {
                links.find(piece, |id| {
                    self.mark(id);
                    count += 1;
                });
                if count > SLOTS {
                    self.references.all_slots.fetch_max(self.number, SeqCst);
                    return;
                }
            }
        }
    }

    fn mark(&self, id: ObjectId) {
        let slots = self.references.slots.get_or_init(|| (0..SLOTS).map(|_| 0.into()).collect());
        slots_of(id).into_iter().for_each(|slot| _ = slots[slot].fetch_max(self.number, SeqCst));
    }
}

impl Drop for RunReferences<'_> {
    fn drop(&mut self) {
        self.references.runs.lock().1.remove(&self.number);
    }
}

impl Referenced {
    /// Whether those runs may have been given `id`. There are false positives, but no false
    /// negatives.
    pub fn may_have(&self, id: ObjectId) -> bool {
        let is_set =
            |slot: usize| self.0.get(slot / 64).is_none_or(|bits| bits >> (slot % 64) & 1 == 1);
        slots_of(id).into_iter().all(is_set)
    }
}

fn slots_of(id: ObjectId) -> [usize; 2] {
    let pairs = id.as_bytes().as_chunks().0;
    [pairs[0], pairs[1]].map(|pair| u16::from_le_bytes(pair).into())
}

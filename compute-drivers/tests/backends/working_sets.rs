//! The pages that a stored snapshot's first call opens, which later contexts open ahead.

use std::sync::{Arc, Mutex};

use dandelion_abi::PAGE;
use dandelion_compute_drivers::{Function, SnapshotPages, SnapshotStore, file_in_memory};
use dandelion_data::Budget;

use crate::rig::{MIB, Rig};
use crate::script::{Action, Base, PRISTINE, Step, number, program, settings};

crate::on_every_backend!(pages: a_working_set_is_recorded_once_and_changes_no_result);

#[derive(Debug, Default)]
struct Store {
    /// Each that has been stored.
    working_sets: Mutex<Vec<Vec<u8>>>,
}

impl SnapshotStore for Store {
    fn open(&self) -> Option<(SnapshotPages, Vec<u8>)> {
        None
    }

    fn put(&self, pages: &[u8], _: &[u8]) -> Option<SnapshotPages> {
        let permit = Some(Budget::new(0).reservation());
        Some(SnapshotPages { file: file_in_memory(pages).ok()?, permit })
    }

    fn working_set(&self) -> Option<Vec<u8>> {
        self.working_sets.lock().unwrap().last().cloned()
    }

    fn put_working_set(&self, ranges: &[u8]) {
        self.working_sets.lock().unwrap().push(ranges.into());
    }
}

fn a_working_set_is_recorded_once_and_changes_no_result(rig: &mut Rig) {
    let store = Arc::new(Store::default());
    let program: Function = Arc::into_inner(program(rig.build, settings(), &[])).unwrap();
    let program = Arc::new(program.with_snapshot_store(Some(store.clone())));
    let soil = [Step(Action::Soil, vec![(Base::Data, 0), number(2)])];
    let data =
        rig.follow(&program, &[&soil[..], &[Step(Action::Note, vec![(Base::Data, 0)])]].concat());
    let data = data.unwrap()[0];
    let recorded = store.working_set().unwrap();
    let ranges = recorded.as_chunks().0.iter().copied().map(usize::from_le_bytes);
    assert!(Vec::from_iter(ranges).chunks(2).any(|it| (it[0]..it[1]).contains(&data)));

    // The first engine keeps the snapshot in memory.
    let (_first, mut random) = (rig.replace_engine(), fastrand::Rng::with_seed(1));
    let mut forged = || {
        let start = (data + random.usize(..4 * MIB)).saturating_sub(2 * MIB);
        let start = if random.u8(..8) > 0 { start / PAGE * PAGE } else { start };
        [start, [start + random.usize(..64) * PAGE, usize::MAX, 0][random.usize(..3)]]
    };
    for round in 0..8 {
        assert_eq!(store.working_sets.lock().unwrap().len(), round + 1);
        for _ in 0..2 {
            assert_eq!(rig.follow(&program, &[Step(Action::Check, vec![])]).unwrap(), PRISTINE);
            rig.follow(&program, &soil).unwrap();
        }
        rig.follow(&program, &[Step(Action::Store, vec![(Base::Archive, 0), number(1)])])
            .unwrap_err();
        let ranges = (0..3000).flat_map(|_| forged()).flat_map(usize::to_le_bytes);
        store.put_working_set(&Vec::from_iter(ranges));
        rig.replace_engine();
    }
}

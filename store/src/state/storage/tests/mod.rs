//! Model tests: they compare the storage engine with a map in memory.

pub mod damage;
mod disk;
mod legacy;
mod space;

use std::collections::BTreeMap;
use std::fs;

use dandelion_test_support::{Rng, rounds};
use tempfile::TempDir;

use super::node::{Node, NodeRef};
use super::segments::PREFIX;
use super::*;
use crate::state::Order;

pub use super::segments::VISITS;

type Model = BTreeMap<Slice, Slice>;

/// With these limits, a few dozen commits cause checkpoints and compaction.
const SMALL: Limits = Limits {
    dirty: 96 << 10,
    wal: 64 << 10,
    garbage: 256 << 10,
    segment: 32 << 10,
    min_reclaim: 16 << 10,
};

fn new_folder() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    Builder::new(folder.path()).unwrap().finish().unwrap();
    folder
}

/// Opens the engine without its thread, so that checkpoints run only when a test asks.
fn open(folder: &Path) -> Result<Storage> {
    Storage::open_without_thread(folder, SMALL)
}

impl Storage {
    fn check(&self) -> Result<Tree> {
        self.begin_check()?()
    }

    fn checkpoint(&self) -> Result {
        self.shared.checkpointer.lock().checkpoint(&self.shared)
    }

    /// Runs all the work that the checkpointer thread would do while idle.
    fn run_until_idle(&self) {
        while self.shared.checkpointer.lock().step(&self.shared, true, true) {}
    }
}

/// Keys are long, so that few of them fill a leaf.
fn key(number: u32) -> Slice {
    format!("{number:05}{}", "-".repeat(number as usize % 7 * 20)).into()
}

fn noise(random: &mut Rng, length: usize) -> Slice {
    let mut bytes = vec![0; length];
    random.fill(&mut bytes);
    bytes.into()
}

/// Random changes among the first `keys` keys: scattered writes, or the removal of a range.
fn changes(random: &mut Rng, keys: u32) -> Vec<Change> {
    if random.u8(..12) == 0 {
        let first = random.u32(..keys);
        return (first..=first + random.u32(..keys / 4)).map(|it| (key(it), None)).collect();
    }
    let changes = (0..random.usize(1..12)).map(|_| {
        let most = if random.u8(..40) == 0 { 20_000 } else { 1500 };
        let length = random.usize(..most);
        (key(random.u32(..keys)), (random.u8(..5) > 0).then(|| noise(random, length)))
    });
    changes.collect::<BTreeMap<_, _>>().into_iter().collect()
}

fn apply(model: &mut Model, changes: &[Change]) {
    for (key, value) in changes.iter().cloned() {
        match value {
            Some(value) => model.insert(key, value),
            None => model.remove(&key),
        };
    }
}

fn contents(tree: &Tree) -> Result<Model> {
    tree.entries().map(|entry| entry.map_err(|it| it.error)).collect()
}

/// The bytes of every file in and below a folder.
pub fn files_in(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files = |path: PathBuf| match path.is_dir() {
        true => files_in(&path),
        false => [(path.clone(), fs::read(path).unwrap())].into(),
    };
    paths.flat_map(files).collect()
}

/// Asserts that the manifest's live bytes match the nodes of its tree.
fn assert_usage_is_right(folder: &Path) {
    fn count(
        tree: &Tree,
        node_ref: &std::sync::Arc<NodeRef>,
        live: &mut BTreeMap<node::Segment, usize>,
    ) {
        let address = node_ref.address().unwrap();
        *live.entry(address.segment).or_default() += PREFIX + address.length;
        if let Node::Branch(children) = &*tree.segments.load(node_ref).unwrap() {
            children.iter().for_each(|child| count(tree, child, live));
        }
    }
    let (found, mut live) = (Recovery::read(folder).unwrap(), BTreeMap::new());
    let tree = found.tree();
    tree.root.iter().for_each(|root| count(&tree, root, &mut live));
    assert_eq!(
        live,
        found.manifest().segments.iter().map(|(it, usage)| (*it, usage.live)).collect()
    );
}

#[test]
fn fuzz_the_engine_agrees_with_a_map_across_checkpoints_and_restarts() {
    const KEYS: u32 = 1500;
    for mut round in rounds(2) {
        let (folder, mut model) = (new_folder(), Model::new());
        for _ in 0..4 {
            let storage = Storage::open(folder.path(), SMALL).unwrap();
            let (old_tree, old_model) = (storage.tree(), model.clone());
            for _ in 0..120 {
                let changes = changes(&mut round, KEYS);
                storage.commit(&changes, round.u8(..8) == 0).unwrap();
                apply(&mut model, &changes);
                let (tree, [start, end]) =
                    (storage.tree(), [(); 2].map(|()| key(round.u32(..KEYS))));
                assert_eq!(
                    tree.get(&start, |it| Slice::from(it)).unwrap().as_ref(),
                    model.get(&start)
                );
                let (start, end) = (start.clone().min(end.clone()), start.max(end));
                let (order, mut found) =
                    (*round.pick(&[Order::Forward, Order::Backward]), Vec::new());
                let take = |key: &[u8]| {
                    found.push(Slice::from(key));
                    found.len() < 20
                };
                tree.keys(&start[..]..&end[..], order, take).unwrap();
                let expected = model.range(start..end).map(|it| it.0.clone());
                assert_eq!(found, order.apply(expected).take(20).collect::<Vec<_>>());
            }
            assert!(contents(&storage.check().unwrap()).unwrap() == model);
            assert!(contents(&old_tree).unwrap() == old_model, "a reader's version has changed");
            drop(storage);
            assert_usage_is_right(folder.path());
        }
    }
}

#[test]
fn the_files_stay_in_proportion_to_what_is_stored() {
    let (folder, mut model, mut random) = (new_folder(), Model::new(), Rng::with_seed(1));
    let storage = open(folder.path()).unwrap();
    let on_disk = || files_in(folder.path()).values().map(Vec::len).sum::<usize>();
    for _ in 0..600 {
        let changes = changes(&mut random, 400);
        storage.commit(&changes, false).unwrap();
        apply(&mut model, &changes);
        storage.shared.checkpointer.lock().step(&storage.shared, false, false);
        let stored: usize = model.iter().map(|(key, value)| key.len() + value.len()).sum();
        assert!(
            random.u8(..20) > 0 || on_disk() < 3 * stored + (400 << 10),
            "{} for {stored}",
            on_disk()
        );
    }
    let reader = storage.tree();
    storage.commit(&Vec::from_iter(model.keys().map(|key| (key.clone(), None))), false).unwrap();
    storage.run_until_idle();
    assert!(contents(&reader).unwrap() == model);
    drop(reader);
    storage.run_until_idle();
    assert!(on_disk() < 1000, "{:?}", files_in(folder.path()).keys());
}

#[test]
fn a_later_format_is_refused() {
    let folder = new_folder();
    for name in ["version", "manifest", "manifest.copy"] {
        fs::write(folder.path().join(name), "Dandelion state 3\n").unwrap();
    }
    assert!(matches!(open(folder.path()), Err(Error::Format { found: 3, .. })));
}

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use dandelion_data::{LARGE, Object};
use tempfile::TempDir;

use super::*;

const SIZES: [usize; 5] = [0, 100, cache::SMALL + 1, LARGE, 3 * LARGE + 7];

fn open(folder: &TempDir, quota: Option<usize>) -> Objects {
    Objects::open(Some(folder.path()), Arc::new(Space::new(quota)), 1 << 20).unwrap()
}

fn fresh() -> (TempDir, Objects) {
    let folder = tempfile::tempdir().unwrap();
    let objects = open(&folder, None);
    (folder, objects)
}

fn pattern(size: usize) -> Vec<u8> {
    (0..size).map(|at| (at % 251).to_le_bytes()[0]).collect()
}

fn put(objects: &Objects, bytes: impl Into<Vec<u8>>) -> ObjectId {
    objects.put(&[Item::new(bytes.into())]).unwrap()[0].id()
}

fn file(folder: &TempDir, id: ObjectId) -> PathBuf {
    folder.path().join("objects").join(id.to_string())
}

fn names(folder: &TempDir, name: &str) -> usize {
    fs::read_dir(folder.path().join(name)).unwrap().count()
}

fn ids(objects: &Objects) -> Vec<ObjectId> {
    objects.list(None, usize::MAX).unwrap().iter().map(|info| info.id).collect()
}

fn no_roots(_: &mut Roots<'_>) -> Result<(), ObjectError> {
    Ok(())
}

/// Waits long enough for the coarsest file system timestamp to advance.
fn tick() {
    std::thread::sleep(Duration::from_millis(15));
}

#[test]
fn objects_of_every_size_survive_a_restart_with_their_pins() {
    let (folder, objects) = fresh();
    assert!(!folder.path().join("objects").exists());
    let stored = SIZES.map(|size| put(&objects, pattern(size)));
    objects.pin(stored[1], true).unwrap();
    let taken = objects.0.quota.space.data();
    drop(objects);

    let objects = open(&folder, None);
    assert_eq!((objects.0.quota.space.data(), ids(&objects).len()), (taken, SIZES.len()));
    assert!(matches!(objects.delete(stored[1]), Err(ObjectError::Pinned(_))));
    for (id, bytes) in stored.into_iter().zip(SIZES.map(pattern)) {
        let (object, size) = (objects.get(id).unwrap(), bytes.len());
        assert_eq!(id, ObjectId::of(&bytes));
        for range in [0..size, size / 3..size, size / 2..size.min(size / 2 + 9)] {
            let item = object.load(range.clone()).unwrap();
            assert_eq!(item.place().is_some(), range.len() >= LARGE);
            assert!(item.data() == &bytes[range]);
        }
        assert_eq!(object.cached(0..size).is_some(), size <= cache::SMALL);
    }
}

#[test]
fn corruption_is_detected_and_storing_again_repairs_it() {
    let corruptions: [fn(&Path); 3] = [
        |path| File::options().write(true).open(path).unwrap().write_all_at(b"\xff", 99).unwrap(),
        |path| File::options().write(true).open(path).unwrap().set_len(50).unwrap(),
        |path| fs::remove_file(path).unwrap(),
    ];
    let (folder, mut objects) = fresh();
    for (bytes, corrupt) in
        SIZES[1..].iter().flat_map(|&size| corruptions.map(|it| (pattern(size), it)))
    {
        let id = put(&objects, bytes.clone());
        let is_named = |error: &dyn std::error::Error| {
            error.to_string().contains(&format!("the object {id} is damaged"))
        };
        tick();
        corrupt(&file(&folder, id));
        assert!(is_named(&objects.get(id).unwrap().reader(0..1).unwrap_err()));
        assert!(is_named(&objects.verify(id).unwrap_err()));
        // The cache has the correct bytes of a small object until the restart.
        match objects.get(id).unwrap().load(0..bytes.len()) {
            Ok(item) => assert!(bytes.len() <= cache::SMALL && item.data() == &bytes),
            Err(error) => assert!(is_named(&error)),
        }
        drop(objects);
        objects = open(&folder, None);
        assert!(is_named(&objects.get(id).unwrap().load(0..1).unwrap_err()));
        put(&objects, bytes.clone());
        assert!(fs::read(file(&folder, id)).unwrap() == bytes);
    }
}

#[test]
fn a_reader_fails_on_corruption_but_not_on_a_new_hard_link() {
    let (folder, objects) = fresh();
    let path = file(&folder, put(&objects, pattern(300)));
    let mut reader = objects.get(ids(&objects)[0]).unwrap().reader(0..299).unwrap();
    tick();
    fs::hard_link(&path, folder.path().join("backup")).unwrap();
    assert_eq!(reader.read(100).unwrap(), pattern(100));
    tick();
    fs::write(&path, [0; 300]).unwrap();
    assert!(matches!(reader.read(100), Err(ObjectError::Damaged { .. })));
}

#[test]
fn interrupted_changes_are_reconciled_at_the_start() {
    let (folder, objects) = fresh();
    let [kept, half_removed] = ["kept", "half removed"].map(|text| put(&objects, text));
    let mut upload = objects.writer(0).unwrap();
    upload.append(b"abandoned").unwrap();
    drop((upload, objects));
    assert_eq!(names(&folder, "incoming"), 0);

    let half_stored = ObjectId::of(b"half stored");
    fs::write(file(&folder, half_stored), "half stored").unwrap();
    fs::remove_file(file(&folder, half_removed)).unwrap();
    let list = [kept, half_removed, half_stored].map(|id| *id.as_bytes()).concat();
    fs::write(folder.path().join("incoming/change-1"), list).unwrap();
    fs::write(folder.path().join("incoming/object-1"), "half an upl").unwrap();
    assert_eq!(ids(&open(&folder, None)), [kept]);
    assert_eq!((names(&folder, "objects"), names(&folder, "incoming")), (1, 0));

    fs::remove_file(folder.path().join("objects.redb")).unwrap();
    assert_eq!(ids(&open(&folder, None)), [kept]);
}

#[test]
fn a_collection_keeps_what_is_pinned_held_recent_or_linked() {
    let (folder, objects) = fresh();
    let [leaf, held, used, loose] = ["leaf", "held", "used", "loose"].map(|it| put(&objects, it));
    // The id straddles two chunks of the file, and has further digits on both sides.
    let inner = put(&objects, format!("{}{leaf}ff", "0".repeat((256 << 10) - 30)));
    let root = put(&objects, format!("key\t{}\n", inner.to_string().to_uppercase()));
    let orphan = put(&objects, format!("{loose} {leaf}"));
    objects.pin(root, true).unwrap();
    let handle = objects.get(held).unwrap();
    assert!(matches!(objects.delete(held), Err(ObjectError::Held(_))));
    assert_eq!(objects.collect(Duration::from_secs(60), false, no_roots).unwrap().removed, 0);

    let expected = Collected { removed: 3, bytes: 4 + 5 + 129, kept: 4 };
    assert_eq!(objects.collect(Duration::ZERO, true, no_roots).unwrap(), expected);
    let before = SystemTime::now();
    tick();
    objects.get(used).unwrap();
    assert!(objects.info(used).unwrap().used > before);

    let whole = fs::read(file(&folder, root)).unwrap();
    fs::write(file(&folder, root), "").unwrap();
    assert!(matches!(
        objects.collect(Duration::ZERO, false, no_roots),
        Err(ObjectError::Damaged { .. })
    ));
    put(&objects, whole);
    assert_eq!(objects.collect(Duration::ZERO, false, no_roots).unwrap(), expected);
    assert!([used, loose, orphan].iter().all(|&id| objects.get(id).is_err()));
    drop(handle);
    objects.pin(root, false).unwrap();
    assert_eq!(objects.collect(Duration::ZERO, false, no_roots).unwrap().removed, 4);
    assert_eq!((names(&folder, "objects"), objects.0.quota.space.data()), (0, 0));
}

#[test]
fn a_use_keeps_an_old_object_even_across_a_restart() {
    let (folder, objects) = fresh();
    let [used, unused] = ["used", "unused"].map(|text| put(&objects, text));
    let old = Row { size: 0, used: 1, is_pinned: false };
    let rows = [(used, Some(Row { size: 4, ..old })), (unused, Some(Row { size: 6, ..old }))];
    objects
        .inventory()
        .unwrap()
        .commit(&rows, |_, row| crate::state::ObjectChange::Use(row.used))
        .unwrap();
    drop(objects);
    open(&folder, None).get(used).unwrap();
    let objects = open(&folder, None);
    objects.verify(unused).unwrap();
    objects.collect(Duration::from_secs(3600), false, no_roots).unwrap();
    assert_eq!(ids(&objects), [used]);

    // Access times also reach the disk without a restart.
    let recorded = || objects.inventory().unwrap().row(used).unwrap().used;
    let before = recorded();
    tick();
    objects.get(used).unwrap();
    assert_eq!(recorded(), before);
    objects.0.recorded.store(0, Relaxed);
    objects.get(used).unwrap();
    assert!(recorded() > before && objects.get_cached(used).is_some());
}

#[test]
fn a_full_quota_refuses_new_objects_but_allows_a_repair() {
    let folder = tempfile::tempdir().unwrap();
    let objects = open(&folder, Some(10_000));
    let id = put(&objects, pattern(9000));
    assert!(matches!(objects.put(&[Item::new("x")]), Err(ObjectError::Quota { .. })));
    assert!(matches!(objects.writer(10_001), Err(ObjectError::Quota { .. })));
    fs::write(file(&folder, id), "").unwrap();
    let upload = |bytes: &[u8]| {
        let mut writer = objects.writer(0)?;
        writer.append(bytes)?;
        writer.finish(false).map(|object| object.id())
    };
    assert!(matches!(upload(b"x"), Err(ObjectError::Quota { .. })));
    assert_eq!(upload(&pattern(9000)).unwrap(), id);
    objects.verify(id).unwrap();
    assert_eq!((names(&folder, "objects"), names(&folder, "incoming")), (1, 0));
}

#[test]
fn the_cache_is_bounded_and_a_temporary_store_goes_away() {
    let objects = Objects::open(None, Arc::new(Space::new(None)), 10_000).unwrap();
    let items: Vec<_> = (0..100).map(|byte| Item::new(vec![byte; 1000])).collect();
    let handles = objects.put(&items).unwrap();
    assert!(handles.iter().zip(&items).all(|(it, item)| it.load(0..1000).unwrap() == *item));
    let cached = handles.iter().filter_map(|handle| handle.cached(0..1)).count();
    assert!((1..=10).contains(&cached), "{cached}");
    let root = objects.inventory().unwrap().folder.root.clone();
    drop((handles, objects));
    assert!(!root.exists());
}

#[test]
fn what_is_linked_and_pinned_during_collections_is_never_lost() {
    let (_folder, objects) = fresh();
    let leaves: Vec<_> = (0..40).map(|leaf| format!("leaf {leaf}")).collect();
    std::thread::scope(|scope| {
        let builder = scope.spawn(|| {
            for leaf in &leaves {
                // The first copy is garbage, and the second becomes live.
                put(&objects, leaf.clone());
                let held = objects.put(&[Item::new(leaf.clone())]).unwrap();
                let mut parent = objects.writer(0).unwrap();
                parent.append(held[0].id().to_string().as_bytes()).unwrap();
                parent.finish(true).unwrap();
            }
        });
        while !builder.is_finished() {
            objects.collect(Duration::ZERO, false, no_roots).unwrap();
        }
    });
    leaves.iter().for_each(|leaf| objects.verify(ObjectId::of(leaf.as_bytes())).unwrap());
}

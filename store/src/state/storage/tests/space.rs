//! Tests that space is reclaimed despite readers, failures and interruptions.

use dandelion_simulated_disk::small_disk;

use super::*;

fn size_of_files(folder: &Path) -> usize {
    files_in(folder).values().map(Vec::len).sum()
}

fn set_all(storage: &Storage, keys: impl Iterator<Item = u32>, value: Option<&[u8]>) -> Result {
    storage.commit(&Vec::from_iter(keys.map(|it| (key(it), value.map(Into::into)))), false)
}

#[test]
fn a_snapshot_pins_only_the_segments_of_its_epoch() {
    let folder = new_folder();
    let (storage, mut readers) = (open(folder.path()).unwrap(), Vec::new());
    for round in 0..40 {
        set_all(&storage, 0..20, Some(&[round; 1000])).unwrap();
        if round % 20 == 1 {
            readers.push((round, storage.tree()));
        }
        storage.checkpoint().unwrap();
        assert!(size_of_files(folder.path()) < 100_000);
    }
    for (round, tree) in readers {
        assert!(contents(&tree).unwrap().values().eq(&vec![Slice::from([round; 1000]); 20]));
    }
    storage.run_until_idle();
    assert!(size_of_files(folder.path()) < 30_000);
}

#[test]
fn a_segment_is_compacted_after_a_transient_read_failure() {
    let folder = new_folder();
    let storage = open(folder.path()).unwrap();
    set_all(&storage, 0..3, Some(&[1; 9000])).unwrap();
    storage.checkpoint().unwrap();
    let is_leaves = |path: &PathBuf| path.to_string_lossy().contains("/leaves-");
    let path = files_in(folder.path()).into_keys().find(is_leaves).unwrap();
    set_all(&storage, 0..2, None).unwrap();
    storage.checkpoint().unwrap();

    let aside = folder.path().join("aside");
    fs::rename(&path, &aside).and_then(|()| fs::create_dir(&path)).unwrap();
    storage.run_until_idle();
    fs::remove_dir(&path).and_then(|()| fs::rename(&aside, &path)).unwrap();
    storage.run_until_idle();
    assert!(!path.exists());
    assert_eq!(contents(&storage.check().unwrap()).unwrap().len(), 1);
}

#[test]
fn scattered_removals_never_take_more_room_than_a_checkpoint_has() {
    const KEYS: u32 = 6000;
    let Some(disk) = small_disk(8 << 20) else { return };
    Builder::new(disk.path()).unwrap().finish().unwrap();
    let limits = Limits { segment: 128 << 10, dirty: 256 << 10, ..SMALL };
    let storage = Storage::open_without_thread(disk.path(), limits).unwrap();
    for first in (0..KEYS).step_by(200) {
        set_all(&storage, first..first + 200, Some(&[1; 900])).unwrap();
        storage.checkpoint().unwrap();
    }
    fs::write(disk.path().join("other"), vec![1; free_space(disk.path()) - (512 << 10)]).unwrap();

    let scattered = Vec::from_iter((0..KEYS).step_by(8));
    assert!(matches!(set_all(&storage, scattered.iter().copied(), None), Err(Error::NoRoom)));
    assert_eq!(contents(&storage.tree()).unwrap().len(), KEYS as usize);
    for first in 0..75 {
        set_all(&storage, scattered[first..].iter().copied().step_by(75), None).unwrap();
    }
    storage.checkpoint().unwrap();
    assert_eq!(contents(&storage.check().unwrap()).unwrap().len(), KEYS as usize - scattered.len());
    set_all(&storage, 0..KEYS / 2, None).unwrap();
    storage.run_until_idle();
    assert!(free_space(disk.path()) > 2 << 20);
}

#[test]
fn a_migration_reclaims_the_space_of_an_interrupted_one() {
    let Some(disk) = small_disk(4 << 20) else { return };
    let (old, models) = super::legacy::sample(&mut Rng::with_seed(1));
    for (path, bytes) in files_in(old.path()) {
        let path = disk.path().join(path.strip_prefix(old.path()).unwrap());
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, bytes)).unwrap();
    }
    fs::write(disk.path().join("leaves-1"), vec![1; free_space(disk.path())]).unwrap();
    assert!(contents(&open(disk.path()).unwrap().tree()).unwrap() == *models.last().unwrap());
}

#[test]
fn only_segments_that_are_newer_than_the_manifest_are_leftovers() {
    let folder = new_folder();
    let storage = open(folder.path()).unwrap();
    set_all(&storage, 0..20, Some(&[1; 1000])).unwrap();
    storage.checkpoint().unwrap();
    let before = files_in(folder.path());
    fs::write(folder.path().join("leaves-99"), "partial").unwrap();
    remove_leftovers(folder.path()).unwrap();
    assert!(files_in(folder.path()) == before);
}

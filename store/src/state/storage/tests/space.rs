//! Tests that space is reclaimed despite readers, failures and interruptions.

use dandelion_simulated_disk::small_disk;
use dandelion_test_support::effort;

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
        // An epoch's snapshots may read the checkpoint before it and the one after it.
        assert!(size_of_files(folder.path()) < (1 + 2 * readers.len()) * 23_000);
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

const KEYS: u32 = 6000;

/// Fills `disk` with [`KEYS`] entries, and with another file that leaves `room` bytes free.
fn fill(disk: &Path, limits: Limits, room: usize) -> Storage {
    Builder::new(disk).unwrap().finish().unwrap();
    let limits = Limits { segment: 128 << 10, dirty: 256 << 10, ..limits };
    let storage = Storage::open_without_thread(disk, limits).unwrap();
    for first in (0..KEYS).step_by(200) {
        set_all(&storage, first..first + 200, Some(&[1; 900])).unwrap();
        storage.checkpoint().unwrap();
    }
    storage.run_until_idle();
    fs::write(disk.join("other"), vec![1; free_space(disk) - room]).unwrap();
    assert!(storage.is_full());
    storage
}

#[test]
fn scattered_removals_never_take_more_room_than_a_checkpoint_has() {
    let Some(disk) = small_disk(8 << 20) else { return };
    let storage = fill(disk.path(), SMALL, 512 << 10);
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
fn small_removals_leave_compaction_its_room() {
    let Some(disk) = small_disk(8 << 20) else { return };
    let storage = fill(disk.path(), Limits { min_reclaim: 128 << 10, ..SMALL }, 512 << 10);
    let (mut random, mut keys) = (Rng::with_seed(1), Vec::from_iter(0..KEYS));
    random.shuffle(&mut keys);
    let count = keys.len().min(300 * effort() as usize);
    for &number in &keys[..count] {
        assert!(storage.is_full());
        storage.commit(&[(key(number), None)], random.bool()).unwrap();
        if random.u8(..8) == 0 {
            storage.checkpoint().unwrap();
        }
        assert!(free_space(disk.path()) > 128 << 10);
    }
    assert_eq!(contents(&storage.check().unwrap()).unwrap().len(), keys.len() - count);
}

#[test]
fn a_small_removal_may_use_the_last_room_if_nothing_can_be_compacted() {
    let Some(disk) = small_disk(8 << 20) else { return };
    let storage = fill(disk.path(), Limits { min_reclaim: 128 << 10, ..SMALL }, 128 << 10);
    storage.commit(&[(key(0), None)], true).unwrap();
    storage.checkpoint().unwrap();
    set_all(&storage, 1..400, None).unwrap();
    storage.run_until_idle();
    assert!(free_space(disk.path()) > 300 << 10);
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

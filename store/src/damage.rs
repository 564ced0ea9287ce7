//! Corruption tests: they damage each file of a data folder, other than the shared state's, and
//! then open the folder.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use dandelion_data::{Item, Object, ObjectId};
use dandelion_test_support::{Round, Tally, rounds};

use crate::objects::{Listing, ObjectError, Objects};
use crate::{OfflineStore, Space, Store, StoreError};

/// The bytes of each file, by its path in the folder.
type Image = BTreeMap<PathBuf, Vec<u8>>;

const CODE: [&[u8]; 2] = [b"a binary", b"price=1000"];

/// The size of redb's header, with its two commit slots.
const HEADER: usize = 320;

/// One record spans several pages, and the others are enough for a tree with inner nodes.
fn records() -> Vec<(String, Vec<u8>)> {
    let record =
        |number: usize| format!("price=1000 {number} ").repeat(if number == 7 { 900 } else { 9 });
    (0..40).map(|number| (format!("name{number:02}"), record(number).into())).collect()
}

/// The bytes of each object, and whether it is pinned.
fn objects() -> Vec<(Vec<u8>, bool)> {
    vec![(b"loose".into(), false), (vec![7; 70_000], true), (b"pinned last".into(), true)]
}

fn open_objects(folder: &Path) -> Result<Objects, StoreError> {
    Objects::open(Some(folder), Arc::new(Space::new(None)), 0)
}

/// Fills a folder so that a rollback of either database's last commit would be noticed.
fn fill(folder: &Path) -> (Store, Objects) {
    let (mut store, stored) = (Store::open(folder).unwrap(), open_objects(folder).unwrap());
    CODE.iter().for_each(|code| drop(store.code.put(blake3::hash(code), code).unwrap()));
    for some in records().chunks(13) {
        let changes: Vec<_> = some.iter().map(|(name, it)| (&**name, Some(it.clone()))).collect();
        store.records.commit(&changes).unwrap();
    }
    for (bytes, is_pinned) in objects() {
        let id = stored.put(&[Item::new(bytes)]).unwrap()[0].id();
        is_pinned.then(|| stored.pin(id, true).unwrap());
    }
    (store, stored)
}

fn image_of(folder: &Path) -> Image {
    let (mut image, mut folders) = (Image::new(), vec![folder.to_owned()]);
    while let Some(next) = folders.pop() {
        for path in fs::read_dir(next).unwrap().map(|entry| entry.unwrap().path()) {
            match path.is_dir() {
                true => folders.push(path),
                false => {
                    _ = image
                        .insert(path.strip_prefix(folder).unwrap().into(), fs::read(&path).unwrap())
                }
            }
        }
    }
    image
}

/// The folder after a kill, and after a clean shutdown.
fn images() -> [Image; 2] {
    let folder = tempfile::tempdir().unwrap();
    let open = fill(folder.path());
    let killed = image_of(folder.path());
    drop(open);
    [killed, image_of(folder.path())]
}

/// Flips a bit, zeroes a range, truncates the file, empties it or deletes it. Most of a database is
/// zeros, so the damage is aimed at its header or at a non-zero byte.
fn corrupt(round: &mut Round, bytes: &[u8]) -> Option<Vec<u8>> {
    let mut bytes = bytes.to_vec();
    let used =
        (0..1000).map(|_| round.usize(..bytes.len().max(1))).find(|&at| bytes.get(at) != Some(&0));
    let at =
        used.filter(|_| round.u8(..4) > 0).unwrap_or(round.usize(..bytes.len().clamp(1, HEADER)));
    match round.u8(..20) {
        0 => return None,
        _ if bytes.is_empty() => bytes.push(1),
        1 => bytes.clear(),
        2..5 => bytes.truncate(at / *round.pick(&[1, 4096]) * *round.pick(&[1, 4096])),
        5..10 => {
            let size = *round.pick(&[8, 128, 512, 4096]);
            bytes.iter_mut().skip(at / size * size).take(size).for_each(|byte| *byte = 0);
        }
        _ => bytes[at] ^= 1 << round.u8(..8),
    }
    Some(bytes)
}

/// Writes out `image` with one file replaced by `changed`, and returns whether everything could be
/// read.
fn open_with_damage(image: &Image, name: &Path, changed: Option<Vec<u8>>) -> bool {
    let (folder, mut image) = (tempfile::tempdir().unwrap(), image.clone());
    let root = folder.path();
    for path in image.keys() {
        fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
    }
    match changed {
        Some(bytes) => image.insert(name.into(), bytes),
        None => image.remove(name),
    };
    image.iter().for_each(|(path, bytes)| fs::write(root.join(path), bytes).unwrap());

    let is_sound = inspect(root);
    assert!(image_of(root) == image, "a check has written to the folder");
    let mut store = match Store::open(root) {
        Err(StoreError::Damaged { path, .. }) => {
            assert!(path == root.join(name) && !is_sound);
            assert!(image_of(root) == image, "a folder that was refused has been written to");
            return false;
        }
        store => store.unwrap(),
    };
    let is_whole = read_all(&mut store, &open_objects(root).unwrap(), name);
    let kept = fs::read(root.join("objects.redb.damaged-1")).ok();
    assert!(kept.is_none() || kept.as_ref() == image.get(name) && !is_sound);
    assert!(is_whole || !is_sound, "a check has missed the damage");
    is_whole
}

/// Whether an offline check finds no damage.
fn inspect(root: &Path) -> bool {
    let mut store = OfflineStore::open(root).unwrap();
    let (listing, damage) = Listing::inspect(root).unwrap();
    store.records().is_ok_and(|all| all == records())
        && CODE.iter().all(|code| store.code.get(blake3::hash(code)).verify().is_ok())
        && damage.is_none()
        && listing.objects.iter().all(|object| listing.verify(object).is_ok())
}

/// Reads everything. Every successful read must be correct, and only reads from the file `name` may
/// fail.
fn read_all(store: &mut Store, stored: &Objects, name: &Path) -> bool {
    let mut is_whole = true;
    let mut may_fail = |what: &str| {
        assert!(name.ends_with(what), "{what} fails after damage to {}", name.display());
        is_whole = false;
    };
    match store.records.all() {
        Ok(all) => assert!(all == records()),
        Err(StoreError::Damaged { .. }) => may_fail("registry.redb"),
        Err(error) => panic!("{error}"),
    }
    for code in CODE {
        let file = store.code.get(blake3::hash(code));
        match (file.read(), file.open().and_then(std::io::read_to_string)) {
            (Ok(read), Ok(opened)) => assert!(read == code && opened.as_bytes() == code),
            (Err(_), Err(_)) => may_fail(&file.hash().to_string()),
            other => panic!("{other:?}"),
        }
    }
    assert_eq!(stored.list(None, 99).unwrap().len(), objects().len());
    for (bytes, is_pinned) in objects() {
        let id = ObjectId::of(&bytes);
        assert_eq!(stored.info(id).unwrap().is_pinned, is_pinned);
        match stored.get(id).unwrap().reader(0..usize::MAX).and_then(|mut it| it.read(usize::MAX)) {
            Ok(read) => assert!(read == bytes),
            Err(ObjectError::Damaged { .. }) => may_fail(&id.to_string()),
            Err(error) => panic!("{error}"),
        }
    }
    is_whole
}

#[test]
fn fuzz_damage_to_any_file_is_harmless_repaired_or_refused() {
    let (images, mut tally) = (images(), Tally::default());
    for mut round in rounds(150) {
        let image = round.pick(&images);
        let names: Vec<_> = image.keys().map(|name| &**name).collect();
        let any = *round.pick(&names);
        let name = *round.pick(&[any, "registry.redb".as_ref(), "objects.redb".as_ref()]);
        tally.count(open_with_damage(image, name, corrupt(&mut round, &image[name])));
    }
    tally.assert_both_sides();
}

#[test]
fn a_database_never_falls_back_to_an_earlier_commit_and_is_never_taken_for_new() {
    for image in images() {
        for name in ["registry.redb", "objects.redb"].map(Path::new) {
            // These bits select the current commit slot, and the last two lie inside the slots.
            for (at, bit) in [(9, 0), (9, 1), (9, 2), (9, 3), (80, 0), (208, 0)] {
                let mut bytes = image[name].clone();
                bytes[at] ^= 1 << bit;
                open_with_damage(&image, name, Some(bytes));
            }
            for lost in [None, Some(Vec::new())] {
                assert_eq!(open_with_damage(&image, name, lost), name == "objects.redb");
            }
        }
    }
}

#[test]
fn fuzz_damage_under_a_running_worker_is_neither_served_nor_committed() {
    for mut round in rounds(20) {
        let folder = tempfile::tempdir().unwrap();
        let (mut store, stored) = fill(folder.path());
        let name = Path::new(round.pick(&["registry.redb", "objects.redb"]));
        let path = folder.path().join(name);
        match corrupt(&mut round, &fs::read(&path).unwrap()) {
            Some(bytes) => fs::write(&path, bytes).unwrap(),
            None => fs::remove_file(&path).unwrap(),
        }
        for (name, record) in records().into_iter().step_by(9) {
            let written = store.records.commit(&[(&name, Some(record))]);
            assert!(matches!(written, Ok(()) | Err(StoreError::Damaged { .. })), "{written:?}");
        }
        stored.pin(ObjectId::of(b"loose"), false).unwrap();
        read_all(&mut store, &stored, name);
        drop((store, stored));
        match Store::open(folder.path()) {
            Err(StoreError::Damaged { path: found, .. }) => assert_eq!(found, path),
            store => _ = read_all(&mut store.unwrap(), &open_objects(folder.path()).unwrap(), name),
        }
    }
}

#[test]
fn with_no_record_of_the_pins_every_object_gets_one() {
    let folder = tempfile::tempdir().unwrap();
    drop(fill(folder.path()));
    fs::remove_dir_all(folder.path().join("pins")).unwrap();
    fs::remove_file(folder.path().join("objects.redb")).unwrap();
    let listed = open_objects(folder.path()).unwrap().list(None, 99).unwrap();
    assert_eq!(listed.iter().filter(|object| object.is_pinned).count(), objects().len());
}

#[test]
fn a_salvage_keeps_a_damaged_registry_with_its_code() {
    let folder = tempfile::tempdir().unwrap();
    drop(fill(folder.path()));
    assert_eq!(Store::salvage(folder.path()).unwrap(), None);
    fs::write(folder.path().join("registry.redb"), "damaged").unwrap();
    let kept = Store::salvage(folder.path()).unwrap().unwrap();
    let mut store = Store::open(folder.path()).unwrap();
    assert_eq!(store.records.all().unwrap(), []);
    store.sweep();
    let mut kept: Vec<_> = image_of(&kept).into_values().collect();
    kept.sort();
    assert_eq!(kept, [CODE[0], b"damaged", CODE[1]]);
}

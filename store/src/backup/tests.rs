use std::fs;
use std::sync::Arc;

use dandelion_data::{Item, Object};
use dandelion_fuzz::rounds;

use super::*;
use crate::Store;
use crate::objects::{Objects, Space};

fn open_objects(folder: Option<&std::path::Path>) -> Objects {
    Objects::open(folder, Arc::new(Space::new(None)), 0).unwrap()
}

/// It has several chunks.
fn object() -> Vec<u8> {
    (0..2 * CHUNK + 9).map(|at| (at % 251).to_le_bytes()[0]).collect()
}

fn write(tenants: &[Option<&str>], code: &[u8]) -> Vec<u8> {
    let (objects, mut bytes) = (open_objects(None), Vec::new());
    let info = objects.pin(objects.put(&[Item::new(object())]).unwrap()[0].id(), true).unwrap();
    let mut writer = Writer::new(&mut bytes).unwrap();
    for &tenant in tenants {
        writer.tenant(tenant).unwrap();
        writer.record("name", b"record").unwrap();
        writer.code(blake3::hash(b"code"), 4).and_then(|()| writer.bytes(code)).unwrap();
        writer.object(&info).and_then(|()| writer.bytes(&object())).unwrap();
    }
    writer.finish().unwrap();
    bytes
}

#[test]
fn a_backup_is_restored_whole_and_only_into_an_empty_folder() {
    let (bytes, folder) = (write(&[None, Some("acme")], b"code"), tempfile::tempdir().unwrap());
    let root = folder.path().join("new/data");
    assert_eq!(restore(&bytes[..], &root).unwrap(), check(&bytes[..]).unwrap());
    assert!(matches!(restore(&bytes[..], &root), Err(BackupError::Occupied(_))));
    for root in [root.join("tenants/acme"), root] {
        let (mut store, objects) = (Store::open(&root).unwrap(), open_objects(Some(&root)));
        assert_eq!(store.records.all().unwrap(), [("name".into(), b"record".into())]);
        assert_eq!(store.code.get(blake3::hash(b"code")).read().unwrap(), b"code");
        let id = ObjectId::of(&object());
        assert!(objects.info(id).unwrap().is_pinned && objects.verify(id).is_ok());
    }
}

#[test]
fn fuzz_no_changed_backup_is_restored() {
    let (bytes, folder) = (write(&[None], b"code"), tempfile::tempdir().unwrap());
    let chunk = 5 + CHUNK + 32;
    let swapped = [
        &bytes[..19],
        &bytes[19 + chunk..][..chunk],
        &bytes[19..][..chunk],
        &bytes[19 + 2 * chunk..],
    ];
    let special = [
        swapped.concat(),
        bytes[..bytes.len() - 37].into(),
        [&bytes[..], b"\n"].concat(),
        write(&[None], b"cod3"),
        write(&[Some("../outside")], b"code"),
        write(&[None, None], b"code"),
    ];
    let random = rounds(40).map(|mut round| round.mutant(&bytes));
    for changed in random.chain(special).filter(|changed| *changed != bytes) {
        assert!(check(&changed[..]).is_err());
        let error = restore(&changed[..], &folder.path().join("data")).unwrap_err();
        assert!(!matches!(error, BackupError::Store(_) | BackupError::Unreadable(_)), "{error}");
        let left = fs::read_dir(folder.path().join("data")).into_iter().flatten();
        assert_eq!(left.count(), 0);
    }
}

#[test]
fn a_newer_format_a_failed_backup_and_half_a_restore_are_named() {
    assert!(matches!(check(&b"Dandelion backup 2\n"[..]), Err(BackupError::Format)));
    assert!(matches!(check(&b"hello"[..]), Err(BackupError::Foreign)));
    let mut bytes = Vec::new();
    Writer::new(&mut bytes).unwrap().fail("the reason").unwrap();
    assert!(
        matches!(check(&bytes[..]), Err(BackupError::GivenUp(reason)) if reason == "the reason")
    );

    let folder = tempfile::tempdir().unwrap();
    fs::create_dir_all(folder.path().join("restoring/code")).unwrap();
    assert!(matches!(Store::open(folder.path()), Err(StoreError::HalfRestored(_))));
    restore(&write(&[None], b"code")[..], folder.path()).unwrap();
    Store::open(folder.path()).unwrap();
}

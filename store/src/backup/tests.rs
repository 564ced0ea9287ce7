use std::fs;
use std::sync::Arc;

use dandelion_data::{Item, Object};
use dandelion_test_support::rounds;

use super::*;
use crate::objects::Objects;
use crate::{Space, Store};

fn open_objects(folder: Option<&std::path::Path>) -> Objects {
    Objects::open(folder, Arc::new(Space::new(None)), 0).unwrap()
}

/// An object that spans several chunks.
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
    assert!(matches!(restore(&bytes[..], &root), Err(BackupError::NotEmpty(_))));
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
fn a_newer_format_an_aborted_backup_and_an_interrupted_restore_have_their_own_errors() {
    assert!(matches!(check(&b"Dandelion backup 2\n"[..]), Err(BackupError::Format)));
    assert!(matches!(check(&b"hello"[..]), Err(BackupError::NotABackup)));
    let mut bytes = Vec::new();
    Writer::new(&mut bytes).unwrap().fail("the reason").unwrap();
    assert!(
        matches!(check(&bytes[..]), Err(BackupError::Aborted(reason)) if reason == "the reason")
    );

    let folder = tempfile::tempdir().unwrap();
    fs::create_dir_all(folder.path().join("restoring/code")).unwrap();
    assert!(matches!(Store::open(folder.path()), Err(StoreError::HalfRestored(_))));
    restore(&write(&[None], b"code")[..], folder.path()).unwrap();
    Store::open(folder.path()).unwrap();
}

/// Backups of this format exist, so these bytes must never be edited to suit the code.
#[test]
fn format_1_is_written_and_read_as_it_always_was() {
    let (hash, mut written) = (blake3::hash(b"x"), Vec::new());
    let id = ObjectId::from_bytes(hash.into());
    let used = std::time::UNIX_EPOCH + std::time::Duration::from_millis(300);
    let mut writer = Writer::new(&mut written).unwrap();
    writer.tenant(Some("t")).and_then(|()| writer.record("n", b"r")).unwrap();
    writer.code(hash, 1).and_then(|()| writer.bytes(b"x")).unwrap();
    writer.object(&ObjectInfo { id, size: 1, is_pinned: true, used }).unwrap();
    writer.bytes(b"x").and_then(|()| writer.state("k".into(), "v".into())).unwrap();
    writer.finish().unwrap();

    let entries: [&[u8]; 5] = [
        b"\x04\0\0\0\0\x01\x01t\x05\0\0\0\x01\x01n\x01r\x22\0\0\0\x02",
        hash.as_bytes(),
        b"\x01x\x25\0\0\0\x03",
        hash.as_bytes(),
        b"\x01\xac\x02\x01x\x05\0\0\0\x04\x01k\x01v",
    ];
    let mut expected = [&b"Dandelion backup 1\nD\x6b\0\0\0"[..], &entries.concat()].concat();
    expected.extend(blake3::hash(&expected).as_bytes());
    expected.extend(b"E\0\0\0\0");
    expected.extend(blake3::hash(&expected).as_bytes());
    assert_eq!(written, expected);
    let counts = Counts { tenant: Some("t".into()), names: 1, files: 1, objects: 1, entries: 1 };
    assert_eq!(check(&expected[..]).unwrap(), [counts]);
}

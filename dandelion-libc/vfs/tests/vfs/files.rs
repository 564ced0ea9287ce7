//! What the comparison with Linux leaves out, because it depends on the file system or the user.

use dandelion_vfs::flags::*;
use dandelion_vfs::{Descriptors, Errno, NodeId, SetTime, Source, Whence};

use crate::support::*;

#[test]
fn a_listing_survives_removal_and_leaves_out_later_arrivals() {
    let vfs = &mut empty();
    ["a", "b", "c", "d"].iter().for_each(|name| put(vfs, &format!("/tmp/{name}"), "").unwrap());
    let (mut folder, mut seen) = (vfs.open(ROOT, b"/tmp", O_RDONLY, 0).unwrap(), Vec::new());
    while let Some((name, _)) = next_entry(vfs, &mut folder) {
        if name == "a" {
            vfs.unlink(NodeId::TMP, b"b").unwrap();
        }
        if !name.starts_with('.') {
            rename(vfs, &format!("/tmp/{name}"), &format!("/tmp/{name}2")).unwrap();
        }
        seen.push(name);
    }
    assert_eq!(seen, [".", "..", "a", "c", "d"]);
    vfs.seek(&mut folder, 0, Whence::Start).unwrap();
    assert_eq!(std::iter::from_fn(|| next_entry(vfs, &mut folder)).last().unwrap().0, "d2");
}

#[test]
fn a_folder_counts_its_subfolders_and_knows_its_path() {
    let vfs = &mut empty();
    vfs.make_folder(ROOT, b"/tmp/a", 0o777).unwrap();
    let inner = vfs.make_folder(ROOT, b"/tmp/a/b", 0o777).unwrap();
    vfs.set_working_folder(inner).unwrap();
    assert_eq!(lstat(vfs, "/tmp/a").unwrap().links, 3);
    rename(vfs, "/tmp/a/b", "/dev/shm/c").unwrap();
    assert_eq!(["/tmp/a", "/dev/shm"].map(|path| lstat(vfs, path).unwrap().links), [2, 3]);
    assert_eq!(vfs.path_of(vfs.working_folder()).unwrap(), b"/dev/shm/c");
    vfs.remove_folder(ROOT, b"/dev/shm/c").unwrap();
    assert_eq!(
        (vfs.stat(inner).unwrap().links, errno(vfs.path_of(inner))),
        (0, Some(Errno::ENOENT))
    );
    assert_eq!(errno(vfs.make_folder(inner, b"x", 0o777)), Some(Errno::ENOENT));
    assert_eq!(errno(rename(vfs, "/out", "/tmp/out")), Some(Errno::EBUSY));
}

#[test]
fn the_owner_s_permissions_are_enforced() {
    let vfs = &mut empty();
    assert_eq!(vfs.set_umask(0o277), 0o022);
    put(vfs, "/tmp/a", "x").unwrap();
    assert_eq!(lstat(vfs, "/tmp/a").unwrap().mode, S_IFREG | 0o400);
    assert_eq!(errno(put(vfs, "/tmp/a", "y")), Some(Errno::EACCES));
    vfs.set_permissions(NodeId::TMP, 0o500).unwrap();
    assert_eq!(errno(vfs.unlink(ROOT, b"/tmp/a")), Some(Errno::EACCES));
    assert_eq!(get(vfs, "/tmp/a").unwrap(), "x");
    vfs.set_permissions(NodeId::TMP, 0o600).unwrap();
    assert_eq!(errno(get(vfs, "/tmp/a")), Some(Errno::EACCES));
}

#[test]
fn times_follow_changes_and_can_be_set() {
    let vfs = &mut empty();
    let times =
        |vfs: &mut _, path| lstat(vfs, path).map(|it| [it.accessed, it.modified, it.changed]);
    assert!(!lstat(vfs, "/tmp").unwrap().shows_now);
    vfs.host.now = 1;
    let mut file = vfs.open(ROOT, b"/tmp/a", O_WRONLY | O_CREAT, 0o666).unwrap();
    vfs.host.now = 2;
    vfs.write(&mut file, b"x").unwrap();
    assert_eq!((times(vfs, "/tmp/a").unwrap(), times(vfs, "/tmp").unwrap()[1]), ([1, 2, 2], 1));
    vfs.host.now = 3;
    vfs.set_times(file.node, SetTime::To(-5), SetTime::Keep).unwrap();
    assert_eq!(times(vfs, "/tmp/a").unwrap(), [-5, 2, 3]);
    assert!(lstat(vfs, "/tmp").unwrap().shows_now);
}

#[test]
fn a_file_without_a_name_lives_while_it_is_held() {
    let vfs = &mut empty();
    let mut file = vfs.open(ROOT, b"/tmp", O_TMPFILE | O_RDWR, 0o600).unwrap();
    vfs.write(&mut file, b"x").unwrap();
    vfs.link(file.node, ROOT, b"/tmp/a").unwrap();
    assert_eq!(get(vfs, "/tmp/a").unwrap(), "x");

    let (used, mut file) = (vfs.host.used, vfs.open_anonymous().unwrap());
    vfs.allocate(&file, 1, 2, false).unwrap();
    vfs.allocate(&file, 0, 100, true).unwrap();
    assert_eq!([Whence::Data, Whence::Hole].map(|it| vfs.seek(&mut file, 1, it)), [Ok(1), Ok(3)]);
    assert_eq!(errno(vfs.seek(&mut file, 3, Whence::Data)), Some(Errno::ENXIO));
    assert_eq!(errno(vfs.link(file.node, ROOT, b"/tmp/b")), Some(Errno::ENOENT));
    vfs.hold(file.node);
    vfs.close(file);
    assert_eq!(vfs.source(file.node), Ok(Source::Memory(&[0; 3])));
    assert!(!vfs.release(file.node));
    assert_eq!(vfs.host.used, used);
}

#[test]
fn the_largest_offsets_are_refused() {
    let vfs = &mut empty();
    let mut file = vfs.open_anonymous().unwrap();
    assert_eq!(errno(vfs.write_at(&file, u64::MAX, b"xy")), Some(Errno::ENOSPC));
    assert_eq!(errno(vfs.allocate(&file, u64::MAX, u64::MAX, false)), Some(Errno::ENOSPC));
    assert_eq!(vfs.read_at(&file, u64::MAX, &mut [0; 2]), Ok(0));
    vfs.seek(&mut file, i64::MAX, Whence::Start).unwrap();
    assert_eq!(errno(vfs.seek(&mut file, 1, Whence::Current)), Some(Errno::EINVAL));
    // The meter allows it, and the allocator refuses.
    vfs.host.limit = Some(usize::MAX);
    let used = vfs.host.used;
    assert_eq!((errno(vfs.truncate(&file, 1 << 62)), vfs.host.used), (Some(Errno::ENOSPC), used));
    let mut folder = vfs.open(ROOT, b"/", O_RDONLY, 0).unwrap();
    folder.position = u64::MAX;
    assert_eq!(next_entry(vfs, &mut folder), None);
}

#[test]
fn devices_behave_as_on_linux() {
    let vfs = &mut empty();
    assert_eq!(errno(put(vfs, "/dev/full", "x")), Some(Errno::ENOSPC));
    put(vfs, "/dev/null", "x").unwrap();
    let read = ["null", "zero", "urandom"].map(|name| get(vfs, &format!("/dev/{name}")).unwrap());
    assert_eq!(read, ["", "\0", "r"].map(|it| it.repeat(4096)));
    assert_eq!(errno(put(vfs, "/dev/new", "")), Some(Errno::EROFS));
}

#[test]
fn a_descriptor_gets_the_lowest_free_number() {
    let mut table = Descriptors::new(4);
    assert_eq!(["a", "b"].map(|it| table.insert(it, false)), [Ok(0), Ok(1)]);
    assert_eq!((table.reserve(3), table.insert_at(3, "d", true)), (Ok(3), Ok(None)));
    assert_eq!(table.insert_at(4, "e", true), Err(Errno::EBADF));
    assert_eq!((table.remove(0), table.remove(0)), (Ok("a"), Err(Errno::EBADF)));
    assert_eq!(["f"; 3].map(|it| table.insert(it, false)), [Ok(0), Ok(2), Err(Errno::EMFILE)]);
    assert_eq!(
        (table.closes_on_exec(3), table.insert_at(3, "g", false)),
        (Ok(true), Ok(Some("d")))
    );
    table.set_limit(5);
    assert_eq!(table.insert("h", false), Ok(4));
}

//! Archives as layers, and what the host provides beside them.

use dandelion_abi::archive::{BINARY, FILE, FOLDER, LINK};
use dandelion_vfs::flags::*;
use dandelion_vfs::{Errno, NodeId, OpenFile, Provided, Source, Vfs, binary_path};

use crate::support::*;

fn layered<const IS_CONFINED: bool>() -> Vfs<Mock<IS_CONFINED>> {
    let old = ["etc/passwd", "usr/a", "usr/b", "usr/gone/x", "usr/lib", "tmp/x", "in", "app/old"];
    let new = [
        ("usr/a", FILE, "new"),
        ("usr/gone", FILE, ""),
        ("usr/lib", FOLDER, ""),
        ("usr/lib.txt", FILE, ""),
        ("usr/lib/c", FILE, "c"),
        ("usr/empty", FOLDER, ""),
        ("usr/bin/f", BINARY, ""),
        ("lib", LINK, "usr/lib"),
        ("app/absolute", LINK, "/usr/a"),
        ("app/relative", LINK, "../usr/a"),
    ];
    let archives = vec![archive(1, &old.map(|path| (path, FILE, "old"))), archive(2, &new)];
    Vfs::new(Mock { archives, ..Mock::default() })
}

#[test]
fn a_later_layer_wins_and_folders_merge() {
    let vfs = &mut layered::<false>();
    for (path, text) in [("/usr/a", "new"), ("/usr/b", "old"), ("/lib/c", "c"), ("/app/old", "old")]
    {
        assert_eq!(get(vfs, path).unwrap(), text);
    }
    assert_eq!(errno(get(vfs, "/usr/gone/x")), Some(Errno::ENOTDIR));
    assert_eq!(names(vfs, "/usr"), ["a", "bin", "empty", "gone", "lib", "lib.txt", "b"]);
    assert_eq!(names(vfs, "/"), ["lib", "usr", "etc", "app", "in", "out", "tmp", "dev"]);
    assert_eq!(names(vfs, "/tmp"), ["x"]);

    let mut usr = vfs.open(ROOT, b"/usr", O_RDONLY, 0).unwrap();
    while let Some((name, number)) = next_entry(vfs, &mut usr) {
        assert_eq!(lstat(vfs, &format!("/usr/{name}")).unwrap().number, number);
    }
}

#[test]
fn archived_files_are_read_only_and_their_folders_take_new_ones() {
    let vfs = &mut layered::<false>();
    assert_eq!(errno(put(vfs, "/usr/a", "")), Some(Errno::EROFS));
    assert_eq!(errno(vfs.unlink(ROOT, b"/lib")), Some(Errno::EROFS));
    assert_eq!(errno(vfs.remove_folder(ROOT, b"/usr/lib")), Some(Errno::ENOTEMPTY));
    assert_eq!(errno(vfs.remove_folder(ROOT, b"/usr/empty")), Some(Errno::EROFS));
    assert_eq!(errno(rename(vfs, "/usr/lib", "/out/s/lib")), Some(Errno::EXDEV));
    put(vfs, "/lib/new", "x").unwrap();
    assert_eq!(errno(rename(vfs, "/lib/new", "/lib/c")), Some(Errno::EROFS));
    assert_eq!(names(vfs, "/usr/lib"), ["c", "new"]);
}

#[test]
fn a_file_tells_where_its_bytes_are() {
    let vfs = &mut layered::<false>();
    assert_eq!(binary_path(&vfs.host), Some(&b"usr/bin/f"[..]));
    assert_eq!(get(vfs, "/usr/bin/f").unwrap(), "ELF");
    let [binary, file] =
        ["/usr/bin/f", "/lib/c"].map(|it| vfs.lookup(ROOT, it.as_bytes(), true).unwrap());
    assert_eq!(vfs.source(binary), Ok(Source::Binary));
    let offset = vfs.host.archives[1].len() - 1;
    assert_eq!(vfs.source(file), Ok(Source::Archive { index: 1, offset, len: 1 }));
    assert_eq!(vfs.path_of(file).unwrap(), b"/usr/lib/c");
}

#[test]
fn no_path_leaves_the_folder_of_a_confined_host() {
    let (free, confined) = (&mut layered::<false>(), &mut layered::<true>());
    for path in ["absolute", "relative", "../usr/a", "/usr/a", "./.."].map(str::as_bytes) {
        free.lookup(NodeId::APP, path, true).unwrap();
        assert_eq!(errno(confined.lookup(NodeId::APP, path, true)), Some(Errno::ENOTCAPABLE));
    }
}

#[test]
fn archived_files_take_no_memory_until_they_are_looked_up() {
    let paths: Vec<_> = (0..20_000).map(|it| format!("app/{}/{it}", it % 2)).collect();
    let files: Vec<_> = paths.iter().map(|path| (&path[..], FILE, "x")).collect();
    let (large, small) = (&mut empty(), &mut empty());
    large.host.archives.push(archive(2, &files));
    small.host.archives.push(archive(2, &files[..2]));
    assert_eq!((names(large, "/app/1").len(), names(small, "/app/1").len()), (10_000, 1));
    assert_eq!(large.host.used, small.host.used);
    assert_eq!(get(large, "/app/1/12345").unwrap(), "x");
}

#[test]
fn the_host_adds_what_no_layer_has() {
    let vfs = &mut layered::<false>();
    assert_eq!(vfs.provide(b"/etc/passwd", Provided::File(b"default")), Ok(None));
    vfs.provide(b"/etc/group", Provided::File(b"default")).unwrap();
    assert_eq!(get(vfs, "/etc/passwd").unwrap() + &get(vfs, "/etc/group").unwrap(), "olddefault");
    assert_eq!(errno(put(vfs, "/etc/group", "")), Some(Errno::EROFS));

    vfs.provide(b"/proc", Provided::Folder).unwrap();
    vfs.provide(b"/proc/self/exe", Provided::Link(b"/usr/bin/f")).unwrap();
    assert_eq!(get(vfs, "/proc/self/exe").unwrap(), "ELF");
    assert_eq!(errno(put(vfs, "/proc/self/x", "")), Some(Errno::EROFS));
    vfs.withdraw(b"/proc/self/exe").unwrap();
    assert_eq!(names(vfs, "/proc/self"), [""; 0]);

    vfs.provide(b"/etc/passwd", Provided::Special { tag: 7, mode: S_IFREG | 0o644 }).unwrap();
    let file = vfs.open(ROOT, b"/etc/passwd", O_RDWR | O_TRUNC, 0).unwrap();
    assert_eq!(vfs.special(file.node), Some(7));
    assert_eq!(names(vfs, "/etc"), ["group", "passwd"]);
}

#[test]
fn fuzz_a_damaged_archive_causes_no_panic_and_no_endless_listing() {
    let mut files_read = 0;
    for mut random in dandelion_test_support::rounds(2000) {
        let vfs = &mut layered::<false>();
        for _ in 0..6 {
            let archive = &mut vfs.host.archives[random.usize(..2)];
            let at = random.usize(8..archive.len());
            archive[at] = [0, b'/', b'.', 255, random.u8(..)][random.usize(..5)];
        }
        let mut folders = vec![ROOT];
        while let Some(node) = folders.pop() {
            let (mut folder, mut count) = (OpenFile::new(node, O_RDONLY), 0);
            while let Some((name, _)) = next_entry(vfs, &mut folder) {
                count += 1;
                assert!(count < 100);
                let flags = if random.bool() { O_NOFOLLOW } else { O_RDONLY };
                let Ok(mut file) = vfs.open(node, name.as_bytes(), flags, 0) else { continue };
                files_read += usize::from(vfs.read(&mut file, &mut [0; 9]).is_ok());
                if count > 2
                    && flags == O_NOFOLLOW
                    && vfs.mode(file.node).unwrap() & S_IFMT == S_IFDIR
                {
                    folders.push(file.node);
                }
            }
        }
    }
    assert!(files_read > 2000);
}

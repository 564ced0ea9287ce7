use std::path::Path;

use dandelion_abi::PAGE;
use dandelion_abi::archive::{DEFAULT_TIME, Entry, Header};
use dandelion_test_support::{Tally, rounds};

use super::*;

fn bytes_of(files: &Files, folder: &str) -> Bytes {
    let mut bytes = Vec::new();
    files.write(folder, &mut bytes).unwrap();
    bytes.into()
}

fn files<const N: usize>(nodes: [(&str, Node); N]) -> Files {
    let mut files = Files::default();
    nodes.into_iter().for_each(|(path, node)| files.insert(path, node).unwrap());
    files
}

#[test]
fn paths_must_make_a_tree() {
    let mut files = Files::default();
    for path in ["a/b", "a/b", "a.txt", "a/c/d"] {
        files.add(path, "").unwrap();
    }
    for path in ["", "/etc/x", "a//e", "../x", "a/", "a", "a/c", "a/b/c", "nul\0"] {
        assert!(files.add(path, "").is_err(), "{path}");
    }
    assert!(files.insert("a.txt", Node::folder()).is_err());
}

#[test]
fn only_an_empty_folder_has_an_entry() {
    let folder = |path| (path, Node::folder());
    let files = files([folder("a"), ("a/b/c", Node::file("")), folder("a/b"), folder("d")]);
    assert_eq!(files.iter().map(|(path, _)| path).collect::<Vec<_>>(), ["a/b/c", "d"]);
    assert_eq!(Files::unpack(&bytes_of(&files, "app"), "app").unwrap(), files);
}

#[test]
fn each_limit_may_be_reached_and_not_passed() {
    let problem = |files: &mut Files, path: &str| files.add(path, "").err().map(|it| it.problem);
    let mut files = Files::default();
    for (longest, words) in [("n".repeat(255), "255 bytes"), ("a/".repeat(1023) + "bc", "2048")] {
        assert_eq!(problem(&mut files, &longest), None);
        assert!(problem(&mut files, &(longest + "x")).unwrap().contains(words));
    }
    Listing::of_bytes(&bytes_of(&files, "app")).unwrap();
    files.0.append(&mut (3..MAX_FILES).map(|it| (format!("{it:06}"), Node::file(""))).collect());
    assert_eq!(problem(&mut files, "last"), None);
    assert!(problem(&mut files, "more").unwrap().contains("500,000 files"));
}

#[test]
fn the_format_is_fixed() {
    let words = [1usize, 64, 5, 80, 2, 0o100_444, DEFAULT_TIME].map(usize::to_le_bytes).concat();
    assert_eq!(
        bytes_of(&files([("x", Node::file("hi"))]), "app"),
        [&b"dlfiles2"[..], &words, b"app/x", &[0; 11], b"hi", &[0; 14]].concat()
    );
}

#[test]
fn equal_contents_are_stored_once_and_libraries_have_whole_pages() {
    let large = |byte| Node::file(vec![byte; 16 * PAGE]);
    let files =
        files([("a", large(1)), ("b", large(2)), ("c", large(1)), ("d", Node::file("\x7fELF"))]);
    let bytes = bytes_of(&files, "");
    let pages =
        Listing::of_bytes(&bytes).unwrap().entries().map(|it| it.1.data).collect::<Vec<_>>();
    assert_eq!((pages, bytes.len()), ([1, 17, 1, 33].map(|page| page * PAGE).into(), 34 * PAGE));
}

#[test]
fn a_file_on_disk_gives_the_same_archive_unless_it_has_changed() {
    let (here, other) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("Cargo.toml"), "src/lib.rs");
    let on_disk = |metadata| files([("x", Node::on_disk(&here, &metadata))]);
    let in_memory = files([("x", Node::file(std::fs::read(&here).unwrap()))]);
    assert_eq!(bytes_of(&on_disk(here.metadata().unwrap()), ""), bytes_of(&in_memory, ""));
    let stale = on_disk(here.with_file_name(other).metadata().unwrap());
    assert!(stale.archive("").unwrap_err().to_string().contains("has just changed"));
}

#[test]
fn a_damaged_archive_is_refused() {
    let good = bytes_of(
        &files([("a", Node::file("x")), ("a.b", Node::link("a")), ("bbb", Node::folder())]),
        "",
    );
    let paths = Header::SIZE + 3 * Entry::SIZE;
    let field = |entry: usize, field: usize| Header::SIZE + entry * Entry::SIZE + field * 8;
    let cases: [(usize, &[u8], &str); 10] = [
        (7, b"9", "newer release"),
        (8, &[0xff; 8], "cut short"),
        (field(1, 0), &[0], "out of place"),
        (field(0, 3), &[0xff; 8], "past the end"),
        (field(0, 4) + 2, &[1], "unknown kind"),
        (field(1, 3), &[0], "invalid target"),
        (paths + 4, b"a.b", "twice"),
        (paths + 4, b"a/c", "not a folder"),
        (paths + 4, b"b//", "invalid path"),
        (paths, b"z", "out of order"),
    ];
    for (at, bytes, words) in cases {
        let mut bad = good.to_vec();
        bad[at..][..bytes.len()].copy_from_slice(bytes);
        let error = Listing::of_bytes(&bad.into()).unwrap_err().to_string();
        assert!(error.contains(words), "{words}: {error}");
    }
    for (at, byte) in (0..good.len()).flat_map(|at| [0, 1, b'/', 0xff].map(|byte| (at, byte))) {
        let mut bad = good.to_vec();
        bad[at] = byte;
        if let Ok(listing) = Listing::of_bytes(&bad.into()) {
            assert!(!Listing::has_file(&[listing], b"/a.b/c"));
        }
    }
}

#[test]
fn paths_lead_through_the_links_of_every_layer() {
    let lower = files([
        ("usr/lib/ld", Node::file("")),
        ("loop", Node::link("loop")),
        ("old", Node::file("")),
    ]);
    let upper = files([
        ("lib", Node::link("usr/lib")),
        ("usr/lib64/ld", Node::link("/lib/../lib/ld")),
        ("old", Node::link("gone")),
    ]);
    let bytes = [lower, upper].map(|files| bytes_of(&files, ""));
    let layers = bytes.each_ref().map(|bytes| Listing::of_bytes(bytes).unwrap());
    assert!(Listing::has_file(&layers, b"/usr/lib64/ld"));
    for path in ["/lib", "/loop", "/old", "/lib/ld/", "/nothing/../lib/ld", ""] {
        assert!(!Listing::has_file(&layers, path.as_bytes()), "{path}");
    }
}

#[test]
fn fuzz_a_changed_archive_is_refused_or_unpacks_to_a_tree() {
    let nodes = [
        ("a/b", Node::file("x")),
        ("a/c", Node::link("../a/b")),
        ("d", Node::folder()),
        ("e", Node::link("/app/a")),
    ];
    let (good, mut tally) = (bytes_of(&files(nodes), "app"), Tally::default());
    for mut round in rounds(5000) {
        let bytes =
            if round.bool() { round.mutant(&good) } else { round.overwritten(&good) }.into();
        if let Ok(listing) = Listing::of_bytes(&bytes) {
            assert!(
                listing
                    .entries()
                    .all(|(_, it)| it.data_len == 0 || it.data + it.data_len <= bytes.len())
            );
            assert!(!Listing::has_file(&[listing], b"/app/e/c/none"));
        }
        let unpacked = Files::unpack(&bytes, "app");
        tally.count(unpacked.is_ok());
        if let Ok(files) = unpacked {
            assert_eq!(Files::unpack(&bytes_of(&files, "app"), "app").unwrap(), files);
        }
    }
    tally.assert_both_sides();
}

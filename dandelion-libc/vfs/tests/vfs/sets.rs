//! Inputs, outputs and the standard streams.

use dandelion_abi::archive::FILE;
use dandelion_vfs::flags::*;
use dandelion_vfs::{End, Errno, Error, Join, NodeId, OpenFile, Vfs};

use crate::support::*;

fn with_items(items: &[(&str, u32, &'static str)]) -> Vfs<Mock> {
    let items = items.iter().map(|&(name, key, data)| (name.into(), key, data)).collect();
    Vfs::new(Mock { items, ..Mock::default() })
}

#[test]
fn the_standard_streams_need_no_tree() {
    let (vfs, mut buffer) = (&mut with_items(&[("", 0, "abc")]), [0; 8]);
    let [mut stdin, mut stdout, mut stderr] = [OpenFile::STDIN, OpenFile::STDOUT, OpenFile::STDERR];
    assert_eq!(vfs.stat(stdin.node).unwrap().mode, S_IFIFO | 0o666);
    assert!(!vfs.host.has_inputs);
    assert_eq!(vfs.read(&mut stdin, &mut buffer), Ok(3));
    vfs.write(&mut stdout, &buffer[..3]).unwrap();
    vfs.write(&mut stderr, b"note").unwrap();
    vfs.close(stdout);
    assert_eq!(outputs(vfs).unwrap(), ["stdout/=abc"]);
    assert_eq!((vfs.has_tree(), vfs.host.used, &vfs.host.stderr[..]), (false, 3, "note"));
    assert!(size_of::<Vfs<()>>() <= 128);
}

#[test]
fn the_inputs_are_awaited_as_late_as_possible() {
    let vfs = &mut with_items(&[("a", 0, "")]);
    lstat(vfs, "/in/stdin/.").unwrap();
    assert_eq!(names(vfs, "/in"), ["stdin", "stdin.index"]);
    let index = vfs.open(ROOT, b"/in/stdin.index", O_RDONLY, 0).unwrap();
    assert!(!vfs.host.has_inputs);
    assert_eq!(vfs.stat(index.node).unwrap().size, 16);
}

#[test]
fn several_items_on_standard_input_must_be_joined() {
    let items = [("", 0, "a"), ("", 0, ""), ("", 0, "b\n")];
    assert_eq!(get(&mut with_items(&items), "/dev/stdin"), Err(Error::End(End::StdinItems)));
    for (join, expected) in [(Join::Bytes, "ab\n"), (Join::Lines, "a\n\nb\n")] {
        let (mut vfs, mut stdin, mut byte) = (with_items(&items), OpenFile::STDIN, [0]);
        vfs.host.join = Some(join);
        let next = || (vfs.read(&mut stdin, &mut byte) == Ok(1)).then(|| char::from(byte[0]));
        assert_eq!(std::iter::from_fn(next).collect::<String>(), expected);
    }
}

#[test]
fn every_item_gets_a_file_name_of_its_own() {
    let long = format!("x{}", "é".repeat(150));
    let given = ["x", "x~2", "x", "", "a/b\n", "..", "%41%", &long];
    let vfs = &mut with_items(&given.map(|name| (name, 7, "")));
    let cut = format!("{}~7", &long[..199]);
    assert_eq!(
        names(vfs, "/in/stdin"),
        ["x", "x~2", "x~2~1", "3", "a%2Fb%0A", "%2E%2E", "%2541%", &cut]
    );
    let last = format!("/in/stdin/%2541%\t7\t%2541%\n/in/stdin/{cut}\t7\t{long}\n");
    assert!(get(vfs, "/in/stdin.index").unwrap().ends_with(&last));
}

#[test]
fn outputs_come_by_set_key_and_name() {
    let vfs = &mut empty();
    for path in ["s@2/a", "s/part10", "s/part9", "s/a%2Fb%2541%41", "stdout/x"] {
        put(vfs, &format!("/out/{path}"), "").unwrap();
    }
    put(vfs, "/dev/stdout", "printed").unwrap();
    let expected = ["stdout/x@0=", "s/a/b%41%41@0=", "s/part9@0=", "s/part10@0=", "s/a@2="];
    assert_eq!(outputs(vfs).unwrap(), expected);
    assert_eq!(vfs.host.stderr, "printed");
}

#[test]
fn only_the_folder_of_an_output_can_be_put_in_out() {
    let vfs = &mut empty();
    vfs.make_folder(ROOT, b"/tmp/d", 0o777).unwrap();
    vfs.make_folder(ROOT, b"/tmp/d/e", 0o777).unwrap();
    put(vfs, "/tmp/d/e/f", "x").unwrap();
    assert_eq!(errno(put(vfs, "/out/s@1", "")), Some(Errno::EACCES));
    for name in ["t", "s@", "s@+1", "s@4294967296"] {
        assert_eq!(errno(rename(vfs, "/tmp/d", &format!("/out/{name}"))), Some(Errno::EACCES));
    }
    rename(vfs, "/tmp/d", "/out/s@4294967295").unwrap();
    assert_eq!(outputs(vfs).unwrap(), ["s/e/f@4294967295=x", "stdout/="]);
}

#[test]
fn a_link_in_out_is_followed_or_reported() {
    let vfs = &mut with_items(&[("i", 0, "input")]);
    vfs.host.archives.push(archive(2, &[("app/f", FILE, "own")]));
    put(vfs, "/out/s/b", "file").unwrap();
    let links = [("a", "b"), ("c", "/in/stdin/i"), ("d", "/app/f"), ("e", "/tmp"), ("f", "f")];
    for (name, target) in links {
        vfs.symlink(target.as_bytes(), NodeId::OUT, format!("s/{name}").as_bytes()).unwrap();
    }
    vfs.make_special(ROOT, b"/out/s/g", 0, S_IFIFO | 0o666).unwrap();
    let expected = ["s/a@0=file", "s/b@0=file", "s/c@0=input", "s/d@0=own", "stdout/="];
    assert_eq!(outputs(vfs).unwrap(), expected);
    let reported = vfs.host.stderr.lines().map(|line| line.split(' ').nth(1).unwrap());
    assert_eq!(reported.collect::<Vec<_>>(), ["/out/s/e", "/out/s/f", "/out/s/g"]);
}

#[test]
fn an_incomplete_output_ends_the_call() {
    let large = "x".repeat(5000);
    for (path, room, is_lost) in [
        ("/dev/stdout", 1000, true),
        ("/out/s/a", 1000, true),
        ("/out/s/a", 0, true),
        ("/tmp/a", 1000, false),
    ] {
        let vfs = &mut empty();
        vfs.build_tree().unwrap();
        vfs.host.limit = Some(vfs.host.used + room);
        assert_eq!(errno(put(vfs, path, &large)), Some(Errno::ENOSPC));
        vfs.host.limit = None;
        assert_eq!(outputs(vfs).err(), is_lost.then_some(End::OutOfMemory), "{path}");
    }
}

//! The B+-tree, whose nodes are objects.

use std::fs;

use crate::app::{App, c_backends};
use crate::harness::{Run, Worker, assert_has};

/// Even numbers, out of order.
fn entries(count: usize) -> String {
    (0..count).map(|at| at * 7919 % count * 2).map(|key| format!("{key}\tvalue {key}\n")).collect()
}

#[test]
fn a_key_is_found_on_every_backend_and_nothing_is_left() {
    let app = App::example("b-tree");
    app.check_warnings();
    app.0.write("entries", entries(600)).write("more", "8\tlater\r\n\r\n\tno key\r\nz\t");
    for backend in c_backends() {
        let line = "entries=@entries entries=@more key=8 --join lines";
        assert_eq!(app.run(backend, line).text(), "later\n");
    }
    let run = |line: &str| {
        app.command(&format!("run app {line} --join lines")).env("TMPDIR", app.0.path("")).run()
    };
    for (key, value) in [("", "no key\n"), ("z", "\n"), ("zz", ""), ("1198", "value 1198\n")] {
        assert_eq!(run(&format!("entries=@entries entries=@more key={key}")).text(), value);
    }
    assert_eq!(run("key=").text(), "");
    run("entries=untabbed key=1").failure(1, &["`untabbed` has no tab"]);
    run("entries=\u{feff}1 key=1").failure(1, &["without a byte-order mark"]);
    assert_eq!(app.0.list(""), ["app", "entries", "more"]);
}

#[test]
fn a_lookup_loads_only_its_path_and_a_pin_keeps_the_tree() {
    let App(scratch) = App::example("b-tree");
    let worker = scratch.write("entries", entries(70_000)).serve("app");
    let root = scratch.ask(&worker, "invoke buildTree entries=@entries").text();
    scratch.ask(&worker, &format!("objects pin {root}")).success();
    // 274 leaves, 2 nodes above those, and the root.
    let collected = scratch.ask(&worker, "objects gc --older-than 0s").text();
    assert_has(&collected, &["removed 0 objects", "kept 277"]);
    let look_up = |worker: &Worker, key: usize| {
        scratch.ask(worker, &format!("invoke lookUp root={root} key={key} --join lines"))
    };
    for key in [0, 1, 10, 4711, 99_998, 99_999, 139_998, 140_000] {
        let is_there = key % 2 == 0 && key < 140_000;
        let expected = if is_there { format!("value {key}\n") } else { String::new() };
        assert_eq!(look_up(&worker, key).text(), expected);
    }

    // A new worker, from which the files of all other nodes are taken away.
    let file = |id: &str| scratch.path(&format!("data/objects/{id}"));
    let (mut others, mut wanted) = (scratch.list("data/objects"), "\n4712\t".to_owned());
    others.sort_by_key(|id| fs::read(file(id)).unwrap().starts_with(b"inner"));
    for _ in 0..3 {
        let has_it = |id: &String| fs::read_to_string(file(id)).unwrap().contains(&wanted);
        wanted = others.remove(others.iter().position(has_it).unwrap());
    }
    assert_eq!(wanted, root);
    drop(worker);
    others.iter().for_each(|id| fs::remove_file(file(id)).unwrap());
    let worker = scratch.serve("");
    assert_eq!(look_up(&worker, 4712).text(), "value 4712\n");
    look_up(&worker, 0).failure(1, &["its file is gone"]);
}

//! `word-count` and `parallel-sort`.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs;

use dandelion_test_support::has_program;

use crate::app::{App, assert_same, backends, c_backends};
use crate::harness::Run;

/// Checks that each file that a process left in `SET@KEY` is an item that the function gave.
fn assert_same_pieces(app: &App, set: &str, outputs: &serde_json::Value) {
    let piece = |folder: &String| {
        let key: u64 = folder.strip_prefix(&format!("{set}@"))?.parse().unwrap();
        let name = app.0.list(folder).concat();
        let text = fs::read_to_string(app.0.path(folder).join(&name)).unwrap();
        Some((key, name, text))
    };
    let item = |item: &serde_json::Value| {
        let text = |field: &str| item[field].as_str().unwrap().to_owned();
        (item["key"].as_u64().unwrap_or(0), text("name"), text("text"))
    };
    let pieces: Vec<_> = app.0.list("").iter().filter_map(piece).collect();
    assert!(pieces.len() > 1);
    assert_eq!(outputs[set].as_array().unwrap().iter().map(item).collect::<Vec<_>>(), pieces);
}

#[test]
fn word_count() {
    let app = App::example("word-count");
    app.check_warnings();
    let mut random = fastrand::Rng::with_seed(1);
    let alphabet: Vec<_> = "abcdeABZ  \n\0,é7".chars().collect();
    let texts = [20_000, 0, 5_000, 1]
        .map(|size| (0..size).map(|_| random.choice(&alphabet).unwrap()).collect::<String>());
    let mut counts = BTreeMap::<_, usize>::new();
    for (number, text) in texts.iter().enumerate() {
        app.0.write(&format!("texts/{number}"), text);
        for word in text.split(|c: char| !c.is_ascii_alphabetic()).filter(|word| !word.is_empty()) {
            *counts.entry(word.to_lowercase()).or_default() += 1;
        }
    }
    let mut ranked: Vec<_> = counts.into_iter().collect();
    ranked.sort_by_key(|&(_, count)| Reverse(count));
    let ranking: String = ranked.iter().map(|(word, count)| format!("{count} {word}\n")).collect();

    app.native("splitWords").arg(app.0.path("words")).feed(texts[0].as_bytes()).success();
    app.0.write("lines", "b\na\nb\n").write("counts/x", "2 b\n9 c\n").write("counts/y", "10 a\n");
    for backend in c_backends() {
        assert_eq!(app.run(backend, "texts=@texts").text(), ranking);
        assert_eq!(app.run(backend, "").text(), "");

        let outputs = app.run(backend, "--entry splitWords stdin=@texts/0 --json").json();
        assert_same_pieces(&app, "words", &outputs);
        assert_same(
            &app.run(backend, "--entry countWords stdin=@lines"),
            &app.native("countWords").feed(b"b\na\nb\n"),
        );
        assert_same(
            &app.run(backend, "--entry rankWords counts=@counts"),
            &app.native("rankWords").arg(app.0.path("counts")).run(),
        );
    }
}

#[test]
fn parallel_sort() {
    if !has_program("c++") {
        return;
    }
    let app = App::example("parallel-sort");
    app.check_warnings();
    let mut random = fastrand::Rng::with_seed(2);
    let mut numbers: Vec<_> = (0..9_000).map(|_| random.i64(..) >> random.u32(..64)).collect();
    numbers.extend([i64::MAX, i64::MIN]);
    let lines = |numbers: &[i64]| numbers.iter().map(|n| format!("{n}\n")).collect::<String>();
    for (number, part) in numbers.chunks(3_000).enumerate() {
        app.0.write(&format!("files/{number}"), lines(part).trim_end());
    }
    let first = lines(&numbers[..3_000]);
    numbers.sort_unstable();

    app.0.write("bounds/0", "-5\n1000\n").write("bad", "1 2 three");
    let folders = ["bounds", "pieces"].map(|name| app.0.path(name));
    app.native("scatter").args(folders).feed(first.as_bytes()).success();
    for backend in backends() {
        assert_eq!(app.run(backend, "files=@files --join bytes").text(), lines(&numbers));
        assert_eq!(app.run(backend, "--join bytes").text(), "");
        app.run(backend, "files=@bad").failure(1, &["scatter", "`three` is not"]);

        let outputs = app.run(backend, "--entry scatter stdin=@files/0 bounds=@bounds --json");
        assert_same_pieces(&app, "pieces", &outputs.json());
        for (name, file) in
            [("pickBounds", "files/0"), ("sortRange", "files/0"), ("sortRange", "bad")]
        {
            assert_same(
                &app.run(backend, &format!("--entry {name} stdin=@{file}")),
                &app.native(name).feed(&fs::read(app.0.path(file)).unwrap()),
            );
        }
    }
}

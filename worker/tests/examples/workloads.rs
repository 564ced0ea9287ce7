//! `social`, `bulk` and `c-build`.

use std::collections::BTreeMap;

use dandelion_test_support::{Rng, has_program};
use serde_json::json;

use crate::app::{App, process};
use crate::harness::{Run, assert_has};

#[test]
fn a_post_reaches_followers_and_those_that_it_mentions_once() {
    let app = App::example("social");
    app.check_warnings();
    assert_has(&app.command("test app").run().text(), &["3 passed"]);
    let worker = app.0.serve("app");
    let ask = |line: &str| app.0.ask(&worker, &format!("invoke {line}"));
    assert_eq!(ask("sign-up name=ada password=engine bio=name").text(), "created");
    ask("sign-up name=ada password=other bio=").failure(1, &["that name is taken"]);
    assert_eq!(ask("log-in name=ada password=engine").text(), "welcome, ada");
    ask("log-in name=ada password=other").failure(1, &["password is wrong"]);
    ask("log-in name=bob password=engine").failure(1, &["no such user"]);
    (0..2).for_each(|_| drop(ask("follow name=bob other=ada").success()));

    let text = r#"@bob, @eve @eve: "é" \ https://a.test/"#;
    app.0.write("text", text);
    (1..=11).for_each(|id| assert_eq!(ask("post name=ada text=@text").text(), id.to_string()));
    let post = |id| json!({ "id": id, "author": "ada", "text": text, "mentions": ["bob", "eve", "eve"], "links": ["https://a.test/"] });
    let posts = Vec::from_iter((2..=11).rev().map(post));
    for reader in ["bob", "eve"] {
        assert_eq!(ask(&format!("timeline name={reader}")).json()["posts"], json!(posts));
    }
    let profile =
        json!({ "user": { "name": "ada", "bio": "name" }, "followers": 1, "posts": posts });
    assert_eq!(ask("profile name=ada").json(), profile);
}

#[test]
fn words_are_counted_and_numbers_sorted_in_bulk() {
    let (app, mut random) = (App::example("bulk"), Rng::with_seed(1));
    app.check_warnings();
    let (mut counts, mut numbers) = (BTreeMap::<_, usize>::new(), Vec::new());
    for (chunk, len) in [0, 1, 1000, 200_000].into_iter().enumerate() {
        let words = Vec::from_iter((0..len).map(|_| format!("w{}", random.u32(..5000))));
        words.iter().for_each(|word| *counts.entry(word.clone()).or_default() += 1);
        let own = Vec::from_iter((0..len).map(|_| random.u32(..) >> random.u32(..32)));
        app.0.write(&format!("texts/{chunk}"), words.join(" \n"));
        app.0.write(
            &format!("chunks/{chunk}"),
            Vec::from_iter(own.iter().flat_map(|it| it.to_le_bytes())),
        );
        numbers.extend(own);
    }
    let lines = app.run("auto", "texts=@texts --join bytes").text();
    let mut lines = Vec::from_iter(lines.lines());
    lines.sort_unstable();
    assert!(lines.into_iter().eq(counts.iter().map(|(word, count)| format!("{word} {count}"))));
    numbers.sort_unstable();
    let sorted =
        app.run("auto", "--entry sort-numbers chunks=@chunks --join bytes").success().stdout;
    assert!(sorted.into_iter().eq(numbers.into_iter().flat_map(u32::to_le_bytes)));
}

#[test]
fn clang_and_lld_build_a_program_and_then_only_what_has_changed() {
    if !(has_program("clang") && has_program("ld.lld")) {
        return;
    }
    let app = App::example("c-build");
    assert_has(&app.command("test app").run().text(), &["2 passed"]);
    let worker = app.0.serve("app");
    let build = || {
        let inputs = "sources=@app/example/main.c sources=@app/example/square.c headers=@app/example/square.h";
        let built = app.0.ask(&worker, &format!("invoke c-build {inputs} --timing")).success();
        app.0.write("program", built.stdout).set_mode("program", 0o755);
        let is_hit = |line: &&str| line.split_whitespace().take(3).eq(["compile", "cache", "1"]);
        (process(app.0.path("program")).run().text(), built.stderr.lines().filter(is_hit).count())
    };
    assert_eq!(build(), ("12 squared is 144\n".into(), 0));
    app.0.write("app/example/square.c", "int square(int number) { return -number; }");
    assert_eq!(build(), ("12 squared is -12\n".into(), 1));
}

//! The history of an app, rollbacks, and the environments of a manifest.

use serde_json::{Value, json};

use crate::harness::{
    ECHO, Scratch, Worker, assert_has, function, request, saved_forms, wait_until,
};
use crate::logs::get;

/// An app in which the code, the files, a route and a trigger all depend on `word`.
pub fn write_app(scratch: &Scratch, word: &str) {
    let manifest = format!(
        "name = 'shop'
        routes = [{{ path = '/{word}', to = 'word', public = true }}, {{ path = '/{{*file}}', files = 'public', public = true }}]
        [functions.word]
        [compositions.note]
        queue = '{word}'"
    );
    scratch.write("shop/dandelion.toml", manifest).write("shop/public/index.html", word);
    scratch.write(
        "shop/word.c",
        function(&format!(r#"dandelion_output_bytes(0, "{word}", {})"#, word.len())),
    );
    scratch
        .write("shop/note.flow", "input item message\nsystem_QueuePush(\"seen\", word(message))");
}

#[track_caller]
pub fn assert_serves(worker: &Worker, word: &str, other: &str) {
    assert_eq!(
        [word, ""].map(|path| worker.visit(&format!("GET /{path}"), "", "").text(200)),
        [word; 2]
    );
    assert_eq!(worker.visit(&format!("GET /{other}"), "", "").status, 404);
}

fn numbers(scratch: &Scratch, worker: &Worker) -> Vec<u64> {
    let all = scratch.ask(worker, "history shop --json").json();
    all.as_array().unwrap().iter().map(|it| it["version"].as_u64().unwrap()).collect()
}

#[test]
fn a_rollback_restores_code_files_routes_and_triggers_also_from_a_backup() {
    let scratch = Scratch::new();
    let worker = scratch.serve("");
    for word in ["good", "bad", "bad"] {
        write_app(&scratch, word);
        scratch.ask(&worker, "deploy shop").success();
        if word == "good" {
            scratch.ask(&worker, "rollback shop").failure(1, &["no earlier version"]);
        }
    }
    assert_eq!(numbers(&scratch, &worker), [2, 1]);
    scratch.ask(&worker, "queues push good x").success();
    scratch.ask(&worker, "objects gc --older-than 0s").success();
    scratch.ask(&worker, "backup all.backup").success();
    drop(worker);
    std::fs::remove_dir_all(scratch.path("data")).unwrap();
    scratch.run("restore all.backup --data-dir data").success();

    let worker = scratch.serve("--web-listen 0");
    assert_serves(&worker, "bad", "good");
    assert_has(
        &scratch.ask(&worker, "rollback shop").text(),
        &["to version 1, as version 3", "note, word, its routes"],
    );
    assert_serves(&worker, "good", "bad");
    wait_until("the trigger is back", || {
        scratch.ask(&worker, "queues peek seen").text() == "1\tgood\n"
    });
    assert_has(&scratch.ask(&worker, "rollback shop 1").text(), &["already"]);
    assert_has(&scratch.ask(&worker, "history shop").text(), &["current, rollback to 1"]);
    let keyed = request(&worker.url, "POST /v1/apps/shop/rollback", "idempotency-key: k\r\n", "");
    assert_has(&keyed.filter(|it| it.0 == 400).unwrap().1.to_string(), &["give the `version`"]);
    scratch.ask(&worker, "rollback shop 7").failure(1, &["no version 7"]);
    scratch.ask(&worker, "history shp").failure(1, &["did you mean `shop`"]);
    scratch.ask(&worker, "verify").success();

    // One that no longer fits changes nothing.
    scratch
        .write("other/dandelion.toml", "routes = [{ path = '/bad', to = 'hi' }]")
        .write("other/hi.flow", "output item o\no = \"\"");
    scratch.ask(&worker, "deploy other").success();
    scratch.ask(&worker, "rollback shop 2").failure(1, &["conflicts with", "`other`"]);
    assert_eq!(worker.visit("GET /", "", "").text(200), "good");
    assert_eq!(numbers(&scratch, &worker), [3, 2, 1]);
}

#[test]
fn twenty_versions_are_kept_and_the_code_of_the_others_goes() {
    let scratch = Scratch::new();
    let worker = scratch.serve("");
    for number in 1..=23 {
        write_app(&scratch, &format!("v{number}"));
        scratch.ask(&worker, "deploy shop").success();
    }
    assert!(numbers(&scratch, &worker).into_iter().eq((4..=23).rev()));
    assert_eq!(scratch.list("data/code").len(), 2 * 20);

    // Replacing one part is a deployment too.
    scratch.write("word.c", ECHO).ask(&worker, "deploy word.c").success();
    assert_eq!(get(&worker, "apps/shop/versions")["versions"][0]["changed"], json!(["word"]));
    assert_eq!(
        request(&worker.url, "POST /v1/apps/shop/rollback", "", "").unwrap().1["versions"][0]["restores"],
        23
    );
    assert_eq!(scratch.ask(&worker, "invoke word stdin=").text(), "v23");
    scratch.ask(&worker, "delete shop").success();
    assert_eq!(scratch.list("data/code"), [""; 0]);
}

const ENVIRONMENTS: &str = r#"
[functions.echo]
memory = "64MiB"
timeout = "3s"

[compositions.daily]
schedule = "0 6 * * *"

[environments.staging]
name = "shop-staging"

[environments.production.functions.echo]
memory = "1GiB"
record = "failures"

[environments.production.compositions.daily]
timezone = "Europe/Lisbon"
"#;

#[test]
fn an_environment_replaces_only_the_settings_that_it_names() {
    let scratch = Scratch::new();
    scratch.write("shop/echo.c", ECHO).write("shop/daily.flow", "echo(\"\")");
    let worker = scratch.serve("");
    let settings = |flags: &str| {
        scratch.ask(&worker, &format!("deploy shop {flags}")).success();
        let (echo, daily) = (get(&worker, "functions/echo"), get(&worker, "compositions/daily"));
        json!([echo["memory"], echo["timeout"], echo["record"], daily["settings"]["timezone"]])
    };
    for form in saved_forms(ENVIRONMENTS) {
        scratch.write("shop/dandelion.toml", form);
        assert_eq!(
            settings("--environment production"),
            json!(["1GiB", "3s", "failures", "Europe/Lisbon"])
        );
    }
    assert_eq!(settings(""), json!(["64MiB", "3s", Value::Null, Value::Null]));
    assert_has(&scratch.run("check shop --environment staging").text(), &["`shop-staging`"]);
    scratch.run("check shop --environment prodution").failure(2, &["did you mean `production`"]);
    for (right, wrong, words) in [
        ("functions.echo]\nmemory = \"1", "functions.ecko]\nmemory = \"1", "did you mean `echo`"),
        ("Lisbon", "Lisboa", "dandelion.toml:17"),
        ("record", "recrod", "did you mean `record`"),
    ] {
        scratch
            .write("shop/dandelion.toml", ENVIRONMENTS.replace(right, wrong))
            .run("check shop")
            .failure(2, &[words]);
    }
}

#[test]
fn under_a_quota_one_apps_past_does_not_shut_out_anothers() {
    let scratch = Scratch::new();
    scratch.write(
        "tenants",
        "[tenants.a]\nstored = '4MiB'\nweb_hosts = 'a.test'\ntokens = [{ role = 'deploy', value = 'a' }]",
    );
    let worker = scratch.serve("--tenants tenants");
    for (app, count) in [("old", 8), ("new", 5)] {
        let manifest = format!("routes = [{{ path = '/{app}', files = 'page', public = true }}]");
        for number in 0..count {
            scratch.write(&format!("{app}/dandelion.toml"), &manifest);
            scratch.write(&format!("{app}/page"), format!("{app}{number}").repeat(250_000));
            scratch.ask(&worker, &format!("deploy {app} --token a")).success();
        }
    }
    drop(worker);
    let worker = scratch.serve("--tenants tenants");
    for app in ["old", "new"] {
        let history = scratch.ask(&worker, &format!("history {app} --json --token a")).json();
        assert_eq!(history.as_array().unwrap().len(), 4, "{app}");
    }
    assert_eq!(scratch.list("data/tenants/a/code").len(), 8);
}

//! JavaScript and TypeScript scripts, and what they import.

use std::os::unix::fs::symlink;

use dandelion_test_support::has_program;

use crate::harness::{Run, Scratch, assert_has, request};

#[test]
fn a_new_app_greets_and_passes_its_tests() {
    if !has_program("node") {
        return;
    }
    let scratch = Scratch::new();
    scratch.run("new --lang js hello").success();
    assert_eq!(scratch.run("run hello name=Ada").text(), "Hello, Ada!\n");
    assert_has(&scratch.run("test hello").text(), &["1 passed"]);
    scratch.other("node").args(["--test", "hello/main.test.js"]).run().success();
    assert_eq!(scratch.run("doctor --json").json()["node"]["works"], true);

    let worker = scratch.serve("");
    scratch.ask(&worker, "deploy hello/main.js --name greet").success();
    assert_eq!(scratch.ask(&worker, "invoke greet name=Alan").text(), "Hello, Alan!\n");
    let script = "exports.handler = (n = 0) => n + 1";
    let (status, _) =
        request(&worker.url, "PUT /v1/functions/next?runtime=javascript", "", script).unwrap();
    assert_eq!(status, 201);
    assert_eq!(scratch.ask(&worker, "invoke next n=41").text(), "42");
}

#[test]
fn calls_are_checked_and_a_missing_node_is_named() {
    let scratch = Scratch::new();
    scratch.write("dandelion.toml", "[functions.f]").write("f.js", "exports.handler = (a, b) => 1");
    scratch.write("g.flow", "f(1, 2)").run("check").success();
    let without_node = scratch.command("build").env("DANDELION_NODE", "absent").run();
    without_node.failure(2, &["need Node 18 or later", "`absent` cannot be run"]);
    scratch.write("g.flow", "f(1)").run("check").failure(2, &["g.flow:1"]);
}

#[test]
fn only_modules_and_production_packages_go_along() {
    if !has_program("node") {
        return;
    }
    let scratch = Scratch::new();
    let script = "const list = (path) => require('fs').readdirSync(path).filter((name) => name[0] !== '.');
                  console.log(require('a'), require('./lib/deep'), ...list('.'), ...list('node_modules'))";
    scratch.write("app/dandelion.toml", "[functions.f]").write("app/f.js", script);
    scratch.write(
        "app/package.json",
        r#"{"dependencies": {"a": "1"}, "devDependencies": {"tool": "1"}}"#,
    );
    for path in ["seven.json", "secret.json", "f.test.js", "tests/a.js", ".a/a.js"] {
        scratch.write(&format!("app/{path}"), "7");
    }
    // Node runs a module that is not UTF-8 too.
    scratch.write("app/lib/deep.js", b"module.exports = require('../seven.json') // caf\xE9");
    scratch.write("app/pnpm-lock.yaml", "").run("run app").failure(1, &["run `pnpm install`"]);
    // As pnpm lays them out, with one package from outside the app.
    let store = "app/node_modules/.store/node_modules";
    for (folder, manifest, code) in [
        (
            &*format!("{store}/a"),
            r#"{"dependencies": {"b": "1"}}"#,
            "module.exports = require('b')",
        ),
        ("b", "{}", "module.exports = require('fs').existsSync(__dirname + '/.env')"),
        ("app/node_modules/tool", "{}", ""),
    ] {
        scratch
            .write(&format!("{folder}/package.json"), manifest)
            .write(&format!("{folder}/index.js"), code);
    }
    scratch.write("b/.env", "secret");
    symlink(".store/node_modules/a", scratch.path("app/node_modules/a")).unwrap();
    symlink(scratch.path("b"), scratch.path(&format!("{store}/b"))).unwrap();
    assert_eq!(
        scratch.run("run app").text(),
        "false 7 f.js lib node_modules package.json seven.json a\n"
    );
}

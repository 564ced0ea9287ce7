//! The flags of `serve`, from variables and the config file.

use crate::harness::{Run, Scratch, Worker, assert_has, saved_forms};

#[test]
fn a_flag_overrides_a_variable_which_overrides_the_file() {
    let scratch = Scratch::new();
    let uses = |flags: &str, variable: &str, folder: &str| {
        let mut command = scratch.command(&format!("serve {flags}"));
        command.env("DANDELION_CONFIG", "etc/worker.toml").env("DANDELION_DATA_DIR", variable);
        Worker::start(command.env("DANDELION_LISTEN", "0"))
            .wait_for_log(&format!("data folder: {folder}\n"));
    };
    let config =
        "data-dir = \"filed\"\nmax_runs = 1_000\nallow-host = [\"a.test, b.test\", \"c.test\"]\n";
    for saved in saved_forms(config) {
        scratch.write("etc/worker.toml", saved);
        uses("", "", "etc/filed");
    }
    uses("", "varied", "varied");
    uses("--data-dir flagged", "varied", "flagged");
}

#[test]
fn a_bad_value_is_blamed_on_where_it_was_written() {
    let scratch = Scratch::new();
    let mut command = scratch.command("serve --listen 0");
    command.env("DANDELION_MAX_BODY", "big").run().failure(2, &["DANDELION_MAX_BODY", "64MiB"]);

    scratch.write("c.toml", "engines = 0\nbackend = \"mkp\"\nmax-bdy = 1\nmax-wait = [1]\n");
    let parts = ["c.toml:1:11", "from 1 up", "`mpk`?", "c.toml:3:1", "`max-body`?", "c.toml:4:12"];
    scratch.run("serve --listen 0 --config c.toml").failure(2, &parts);
}

#[test]
fn the_token_is_required_and_never_shown() {
    let scratch = Scratch::new();
    scratch.write("c.toml", "token = \"overridden\"").write("token", "hunter2\r\n");
    let worker = scratch.serve("--config c.toml --token-file token --log trace");
    scratch.ask(&worker, "list").failure(1, &["DANDELION_TOKEN"]);
    scratch.ask(&worker, "list --token overridden").failure(1, &["token"]);
    let with_token = |line: &str| scratch.command(line).env("DANDELION_TOKEN", "hunter2").run();
    with_token(&format!("list --server {}", worker.url)).success();

    let mut shown = [with_token("serve --help").text(), with_token("list --help").text()].concat();
    for line in ["token = hunter2", "tokn = \"hunter2\"", "token: hunter2", "token = [\"hunter2\"]"]
    {
        shown +=
            &scratch.write("c.toml", line).run("serve --listen 0 --config c.toml").failure(2, &[]);
    }
    shown += &worker.log();
    assert_has(&shown, &["did you mean `token`?"]);
    assert!(!shown.contains("hunter2"), "{shown}");
}

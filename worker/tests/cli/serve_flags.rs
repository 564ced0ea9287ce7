//! The flags of `serve`, from variables and the config file.

use crate::harness::{Run, Scratch, Worker, assert_has, function, saved_forms};

#[test]
fn a_flag_overrides_a_variable_which_overrides_the_file() {
    let scratch = Scratch::new();
    let uses = |flags: &str, variable: &str, folder: &str| {
        let mut command = scratch.command(&format!("serve {flags}"));
        command.env("DANDELION_CONFIG", "etc/worker.toml").env("DANDELION_DATA_DIR", variable);
        Worker::start(command.env("DANDELION_LISTEN", "0"))
            .wait_for_log(&format!("data_dir={folder}\n"));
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

#[test]
fn the_flags_for_users_of_the_reference_take_effect() {
    let scratch = Scratch::new();
    let count = "char digit = '0' + dandelion_input(0).count;
        char *kept = dandelion_alloc(1);
        *kept = digit;
        dandelion_output(0, (dandelion_item){.data = kept, .size = 1})";
    scratch.write("count.c", function(count)).write("etc/preload.json", PRELOAD);
    scratch.run("cc count.c -o etc/count").success();
    scratch.write("etc/c.toml", "bin-preload-path = \"preload.json\"\nlocal-path-root = \".\"");
    for (mode, counts) in [("fixed:2", &["3", "2"][..]), ("max", &["1"; 5]), ("auto", &["5"])] {
        let flags = "serve --listen 0 --engines 1 --config etc/c.toml --bson-timeout 7s";
        let worker = Worker::start(scratch.command(flags).env("DANDELION_ANY_SHARDING_MODE", mode));
        let reply = scratch.ask(&worker, "invoke c A=a A=b A=c A=d A=e --json").json();
        let found: Vec<_> = reply["X"].as_array().unwrap().iter().map(|x| &x["text"]).collect();
        assert_eq!(found, counts, "{mode}");
        assert_eq!(scratch.ask(&worker, "list --json").json()["functions"][0]["timeout"], "7s");
    }
    scratch.write("preload.json", PRELOAD);
    for (flags, words) in [
        ("--bin-preload-path preload.json", "in preload.json, functions[0] (`count`)"),
        ("--any-sharding-mode fixed:0", "fixed:N"),
        ("--bson-timeout 2h", "between 1ms and 1h"),
        ("--local-path-root count.c", "not a folder"),
    ] {
        scratch.run(&format!("serve --listen 0 {flags}")).failure(2, &[words]);
    }
}

const PRELOAD: &str = r#"{
    "functions": [{"name": "count", "engineType": "Process", "ctxSize": 1, "binaryPath": "count",
                   "metadata": {"inputSets": ["a"], "outputSets": ["x"]}}],
    "compositions": ["function count(a) => (x); composition c(A) => (X) { count(a = anyEach A) => (X = x); }"]
}"#;

#[test]
fn a_file_of_settings_may_have_16_mib_and_an_endless_one_is_refused() {
    let scratch = Scratch::new();
    let setting = "engines = 0\n";
    scratch.write("c.toml", setting.to_owned() + &" ".repeat((16 << 20) - setting.len()));
    scratch.run("serve --listen 0 --config c.toml").failure(2, &["from 1 up"]);
    scratch.write("c.toml", " ".repeat((16 << 20) + 1));
    scratch.run("serve --listen 0 --config c.toml").failure(2, &["c.toml", "larger than 16MiB"]);
    for flags in ["--token-file", "--tenants", "--secrets", "--tls-key /dev/zero --tls-cert"] {
        scratch
            .run(&format!("serve --listen 0 {flags} /dev/zero"))
            .failure(2, &["larger than 16MiB"]);
    }
}

//! `--tenants`, `--secrets` and `dandelion usage`.

use crate::harness::{
    ECHO, Run, Scratch, Upstream, Worker, assert_has, function, saved_forms, wait_until,
};

const FETCH: &str = "input item url\noutput item body\nbody = system_HTTPGet(url)\n";

const TENANTS: &str = r#"
[tenants.acme]
tokens = [{ role = "deploy", env = "ACME" }, { role = "invoke", file = "caller" }]
memory = "512MiB"
concurrency = 7
stored = "10MiB"
weight = 2
allow_host = ["127.0.0.1"]

[tenants.acme.secrets.key]
file = "key"
hosts = ["127.0.0.1"]

[[tenants.zeta.tokens]]
role = "deploy"
value = "z-token"
"#;

fn scratch() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("etc/caller", "a-caller\n").write("etc/key", "\u{feff}hush-hush\r\n");
    scratch.write("etc/tenants.toml", TENANTS).write("fetch.flow", FETCH).write("echo.c", ECHO);
    scratch
}

fn serve(scratch: &Scratch) -> Worker {
    let line = "serve --listen 0 --data-dir data --log trace --tenants etc/tenants.toml";
    Worker::start(scratch.command(line).env("ACME", "a-token").env("DANDELION_TIME_SLICE", "5ms"))
}

#[test]
fn each_tenant_has_its_own_names_hosts_secrets_and_usage() {
    let (scratch, host) = (scratch(), Upstream::answering(str::to_owned));
    let worker = serve(&scratch);
    let ask = |token, line: &str| scratch.ask(&worker, &format!("{line} --token {token}"));
    for token in ["a-token", "z-token"] {
        ask(token, "deploy fetch.flow").success();
    }
    ask("a-token", "deploy echo.c").success();
    let fetch = format!("invoke fetch url=http://{host}/?k={{{{secret:key}}}}");
    assert_has(&ask("a-caller", &fetch).text(), &["GET /?k={{secret:key}} ", "identity"]);
    ask("z-token", &fetch).failure(1, &["not on the allow-list", "`allow_host`"]);
    ask("a-caller", "list").failure(1, &["may only invoke"]);
    ask("a-caller", "invoke ecko").failure(1, &["no function or composition called `ecko`"]);
    scratch.ask(&worker, "list").failure(1, &["needs a token"]);
    assert_has(&ask("a-token", "usage").text(), &["acme", "10MiB", "512MiB"]);
    let usage = ask("a-token", "usage --json").json();
    assert_eq!((&usage["runs"], &usage["quotas"]["concurrency"]), (&1.into(), &7.into()));
    assert!(["hush", "a-token", "a-caller"].iter().all(|hidden| !worker.log().contains(hidden)));

    drop(worker);
    let worker = serve(&scratch);
    assert_eq!(scratch.ask(&worker, "invoke echo stdin=hi --token a-caller").text(), "hi");
    assert!(!scratch.ask(&worker, "list --token z-token").text().contains("echo"));
    let after = scratch.ask(&worker, "usage --json --token a-token").json();
    assert_eq!(after["stored_bytes"], usage["stored_bytes"]);
}

#[test]
fn the_file_reads_alike_however_it_is_saved() {
    let scratch = scratch();
    for form in saved_forms(TENANTS) {
        scratch.write("etc/tenants.toml", form);
        let usage = scratch.ask(&serve(&scratch), "usage --json --token a-token").json();
        assert_eq!(usage["quotas"]["stored"], 10 << 20);
    }
}

#[test]
fn one_user_has_secrets_with_no_token() {
    let scratch = scratch();
    let host = Upstream::answering(|head| head.contains("?hush-hush ").to_string());
    scratch.write("etc/secrets.toml", r#"secrets.key = { file = "key", hosts = "127.0.0.1" }"#);
    let flags = "--allow-host 127.0.0.1 --secrets etc/secrets.toml";
    let input = format!("url=http://{host}/?{{{{secret:key}}}}");
    assert_eq!(scratch.run(&format!("run fetch.flow {input} {flags}")).text(), "true");
    let worker = scratch.serve(&format!("fetch.flow {flags}"));
    assert_eq!(scratch.ask(&worker, &format!("invoke fetch {input}")).text(), "true");
    assert_has(&scratch.ask(&worker, "usage").text(), &["(default)", "none"]);
}

#[test]
fn each_mistake_is_shown_in_its_place_and_no_token_is() {
    let scratch = scratch();
    let token = r#"tokens = [{ role = "deploy", value = "hush-1" }]"#;
    for (text, expected) in [
        ("", "the tenant `a` has no token"),
        ("@\nmemroy = 1", "did you mean `memory`?"),
        ("@\nmemory = 512", "give at least 64KiB"),
        ("@\nweight = 0", "write 1 to 1000"),
        ("@\nconcurrency = 0", "from 1 up"),
        ("@\nstored = \"lots\"", "tenants.toml:3:10"),
        ("@\nallow_host = [\"http://a.test\"]", "not a host"),
        ("@\n[tenants.b]\n@", "in use already"),
        ("@\n[tenants.\"../b\"]", "is not a name"),
        ("@\n[tenant.b]", "did you mean `tenants`?"),
        (r#"tokens = [{ role = "deploy", value = "hush-owner" }]"#, "in use already"),
        (r#"tokens = ["hush-1"]"#, "expected a table"),
        (r#"tokens = { hush-1 = "deploy" }"#, "no such key"),
        (r#"tokens = [{ value = "hush-1" }]"#, "needs `role`"),
        (r#"tokens = [{ role = "deplyo", value = "hush-1" }]"#, "did you mean `deploy`?"),
        (r#"tokens = [{ role = "deploy", value = "hush 1" }]"#, "visible ASCII"),
        (r#"tokens = [{ role = "deploy", value = 0x10 }]"#, "put it in quotes"),
        (r#"tokens = [{ role = "deploy", value = "hush-1", env = "A" }]"#, "exactly one of"),
        (r#"tokens = [{ role = "deploy", env = "hush-1" }]"#, "this variable is not set"),
        (r#"tokens = [{ role = "deploy", env = "ABSENT" }]"#, "ABSENT is not set"),
        (r#"tokens = [{ role = "deploy", file = "absent" }]"#, "cannot read"),
        (r#"tokens = [{ role = "deploy", value = "hush-1 }]"#, "tenants.toml:2"),
        ("@\nsecrets.k = { value = \"hush-hush\", hosts = \"a.test\" }", "`env`, `file`"),
        ("@\nsecrets.k = { file = \"etc/key\" }", "needs `hosts`"),
        ("@\nsecrets.k = { file = \"etc/key\", hosts = [] }", "meant for no host"),
        ("@\nsecrets.k = { file = \"echo.c\", hosts = \"a.test\" }", "must be one line"),
    ] {
        scratch.write("tenants.toml", format!("[tenants.a]\n{}", text.replace('@', token)));
        let mut serve =
            scratch.command("serve --listen 0 --token hush-owner --tenants tenants.toml");
        let errors = serve.run().failure(2, &[expected]);
        assert!(!errors.contains("hush"), "{errors}");
    }
    scratch.write("tenants.toml", "# nobody yet\n");
    scratch.run("serve --listen 0 --tenants tenants.toml").failure(2, &["has no tenant"]);
}

#[test]
fn endless_durable_runs_of_one_tenant_hold_up_no_other_even_after_a_restart() {
    let scratch = scratch();
    scratch.write("spin.c", function("for (volatile int on = 1; on;) {}"));
    scratch.write("app/dandelion.toml", "[functions.spin]\nsource = '../spin.c'\ntimeout = '1h'");
    for is_first_start in [true, false] {
        let line = "serve --listen 0 --data-dir data --engines 2 --tenants etc/tenants.toml";
        let worker = Worker::start(scratch.command(line).env("ACME", "a-token"));
        let ask = |token, line: &str| scratch.ask(&worker, &format!("{line} --token {token}"));
        if is_first_start {
            ask("a-token", "deploy echo.c").success();
            ask("z-token", "deploy app").success();
            (0..12).for_each(|_| _ = ask("z-token", "invoke spin --async").success());
        }
        let time = || ask("z-token", "usage --json").json()["cpu_seconds"].as_f64();
        wait_until("they have the engines", || time() > Some(0.2));
        assert_eq!(ask("a-token", "invoke echo stdin=hi").text(), "hi");
    }
}

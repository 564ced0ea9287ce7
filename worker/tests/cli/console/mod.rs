//! The console, in headless Chromium. The scripts beside this file do the clicking.

use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use dandelion_test_support::{Requirement, has, has_program};

use crate::harness::{ECHO, Run, Scratch, Upstream, function};
use crate::logs::SAY;
use crate::tls::authority;

const HERE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/console");

const TENANTS: &str = r#"
[tenants.acme]
tokens = [{ role = "deploy", value = "acme-token" }, { role = "invoke", value = "acme-caller" }]
allow_host = ["127.0.0.1"]

[tenants.zeta]
tokens = [{ role = "deploy", value = "zeta-token" }]
"#;

const MANIFEST: &str = r#"
name = "shop"

[functions.echo]

[functions.remember]
source = "echo.c"
memoize = true

[functions.complain]
"#;

const GATHER: &str = "input set urls
output set pages
bodies = for each url in urls : system_HTTPGet(url)
pages = for each body in bodies : remember(body)
";

const DOOMED: &str = r#"input item words, url # <script>window.hacked = 1</script>
output item never
copy = echo(words) after first
first = echo("<img src=x onerror=hacked=1>")
never = complain(copy)
_ = system_HTTPGet(url)
"#;

fn has_browser() -> bool {
    let import = Command::new("python3").args(["-c", "import playwright.sync_api"]).output();
    has_program("chromium")
        && has(
            Requirement::PythonModule("playwright"),
            import.is_ok_and(|output| output.status.success()),
        )
}

fn drive(scratch: &Scratch, script: &str, arguments: [&str; 3]) {
    let mut driver = Command::new("python3");
    driver.args(["-B", &format!("{HERE}/{script}")]).args(arguments).current_dir(scratch.path(""));
    driver.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    assert_eq!(driver.run().text(), "all passed\n");
}

#[test]
fn a_tenant_can_use_it_in_a_browser() {
    if !has_browser() {
        return;
    }
    let scratch = Scratch::new();
    let complain = "dandelion_item words = dandelion_input_item(0);
        dandelion_log_bytes(words.data, words.size); dandelion_exit(3)";
    scratch.write("tenants.toml", TENANTS).write("shop/dandelion.toml", MANIFEST);
    scratch.write("shop/echo.c", ECHO).write("shop/complain.c", function(complain));
    scratch.write("shop/gather.flow", GATHER).write("shop/doomed.flow", DOOMED);
    let worker = scratch.serve("--tenants tenants.toml --token root-token");
    scratch.ask(&worker, "deploy shop --token acme-token").success();
    let open = Scratch::new();
    let open_worker = open.serve("");
    let slow = Upstream::answering(|request| {
        let is_stuck = request.starts_with("GET /stuck");
        thread::sleep(Duration::from_millis(if is_stuck { 20_000 } else { 600 }));
        "a page".into()
    });

    drive(&scratch, "using.py", [&worker.url, &open_worker.url, &format!("http://{slow}/")]);
}

const WAITER: &str = "import time, dandelion
def handler() -> str:
    dandelion.call('say', 'hello')
    dandelion.call('system_Sleep', '100ms')
    time.sleep(0.3)
    return 'done'";

const LATE: &str = r#"output set pieces
pieces = for each piece in many("") : say(piece)
system_Sleep("1s") after pieces"#;

#[test]
fn an_app_can_be_operated_behind_tls_and_a_proxy() {
    if !has_browser() || !has(Requirement::Python, dandelion_libc::python::status().is_ok()) {
        return;
    }
    let (scratch, own, long) =
        (Scratch::new(), authority("127.0.0.1"), "a-long-name-".repeat(8)[..95].to_owned());
    scratch.write("certificate", own.pem() + &own.key().serialize_pem());
    scratch
        .write("shop/say.c", function(&format!("{SAY}; dandelion_output(0, in)")))
        .write("shop/waiter.py", WAITER);
    scratch.write(
        "shop/many.c",
        function(r#"for (int i = 0; i < 1200; i++) dandelion_output_bytes(0, "", 0)"#),
    );
    scratch
        .write("shop/nap.flow", "input item time\nsystem_Sleep(time)")
        .write("shop/late.flow", LATE);
    scratch
        .write("shop/approve.flow", "output set answer\nanswer = system_Await(\"answer\", \"1h\")");
    let worker = scratch.serve("--token a-token");
    for route in ["path = '/old'", "path = '/new', public = true"] {
        let manifest = format!(
            "routes = [{{ {route}, to = 'say' }}]
            [functions]
            many = {{}}
            say.record = 'failures'
            waiter.calls = ['say', 'system_Sleep']
            {long}.source = 'say.c'"
        );
        scratch
            .write("shop/dandelion.toml", manifest)
            .ask(&worker, "deploy shop --token a-token")
            .success();
    }
    drive(
        &scratch,
        "operating.py",
        [&worker.url["http://".len()..], &worker.child.id().to_string(), &long],
    );
}

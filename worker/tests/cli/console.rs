//! The console, in headless Chromium. `console.py` does the clicking.

use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use dandelion_test_support::{Requirement, has, has_program};

use crate::harness::{ECHO, Run, Scratch, Upstream, function};

const DRIVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/console.py");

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

#[test]
fn an_operator_can_use_it_in_a_browser() {
    let import = Command::new("python3").args(["-c", "import playwright.sync_api"]).output();
    if !has_program("chromium")
        || !has(
            Requirement::PythonModule("playwright"),
            import.is_ok_and(|output| output.status.success()),
        )
    {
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

    let mut driver = Command::new("python3");
    driver.args([DRIVER, &worker.url, &open_worker.url, &format!("http://{slow}/")]);
    driver.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    assert_eq!(driver.run().text(), "all passed\n");
}

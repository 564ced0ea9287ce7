//! Secrets that a function's `env` names.

use std::fs;

use crate::harness::{Scratch, Upstream, assert_has};

const VALUE: &str = "hush-hush";

const SHOW: &str = "#include <stdio.h>\n#include <stdlib.h>
int main(void) { printf(getenv(\"FORM\"), getenv(\"KEY\")); }";

fn scratch(host: &str) -> Scratch {
    let manifest = format!(
        r#"[functions.trusted]
        source = "show.c"
        memoize = true
        env = {{ KEY = "{{{{secret:hook}}}}", FORM = "%s" }}
        [functions.other]
        source = "show.c"
        env = {{ KEY = "{{{{secret:hook}}}}", FORM = "%s" }}
        [functions.ask]
        source = "show.c"
        env = {{ KEY = "Bearer {{{{secret:hook}}}}", FORM = "GET http://{host}/\nAuthorization: %s\n" }}"#
    );
    let scratch = Scratch::new();
    scratch.write("app/dandelion.toml", manifest).write("app/show.c", SHOW).write("key", VALUE);
    scratch.write("app/fetch.flow", "output item body\nbody = system_HTTPGet(ask(\"\"))");
    let secrets =
        "[secrets.hook]\nfile = \"key\"\nhosts = [\"127.0.0.1\"]\nfunctions = [\"trusted\"]";
    scratch.write("secrets.toml", secrets);
    scratch
}

#[test]
fn a_listed_function_has_the_value_and_any_other_a_stand_in_that_requests_can_use() {
    let host = Upstream::answering(|head| head.contains(&format!("Bearer {VALUE}")).to_string());
    let scratch = scratch(&host);
    let serve = || scratch.serve("--secrets secrets.toml --allow-host 127.0.0.1");
    let worker = serve();
    let ask = |line: &str| scratch.ask(&worker, line);
    ask("deploy app").success();
    assert_eq!(ask("invoke trusted stdin=").text(), VALUE);
    assert_eq!(ask("invoke fetch").text(), "true");
    let stand_in = ask("invoke other stdin=").text();
    assert!(stand_in.starts_with("dandelion.secret.hook.") && !stand_in.contains(VALUE));
    assert!(!ask("invoke ask stdin=").text().contains(&stand_in));

    scratch
        .write("get.flow", "input item request\noutput item body\nbody = system_HTTPGet(request)");
    ask("deploy get.flow").success();
    let forged = format!("dandelion.secret.hook.{}", "0".repeat(32));
    for (token, is_filled) in [(&stand_in, "true"), (&forged, "false")] {
        scratch.write("request", format!("GET http://{host}/\nAuthorization: Bearer {token}\n"));
        assert_eq!(ask("invoke get request=@request").text(), is_filled);
    }

    let run = ask("invoke fetch --async").text();
    ask(&format!("runs wait {run}")).success();
    ask(&format!("runs export {run} -o saved")).success();
    assert_has(&scratch.run("replay saved").success().stderr, &["ended as the run did"]);
    let shown = [ask("list --json").success().stdout, fs::read(scratch.path("saved")).unwrap()];
    assert!(shown.iter().all(|bytes| !String::from_utf8_lossy(bytes).contains(VALUE)));

    drop(worker);
    scratch.write("key", "rotated");
    let worker = serve();
    assert_eq!(scratch.ask(&worker, "invoke trusted stdin=").text(), "rotated");
    assert_eq!(scratch.ask(&worker, "invoke other stdin=").text(), stand_in);
}

#[test]
fn an_unknown_secret_is_refused_and_a_test_needs_none() {
    let scratch = scratch("127.0.0.1:1");
    scratch.ask(&scratch.serve(""), "deploy app").failure(2, &["the secret `hook`", "--secrets"]);
    let case = "[[case]]\nname = \"a\"\nentry = \"other\"\noutputs.stdout = \"{{secret:hook}}\"";
    scratch.write("app/tests.toml", case).run("test app").success();
}

//! Routes in `dandelion test` and `dandelion run`.

use std::fs;

use super::{scratch, write_app};
use crate::harness::{Page, Worker, assert_has, wait_until};

const CASES: &str = r#"
[[case]]
name = "short"
request = "GET /say?text=HTTP/1.1+404+x"
response.status = 404

[[case]]
name = "long"
request = { method = "post", path = "/show/é x", headers = { x-a = ["1", "2"], host = "b.test" }, body = "hi" }
response.headers = { Content-Type = "text/*", x-none = [] }
response.body = { matches = "POST http://b.test/show/%C3%A9%20x *x-a: 1\r\nx-a: 2*hi" }

[[case]]
name = "private"
[[case.step]]
request = { path = "/get", token = false }
response.status = 401
[[case.step]]
request = { path = "/set", body = '{"a": 1}' }
response.status = 202
[[case.step]]
request = "/get"
response.body = { json = '{"a":1}' }

[[case]]
name = "failing"
request = "GET /say?text=nonsense"
response.status = 500
"#;

#[test]
fn cases_send_requests_to_routes() {
    let scratch = scratch();
    write_app(
        &scratch,
        "{ path = '/get', to = 'get' }, { path = '/set', methods = 'POST', to = 'set', async = true }",
        "",
    );
    scratch.write("app/get.flow", "output item out\nout = system_JSONGet(\"kept\")");
    scratch.write("app/set.flow", "input item body\nsystem_JSONSet(\"kept\", body)");
    assert_has(&scratch.write("app/tests.toml", CASES).run("test app").text(), &["4 passed"]);

    for (case, parts) in [
        ("request = '/say?text=nonsense'", &["the status is 500, not 200", "HTTP/1.1 200 OK"][..]),
        ("request = 'POST /copy'\nresponse.body = 'x'", &["the body differs", "-x"]),
        ("request = 'POST /copy'\nresponse.headers.etag = '*'", &["the header `etag`"]),
        ("request = { path = '/set', body = '{' }\nresponse.status = 202", &["its run failed"]),
    ] {
        let ended = scratch.write("app/tests.toml", format!("[[case]]\n{case}")).run("test app");
        assert_eq!(ended.code, Some(1), "{}", ended.stderr);
        assert_has(&String::from_utf8_lossy(&ended.stdout), parts);
    }
    for (case, part) in [
        ("request = 'GET nowhere'", "start it with `/`"),
        ("request = '/'\ninputs.text = ''", "unknown key `inputs`"),
        ("request = '/'\nresponse.status = 'ok'", "not a status"),
        ("response.status = 200", "no `request`"),
    ] {
        scratch
            .write("app/tests.toml", format!("[[case]]\n{case}"))
            .run("test app")
            .failure(2, &[part]);
    }
}

#[test]
fn run_serves_the_latest_version_that_has_no_mistake() {
    let scratch = scratch();
    write_app(
        &scratch,
        "{ path = '/{*file}', files = '../pages', public = true }, { path = '/mine', to = 'copy' }",
        "",
    );
    scratch.write("pages/index.html", "first");
    let mut command = scratch.command("run app --watch --web-listen 0");
    let run = Worker::start(command.env("DANDELION_TOKEN", "s3cret"));
    let get = |path: &str, headers| Page::ask(&run.url, &format!("GET {path}"), headers, "");
    run.wait_for_log("waiting for a change");
    assert_eq!(get("/", "").text(200), "first");
    assert_eq!(
        ["", "authorization: Bearer s3cret\r\n"].map(|it| get("/mine", it).status),
        [401, 200]
    );
    assert_eq!(get("/say?text=nonsense", "").status, 500);
    run.wait_for_log("starts with `nonsense`");

    scratch.write("pages/index.html", "second");
    wait_until("the page changes", || get("/", "").text(200) == "second");
    let manifest = fs::read_to_string(scratch.path("app/dandelion.toml")).unwrap();
    scratch.write("app/dandelion.toml", "routes = 1");
    run.wait_for_log("expected a table");
    assert_eq!(get("/", "").text(200), "second");
    scratch.write(
        "app/dandelion.toml",
        format!("name = 'renamed'\n{}", manifest.replace("/mine", "/own")),
    );
    wait_until("the route changes", || get("/own", "").status == 401);

    scratch.run("run app/echo --web-listen 0").failure(2, &["has no routes", "[[routes]]"]);
}

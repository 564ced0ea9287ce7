//! How routes are checked, stored and replaced.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use serde_json::{Value, json};

use super::{scratch, serve, write_app};
use crate::harness::{Page, Scratch, assert_has, request};

#[test]
fn each_mistake_in_a_route_is_shown_with_its_fix() {
    let scratch = Scratch::new();
    scratch.write("app/f.c", "").write("app/public/a", "");
    for (route, expected) in [
        ("to = 'f'", "has no `path`"),
        ("path = '/'", "leads nowhere"),
        ("path = 'a', to = 'f'", "start it with `/`"),
        ("path = '/:id', to = 'f'", "write `{name}`"),
        ("path = '/{*a}/b', to = 'f'", "put it at the end"),
        ("path = '/{a}{b}', to = 'f'", "at most one parameter"),
        ("path = '/{a}/{a}', to = 'f'", "two parameters"),
        ("path = '/{body}', to = 'f'", "rename the parameter"),
        ("path = '/a?b', to = 'f'", "no query"),
        ("path = '/', to = 'ff'", "did you mean `f`"),
        ("path = '/', to = 'system_HTTP'", "nothing called"),
        ("path = '/', to = 'two'", "call that one `response`"),
        ("path = '/', to = 'f', pubic = true", "did you mean `public`"),
        ("path = '/', to = 'f', public = 'yes'", "true or false"),
        ("path = '/', to = 'f', methods = ['GET,POST']", "not a method"),
        ("path = '/', to = 'f', methods = []", "leave it out"),
        ("path = '/', to = 'f', host = 'a.test:80'", "no scheme or port"),
        ("path = '/', to = 'f', cors = 'a.test'", "not an origin"),
        ("path = '/', to = 'f', cors = '*', cors_credentials = true", "without `*`"),
        ("path = '/', to = 'f', rate_limit = 10", "`100/s`"),
        ("path = '/{*a}', files = '.'", "publish the app's sources"),
        ("path = '/{*a}', files = 'none'", "cannot read `none`"),
        ("path = '/a', files = 'public'", "`/a/{*file}`"),
        ("path = '/{*a}', files = 'public', fallback = 'b'", "no file `b`"),
        (
            "path = '/{a}', to = 'f' }, { path = '/{b}', methods = 'GET', to = 'f'",
            "conflicts with `/{a}`",
        ),
    ] {
        let functions = "[functions]\nf = {}\ntwo = { source = 'f.c', outputs = ['a', 'b'] }";
        scratch.write("app/dandelion.toml", format!("routes = [{{ {route} }}]\n{functions}"));
        scratch.run("check app").failure(2, &[expected]);
    }
}

#[test]
fn routes_are_shown_and_are_refused_with_their_app_if_they_conflict() {
    let (scratch, worker) = serve("", "", "");
    let shown = ["/copy", "POST,PUT", "copy", "public"];
    for text in
        [scratch.run("check app"), scratch.ask(&worker, "deploy app"), scratch.ask(&worker, "list")]
    {
        assert!(text.text().lines().any(|line| line.split_whitespace().take(4).eq(shown)));
    }
    let api = |line, body: Value| request(&worker.url, line, "", &body.to_string()).unwrap();
    let copy = json!({"path": "/copy", "methods": ["POST", "PUT"], "to": "copy", "public": true});
    assert_eq!(api("GET /v1/apps/app", json!(0)).1["routes"][1], copy);
    assert_eq!(scratch.run("check app --json").json()["routes"][1], copy);

    let other = |route: Value| {
        let flow = json!({"name": "hi", "text": "output item out\nout = \"hi\""});
        api("PUT /v1/apps/other", json!({"compositions": [flow], "routes": [route]}))
    };
    let (status, problem) = other(json!({"path": "/copy", "to": "hi"}));
    assert_eq!(status, 409);
    assert_has(problem["detail"].as_str().unwrap(), &["`POST,PUT /copy` of the app `app`"]);
    for route in [
        json!({"path": "/a", "to": "copy"}),
        json!({"path": "/{", "to": "hi"}),
        json!({"path": "/a", "to": "hi", "pubic": true}),
        json!({"path": "/a", "files": "public"}),
    ] {
        assert_eq!(other(route).0, 400);
    }
    assert_eq!(api("GET /v1/compositions/hi", json!(0)).0, 404);
    assert_eq!(
        other(json!({"path": "/copy", "methods": ["get"], "to": "hi", "public": true})).0,
        201
    );
    assert_eq!(worker.visit("GET /copy", "", "").text(200), "hi");

    assert_has(&scratch.ask(&worker, "delete copy").stderr, &["the route `POST,PUT /copy`"]);
    let wider = "input item a\noutput item b, c\nb = a\nc = a";
    assert_eq!(request(&worker.url, "PUT /v1/compositions/hi", "", wider).unwrap().0, 400);

    // An app with no routes has none, though its earlier version had.
    scratch.write("app/dandelion.toml", "[functions.copy]\nbinary = 'echo'");
    scratch.ask(&worker, "deploy app").success();
    drop(worker);
    let worker = scratch.serve("--web-listen 0");
    assert_eq!(
        ["GET /copy", "POST /copy", "GET /say"].map(|it| worker.visit(it, "", "").status),
        [200, 405, 404]
    );
    drop(worker);
    assert_has(&scratch.serve("").log(), &["routes of `other`", "--web-listen"]);
}

#[test]
fn a_route_and_its_target_change_in_one_step() {
    let scratch = Scratch::new();
    let worker = scratch.serve("--web-listen 0");
    let deploy = |version: usize| {
        let flow = json!({"name": format!("v{version}"), "text": format!("output item out\nout = \"{version}\"")});
        let route = json!({"path": "/", "to": format!("v{version}"), "public": true});
        let app = json!({"compositions": [flow], "routes": [route]}).to_string();
        assert!(request(&worker.url, "PUT /v1/apps/app", "", &app).unwrap().0 < 300);
    };
    let (url, is_done) = (&worker.web, AtomicBool::new(false));
    let version = || Page::ask(url, "GET /", "", "").text(200).parse::<usize>().unwrap();
    deploy(0);
    thread::scope(|scope| {
        scope
            .spawn(|| (0..5000).take_while(|_| !is_done.load(Relaxed)).for_each(|_| _ = version()));
        for next in 1..20 {
            deploy(next);
            assert_eq!(version(), next);
        }
        is_done.store(true, Relaxed);
    });
}

#[test]
fn an_accepted_request_outlives_the_worker() {
    let scratch = scratch();
    write_app(&scratch, "{ path = '/hook', to = 'later', public = true, async = true }", "");
    let flow =
        "input item body\noutput item a, b\na = system_Await(\"go\", \"1h\")\nb = copy(body)";
    let worker = scratch.write("app/later.flow", flow).serve("app --web-listen 0");
    let accepted: Value =
        serde_json::from_str(&worker.visit("POST /hook", "", "event").text(202)).unwrap();
    let id = accepted["id"].as_str().unwrap();
    assert_eq!(accepted, json!({"id": id}));
    drop(worker);
    let worker = scratch.serve("");
    scratch.ask(&worker, &format!("runs signal {id} go now")).success();
    assert_has(&scratch.ask(&worker, &format!("runs wait {id}")).text(), &["event", "now"]);
}

//! Tokens, tenants, origins, rates and secrets, and what a stranger is told.

use dandelion_test_support::has_program;
use rcgen::KeyPair;

use super::{saying, scratch, serve, write_app};
use crate::harness::{Run, Upstream, assert_has, function, request};
use crate::tls::{authority, params};

const TOKEN: &str = "authorization: Bearer s3cret\r\n";

#[test]
fn a_route_is_private_unless_it_says_otherwise() {
    let routes = r#"{ path = "/mine", to = "show" }, { path = "/show/admin/{*rest}", to = "show" },
        { path = "/show/allUsers", to = "show" }"#;
    let (scratch, worker) = serve(routes, "", "--token s3cret");
    let refused = worker.visit("GET /mine", "", "");
    assert_eq!((refused.status, refused.headers("www-authenticate")), (401, vec!["Bearer"]));
    assert_eq!(worker.visit("GET /mine", "authorization: Bearer other\r\n", "").status, 401);
    for path in ["/mine", "/show/", "/show/admin/"] {
        assert!(!worker.visit(&format!("GET {path}"), TOKEN, "").text(200).contains("s3cret"));
    }
    let own = worker.visit("GET /show/", "authorization: Bearer of-the-app\r\n", "");
    assert_has(&own.text(200), &["authorization: Bearer of-the-app"]);

    // The same function would take each of these for its private path.
    let dotted = ["x%2F..%2Fadmin/", "admin%2F..%2Fx", "..%5Cmine"];
    for path in
        ["%61dmin/x", "admin%2Fx", "/admin/x", "ADMIN/x", "admin", "allusers"].iter().chain(&dotted)
    {
        assert_eq!(worker.visit(&format!("GET /show/{path}"), "", "").status, 401, "{path}");
    }
    assert_eq!(worker.visit("GET /show/administer", "", "").status, 200);

    drop(worker);
    let worker = scratch.serve("--web-listen 0");
    assert_eq!([TOKEN, ""].map(|it| worker.visit("GET /mine", it, "").status), [401, 401]);
    assert_has(&worker.log(), &["private routes", "--token"]);
}

#[test]
fn a_stranger_gets_only_the_id_of_a_failure() {
    let scratch = scratch();
    let routes = r#"
        { path = "/open", to = "crasher", public = true },
        { path = "/closed", to = "crasher" },
        { path = "/slow", to = "spin", public = true },"#;
    write_app(&scratch, routes, "crasher = {}\nspin = { timeout = '50ms' }");
    let crash = "#include <stdio.h>\nint main(void) { fputs(\"hidden cause\", stderr); return 3; }";
    scratch
        .write("app/crasher.c", crash)
        .write("app/spin.c", function("for (volatile int i;;) i = 0"));
    let worker = scratch.serve("app --web-listen 0 --token s3cret");
    for (path, headers, status, cause) in [
        ("/open", "", "500 Internal Server Error", "hidden cause"),
        ("/open", TOKEN, "500 Internal Server Error", "hidden cause"),
        ("/slow", "", "504 Gateway Timeout", "spin"),
        (&saying("hello"), "", "500 Internal Server Error", "HTTP/1.1 200 OK"),
    ] {
        let page = worker.visit(&format!("GET {path}"), headers, "");
        let id = page.headers("dandelion-trace").concat();
        assert_eq!(page.text(status[..3].parse().unwrap()), format!("{status}\nTrace: {id}\n"));
        let (_, trace) = request(&worker.url, &format!("GET /v1/traces/{id}"), TOKEN, "").unwrap();
        assert_has(&trace.to_string(), &[cause]);
    }
    assert_has(&worker.visit("GET /closed", TOKEN, "").text(500), &["hidden cause", "crasher"]);
}

#[test]
fn the_host_decides_the_tenant() {
    let scratch = scratch();
    let tenants = r#"
        [tenants.acme]
        tokens = [{ role = "deploy", value = "acme" }, { role = "invoke", value = "caller" }]
        web_hosts = ["acme.test", "*.acme.test"]
        [tenants.zeta]
        tokens = [{ role = "deploy", value = "zeta" }]
        web_hosts = "zeta.acme.test"
        [tenants.none]
        tokens = [{ role = "deploy", value = "none" }]"#;
    let flags = "--web-listen 0 --token s3cret --tenants tenants.toml";
    let worker = scratch.write("tenants.toml", tenants).serve(flags);
    let deploy = |token: &str, more: &str| {
        write_app(&scratch, &format!("{{ path = '/{token}', to = 'show', {more} }}"), "");
        scratch.ask(&worker, &format!("deploy app --token {token}"))
    };
    let refusal = |token, more| deploy(token, more).stderr;
    assert_has(&refusal("none", ""), &["has no host", "web_hosts"]);
    assert_has(&refusal("acme", "host = 'zeta.acme.test'"), &["not this tenant's", "*.acme.test"]);
    assert_has(&refusal("zeta", "host = '*.acme.test'"), &["not this tenant's"]);
    assert_has(&refusal("s3cret", "host = 'x.acme.test'"), &["another tenant's"]);
    for (token, more) in [("acme", "host = '*.acme.test'"), ("zeta", ""), ("s3cret", "")] {
        deploy(token, more).success();
    }
    for (host, path, token, status) in [
        ("X.Acme.test:8", "/acme", "caller", 200),
        ("x.acme.test", "/acme", "zeta", 401),
        ("x.acme.test", "/acme", "s3cret", 401),
        ("acme.test", "/acme", "acme", 404),
        ("zeta.acme.test", "/acme", "acme", 404),
        ("zeta.acme.test", "/zeta", "zeta", 200),
        ("other.test", "/zeta", "zeta", 404),
        ("other.test", "/s3cret", "s3cret", 200),
        ("acme.test", "/s3cret", "s3cret", 404),
    ] {
        let headers = format!("host: {host}\r\nauthorization: Bearer {token}\r\n");
        assert_eq!(
            worker.visit(&format!("GET {path}"), &headers, "").status,
            status,
            "{host}{path}"
        );
    }
    drop(worker);
    scratch.write("tenants.toml", tenants.replace("\"zeta.acme.test\"", "\"acme.test\""));
    let refused = scratch.run(&format!("serve --listen 0 --data-dir data {flags}"));
    assert_has(&refused.stderr, &["`acme.test`", "two tenants"]);
}

#[test]
fn only_listed_origins_may_read_and_rates_are_limited() {
    let routes = r#"
        { path = "/api", methods = "PUT", to = "copy", cors = ["https://b.test/"], cors_credentials = true },
        { path = "/any", to = "copy", public = true, cors = "*", rate_limit = "2/h" },"#;
    let (_scratch, worker) = serve(routes, "", "--token s3cret");
    let preflight = |path, origin| {
        let asked = "access-control-request-method: PUT\r\naccess-control-request-headers: authorization\r\n";
        worker.visit(&format!("OPTIONS {path}"), &format!("origin: {origin}\r\n{asked}"), "")
    };
    let allowed = preflight("/api", "https://b.test");
    assert_eq!(allowed.status, 204);
    let expected =
        ["origin: https://b.test", "methods: PUT", "headers: authorization", "credentials: true"];
    expected
        .iter()
        .for_each(|it| assert_has(&allowed.head, &[&format!("access-control-allow-{it}\r\n")]));
    for page in [preflight("/api", "https://c.test"), preflight("/copy", "https://b.test")] {
        assert!(page.status >= 400 && !page.head.contains("access-control"), "{}", page.head);
    }
    for (origin, token, status, allowed) in [
        ("b", TOKEN, 200, "https://b.test"),
        ("b", "", 401, "https://b.test"),
        ("c", TOKEN, 200, ""),
    ] {
        let page =
            worker.visit("PUT /api", &format!("origin: https://{origin}.test\r\n{token}"), "");
        assert_eq!(
            (page.status, &*page.headers("access-control-allow-origin").concat()),
            (status, allowed)
        );
        assert_eq!(page.headers("vary"), ["Origin"]);
    }

    let pages = [(); 3].map(|()| worker.visit("GET /any", "", ""));
    assert_eq!(pages.each_ref().map(|page| page.status), [200, 200, 429]);
    assert!((1700..=1800).contains(&pages[2].headers("retry-after")[0].parse::<u32>().unwrap()));
    assert_eq!(pages[2].headers("access-control-allow-origin"), ["*"]);
    assert_eq!(worker.visit("POST /copy", "", "").status, 200);
}

#[test]
fn a_caller_cannot_have_a_secret_filled_in() {
    let (scratch, host) =
        (scratch(), Upstream::answering(|head| head.contains("hush-hush").to_string()));
    let routes = ["proxy", "get", "send", "own"]
        .map(|it| format!("{{ path = '/{it}', to = '{it}', public = true }},"));
    write_app(&scratch, &routes.concat(), "");
    for (name, input) in [("proxy", "request"), ("get", "url"), ("send", "body")] {
        let flow = format!("input item {input}\noutput item out\nout = system_HTTPGet({input})");
        scratch.write(&format!("app/{name}.flow"), flow);
    }
    let url = format!("http://{host}/?k={{{{secret:key}}}}");
    scratch.write("app/own.flow", format!("output item out\nout = system_HTTPGet(\"{url}\")"));
    scratch
        .write("key", "hush-hush")
        .write("secrets.toml", "[secrets.key]\nfile = 'key'\nhosts = ['127.0.0.1']");
    let worker = scratch.serve("app --web-listen 0 --secrets secrets.toml --allow-host 127.0.0.1");
    let to_host = format!("host: {host}\r\n");
    assert_eq!(worker.visit("GET /own", "", "").text(200), "true");
    assert_eq!(worker.visit("GET /proxy", &to_host, "").text(200), "false");
    // The base64 is of `u:{{secret:key}}`.
    for (line, headers, body) in [
        ("GET /proxy?k={{secret:key}}", "", ""),
        ("GET /proxy", "x-key: {{secret:key}}\r\n", ""),
        ("GET /proxy", "authorization: Basic dTp7e3NlY3JldDprZXl9fQ==\r\n", ""),
        (&format!("GET /get?url=http://{host}/?k=%7B%7Bsec%09ret:key%7D%7D"), "", ""),
        (&format!("GET /get?url=http://%257B%257Bsecret%253Akey%257D%257D@{host}/"), "", ""),
        ("POST /send", "", &*url),
    ] {
        assert_has(
            &worker.visit(line, &(to_host.clone() + headers), body).text(400),
            &["{{secret:"],
        );
    }
    // A function that calls nothing can send nothing.
    assert_eq!(worker.visit("POST /copy", "", &url).text(200), url);
}

#[test]
fn each_host_gets_its_own_certificate() {
    if !has_program("curl") {
        return;
    }
    let (scratch, ours) = (scratch(), authority("ours"));
    write_app(&scratch, "", "");
    for name in ["a.test", "b.test"] {
        let key = KeyPair::generate().unwrap();
        let certificate = params(name, false).signed_by(&key, &ours).unwrap();
        scratch.write(name, certificate.pem() + &key.serialize_pem());
    }
    scratch.write("ours", ours.pem());
    let check = |flags: &str, names: &[&str]| {
        let worker = scratch.serve(&format!("app --web-listen 0 {flags}"));
        let port = worker.web.strip_prefix("https://127.0.0.1:").unwrap();
        for name in names {
            let (url, place) =
                (format!("https://{name}:{port}/show/"), format!("{name}:{port}:127.0.0.1"));
            let mut curl = scratch.other("curl");
            let text =
                curl.args(["-sS", "--cacert", "ours", "--resolve", &place, &url]).run().text();
            assert_has(&text, &[&format!("GET {url} "), "x-forwarded-proto: https"]);
        }
    };
    check(
        "--web-tls-cert a.test --web-tls-key a.test --web-tls-cert b.test --web-tls-key b.test",
        &["a.test", "b.test"],
    );
    check("--tls-cert b.test --tls-key b.test", &["b.test"]);
    let plain = scratch.serve("--web-listen 0 --tls-cert a.test --tls-key a.test --web-tls off");
    assert_eq!(plain.visit("GET /show/", "", "").status, 200);
    scratch.run("serve --web-listen 0 --web-tls-cert a.test").failure(2, &["--web-tls-key"]);
}

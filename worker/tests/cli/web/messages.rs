//! What a target is given, and what is made of its outputs.

use dandelion_test_support::has_program;

use super::{saying, scratch, serve, write_app};
use crate::harness::{Page, Run, assert_has, every_byte};

#[test]
fn the_request_is_as_it_was_sent_less_what_is_for_the_worker() {
    let (_scratch, worker) = serve("", "", "");
    let headers = "host: A.test:81\r\nX-A: 1\r\nx-a: 2\r\nconnection: x-hop\r\nx-hop: 1\r\nte: trailers\r\n\
                   Dandelion-Redirects: 0\r\nX-Forwarded-For: 192.0.2.1\r\nx_forwarded_for: 192.0.2.1\r\n\
                   x-forwarded-proto: https\r\nforwarded: for=192.0.2.1\r\nx-real-ip: 192.0.2.1\r\n";
    assert_eq!(
        worker.visit("POST /show/caf%c3%A9/a%2Fb?q=%20+&q", headers, "hi").text(200),
        "POST http://A.test:81/show/caf%c3%A9/a%2Fb?q=%20+&q HTTP/1.1\r\nhost: A.test:81\r\nx-a: 1\r\nx-a: 2\r\n\
         x-forwarded-for: 127.0.0.1\r\nx-forwarded-proto: http\r\nx-forwarded-host: A.test:81\r\n\
         content-length: 2\r\n\r\nhi"
    );
    assert!(worker.visit("GET /show/", "", "").text(200).ends_with("host: a.test\r\n\r\n"));

    let chunked = |coding| {
        let head = format!(
            "PUT /show/ HTTP/1.1\r\nhost: a\r\nconnection: close\r\ntransfer-encoding: {coding}"
        );
        Page::fetch(&worker.web, format!("{head}\r\n\r\n2\r\nab\r\n1\r\nc\r\n0\r\n\r\n").as_bytes())
    };
    let text = chunked("chunked").text(200);
    assert!(text.ends_with("content-length: 3\r\n\r\nabc") && !text.contains("chunked"), "{text}");
    assert_eq!(chunked("gzip, chunked").status, 501);
    for host in ["host: u@a.test\r\n", "host: a.test/x\r\n", "host: a\r\nhost: b\r\n"] {
        assert_eq!(worker.visit("GET /show/", host, "").status, 400, "{host}");
    }
    assert_eq!(worker.visit("GET /show/%2e%2e/x", "", "").status, 400);
    let socket = worker.visit("GET /show/", "connection: upgrade\r\nupgrade: WebSocket\r\n", "");
    assert_has(&socket.text(501), &["WebSockets"]);

    // The listeners share nothing.
    for path in ["/", "/v1/functions", "/healthz", "/metrics", "/openapi.json"] {
        assert_eq!(worker.visit(&format!("GET {path}"), "", "").text(404), "404 Not Found\n");
    }
    assert_eq!(Page::ask(&worker.url, "GET /show/", "host: localhost\r\n", "").status, 404);
    let wrong = worker.visit("GET /copy", "", "");
    assert_eq!((wrong.status, wrong.headers("allow")), (405, vec!["POST, PUT"]));
}

#[test]
fn a_trusted_proxy_says_who_the_client_is() {
    let route = r#"{ path = "/once", to = "copy", public = true, client_rate_limit = "1/h" }"#;
    let (_scratch, worker) = serve(route, "", "--web-trusted-proxy 127.0.0.1,10.0.0.0/8");
    let headers = "x-forwarded-for: 192.0.2.9, 192.0.2.1\r\nx-forwarded-for: 10.1.1.1\r\n\
                   x-forwarded-proto: https\r\nx-forwarded-host: b.test\r\n";
    assert_eq!(
        worker.visit("GET /show/", headers, "").text(200),
        "GET https://b.test/show/ HTTP/1.1\r\nhost: b.test\r\nx-forwarded-for: 192.0.2.1\r\n\
         x-forwarded-proto: https\r\nx-forwarded-host: b.test\r\n\r\n"
    );
    let from =
        |client| worker.visit("GET /once", &format!("x-forwarded-for: {client}\r\n"), "").status;
    let clients = ["192.0.2.1", "192.0.2.2", "192.0.2.1", "2001:db8::1", "2001:db8::2"];
    assert_eq!(clients.map(from), [200, 200, 429, 200, 429]);
}

#[test]
fn parameters_are_inputs_and_one_output_is_the_body() {
    let routes = r#"
        { path = "/one/{id}", to = "id", public = true },
        { path = "/many", to = "id", public = true },
        { path = "/é/{a}/{*b}", to = "all", public = true },
        { path = "/either", to = "either", public = true },
        { path = "/flow", to = "flow", public = true },
        { path = "/cat", to = "cat", public = true },"#;
    let functions = r#"
        id = { binary = "echo", inputs = ["id"], content_type = "text/html" }
        all = { binary = "echo", inputs = ["path_parameters"] }
        cat = { binary = "echo" }
        either = { binary = "echo", inputs = ["a", "b", "c"], outputs = ["response", "x", "y"] }"#;
    let scratch = scratch();
    write_app(&scratch, routes, functions);
    scratch.write("app/flow.flow", "input item name\noutput item out\nout = copy(name)");
    let worker = scratch.serve("app --web-listen 0");
    let get = |path: &str| worker.visit(&format!("GET {path}"), "", "");
    assert_eq!(get("/one/a%2Fb+%2541?id=no").text(200), "a/b+%41");
    assert_eq!(get("/one/%FF").body, [255]);
    assert_eq!(get("/one/x").headers("content-type"), ["text/html"]);
    assert_eq!(get("/many?id=a+b&other=1&%69d=%26").text(200), "a b&");
    assert_eq!(get("/many").text(200), "");
    assert_eq!(get("/%C3%A9/%22/x/y?path_parameters=1").text(200), r#"{"a":"\"","b":"x/y"}"#);
    assert_eq!(get("/flow?name=Ada").text(200), "Ada");
    assert_has(&get("/flow").text(400), &["`name`"]);
    assert_eq!(worker.visit("POST /cat", "", "piped").text(200), "piped");

    assert_eq!(get("/either?c=plain").text(200), "plain");
    assert_eq!(get("/either?a=HTTP/1.1+201+Created&c=ignored").text(201), "");
    assert_eq!([get("/either").status, get("/either?b=1&c=2").status], [204, 500]);

    let types = [&b"<script>"[..], &every_byte()].map(|body| {
        let page = worker.visit("POST /copy?body=no", "", body);
        assert_eq!((&*page.body, page.headers("x-content-type-options")), (body, vec!["nosniff"]));
        page.headers("content-type").concat()
    });
    assert_eq!(types, ["text/plain; charset=utf-8", "application/octet-stream"]);
}

#[test]
fn the_worker_frames_every_response() {
    let (_scratch, worker) = serve("", "", "");
    let say = |method, response| worker.visit(&format!("{method} {}", saying(response)), "", "");
    let page = say(
        "GET",
        "HTTP/1.1 302 Found\nLocation: /é\r\nSet-Cookie: a=1\nset-cookie: b=2\nContent-Length: 1\n\
         Transfer-Encoding: chunked\nKeep-Alive: 9\nDandelion-Url: x\n\n0\r\n\r\nHTTP/1.1 200 OK\r\n\r\n",
    );
    assert_eq!(page.text(302), "0\r\n\r\nHTTP/1.1 200 OK\r\n\r\n");
    assert_eq!(page.headers("content-length"), ["24"]);
    assert_eq!(
        (page.headers("set-cookie"), page.headers("location")),
        (vec!["a=1", "b=2"], vec!["/é"])
    );
    for name in ["transfer-encoding", "keep-alive", "dandelion-url", "content-type"] {
        assert!(page.headers(name).is_empty(), "{}", page.head);
    }

    for (method, response, status, length) in [
        ("HEAD", "HTTP/1.1 200 OK\n\nbody", 200, &["4"][..]),
        ("HEAD", "HTTP/1.1 200 OK\ncontent-length: 9\n\n", 200, &["9"]),
        ("HEAD", "HTTP/1.1 200 OK\n\n", 200, &[]),
        ("GET", "HTTP/1.1 200 OK\ncontent-length: 9\n\n", 200, &["0"]),
        ("GET", "HTTP/1.1 304 Not Modified\ncontent-length: 9\n\n", 304, &["9"]),
        ("GET", "HTTP/1.1 304 Not Modified\n\nbody", 304, &[]),
        ("GET", "HTTP/1.1 204 No Content\ncontent-length: 4\n\nbody", 204, &[]),
    ] {
        let page = say(method, response);
        assert_eq!(
            (&*page.text(status), &*page.headers("content-length")),
            ("", length),
            "{response}"
        );
    }
    for response in [
        "",
        "hello",
        "HTTP/1.1 100 Continue\n\n",
        "HTTP/1.1 101 Switching Protocols\n\n",
        "HTTP/1.1 200 OK\na: 1\rb: 2\n\n",
        "HTTP/1.1 200 OK\na: 1\n folded\n\n",
        "HTTP/1.1 200 OK\na b: 1\n\n",
    ] {
        assert_eq!(say("GET", response).status, 500, "{response:?}");
    }

    // The connection is fit for another request after each kind of response.
    let lines =
        ["HTTP/1.1 304 x\ncontent-length: 9\n\n", "HTTP/1.1 200 x\ncontent-length: 9\n\nab"];
    let requests =
        lines.map(|it| format!("GET {} HTTP/1.1\r\nhost: a\r\n\r\n", saying(it))).concat();
    let last =
        "POST /copy HTTP/1.1\r\nhost: a\r\nconnection: close\r\ncontent-length: 3\r\n\r\nend";
    let rest = Page::fetch(&worker.web, (requests + last).as_bytes()).text(304);
    assert!(rest.starts_with("HTTP/1.1 200") && rest.contains("\r\n\r\nabHTTP/1.1 200"), "{rest}");
    assert!(rest.ends_with("\r\n\r\nend"));
}

#[test]
fn bodies_may_be_empty_or_have_100_mb() {
    let (_scratch, worker) = serve("", "", "--max-body 100MB");
    assert_eq!(worker.visit("POST /copy", "", "").text(200), "");
    let large = every_byte().repeat(100_000_000 / 256);
    assert!(worker.visit("POST /copy", "", &large).body == large);
    let whole = worker.visit("POST /show/", "", &large).body;
    let (head, body) = whole.split_at(whole.len() - large.len());
    assert!(head.ends_with(b"content-length: 100000000\r\n\r\n") && body == large);
    let over = worker.visit("POST /copy", "content-length: 100000001\r\n", "");
    assert_eq!(over.text(413), "413 Payload Too Large\n");
}

#[test]
fn text_is_compressed_for_clients_that_take_it_and_http_2_works() {
    if !has_program("curl") {
        return;
    }
    let (scratch, worker) =
        serve(r#"{ path = "/raw", to = "copy", public = true, compress = false }"#, "", "");
    let text = "all work and no play ".repeat(1000);
    let coding = |path, accepted| {
        let page = worker.visit(
            &format!("POST {path}"),
            &format!("accept-encoding: {accepted}\r\n"),
            &text,
        );
        [page.headers("content-encoding").concat(), page.headers("vary").concat()]
    };
    assert_eq!(coding("/copy", "br, GZIP;q=0.5"), ["gzip", "Accept-Encoding"]);
    assert_eq!(coding("/copy", "*, gzip;q=0.0"), ["", "Accept-Encoding"]);
    assert_eq!(coding("/raw", "gzip"), ["", ""]);
    let typed = |headers| {
        let path = saying(&format!("HTTP/1.1 200 OK\ncontent-type: text/css\n{headers}\n\n{text}"));
        worker.visit(&format!("GET {path}"), "accept-encoding: gzip\r\n", "")
    };
    assert_eq!(typed("etag: \"1\"").headers("etag"), ["W/\"1\""]);
    assert_eq!(typed("content-encoding: br").text(200), text);
    assert_eq!(typed("cache-control: public, no-transform").text(200), text);

    let curl = |path: &str, arguments: &[&str]| {
        let mut command = scratch.other("curl");
        command.args(["-sS", "--http2-prior-knowledge"]).args(arguments);
        command.arg(format!("{}{path}", worker.web)).run().text()
    };
    assert_eq!(curl("/copy", &["--compressed", "-d", &text]), text);
    let request = curl("/show/", &["-H", "cookie: a=1", "-H", "cookie: b=2"]);
    assert_has(
        &request,
        &["GET http://127.0.0.1:", "\r\nhost: 127.0.0.1:", "\r\ncookie: a=1; b=2\r\n"],
    );
    assert_has(
        &curl(&saying("HTTP/1.1 200 OK\n\nbody"), &["-I"]),
        &["HTTP/2 200", "content-length: 4"],
    );
}

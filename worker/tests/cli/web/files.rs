//! Static files.

use crate::harness::{Scratch, assert_has, every_byte};

const SITE: &str = r#"routes = [
    { path = "/{*file}", files = "public", public = true },
    { path = "/app/{*file}", files = "public", fallback = "index.html", public = true, cache_control = "max-age=60" },
    { path = "/favicon.ico", files = "icon.png", public = true },
    { path = "/empty/{*file}", files = "empty", public = true },
    { path = "/docs/inner/{*file}", files = "public/docs/inner" },
]"#;

#[test]
fn a_folder_is_served_with_types_validators_and_ranges() {
    let (scratch, large) = (Scratch::new(), every_byte().repeat(20_000));
    scratch
        .write("site/dandelion.toml", SITE)
        .write("site/icon.png", "icon")
        .write("site/empty/.keep", "");
    for name in
        ["index.html", "docs/index.html", "docs/inner/a.txt", "é x.css", "a.js", "a.js.br", ".env"]
    {
        scratch.write(&format!("site/public/{name}"), name);
    }
    scratch.write("site/public/large.bin", &large).write("site/public/long.txt", "a".repeat(5000));
    let worker = scratch.serve("--web-listen 0");
    scratch.ask(&worker, "deploy site").success();
    let get = |path: &str, headers: &str| worker.visit(&format!("GET {path}"), headers, "");
    for (path, body, content_type) in [
        ("/", "index.html", "text/html; charset=utf-8"),
        ("/docs/", "docs/index.html", "text/html; charset=utf-8"),
        ("/%C3%A9%20x.css?v=1", "é x.css", "text/css; charset=utf-8"),
        ("/a.js", "a.js", "text/javascript; charset=utf-8"),
        ("/app/any/page", "index.html", "text/html; charset=utf-8"),
        ("/favicon.ico", "icon", "image/png"),
    ] {
        let page = get(path, "");
        assert_eq!((&*page.text(200), page.headers("content-type")), (body, vec![content_type]));
    }
    assert_eq!(get("/docs?a=1", "").headers("location"), ["./docs/?a=1"]);
    for path in ["/.env", "/empty/", "/none", "/..%2Fdandelion.toml", "/dandelion.toml"] {
        assert_eq!(get(path, "").status, 404, "{path}");
    }
    assert_eq!(["/docs/inner/a.txt", "/docs%2Finner/a.txt"].map(|it| get(it, "").status), [401; 2]);
    assert_eq!(worker.visit("POST /", "", "").headers("allow"), ["GET, HEAD"]);
    assert_eq!(
        ["/", "/app/"].map(|it| get(it, "").headers("cache-control").concat()),
        ["no-cache", "max-age=60"]
    );
    let copy = get("/a.js", "accept-encoding: gzip, br\r\n");
    assert_eq!((&*copy.text(200), copy.headers("content-encoding")), ("a.js.br", vec!["br"]));

    for headers in ["", "accept-encoding: gzip\r\n"] {
        let tag = get("/long.txt", headers).headers("etag").concat();
        let again = get("/long.txt", &format!("{headers}if-none-match: \"x\", {tag}\r\n"));
        assert_eq!((&*again.text(304), again.headers("etag")), ("", vec![&*tag]));
    }
    assert!(get("/large.bin", "").body == large);
    let part = get("/large.bin", "range: bytes=-3\r\n");
    assert_eq!((part.status, &*part.body), (206, &[253, 254, 255][..]));
    assert_eq!(part.headers("content-range"), ["bytes 5119997-5119999/5120000"]);
    assert_eq!(get("/large.bin", "range: bytes=5120000-\r\n").status, 416);
    assert_eq!(get("/a.js", "range: bytes=0-0\r\nif-range: \"old\"\r\n").text(200), "a.js");
    let head = worker.visit("HEAD /large.bin", "", "");
    assert_eq!((&*head.text(200), head.headers("content-length")), ("", vec!["5120000"]));

    // The files outlast their sources, a restart and a backup, and go with their app.
    scratch.ask(&worker, "backup saved").success();
    scratch.ask(&worker, "verify").success();
    drop(worker);
    for folder in ["site", "data"] {
        std::fs::remove_dir_all(scratch.path(folder)).unwrap();
    }
    scratch.run("restore saved --data-dir data").success();
    let worker = scratch.serve("--web-listen 0");
    assert!(worker.visit("GET /large.bin", "", "").body == large);
    assert_has(&scratch.ask(&worker, "list").text(), &["/favicon.ico", "files", "site"]);
    scratch.ask(&worker, "delete site").success();
    assert_eq!(worker.visit("GET /", "", "").status, 404);
    assert!(scratch.list("data/code").is_empty());
}

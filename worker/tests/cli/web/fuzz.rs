//! Fuzzes the listener that strangers can reach, by mutating valid requests.

use dandelion_test_support::{Tally, rounds};

use super::{scratch, write_app};
use crate::harness::Page;

const ROUTES: &str = r#"
    { path = "/files/{*file}", files = "public", fallback = "index.html", public = true },
    { path = "/files/inner/{*file}", files = "public/inner" },
    { path = "/show/admin/{*rest}", to = "show" },
    { path = "/named/{text}.json", to = "quote", public = true, host = "*.b.test", client_rate_limit = "100000/s" },
    { path = "/shared", to = "copy", public = true, cors = ["https://c.test"], cors_credentials = true },
"#;

const FUNCTIONS: &str = r#"quote = { binary = "echo", inputs = ["text"] }"#;

/// What only a private route serves.
const PRIVATE: &str = "for members only";

/// The method, the path, the headers and the body.
const SAMPLES: [[&str; 4]; 11] = [
    [
        "GET",
        "show/a%2Fb/admin/x?q=%20+&q",
        "host: a.test:81\r\ncookie: a=1\r\nte: trailers\r\n",
        "",
    ],
    ["POST", "copy", "host: a.test\r\nconnection: x-hop\r\nx-hop: 1\r\n", "%7B%7Bsecre e3tzZWNyZX"],
    ["GET", "named/caf%C3%A9.json?a=1", "host: www.b.test\r\nauthorization: Bearer x\r\n", ""],
    [
        "GET",
        "named/1.json",
        "host: a\r\nx-forwarded-host: a, w.b.test:8\r\nx-forwarded-proto: https\r\n\
         x-forwarded-for: 192.0.2.1, [2001:db8::1]:80, 127.0.0.1\r\n",
        "",
    ],
    ["GET", "files/long.txt", "host: a\r\nrange: bytes=10-99\r\n", ""],
    ["GET", "files/long.txt", "host: a\r\nrange: bytes=-9\r\nif-range: \"1\"\r\n", ""],
    [
        "HEAD",
        "files/long.txt",
        "host: a\r\naccept-encoding: br;q=0.5, gzip;q=1, *;q=0\r\nif-none-match: W/\"1\", \"2\"\r\n",
        "",
    ],
    ["GET", "files/%69nner-/a.txt", "host: a\r\n", ""],
    ["GET", "files/inner./a.txt", "host: a\r\n", ""],
    [
        "OPTIONS",
        "shared",
        "host: a\r\norigin: https://c.test\r\naccess-control-request-method: PUT\r\n\
         access-control-request-headers: x-a, x-b\r\n",
        "",
    ],
    ["PUT", "shared", "host: [::1]:80\r\norigin: https://c.test\r\n", "body"],
];

fn send(url: &str, [method, path, headers, body]: &[Vec<u8>; 4]) -> Page {
    let fixed = format!(" HTTP/1.1\r\nconnection: close\r\ncontent-length: {}\r\n", body.len());
    let request = [method, &b" /"[..], path, fixed.as_bytes(), headers, b"\r\n\r\n", body];
    let mut request = request.concat();
    // The last header has its line end, unless that was cut off.
    if headers.ends_with(b"\n") {
        request.drain(request.len() - body.len() - 2..request.len() - body.len());
    }
    Page::fetch(url, &request)
}

#[test]
fn a_mutated_request_gets_no_500_and_no_private_file() {
    let scratch = scratch();
    write_app(&scratch, ROUTES, FUNCTIONS);
    scratch.write("app/public/index.html", "index").write("app/public/inner/a.txt", PRIVATE);
    scratch.write("app/public/long.txt", "long ".repeat(400));
    let worker = scratch.serve("app --web-listen 0 --web-trusted-proxy 127.0.0.0/8");
    let (samples, mut tally) = (SAMPLES.map(|parts| parts.map(Vec::from)), Tally::default());
    for sample in &samples {
        let page = send(&worker.web, sample);
        assert!(page.status < 300, "{}: {page:?}", sample[1].escape_ascii());
    }
    for mut round in rounds(3000) {
        let mut request = round.pick(&samples).clone();
        let part = &mut request[round.usize(1..4)];
        *part = round.mutant(&part);
        let page = send(&worker.web, &request);
        assert!(page.status < 500 && page.body != PRIVATE.as_bytes(), "{page:?}");
        tally.count(page.status < 300);
    }
    tally.assert_both_sides();
    assert!(!worker.log().contains("panicked"), "{}", worker.log());
}

//! The response cache of `system_HTTPGet`.

use dandelion_data::{Budget, Item};
use dandelion_io_functions::Secret;

use crate::caller::{Caller, assert_fails};
use crate::server::{Server, response};

const FRESH: &str = "200 OK\r\ncache-control: max-age=600";

fn caching() -> Caller {
    Caller::with(|options| options.cache = 4 << 20)
}

#[tokio::test]
async fn headers_decide_whether_the_server_is_asked_again() {
    let max_age = "cache-control: max-age=600";
    for (headers, [first, second], is_hit) in [
        (max_age, ["", ""], true),
        ("Cache-Control: S-MaxAge=600", ["", ""], true),
        ("expires: Fri, 01 Jan 2100 00:00:00 GMT", ["", ""], true),
        ("last-modified: Sat, 01 Jan 2000 00:00:00 GMT", ["", ""], false),
        ("cache-control: max-age=600, No-Store", ["", ""], false),
        ("cache-control: max-age=600, no-cache", ["", ""], false),
        ("cache-control: max-age=600, private", ["", ""], false),
        ("cache-control: max-age=600\r\ncache-control: no-store, é", ["", ""], false),
        ("cache-control: max-age=600\r\nage: 600", ["", ""], false),
        ("cache-control: max-age=600\r\nage: 18446744073709551615", ["", ""], false),
        ("cache-control: max-age=600\r\ndate: Sat, 01 Jan 2000 00:00:00 GMT", ["", ""], false),
        ("cache-control: max-age=600\r\nvary: *", ["", ""], false),
        ("cache-control: max-age=600\r\nvary: a", ["A: 1\nB: 1", "B: 1\nA: 1"], true),
        ("cache-control: max-age=600\r\nvary: a", ["A: 1", "A: 2"], false),
        (max_age, ["X-Api-Key: 1", ""], false),
        (max_age, ["Authorization: 1", "Authorization: 1"], false),
        ("cache-control: max-age=600, public", ["Authorization: 1", "Authorization: 1"], true),
        ("cache-control: max-age=600, public", ["Authorization: 1", "Authorization: 2"], false),
        (max_age, ["", "Cache-Control: no-cache"], false),
        (max_age, ["Cache-Control: no-cache", ""], true),
        (max_age, ["Cache-Control: no-store", ""], false),
        (max_age, ["Range: bytes=0-", "Range: bytes=0-"], false),
    ] {
        let (server, caller) =
            (Server::always(response(&format!("200 OK\r\n{headers}"), "ok")), caching());
        for more in [first, second] {
            assert_eq!(
                caller.get(format!("GET {}\n{more}", server.url)).await.unwrap().body,
                b"ok"
            );
        }
        assert_eq!(server.requests().len() == 1, is_hit, "{headers} {first} {second}");
    }
}

#[tokio::test]
async fn the_cache_is_off_by_default_and_system_http_bypasses_and_invalidates_it() {
    let server = Server::always(response(&format!("{FRESH}\r\nset-cookie: a=b"), "ok"));
    let (plain, caller, url) = (Caller::new(), caching(), &server.url);
    for _ in 0..2 {
        plain.get(url).await.unwrap();
        caller.http(url).await.unwrap();
    }
    caller.get(url).await.unwrap();
    let head = String::from_utf8(caller.get(url).await.unwrap().head).unwrap();
    assert!(
        head.starts_with("HTTP/1.1 200 OK\n")
            && head.contains("\nage: ")
            && !head.contains("cookie")
    );
    assert_eq!(server.requests().len(), 5);
    caller.http(format!("PUT {url}\n\nnew")).await.unwrap();
    caller.get(url).await.unwrap();
    assert_eq!(server.requests().len(), 7);
}

#[tokio::test]
async fn a_stale_response_is_revalidated() {
    let version =
        |etag| response(&format!("200 OK\r\netag: \"{etag}\""), format!("version {etag}"));
    let unchanged =
        |headers| format!("HTTP/1.1 304 Not Modified\r\n{headers}\r\n\r\n").into_bytes();
    let script = [
        (None, version(1)),
        (Some("\"1\""), unchanged("etag: \"1\"")),
        (Some("\"1\""), version(2)),
        (Some("\"2\""), response("500 Broken", "")),
        (Some("\"2\""), unchanged("etag: \"3\"")),
        (None, version(3)),
        (
            Some("\"3\""),
            unchanged("etag: \"3\"\r\ncache-control: max-age=600\r\ncontent-length: 0"),
        ),
    ];
    let (conditions, answers): (Vec<_>, Vec<_>) = script.into_iter().unzip();
    let answers = std::sync::Arc::new(parking_lot::Mutex::new(answers.into_iter()));
    let (server, caller) = (Server::answering(move |_| answers.lock().next().unwrap()), caching());
    for expected in [Some(1), Some(1), Some(2), None, Some(3), Some(3), Some(3)] {
        let reply = caller.get(&server.url).await.ok();
        assert_eq!(
            reply.as_ref().map(|it| it.body.clone()),
            expected.map(|it| format!("version {it}").into())
        );
        assert!(
            reply
                .is_none_or(|it| String::from_utf8_lossy(&it.head).contains("content-length: 9\n"))
        );
    }
    let requests = server.requests();
    assert_eq!(
        requests.iter().map(|it| it.header("if-none-match")).collect::<Vec<_>>(),
        conditions
    );
}

#[tokio::test]
async fn each_hop_of_a_redirect_is_cached_and_checked_separately() {
    let unlisted = Server::ok();
    let (moved, outside) =
        ("301 Moved\r\ncache-control: max-age=600\r\nlocation:", unlisted.url.clone());
    let server = Server::answering(move |request| match request.path() {
        "/moved" => response(&format!("{moved} /end"), ""),
        "/found" => response("302 Found\r\nlocation: /end", ""),
        "/out" => response(&format!("{moved} {outside}"), ""),
        _ => response(FRESH, "end"),
    });
    let allow = vec![format!("127.0.0.1:{}", server.port).parse().unwrap()];
    let caller = Caller::with(|options| (options.cache, options.allow) = (1 << 20, allow));
    for _ in 0..2 {
        for path in ["moved", "found"] {
            assert_eq!(caller.get(format!("{}/{path}", server.url)).await.unwrap().body, b"end");
        }
        assert_fails!(caller.get(format!("{}/out", server.url)).await, NotAllowed);
    }
    let paths: Vec<_> = server.requests().iter().map(|it| it.path().to_owned()).collect();
    assert_eq!(paths, ["/moved", "/end", "/found", "/out", "/found"]);
    assert_eq!(unlisted.accepted(), 0);
}

#[tokio::test]
async fn a_hit_shows_no_secret() {
    let server = Server::always(response(&format!("{FRESH}\r\necho: hidden-key"), "hidden-key"));
    let secret = Secret::new("key", "hidden-key", vec!["127.0.0.1".parse().unwrap()]).unwrap();
    let caller = Caller::with(|options| (options.cache, options.secrets) = (1 << 20, vec![secret]));
    for _ in 0..2 {
        let reply = caller.get(format!("{}/?k={{{{secret:key}}}}", server.url)).await.unwrap();
        let head = String::from_utf8(reply.head).unwrap();
        assert!(head.contains("echo: {{secret:key}}\n") && head.contains("length: 14\n"), "{head}");
        assert_eq!(reply.body, b"{{secret:key}}");
    }
    assert_eq!(server.requests().len(), 1);
}

#[tokio::test]
async fn the_cache_is_bounded_and_takes_nothing_from_the_data_budget() {
    let body = |path: &str| path.repeat(if path == "/x" { 600_000 } else { 450_000 });
    let (server, mut caller) =
        (Server::answering(move |it| response(FRESH, body(it.path()))), caching());
    caller.budget = Budget::new(2 << 20);
    for name in "abcdaeabxx".chars() {
        let outputs =
            caller.call("system_HTTPGet", vec![Item::new(format!("{}/{name}", server.url))]).await;
        assert!(outputs.unwrap()[0][0].data() == &body(&format!("/{name}")));
        assert_eq!(caller.budget.used(), 0);
    }
    assert_eq!(server.requests().iter().map(|it| &it.path()[1..]).collect::<String>(), "abcdebxx");
}

#[tokio::test]
async fn the_headers_of_a_traced_or_durable_run_are_sent_and_are_no_part_of_the_key() {
    let (server, mut caller) = (Server::always(response(FRESH, "ok")), caching());
    for run in [Some("first"), Some("second"), None] {
        caller.run = run;
        caller.get(&server.url).await.unwrap();
    }
    // Headers that the function writes itself are part of the key.
    caller.run = Some("third");
    caller.get(format!("GET {}\nIdempotency-Key: own", server.url)).await.unwrap();
    let requests = server.requests();
    let sent = requests.iter().map(|it| [it.header("idempotency-key"), it.header("traceparent")]);
    let expected = [[Some("first-0"), Some("first")], [Some("own"), Some("third")]];
    assert_eq!(sent.collect::<Vec<_>>(), expected);
}

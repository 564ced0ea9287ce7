//! What is sent, and what comes back.

use dandelion_data::{Item, Set};

use crate::caller::{Caller, assert_fails};
use crate::server::{Server, response};

#[tokio::test]
async fn every_byte_value_passes_both_ways() {
    let server = Server::answering(|request| response("200 OK", &request.body));
    let body: Vec<u8> = (b"\r\n".iter().copied()).chain(0..=255).chain(*b" \n").collect();
    for newline in ["\n", "\r\n"] {
        let head = format!("\u{feff} POST {} HTTP/1.1\nX-A:1\n\n", server.url);
        let text = [head.replace('\n', newline).as_bytes(), &body].concat();
        assert_eq!(Caller::new().http(text).await.unwrap().body, body);
    }
    assert!(server.requests().iter().all(|request| request.header("x-a") == Some("1")));
}

#[tokio::test]
async fn the_head_keeps_its_bytes() {
    let server = Server::always(
        b"HTTP/1.1 200 Fine\r\nX-Name: caf\xE9 \xC3\xA9\r\nx-n: 1\r\nx-n: 2\r\ncontent-length: 0\r\n\r\n",
    );
    let reply = Caller::new().get(&server.url).await.unwrap();
    let head = b"HTTP/1.1 200 Fine\nx-name: caf\xE9 \xC3\xA9\nx-n: 1\nx-n: 2\ncontent-length: 0\n";
    assert_eq!((&*reply.head, &*reply.body), (&head[..], &b""[..]));
}

#[tokio::test]
async fn bodies_end_in_every_way_that_http_allows() {
    for (method, answer, body) in [
        ("HEAD", "HTTP/1.1 200 OK\r\ncontent-length: 99999999999\r\n\r\n", ""),
        ("GET", "HTTP/1.1 204 No Content\r\n\r\n", ""),
        ("GET", "HTTP/1.0 200 OK\r\n\r\nto the end", "to the end"),
        ("GET", "HTTP/1.1 103 Hint\r\n\r\nHTTP/1.1 200 OK\r\ncontent-length: 1\r\n\r\na", "a"),
        (
            "GET",
            "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n1\r\na\r\n0\r\nx: y\r\n\r\n",
            "a",
        ),
    ] {
        let text = format!("{method} {}", Server::closing_after(answer).url);
        assert_eq!(Caller::new().http(text).await.unwrap().body, body.as_bytes());
    }
}

#[tokio::test]
async fn only_get_fails_on_a_status_and_it_hides_user_info() {
    let server = Server::always(response("404 Not Found", "gone"));
    let url = format!("http://me:s%40cret@127.0.0.1:{}/a?b", server.port);
    let shown = format!("GET {}/a?b: the server answered 404 Not Found", server.url);
    assert_eq!(assert_fails!(Caller::new().get(&url).await, Permanent), shown);
    assert_eq!(Caller::new().http(&url).await.unwrap().body, b"gone");
    assert_eq!(server.requests()[0].header("authorization"), Some("Basic bWU6c0BjcmV0"));
}

#[tokio::test]
async fn http_get_refuses_other_methods_and_bodies() {
    let server = Server::ok();
    for text in [format!("DELETE {}", server.url), format!("GET {}\n\nbody", server.url)] {
        assert_fails!(Caller::new().get(text).await, Invalid, "use system_HTTP");
    }
    assert_eq!(server.accepted(), 0);
}

#[tokio::test]
async fn the_client_alone_frames_the_request() {
    let (server, caller) = (Server::ok(), Caller::new());
    let headers = "Host: other.test\nConnection: upgrade\nUpgrade: h2c\nContent-Length: 2";
    caller.http(format!("PUT {}/a\n{headers}\n\nab\n", server.url)).await.unwrap();
    caller.http(format!("POST {}", server.url)).await.unwrap();
    let [put, post] = &server.requests()[..] else { panic!() };
    assert_eq!(put.header("host"), server.url.strip_prefix("http://"));
    assert_eq!((put.header("connection"), put.header("upgrade")), (None, None));
    assert_eq!(put.body, b"ab");
    assert_eq!((post.method(), post.header("content-length")), ("POST", Some("0")));
    assert_eq!(server.accepted(), 1);
}

#[tokio::test]
async fn an_empty_set_gives_empty_sets() {
    let outputs = Caller::new().call("system_HTTP", Vec::new()).await.unwrap();
    assert_eq!(outputs, [Set::default(), Set::default()]);
}

#[tokio::test]
async fn one_bad_item_stops_the_set_before_anything_is_sent() {
    let server = Server::ok();
    let items = vec![Item::new(format!("POST {}", server.url)), Item::new("nonsense")];
    assert_fails!(Caller::new().call("system_HTTP", items).await, Invalid, "request 2 of 2");
    assert_eq!(server.accepted(), 0);
}

//! What is sent again, and what is not.

use std::sync::Arc;

use dandelion_io_functions::IoError;
use tokio::sync::Barrier;

use crate::caller::{Caller, assert_fails};
use crate::server::{Server, reserve_port, response, until};

/// Leaves eight idle connections in the pool, each of which closes just as it is reused.
async fn with_stale_connections() -> (Server, Caller) {
    let together = Arc::new(Barrier::new(8));
    let server = Server::scripted(move |mut peer| {
        let together = together.clone();
        async move {
            peer.request().await;
            if peer.number < 8 {
                together.wait().await;
            }
            peer.send(response("200 OK", "ok")).await;
            peer.request().await;
        }
    });
    let caller = Caller::new();
    caller.get_many(&server.url, 8).await.unwrap();
    (server, caller)
}

#[tokio::test]
async fn an_idempotent_request_survives_a_connection_closed_on_reuse() {
    let (server, caller) = with_stale_connections().await;
    assert_eq!(caller.http(format!("PUT {}\n\nbody", server.url)).await.unwrap().body, b"ok");
    let bodies: Vec<_> = server.requests().drain(8..).map(|request| request.body).collect();
    assert_eq!(bodies, [b"body"; 2]);
}

#[tokio::test]
async fn a_non_idempotent_request_is_not_retried_and_reports_the_cause() {
    let (server, caller) = with_stale_connections().await;
    let result = caller.http(format!("POST {}\n\nbody", server.url)).await;
    assert_fails!(result, Failed, "the server closed the connection", "not sent again");
    assert_eq!(server.requests().len(), 9);
}

#[tokio::test]
async fn a_connection_closed_while_idle_harms_no_request() {
    let server = Server::closing_after("HTTP/1.1 204 No Content\r\n\r\n");
    let caller = Caller::new();
    for _ in 0..3 {
        caller.http(format!("POST {}", server.url)).await.unwrap();
        until(|| server.open() == 0).await;
        // Let the runtime run once, so that the client sees the close.
        tokio::task::yield_now().await;
    }
    assert_eq!(server.requests().len(), 3);
}

#[tokio::test]
async fn a_request_that_never_left_is_retried_whatever_its_method() {
    let closed = reserve_port();
    let result = Caller::new().http(format!("POST http://{}", closed.local_addr().unwrap())).await;
    assert_fails!(result, Failed, "cannot connect: Connection refused", "tried 3 times");
}

#[tokio::test]
async fn a_truncated_body_is_never_a_result() {
    for answer in [
        "HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\nabc",
        "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n3\r\nabc\r\n",
    ] {
        let server = Server::closing_after(answer);
        assert_fails!(Caller::new().get(&server.url).await, Failed, "after 3 bytes", "closed");
        assert_eq!(server.requests().len(), 3);
    }
}

#[tokio::test]
async fn what_is_not_http_is_not_retried() {
    let server = Server::always("220 mail ready\r\n");
    assert_fails!(Caller::new().get(&server.url).await, Permanent, "not valid HTTP");
    assert_eq!(server.accepted(), 1);
}

#[tokio::test]
async fn only_http_get_retries_a_transient_status() {
    let flaky = |status: &'static str| {
        Server::scripted(move |mut peer| async move {
            peer.request().await;
            let (status, body) = if peer.number < 2 { (status, "no") } else { ("200 OK", "yes") };
            peer.send(response(status, body)).await;
        })
    };
    assert_eq!(Caller::new().get(flaky("503 Busy").url).await.unwrap().body, b"yes");
    assert_eq!(Caller::new().http(flaky("503 Busy").url).await.unwrap().body, b"no");
    assert_fails!(Caller::new().get(flaky("500 Broken").url).await, Failed, "500");
}

#[tokio::test]
async fn a_status_says_whether_and_when_to_try_again() {
    const DATE: &str = "date: Sun, 06 Nov 1994 08:49:37 GMT";
    let (never, any_time) = (None, Some(0));
    for (status, expected) in [
        ("429 Slow\r\nretry-after: 6", Some(6)),
        ("503 Busy\r\nretry-after: 6", Some(6)),
        ("403 Slow\r\nretry-after: 0.5", Some(1)),
        (&format!("503 Busy\r\n{DATE}\r\nretry-after: Sun, 06 Nov 1994 08:51:37 GMT"), Some(120)),
        ("429 Slow\r\nretry-after: 99999999999999999999999", Some(u32::MAX.into())),
        ("429 Slow\r\nretry-after: Sun, 06 Nov 1994 08:51:37 GMT", any_time),
        ("429 Slow\r\nretry-after: -1", any_time),
        ("429 Slow\r\nretry-after: NaN", any_time),
        ("408 Late", any_time),
        ("500 Broken", any_time),
        ("404 Gone\r\nretry-after: 6", never),
        ("400 Bad", never),
        ("403 No", never),
        ("501 Unknown", never),
    ] {
        let server = Server::always(response(status, ""));
        let wait = match Caller::new().get(&server.url).await {
            Err(IoError::Busy(_, wait)) => Some(wait.as_secs()),
            Err(IoError::Failed(_)) => any_time,
            Err(IoError::Permanent(_)) => never,
            other => panic!("{other:?}"),
        };
        assert_eq!((wait, server.requests().len()), (expected, 1), "{status}");
    }
}

//! Time-outs, size limits and the budget.

use dandelion_data::Budget;
use dandelion_io_functions::IoError;

use crate::caller::{Caller, SHORT, assert_fails};
use crate::server::{Server, response, until};

const UNSIZED: &str = "HTTP/1.1 200 OK\r\n\r\n";
const UNFINISHED: &str = "HTTP/1.1 200 OK\r\ncontent-length: 200000000\r\n\r\nabc";

#[tokio::test]
async fn a_stall_at_any_point_times_out_and_frees_the_connection() {
    for sent in ["", "HTTP/1.1 200 OK\r\nx-", UNFINISHED] {
        let server = Server::always(sent);
        let caller = Caller::with(|options| options.timeout = SHORT);
        assert_fails!(caller.get(&server.url).await, TimedOut, "200ms (--http-timeout)");
        until(|| server.open() == 0).await;
    }
}

#[tokio::test]
async fn a_silent_body_and_a_silent_handshake_have_their_own_time_outs() {
    let caller = Caller::with(|options| options.read_timeout = Some(SHORT));
    assert_fails!(caller.get(Server::always(UNFINISHED).url).await, TimedOut, "stalled for 200ms");

    let silent = Server::scripted(|peer| async move {
        let _held = peer;
        std::future::pending::<()>().await;
    });
    let caller = Caller::with(|options| options.connect_timeout = SHORT);
    let result = caller.get(silent.url.replace("http", "https")).await;
    assert_fails!(result, TimedOut, "no connection within 200ms");
}

#[tokio::test]
async fn bodies_are_limited_whatever_length_is_stated() {
    let caller = Caller::with(|options| (options.max_request, options.max_response) = (4, 1024));
    let full = Server::always(response("200 OK", [7; 1024]));
    assert_eq!(caller.http(format!("PUT {}\n\n1234", full.url)).await.unwrap().body, [7; 1024]);
    assert_fails!(caller.http(format!("PUT {}\n\n12345", full.url)).await, TooLarge, "over 4B");
    for answer in [UNFINISHED.to_owned(), UNSIZED.to_owned() + &"x".repeat(1025)] {
        let result = caller.get(Server::always(answer).url).await;
        assert_fails!(result, TooLarge, "over 1KiB (--max-response)");
    }
}

#[tokio::test]
async fn the_head_of_a_response_is_limited() {
    let with = |headers: String| Server::always(response(&format!("200 OK{headers}"), "")).url;
    let long = |length| format!("\r\nx: {}", "y".repeat(length));
    let most = (64 << 10) - "HTTP/1.1 200 OK\r\nx: \r\ncontent-length: 0\r\n\r\n".len();
    for headers in [long(most), "\r\nx: y".repeat(255)] {
        Caller::new().get(with(headers)).await.unwrap();
    }
    // A parsed line is one byte shorter, because it ends in LF alone.
    for headers in [long(most + 6), long(1 << 20), "\r\nx: y".repeat(256)] {
        assert_fails!(Caller::new().get(with(headers)).await, TooLarge, "64KiB");
    }
}

#[tokio::test]
async fn the_budget_holds_what_has_arrived_until_the_call_is_abandoned() {
    let (server, caller) = (Server::always(UNFINISHED), Caller::new());
    let arrived = "HTTP/1.1 200 OK\ncontent-length: 200000000\nabc".len();
    tokio::select! {
        result = caller.get(&server.url) => panic!("{result:?}"),
        () = until(|| caller.budget.used() == arrived) => {}
    }
    assert_eq!(caller.budget.used(), 0);
    until(|| server.open() == 0).await;
}

#[tokio::test]
async fn the_responses_of_a_call_must_fit_the_budget_together() {
    let (server, mut caller) = (Server::always(response("200 OK", [0; 1000])), Caller::new());
    caller.budget = Budget::new(2500);
    caller.get_many(&server.url, 2).await.unwrap();
    let result = caller.get_many(&server.url, 3).await;
    assert!(matches!(result, Err(IoError::Exhausted(error)) if error.is_final()));
    assert_eq!(caller.budget.used(), 0);
}

#[tokio::test]
async fn a_failed_attempt_gives_its_bytes_back() {
    let server = Server::scripted(|mut peer| async move {
        peer.request().await;
        let answer = response("200 OK", [0; 1000]);
        peer.send(&answer[..answer.len() - usize::from(peer.number == 0)]).await;
    });
    let mut caller = Caller::new();
    caller.budget = Budget::new(1500);
    assert_eq!(caller.get(&server.url).await.unwrap().body, [0; 1000]);
}

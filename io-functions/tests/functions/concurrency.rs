//! Many requests at once.

use std::sync::Arc;

use dandelion_data::Item;
use futures_util::future::try_join_all;
use tokio::sync::{Barrier, watch};

use crate::caller::{Caller, SHORT, assert_fails};
use crate::server::{Server, response, until};

/// Answers only when `count` requests are waiting.
fn barrier_server(count: usize) -> Server {
    let together = Arc::new(Barrier::new(count));
    Server::scripted(move |mut peer| {
        let together = together.clone();
        async move {
            while peer.request().await.is_some() {
                together.wait().await;
                peer.send(response("200 OK", "ok")).await;
            }
        }
    })
}

#[tokio::test(flavor = "multi_thread")]
async fn a_thousand_requests_to_one_host_are_in_flight_together() {
    rlimit::increase_nofile_limit(8192).unwrap();
    let (server, caller) = (barrier_server(1024), Caller::new());
    let replies = try_join_all((0..1024).map(|_| caller.get(&server.url))).await.unwrap();
    assert!(replies.iter().all(|reply| reply.body == b"ok"));
    assert_eq!(caller.get_many(&server.url, 1024).await.unwrap().len(), 1024);
}

#[tokio::test]
async fn results_keep_the_order_names_and_keys_of_their_requests() {
    // Answers `/0` first, then `/1`, and so on, which is not the order of the set.
    let turn = watch::Sender::new(0);
    let server = Server::scripted(move |mut peer| {
        let turn = turn.clone();
        async move {
            while let Some(request) = peer.request().await {
                let mine: u32 = request.path()[1..].parse().unwrap();
                turn.subscribe().wait_for(|&now| now == mine).await.unwrap();
                peer.send(response("200 OK", request.path())).await;
                turn.send_replace(mine + 1);
            }
        }
    });
    let items = |prefix: &str| {
        [(2, "c"), (0, ""), (1, "a")]
            .map(|(key, name)| Item::new(format!("{prefix}/{key}")).with_name(name).with_key(key))
    };
    let outputs = Caller::new().call("system_HTTP", items(&server.url).into()).await.unwrap();
    assert_eq!(*outputs[0], items(""));
    let heads: Vec<_> = outputs[1].iter().map(|head| (head.key(), head.name())).collect();
    assert_eq!(heads, [(2, "c"), (0, ""), (1, "a")]);
}

#[tokio::test]
async fn a_stalled_host_takes_only_its_share_and_holds_up_no_other() {
    let (stalled, healthy) = (Server::always(""), Server::ok());
    let caller = Caller::with(|options| options.max_in_flight = 8);
    let others = async {
        until(|| stalled.requests().len() == 6).await;
        caller.get_many(&healthy.url, 50).await.unwrap()
    };
    tokio::select! {
        result = caller.get_many(&stalled.url, 100) => panic!("{result:?}"),
        bodies = others => assert_eq!(bodies.len(), 50),
    }
    assert_eq!(stalled.accepted(), 6);
}

#[tokio::test]
async fn a_failure_ends_the_call_without_waiting_for_the_rest() {
    let servers = [Server::always(""), Server::always(response("404 Not Found", ""))];
    let items = servers.map(|server| Item::new(server.url)).into();
    assert_fails!(Caller::new().call("system_HTTPGet", items).await, Permanent, "2 of 2", "404");
}

#[tokio::test]
async fn waiting_for_a_slot_counts_against_the_time_out() {
    let (stalled, healthy) = (Server::always(""), Server::ok());
    let caller = Caller::with(|options| (options.max_in_flight, options.timeout) = (1, SHORT));
    // Polled once and then left, it keeps the only slot past its own deadline.
    let mut holder = Box::pin(caller.get(&stalled.url));
    assert!(futures_util::FutureExt::now_or_never(&mut holder).is_none());
    assert_fails!(caller.get(&healthy.url).await, TimedOut, "still queued");
    drop(holder);
    assert_eq!(healthy.accepted(), 0);
}

#[tokio::test]
async fn idle_connections_are_bounded_across_hosts() {
    let servers = [barrier_server(10), barrier_server(10), barrier_server(10)];
    let caller = Caller::with(|options| options.max_pooled = 4);
    for server in &servers {
        assert_eq!(caller.get_many(&server.url, 10).await.unwrap().len(), 10);
    }
    until(|| servers.iter().map(Server::open).sum::<usize>() == 4).await;
}

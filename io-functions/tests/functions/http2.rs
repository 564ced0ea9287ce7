//! Streams that an HTTP/2 server has not processed, against a server that writes its own frames.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use dandelion_data::Item;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::caller::{Caller, assert_fails};
use crate::server::Server;
use crate::tls::{acceptor, roots_file};

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const GOAWAY: u8 = 7;
const REFUSED_STREAM: u32 = 7;

#[derive(Clone, Copy)]
enum Behaviour {
    /// Sends GOAWAY with this many requests on a connection, as nginx does, and ignores any after them.
    Retiring(u32),
    /// Refuses this many streams in all.
    Refusing(usize),
    /// Processes a request, says so in a GOAWAY, and closes without an answer.
    Dying,
}

struct Upstream {
    url: String,
    certificate: String,
    processed: Arc<AtomicUsize>,
}

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = payload.len().try_into().unwrap();
    [&[0, 0, length, kind, flags][..], &stream.to_be_bytes(), payload].concat()
}

fn upstream(name: &str, behaviour: Behaviour) -> Upstream {
    let ((acceptor, certificate), processed) =
        (acceptor("h2", name), Arc::<AtomicUsize>::default());
    let (counter, seen) = (processed.clone(), Arc::<AtomicUsize>::default());
    let server = Server::scripted(move |peer| {
        let (acceptor, processed, seen) = (acceptor.clone(), counter.clone(), seen.clone());
        async move {
            let mut socket = acceptor.accept(peer.stream).await?;
            socket.read_exact(&mut [0; 24]).await?;
            socket.write_all(&frame(SETTINGS, 0, 0, &[])).await?;
            loop {
                let [_, high, low, kind] = socket.read_u32().await?.to_be_bytes();
                let (flags, stream) = (socket.read_u8().await?, socket.read_u32().await?);
                socket.read_exact(&mut vec![0; u16::from_be_bytes([high, low]).into()]).await?;
                let go_away = || frame(GOAWAY, 0, 0, &[stream, 0].map(u32::to_be_bytes).concat());
                let is_end = [DATA, HEADERS].contains(&kind) && flags & 1 == 1;
                let reply = match behaviour {
                    _ if (kind, flags) == (SETTINGS, 0) => frame(SETTINGS, 1, 0, &[]),
                    Behaviour::Retiring(most) if stream > 2 * most => continue,
                    Behaviour::Retiring(most) if (kind, stream) == (HEADERS, 2 * most - 1) => {
                        go_away()
                    }
                    _ if !is_end => continue,
                    Behaviour::Refusing(count) if seen.fetch_add(1, SeqCst) < count => {
                        frame(RST_STREAM, 0, stream, &REFUSED_STREAM.to_be_bytes())
                    }
                    Behaviour::Dying => {
                        processed.fetch_add(1, SeqCst);
                        socket.write_all(&go_away()).await?;
                        return socket.shutdown().await;
                    }
                    _ => {
                        processed.fetch_add(1, SeqCst);
                        // Only `:status: 200`, from the static table.
                        frame(HEADERS, 5, stream, &[0x88])
                    }
                };
                socket.write_all(&reply).await?;
                socket.flush().await?;
            }
        }
    });
    Upstream { url: format!("https://localhost:{}", server.port), certificate, processed }
}

#[tokio::test]
async fn a_post_is_sent_again_only_if_it_was_not_processed() {
    let test = "http2::a_post_is_sent_again_only_if_it_was_not_processed";
    let Some(file) = roots_file(test) else { return };
    let servers = [
        upstream("retiring", Behaviour::Retiring(7)),
        upstream("refusing", Behaviour::Refusing(4)),
        upstream("stubborn", Behaviour::Refusing(usize::MAX)),
        upstream("dying", Behaviour::Dying),
    ];
    fs::write(file, servers.each_ref().map(|server| &*server.certificate).concat()).unwrap();
    let ([retiring, refusing, stubborn, dying], caller) = (&servers, Caller::allowing("localhost"));
    let post = |server: &Upstream| format!("POST {}\n\nbody", server.url);

    for _ in 0..20 {
        caller.http(post(retiring)).await.unwrap();
    }
    caller.call("system_HTTP", vec![Item::new(post(retiring)); 60]).await.unwrap();
    caller.http(post(refusing)).await.unwrap();
    assert_fails!(caller.http(post(stubborn)).await, Failed, "turned the request away");
    assert_fails!(caller.http(post(dying)).await, Failed, "not sent again");
    assert_eq!(servers.map(|server| server.processed.load(SeqCst)), [80, 1, 0, 1]);
}

//! The pure parts of a function's network, against rustls and against damaged input.
#![cfg(test)]

use std::io::{Read, Write};
use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};

use dandelion_abi::Data;
use dandelion_abi::message::{self, Message};
use dandelion_net::{Authority, Client, Failure, Names, Request, Response};
use dandelion_test_support::{Tally, rounds};
use tokio_rustls::rustls::crypto::{SupportedKxGroup, ring};
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::{self, ClientConfig, ClientConnection, RootCertStore};

static AUTHORITY: LazyLock<Authority> = LazyLock::new(|| Authority::new([7; 32]));

const QUERY: &[u8] = b"id\x01\0\0\x01\0\0\0\0\0\0\x01A\x04test\0\0\x01\0\x01";

/// A connection to `a.test:81`.
fn client() -> Client {
    let mut names = Names::default();
    let address: [u8; 4] = *names.answer(QUERY).unwrap().last_chunk().unwrap();
    Client::new(SocketAddr::from((address, 81)), &names)
}

/// The request that `bytes` complete.
fn write(client: &mut Client, bytes: &[u8]) -> Result<Option<String>, Failure> {
    client.write(bytes, || &AUTHORITY)?;
    Ok(client.next_call()?.map(|call| {
        let item = Message::parse(&call).unwrap().sets().flatten().next().unwrap();
        let Data::Here(request) = item.data else { unreachable!() };
        String::from_utf8_lossy(request).replace("Dandelion-Redirects: 0\r\n", "")
    }))
}

fn reply(head: &str, body: &[u8]) -> Vec<u8> {
    let (mut reply, sets) =
        (Vec::new(), [body, head.as_bytes()].map(|it| [(&b""[..], None, it)].into_iter()));
    message::write(b"", sets.into_iter(), |piece| reply.extend(piece));
    reply
}

const CHUNKED: &str = "PUT /x?y HTTP/1.1\r\nHost: A.test:81\r\nTransfer-Encoding: chunked\r\n\r\n\
                       2;note\r\nab\r\n1\r\n\n\r\n0\r\nChecksum: 1\r\n\r\n";

#[test]
fn a_request_is_the_same_however_it_is_cut() {
    for size in 1..=CHUNKED.len() {
        let mut client = client();
        let requests =
            CHUNKED.as_bytes().chunks(size).flat_map(|it| write(&mut client, it).unwrap());
        assert!(requests.eq(["PUT http://a.test:81/x?y\r\nHost: A.test:81\r\n\r\nab\n"]), "{size}");
    }
}

#[test]
fn pipelined_requests_are_answered_in_turn_and_framed_anew() {
    let mut client = client();
    let first = write(&mut client, b"HEAD /1 HTTP/1.1\r\n\r\nGET /2 HTTP/1.0\r\n\r\n").unwrap();
    assert_eq!(
        (first.unwrap(), write(&mut client, b"")),
        ("HEAD http://a.test:81/1\r\n\r\n".into(), Ok(None))
    );
    client.reply(&reply("HTTP/2.0 200 OK\ncontent-length: 9\n", b"")).unwrap();
    assert!(write(&mut client, b"").unwrap().unwrap().starts_with("GET http://a.test:81/2"));
    client
        .reply(&reply("HTTP/1.1 404 Not Found\ntransfer-encoding: chunked\na: b\n", b"no"))
        .unwrap();
    assert_eq!(
        String::from_utf8_lossy(&client.output),
        "HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\n\
         HTTP/1.1 404 Not Found\r\na: b\r\ncontent-length: 2\r\nconnection: close\r\n\r\nno"
    );
    assert!(client.has_ended());
}

#[test]
fn what_is_not_a_plain_request_is_refused_by_name() {
    for (bytes, reason) in [
        ("\0\0\0\x08", "another protocol"),
        ("EHLO a.test\r\n", "another protocol"),
        ("PRI * HTTP/2.0\r\n", "gRPC"),
        ("CONNECT b.test:443 HTTP/1.1\r\n\r\n", "proxy"),
        ("GET / HTTP/1.1\r\nUpgrade: WebSocket\r\n\r\n", "WebSocket"),
        ("GET / HTTP/1.1\r\nHost: b.test\r\n\r\n", "another host"),
        ("PUT / HTTP/1.1\r\nContent-Length: many\r\n\r\n", "Content-Length"),
    ] {
        let failure = write(&mut client(), bytes.as_bytes()).unwrap_err();
        assert!(
            failure.reason.starts_with("a.test:81: ") && failure.reason.contains(reason),
            "{failure:?}"
        );
    }
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange")]
fn rustls_client(roots: &Authority, groups: &[&'static dyn SupportedKxGroup]) -> ClientConnection {
    let (mut provider, mut store) = (ring::default_provider(), RootCertStore::empty());
    provider.kx_groups = groups.into();
    store.add(CertificateDer::from_pem_slice(&roots.roots()).unwrap()).unwrap();
    let config =
        ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions();
    let mut config = config.unwrap().with_root_certificates(store).with_no_client_auth();
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    ClientConnection::new(Arc::new(config), "a.test".try_into().unwrap()).unwrap()
}

/// Sends `request` over TLS, and answers it with `body`. Returns what the client reads.
fn exchange(
    authority: &Authority,
    mut tls: ClientConnection,
    body: &[u8],
) -> Result<Vec<u8>, rustls::Error> {
    let (mut server, mut response) = (client(), Vec::new());
    tls.writer().write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
    while !server.has_ended() {
        let mut sent = Vec::new();
        tls.write_tls(&mut sent).unwrap();
        sent.chunks(100).for_each(|it| server.write(it, || authority).unwrap());
        if server.next_call().unwrap().is_some() {
            server.reply(&reply("HTTP/1.1 200 OK\n", body)).unwrap();
        }
        let mut output = &std::mem::take(&mut server.output)[..];
        while !output.is_empty() {
            tls.read_tls(&mut output).unwrap();
            tls.process_new_packets()?;
            let _ = tls.reader().read_to_end(&mut response);
        }
    }
    Ok(response)
}

#[test]
fn fuzz_rustls_accepts_every_key_group_and_length() {
    let [x25519, p256, p384] =
        [ring::kx_group::X25519, ring::kx_group::SECP256R1, ring::kx_group::SECP384R1];
    for mut round in rounds(30) {
        let authority = Authority::new(std::array::from_fn(|_| round.u8(..)));
        let groups = round.pick(&[vec![x25519], vec![p256], vec![p384, p256]]).clone();
        let body = vec![*round.pick(&[0, 0xFF, 1]); round.usize(..40_000)];
        let response = exchange(&authority, rustls_client(&authority, &groups), &body).unwrap();
        assert!(response.starts_with(b"HTTP/1.1 200") && response.ends_with(&body));
    }
    let stranger = rustls_client(&Authority::new([8; 32]), &[x25519]);
    assert!(matches!(
        exchange(&AUTHORITY, stranger, b""),
        Err(rustls::Error::InvalidCertificate(_))
    ));
}

#[test]
fn fuzz_damaged_input_is_taken_or_refused() {
    let mut hello = Vec::new();
    rustls_client(&AUTHORITY, &[ring::kx_group::SECP256R1]).write_tls(&mut hello).unwrap();
    let mut tally = Tally::default();
    for mut round in rounds(2000) {
        // A handshake takes long without optimisation.
        let sample = if round.u8(..50) == 0 { &hello } else { CHUNKED.as_bytes() };
        tally.count(write(&mut client(), &round.mutant(sample)).is_ok());
        let query = round.mutant(QUERY);
        assert!(Names::default().answer(&query).is_none_or(|answer| answer[..2] == query[..2]));
    }
    tally.assert_both_sides();
}

#[test]
fn fuzz_a_servers_response_reads_the_same_in_any_pieces() {
    let responses = [
        "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\ndate: now\r\ncontent-length: 5\r\n\r\nhello",
        "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n2;x=y\r\nab\r\nA\r\n0123456789\r\n0\r\nt: 1\r\n\r\n",
        "HTTP/1.0 404 Not Found\nconnection: close\n\nuntil the end",
    ];
    let (plain, mut tally) = (Request::parse(b"GET /\n\n").unwrap(), Tally::default());
    for mut round in rounds(5000) {
        let text =
            round.mutant("PUT http://a.test/b?c HTTP/1.1\r\ncontent-length: 9\r\nx: y\r\n\r\nbody");
        assert!(Request::parse(&text).is_none_or(|it| it.head.ends_with(b"\r\n\r\n")));

        let sample = round.pick(&responses);
        let bytes = round.mutant(sample);
        let [whole, in_pieces] = [usize::MAX, round.usize(1..9)].map(|size| {
            let mut response = Response::to(&plain);
            bytes.chunks(size).try_for_each(|piece| response.write(piece))?;
            response.close();
            Ok::<_, &str>((response.is_whole(), response.into_message()))
        });
        assert_eq!(whole, in_pieces);
        tally.count(matches!(whole, Ok((true, _))));
    }
    tally.assert_both_sides();
}

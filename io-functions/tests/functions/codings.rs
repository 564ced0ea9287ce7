//! Headers that change what the body of a response means: codings and ranges.

use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use dandelion_data::Budget;
use dandelion_io_functions::coding::{Codings, Decoder};
use dandelion_io_functions::{IoError, Secret};
use flate2::Compression;
use flate2::read::{DeflateEncoder, GzEncoder, ZlibEncoder};

use crate::caller::{Caller, assert_fails};
use crate::server::{Server, response};

const TEXT: &[u8] = b"some text, hidden-key, and some text";
/// The text as the reference encoders compress it, and again with windows of 1 GiB and 128 MiB.
const BROTLI: &str = "GyMA+EVPlurXqcHmyRAIFEEGlQqRaDqJ5a2gafAFVo4B";
const ZSTD: &str = "KLUv/QRoDQEA2HNvbWUgdGV4dCwgaGlkZGVuLWtleSwgYW5kIAEAezHHMO91wQ==";
const WIDE_BROTLI: &str = "EV6MAOAXPVmqX6cGmydDIFAEGVQqiISmk1jeCpoGX2DlGA==";
const WIDE_ZSTD: &str = "KLUv/QSIIQEAc29tZSB0ZXh0LCBoaWRkZW4ta2V5LCBhbmQgc29tZSB0ZXh0MO91wQ==";
/// 256 MiB of zeros.
const BROTLI_BOMB: &str = "z///fwAkAOKxQHLv//n//w+ABEAcFoDu/T////8BkACIwwLQvf/n//8/ABIAcVgAuvf//P//B0ACIA4LQPf+n\
    ////wBIAMRhAeje//P//x8ACYA4LADd+3/+//8DIAEQhwWge//P//9/ACQA4rAAdO//+f//D4AEQBwWgO79P////wGQAIjDAtC9/+f//z8A\
    EgBxWAC69//8//8HQAIgDgtA9/6f////AEgAxGEB6N7/8///HwAJgDgsAN37//z//wcgARCHBaB7/w8=";

fn all(encoder: impl Read) -> Vec<u8> {
    std::io::BufReader::new(encoder).bytes().map(Result::unwrap).collect()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    all(GzEncoder::new(bytes, Compression::default()))
}

fn stored(base64: &str) -> Vec<u8> {
    BASE64_STANDARD.decode(base64).unwrap()
}

fn samples() -> Vec<(&'static str, Vec<u8>)> {
    let skipped = b"\x50\x2a\x4d\x18\x02\0\0\0no";
    vec![
        ("gzip", gzip(TEXT)),
        ("deflate", all(ZlibEncoder::new(TEXT, Compression::default()))),
        ("deflate", all(DeflateEncoder::new(TEXT, Compression::default()))),
        ("br", stored(BROTLI)),
        ("zstd", stored(ZSTD)),
        ("zstd", [&skipped[..], &stored(ZSTD)].concat()),
        ("br, identity,X-GZip", gzip(&stored(BROTLI))),
    ]
}

fn coded(coding: &str, body: impl AsRef<[u8]>) -> Server {
    Server::always(response(&format!("200 OK\r\ncontent-encoding: {coding}"), body))
}

#[tokio::test]
async fn a_compressed_response_is_decoded_and_its_head_adjusted() {
    let two_lines = ("zstd\r\ncontent-md5: x\r\ncontent-encoding: gzip", gzip(&stored(ZSTD)));
    for (coding, body) in samples().into_iter().chain([two_lines]) {
        let server = coded(coding, body);
        let reply = Caller::new().get(&server.url).await.unwrap();
        let head = String::from_utf8(reply.head).unwrap();
        assert_eq!((&*head, &*reply.body), ("HTTP/1.1 200 OK\ncontent-length: 36\n", TEXT));
        assert_eq!(server.requests()[0].header("accept-encoding"), Some("identity"));
    }
    for (coding, member) in [("gzip", gzip(TEXT)), ("zstd", stored(ZSTD))] {
        let reply = Caller::new().http(coded(coding, member.repeat(3)).url).await.unwrap();
        assert_eq!(reply.body, TEXT.repeat(3));
    }
}

#[tokio::test]
async fn a_transfer_coding_is_decoded_too() {
    let body = gzip(&stored(BROTLI));
    let head = "HTTP/1.1 200 OK\r\ncontent-encoding: br\r\ntransfer-encoding: gzip, chunked";
    let start = format!("{head}\r\n\r\n{:x}\r\n", body.len());
    let server = Server::always([start.as_bytes(), &body, b"\r\n0\r\n\r\n"].concat());
    let reply = Caller::new().get(&server.url).await.unwrap();
    assert_eq!((&*reply.head, &*reply.body), (&b"HTTP/1.1 200 OK\ncontent-length: 36\n"[..], TEXT));
    let reply = Caller::new().get(format!("GET {}\naccept-encoding: br", server.url)).await;
    assert_eq!(reply.unwrap().body, stored(BROTLI));
}

#[tokio::test]
async fn a_coding_that_the_caller_has_asked_for_is_left_to_it() {
    let server = coded("gzip", gzip(TEXT));
    for (accepted, is_left) in
        [("br, GZIP;q=0.5", true), ("*", true), ("br", false), ("gzip;q=0", false)]
    {
        let text = format!("GET {}\naccept-encoding: {accepted}", server.url);
        let reply = Caller::new().get(text).await.unwrap();
        assert_eq!(reply.body, if is_left { gzip(TEXT) } else { TEXT.into() });
        assert_eq!(String::from_utf8(reply.head).unwrap().contains("encoding: gzip"), is_left);
    }
}

#[tokio::test]
async fn what_cannot_be_decoded_is_an_error() {
    let get = async |coding: &str, body: &[u8]| Caller::new().http(coded(coding, body).url).await;
    assert_fails!(get("compress", TEXT).await, Permanent, "`compress`", "Accept-Encoding");
    assert_fails!(get(&"gzip,".repeat(5), TEXT).await, Permanent, "over 4 codings");
    assert_fails!(get("br", &stored(WIDE_BROTLI)).await, Failed, "cannot be decompressed");
    assert_fails!(get("zstd", &stored(WIDE_ZSTD)).await, Failed, "cannot be decompressed");
    for (coding, mut body) in [("gzip", gzip(TEXT)), ("zstd", stored(ZSTD))] {
        body[20] ^= 1;
        assert_fails!(get(coding, &body).await, Failed, "cannot be decompressed");
    }
    // With no body there is nothing to decode.
    assert_eq!(get("compress", b"").await.unwrap().body, b"");
}

async fn decode(coding: &str, body: Vec<u8>) -> Option<Vec<u8>> {
    let headers = [(http::header::CONTENT_ENCODING, coding.parse().unwrap())].into_iter().collect();
    let mut content =
        Decoder::default().open(body.into(), Codings::of(&headers).unwrap(), 1 << 16).await;
    Some(content.piece().await.ok()??.into())
}

#[tokio::test]
async fn fuzz_a_body_that_is_cut_short_is_refused_and_no_mutant_does_harm() {
    let samples = samples();
    for (coding, body) in samples.iter().filter(|(_, body)| !body.starts_with(b"\x50")) {
        for length in 1..body.len() {
            assert_eq!(decode(coding, body[..length].into()).await, None, "{coding} {length}");
        }
    }
    let mut tally = dandelion_test_support::Tally::default();
    for mut round in dandelion_test_support::rounds(1000) {
        let (coding, body) = round.pick(&samples);
        tally.count(decode(coding, round.mutant(body)).await.is_some());
    }
    tally.assert_both_sides();
}

#[tokio::test]
async fn a_bomb_is_stopped_by_the_limit_or_the_budget() {
    let (bomb, limited) = (stored(BROTLI_BOMB), Caller::with(|it| it.max_response = 1 << 20));
    // Empty gzip members produce no output, however many there are.
    let hollow = gzip(&gzip(b"").repeat(500));
    assert_fails!(limited.get(coded("br", &bomb).url).await, TooLarge, "1MiB once decompressed");
    let tiny = Caller::with(|options| options.max_response = 5000);
    assert_fails!(tiny.get(coded("gzip, gzip", hollow).url).await, TooLarge, "--max-response");

    let mut poor = Caller::new();
    poor.budget = Budget::new(1 << 20);
    let result = poor.get(coded("br", &bomb).url).await;
    assert!(matches!(result, Err(IoError::Exhausted(_))), "{result:?}");
    assert_eq!(poor.budget.used(), 0);

    let full = vec![7; 1 << 20];
    assert!(limited.get(coded("gzip", gzip(&full)).url).await.unwrap().body == full);
}

#[tokio::test]
async fn a_secret_is_found_in_the_content_even_if_the_caller_asks_for_a_coding() {
    let secret = Secret::new("key", "hidden-key", vec!["127.0.0.1".parse().unwrap()]).unwrap();
    let caller = Caller::with(|options| options.secrets = vec![secret]);
    for (coding, body) in samples() {
        let text = format!("GET {}\naccept-encoding: *", coded(coding, body).url);
        let reply = caller.http(text).await.unwrap();
        assert_eq!(reply.body, b"some text, {{secret:key}}, and some text");
        assert_eq!(reply.head, b"HTTP/1.1 200 OK\ncontent-length: 40\n");
    }
}

#[tokio::test]
async fn the_cache_keeps_the_content() {
    let server = coded("gzip\r\ncache-control: max-age=600", gzip(TEXT));
    let caller = Caller::with(|options| options.cache = 1 << 20);
    for _ in 0..2 {
        let reply = caller.get(&server.url).await.unwrap();
        assert!(reply.body == TEXT && !String::from_utf8(reply.head).unwrap().contains("gzip"));
    }
    assert_eq!(server.requests().len(), 1);
}

#[tokio::test]
async fn get_gives_the_bytes_that_were_asked_for_or_fails() {
    let part = |range| format!("206 Part\r\ncontent-range: bytes {range}");
    for (asked, status, body, expected) in [
        ("", part("0-2/10"), "012", Err("other bytes")),
        ("", part("0-2/3"), "012", Ok("012")),
        ("", "206 Part".into(), "012", Err("other bytes")),
        ("range: bytes=2-4", part("2-4/10"), "234", Ok("234")),
        ("range: bytes=2-4", part("2-4/*"), "234", Ok("234")),
        ("range: bytes=2-4", part("0-2/10"), "012", Err("other bytes")),
        ("range: bytes=2-4", part("2-4/10"), "23", Err("other bytes")),
        ("range: bytes=2-4", "200 OK".into(), "0123456789", Ok("234")),
        ("range: bytes=-2", "200 OK".into(), "0123456789", Ok("89")),
        ("range: bytes=-20", "200 OK".into(), "0123456789", Ok("0123456789")),
        ("range: bytes=10-", "200 OK".into(), "0123456789", Err("past the end")),
        ("range: bytes=2-4\nif-range: \"1\"", "200 OK".into(), "0123456789", Ok("0123456789")),
        ("range: bytes=2-4", part("2-4/10\r\ncontent-encoding: gzip"), "234", Err("compressed")),
    ] {
        let server = Server::always(response(&status, body));
        let result = Caller::new().get(format!("GET {}\n{asked}", server.url)).await;
        match expected {
            Ok(text) => assert_eq!(result.unwrap().body, text.as_bytes(), "{asked} {status}"),
            Err(words) => drop(assert_fails!(result, Permanent, words)),
        }
    }
    let text = format!("GET {}\nrange: bytes=1-", Server::ok().url);
    let head = "HTTP/1.1 206 Partial Content\ncontent-length: 1\ncontent-range: bytes 1-1/2\n";
    assert_eq!(Caller::new().get(&text).await.unwrap().head, head.as_bytes());
    assert_eq!(Caller::new().http(&text).await.unwrap().body, b"ok");
}

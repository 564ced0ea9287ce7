//! The S3 functions against mistakes, and against servers that misbehave.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use dandelion_data::{Item, Set};
use dandelion_io_functions::{Bucket, HttpOptions, IoError};
use percent_encoding::percent_decode_str;
use serde_json::json;
use url::form_urlencoded;

use crate::caller::{Caller, SHORT, assert_fails};
use crate::codings::gzip;
use crate::s3::texts;
use crate::server::{Server, response, until};

const KEYS: [&str; 3] = ["the-key-id", "the-secret", "the-token"];
const UPLOAD: &str =
    "<InitiateMultipartUploadResult><UploadId>u</UploadId></InitiateMultipartUploadResult>";

fn listing(content: &str) -> String {
    format!("<ListBucketResult>{content}</ListBucketResult>")
}

fn object(key: &str, size: impl std::fmt::Display) -> String {
    let time = "<LastModified>2024-01-01T00:00:00.000Z</LastModified>";
    format!("<Contents><Key>{key}</Key><Size>{size}</Size>{time}</Contents>")
}

fn caller(server: &Server, change: impl FnOnce(&mut HttpOptions)) -> Caller {
    let bucket = |name| Bucket::new(name, Some(&server.url), None).unwrap();
    let signed = bucket("b").with_keys(KEYS[0], KEYS[1], Some(KEYS[2])).unwrap();
    Caller::with(|options| {
        options.buckets = vec![signed, bucket("public").read_only(true)];
        assert!(!KEYS.iter().any(|key| format!("{options:?}").contains(key)));
        change(options);
    })
}

#[tokio::test]
async fn mistakes_are_refused_before_anything_is_sent() {
    let server = Server::ok();
    let caller = caller(&server, |_| {});
    for key in ["", "..", "../other/b", "a//./../../other/b", "..\\other\\b", "a\\b/../../c"] {
        assert_fails!(
            caller.s3("Delete", &json!(format!("s3://b/{key}")).to_string()).await,
            Invalid,
            "cannot name an object"
        );
    }
    for (request, words) in [
        ("s3://b/mine/../yours", "in quotes"),
        ("b/key", "write s3://BUCKET/KEY"),
        ("\"s3://b/a", "not a JSON string"),
        (&format!("s3://b/{}", "k".repeat(1025)), "1024 bytes"),
        ("s3://b/a\ns3://b/c", "one address"),
        ("s3://b/a\nLimit: 1", "`Range:`"),
        ("s3://b/a\nRange: bytes=5-4", "not a range"),
        ("s3://b/a\nRange: bytes=0-18446744073709551615", "not a range"),
        ("s3://b/a\nRange: bytes=1-\nRange: bytes=2-", "twice"),
        ("s3://b/a\nIf-Match: é", "etag"),
    ] {
        let requests = ["s3://b/fine", request].map(|text| Item::new(text.to_owned()));
        assert_fails!(
            caller.call("system_S3Get", requests.into()).await,
            Invalid,
            "request 2 of 2",
            words
        );
    }
    assert_fails!(caller.s3("List", "s3://other/").await, NotAllowed, "--s3-bucket other");
    assert_fails!(caller.s3("Delete", "s3://public/a").await, NotAllowed, "read_only");
    let named = |name| Item::new("").with_name(name);
    assert_fails!(caller.put("s3://public/a", vec![named("")]).await, NotAllowed, "read_only");
    assert_fails!(
        caller.put("s3://b/a", vec![named("x"), named("y")]).await,
        Invalid,
        "several bodies"
    );
    assert_fails!(caller.put("s3://b/a/", vec![named("")]).await, Invalid, "no name");
    assert_fails!(caller.put("s3://b/a/", vec![named("../x")]).await, Invalid, "`..`");
    let twins = ["1", "2"].map(|text| Item::new(text).with_name("x"));
    assert_fails!(caller.put("s3://b/a/", twins.into()).await, Invalid, "two different bodies");
    assert_eq!(server.accepted(), 0);
}

#[tokio::test]
async fn a_bucket_without_keys_looks_for_none() {
    let server = Server::ok();
    let got = caller(&server, |_| {}).s3("Get", "s3://public/a b+%\\").await.unwrap();
    let [request] = &server.requests()[..] else { panic!("{:?}", server.requests()) };
    assert_eq!((request.path(), request.header("authorization")), ("/public/a%20b%2B%25%5C", None));
    assert_eq!(texts(&got[0]), ["ok"]);
}

#[tokio::test]
async fn errors_quote_no_key_and_retries_end() {
    let quoting =
        format!("<Error><Code>SlowDown</Code><Message>{}</Message></Error>", KEYS.join(" "));
    for (answer, words, attempts) in [
        (response("503 Busy", &quoting), "503 SlowDown", 6),
        (response("403 No", &quoting), "check the bucket's keys", 1),
        (response("307 Elsewhere\r\nlocation: /other/a", ""), "region", 1),
        (response("200 OK", listing(&object("k", KEYS.join(" ")))), "cannot be read", 1),
        (response("200 OK", "<html></html>"), "cannot be read", 1),
        (response("200 OK", listing("<IsTruncated>true</IsTruncated>")), "cut short", 1),
        (response("200 OK", vec![b' '; 9 << 20]), "over 8MiB", 1),
    ] {
        let server = Server::always(answer);
        let error = caller(&server, |_| {}).s3("List", "s3://b/a").await.unwrap_err().to_string();
        assert!(error.contains(words) && !KEYS.iter().any(|key| error.contains(key)), "{error}");
        assert_eq!(server.requests().len(), attempts);
    }
}

#[tokio::test]
async fn a_broken_download_resumes_only_with_the_same_etag() {
    let start = "HTTP/1.1 200 OK\r\netag: \"1\"\r\ncontent-length: 10\r\n\r\n01234";
    let rest = |etag, body| {
        response(&format!("206 Part\r\netag: \"{etag}\"\r\ncontent-range: bytes 5-9/10"), body)
    };
    for (rest, expected) in [
        (rest(1, "56789"), Ok("0123456789")),
        (rest(2, "fghij"), Err("has the object changed?")),
        (rest(1, "567"), Err("did not send the 5 bytes")),
        (rest(1, "56789abc"), Err("did not send the 5 bytes")),
        (response("200 OK\r\netag: \"1\"", "0123456789"), Ok("0123456789")),
        (response("404 Gone", ""), Err("404")),
    ] {
        let server = Server::scripted(move |mut peer| {
            let answer = if peer.number == 0 { start.into() } else { rest.clone() };
            async move {
                peer.request().await;
                peer.send(answer).await;
            }
        });
        let caller = caller(&server, |_| {});
        match (caller.s3("Get", "s3://b/a").await, expected) {
            (Ok(got), Ok(text)) => assert_eq!(texts(&got[0]), [text]),
            (Err(error), Err(words)) => assert!(error.to_string().contains(words), "{error}"),
            other => panic!("{other:?}"),
        }
        assert_eq!(server.requests()[1].header("range"), Some("bytes=5-9"));
        assert_eq!(caller.budget.used(), 0);
    }
}

#[tokio::test]
async fn a_server_that_stalls_or_trickles_is_given_up() {
    let head = "HTTP/1.1 200 OK\r\ncontent-length: 9999\r\n\r\n";
    for (first, drop, words) in
        [("", "", "no response within"), (head, "", "stalled"), (head, "x", "did not arrive")]
    {
        let server = Server::scripted(move |mut peer| async move {
            peer.request().await;
            peer.send(first).await;
            for _ in 0..9000 {
                tokio::time::sleep(Duration::from_millis(5)).await;
                peer.send(drop).await;
            }
        });
        let caller = caller(&server, |options| match words {
            "stalled" => options.read_timeout = Some(SHORT),
            _ => options.timeout = 5 * SHORT,
        });
        assert_fails!(caller.s3("Get", "s3://b/a").await, TimedOut, words);
    }
}

#[tokio::test]
async fn an_upload_that_fails_or_is_abandoned_is_aborted() {
    for part in [response("400 Bad", "<Error><Code>BadDigest</Code></Error>"), Vec::new()] {
        let is_answered = !part.is_empty();
        let server = Server::answering(move |request| match request.method() {
            "POST" => response("200 OK", UPLOAD),
            "PUT" => part.clone(),
            _ => response("200 OK", ""),
        });
        let caller = caller(&server, |_| {});
        let put = caller.put("s3://b/a", vec![Item::new(vec![0; 9 << 20])]);
        let count = |method| server.requests().iter().filter(|it| it.method() == method).count();
        tokio::select! {
            result = put => drop(assert_fails!(result, Permanent, "BadDigest")),
            () = until(|| count("PUT") == 2), if !is_answered => {}
        }
        until(|| count("DELETE") == 1).await;
        assert_eq!(count("POST"), 1, "it was completed");
    }
}

#[tokio::test]
async fn a_listing_keeps_odd_keys_and_leaves_out_folders() {
    let objects =
        ["a/", "a//b", "a/../c", "/d", "e &amp;&#9;+%41 "].map(|key| object(key, 0)).concat();
    let document = gzip(listing(&objects).as_bytes());
    let server = Server::always(response("200 OK\r\ncontent-encoding: gzip", document));
    let listed = caller(&server, |_| {}).s3("List", "s3://b").await.unwrap();
    assert_eq!(
        texts(&listed[0]),
        ["s3://b/a//b", "\"s3://b/a/../c\"", "s3://b//d", "s3://b/e &\t+%41 "]
    );
    assert!(texts(&listed[1])[0].contains("\"2024-01-01T00:00:00Z\""));
}

#[tokio::test]
async fn a_listing_may_have_10_000_pages_and_no_more() {
    for pages in [10_000, 10_001] {
        let server = Server::answering(move |seen| {
            let token =
                seen.path().split(['?', '&']).find_map(|it| it.strip_prefix("continuation-token="));
            match token.map_or(1, |it| it.parse().unwrap()) {
                page if page == pages => response("200 OK", listing("")),
                page => response(
                    "200 OK",
                    listing(&format!(
                        "<NextContinuationToken>{}</NextContinuationToken>",
                        page + 1
                    )),
                ),
            }
        });
        let listed = caller(&server, |_| {}).s3("List", "s3://public").await;
        assert_eq!(server.requests().len(), 10_000);
        match pages {
            10_000 => assert!(listed.unwrap()[0].is_empty()),
            _ => drop(assert_fails!(listed, TooLarge, "10000 pages")),
        }
    }
}

/// A bucket that takes keys as they stand, as Amazon's does. Each object's bytes are its key.
fn literal_bucket(keys: &'static [&'static str]) -> Server {
    Server::answering(move |seen| {
        let (path, query) = seen.path().split_once('?').unwrap_or((seen.path(), ""));
        if let Some(key) = path.strip_prefix("/b/") {
            return response("200 OK", Vec::from_iter(percent_decode_str(key)));
        }
        let query: HashMap<_, _> = form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        assert_eq!(query["encoding-type"], "url");
        let keys =
            keys.iter().filter(|&&key| query.get("start-after").is_none_or(|it| key > &**it));
        let encoded =
            |key: &&str| form_urlencoded::byte_serialize(key.as_bytes()).collect::<String>();
        let objects: String = keys.map(|key| object(&encoded(key), 1)).collect();
        response("200 OK", listing(&format!("{objects}<EncodingType>url</EncodingType>")))
    })
}

#[tokio::test]
async fn every_listed_address_can_be_got_put_and_deleted() {
    const KEYS: &[&str] = &[
        "\0\u{1}",
        "\tt\tb",
        "\n",
        " ends ",
        "\"q\"",
        ".",
        "/lead",
        "a+b %41",
        "a/../b",
        "a/./b",
        "a/b/",
        "bill//2024/b.csv",
        "cr\r",
        "line\nRange: bytes=1-",
        "z\\n",
    ];
    let server = literal_bucket(KEYS);
    let (caller, mut addresses) = (caller(&server, |_| {}), Vec::new());
    // One at a time, so that each key has to pass through `After` too.
    let mut next = Set::from(Item::new("s3://b\nLimit: 1"));
    while !next.is_empty() {
        let mut page = caller.call("system_S3List", next.to_vec()).await.unwrap();
        addresses.extend(page[0].iter().cloned());
        next = page.remove(2);
    }
    assert_eq!(addresses.iter().map(Item::name).collect::<Vec<_>>(), KEYS);
    assert_eq!(texts(&caller.call("system_S3Get", addresses.clone()).await.unwrap()[0]), KEYS);
    assert_eq!(*caller.call("system_S3Delete", addresses.clone()).await.unwrap()[0], addresses);
    // An address that ends in `/` is a folder to a put.
    addresses.retain(|address| !address.name().ends_with('/'));
    assert_eq!(*caller.call("system_S3Put", addresses.clone()).await.unwrap()[0], addresses);
}

#[tokio::test]
async fn a_get_gives_the_stored_bytes_that_were_asked_for() {
    const DIGITS: &str = "0123456789";
    let chunked =
        format!("HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\na\r\n{DIGITS}\r\n0\r\n\r\n");
    let named =
        "200 OK\r\ncontent-disposition: attachment; filename=\"résumé.pdf\"\r\nx-amz-meta-a: é";
    let part = |range| format!("206 Part\r\ncontent-range: bytes {range}/10");
    for (line, answer, expected) in [
        ("", response(named, DIGITS), Ok(DIGITS)),
        ("", response("200 OK\r\ncontent-encoding: gzip", DIGITS), Ok(DIGITS)),
        ("", response(&part("0-2"), "012"), Err("other bytes")),
        ("", b"HTTP/1.0 200 OK\r\n\r\n012".into(), Err("cut short")),
        ("Range: bytes=-20", response("200 OK", DIGITS), Ok(DIGITS)),
        ("Range: bytes=-2", response("200 OK", DIGITS), Ok("89")),
        ("Range: bytes=-2", response("200 OK", ""), Ok("")),
        ("Range: bytes=2-4", response("200 OK", DIGITS), Ok("234")),
        ("Range: bytes=2-4", chunked.into(), Ok("234")),
        ("Range: bytes=2-4", response(&part("3-5"), "345"), Err("other bytes")),
        ("Range: bytes=10-", response("200 OK", DIGITS), Err("past the end")),
        ("If-Match: 1", response("200 OK\r\netag: \"2\"", DIGITS), Err("has changed")),
    ] {
        let server = Server::always(answer);
        let result = caller(&server, |_| {}).s3("Get", &format!("s3://b/a\n{line}")).await;
        match expected {
            Ok(text) => assert_eq!(texts(&result.unwrap()[0]), [text], "{line}"),
            Err(words) => drop(assert_fails!(result, Permanent, words)),
        }
        assert_eq!(server.requests()[0].header("accept-encoding"), Some("identity"));
    }
}

#[tokio::test]
async fn retry_after_is_honoured() {
    let server = Server::scripted(|mut peer| async move {
        peer.request().await;
        let status = if peer.number == 0 { "503 Busy\r\nretry-after: 1" } else { "200 OK" };
        peer.send(response(&format!("{status}\r\nconnection: close"), "")).await;
    });
    let start = Instant::now();
    caller(&server, |_| {}).s3("Get", "s3://b/a").await.unwrap();
    assert!(start.elapsed() >= Duration::from_secs(1) && server.requests().len() == 2);

    // A wait that is longer than the time-out is left to a durable run.
    let server = Server::always(response("429 Slow\r\nretry-after: 120", ""));
    let result = caller(&server, |_| {}).s3("Delete", "s3://b/a").await;
    assert!(matches!(result, Err(IoError::Busy(_, wait)) if wait.as_secs() == 120), "{result:?}");
    assert_eq!(server.requests().len(), 1);
}

#[tokio::test]
async fn an_upload_that_fails_after_its_200_is_no_success() {
    let server = Server::answering(|request| match (request.method(), request.body.is_empty()) {
        ("POST", true) => response("200 OK", UPLOAD),
        ("POST", false) => response("200 OK", " \n<Error><Code>InvalidPart</Code></Error>"),
        _ => response("200 OK\r\netag: \"1\"", ""),
    });
    let result = caller(&server, |_| {}).put("s3://b/a", vec![Item::new(vec![0; 9 << 20])]).await;
    assert_fails!(result, Permanent, "InvalidPart");
}

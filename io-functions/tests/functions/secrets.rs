//! `{{secret:NAME}}`: where it is filled in, and that it never comes back.

use base64::prelude::{BASE64_STANDARD, Engine};
use dandelion_data::Item;
use dandelion_io_functions::{HttpOptions, InvalidSecret, Secret};

use crate::caller::{Caller, assert_fails};
use crate::server::{Server, response};

const VALUE: &str = "Tr0ub/4dor &3";
const ENCODED: &str = "Tr0ub%2F4dor%20%263";

fn secret(server: &Server) -> Secret {
    let host = format!("127.0.0.1:{}", server.port);
    Secret::new("key", VALUE, vec![host.parse().unwrap()]).unwrap()
}

fn trusting(server: &Server) -> Caller {
    Caller::with(|options| options.secrets = vec![secret(server)])
}

/// Sends the head of each request back as the body, and its path as a header.
fn echo() -> Server {
    Server::answering(|seen| response(&format!("200 OK\r\nx-path: {}", seen.path()), &seen.head))
}

#[tokio::test]
async fn a_secret_reaches_its_host_and_its_echo_is_redacted() {
    let server = echo();
    let text = format!("POST {}/?k={{{{secret:key}}}}&b\n", server.url)
        + "x-key: <{{secret:key}}>\naccept-encoding: gzip\n\n{{secret:key}}";
    let reply = trusting(&server).http(text).await.unwrap();
    let seen = &server.requests()[0];
    assert_eq!(seen.path(), format!("/?k={ENCODED}&b"));
    assert_eq!(seen.header("x-key"), Some(&*format!("<{VALUE}>")));
    assert_eq!(seen.header("accept-encoding"), Some("identity"));
    assert_eq!(seen.body, b"{{secret:key}}");

    let [head, body] = [reply.head, reply.body].map(|bytes| String::from_utf8(bytes).unwrap());
    let expected = seen.head.replace(VALUE, "{{secret:key}}").replace(ENCODED, "{{secret:key}}");
    assert_eq!(body, expected);
    assert!(head.contains("x-path: /?k={{secret:key}}&b\n"), "{head}");
    assert!(head.contains(&format!("content-length: {}\n", body.len())), "{head}");
}

#[tokio::test]
async fn basic_credentials_are_filled_in_before_they_are_encoded() {
    let server = echo();
    let with = |user: &str| server.url.replace("//", &format!("//{user}@"));
    let encoded = BASE64_STANDARD.encode("you:{{secret:key}}");
    for (text, pair) in [
        (with("me:{{secret:key}}"), format!("me:{VALUE}")),
        (with("{{secret:key}}:x"), format!("{VALUE}:x")),
        (with("{{secret:key}}"), format!("{VALUE}:")),
        (format!("GET {}\nauthorization: Basic {encoded}", server.url), format!("you:{VALUE}")),
    ] {
        let body = String::from_utf8(trusting(&server).get(text).await.unwrap().body).unwrap();
        let sent = format!("Basic {}", BASE64_STANDARD.encode(pair));
        assert_eq!(server.requests().pop().unwrap().header("authorization"), Some(&*sent));
        assert!(body.contains("{{secret:key}}") && !body.contains(&sent[12..20]), "{body}");
    }
}

#[tokio::test]
async fn a_wrong_host_name_or_place_sends_nothing() {
    let (own, other) = (Server::ok(), Server::ok());
    let call = async |url: &str, rest: &str| {
        let items = vec![Item::new(own.url.clone()), Item::new(format!("GET {url}{rest}"))];
        trusting(&own).call("system_HTTP", items).await
    };
    assert_fails!(call(&other.url, "\na: {{secret:key}}").await, NotAllowed, "is not meant for");
    assert_fails!(call(&other.url, "?{{secret:key}}").await, NotAllowed, "?{{secret:key}}");
    assert_fails!(call(&own.url, "?{{secret:kye}}").await, Invalid, "no {{secret:kye}}", ": key");
    assert_fails!(call(&own.url, "?{{secret:key").await, Invalid, "no `}}`");
    assert_fails!(call(&own.url, "/{{secret:key}}").await, Invalid, "in the path");
    assert_eq!((own.accepted(), other.accepted()), (0, 0));
}

#[tokio::test]
async fn a_secret_follows_no_redirect_to_another_host() {
    let other = Server::ok();
    let elsewhere = other.url.clone();
    let own = Server::answering(move |seen| match seen.path().split_at(2) {
        ("/a", query) => response(&format!("307 Go\r\nlocation: /b{query}"), ""),
        ("/b", query) => response(&format!("307 Go\r\nlocation: {elsewhere}/{query}"), ""),
        _ => unreachable!(),
    });
    let headers = "x-key: {{secret:key}}\nuser-agent: {{secret:key}}";
    trusting(&own).get(format!("GET {}/a\n{headers}", own.url)).await.unwrap();
    assert_eq!(own.requests()[1].header("x-key"), Some(VALUE));
    assert!(!other.requests()[0].head.contains("Tr0ub"));

    let result = trusting(&own).get(format!("{}/a?k={{{{secret:key}}}}", own.url)).await;
    let text = assert_fails!(result, NotAllowed, "?k={{secret:key}} (after a redirect)");
    assert!(!text.contains("Tr0ub") && other.requests().len() == 1, "{text}");
}

#[tokio::test]
async fn no_error_shows_any_part_of_a_secret() {
    let server = Server::always(response("403 Forbidden", VALUE));
    // Messages cut a long URL short, at some of these lengths in the middle of the secret.
    for padding in (150..180).step_by(5) {
        let url = format!("{}/?{}={{{{secret:key}}}}", server.url, "a".repeat(padding));
        let text = assert_fails!(trusting(&server).get(url).await, Permanent, "403");
        assert!(!text.contains("=Tr"), "{text}");
    }
    // A request that does not name it can still be answered with it.
    assert_eq!(trusting(&server).http(&server.url).await.unwrap().body, b"{{secret:key}}");
    let mut options = HttpOptions::default();
    options.secrets.push(secret(&server));
    assert!(!format!("{options:?}").contains("Tr0ub"));
}

#[tokio::test]
async fn without_secrets_the_text_is_sent_as_it_stands() {
    let server = Server::ok();
    Caller::new().get(format!("GET {}\na: {{{{secret:key}}}}", server.url)).await.unwrap();
    assert_eq!(server.requests()[0].header("a"), Some("{{secret:key}}"));
}

#[test]
fn what_cannot_be_kept_secret_is_refused() {
    let new = |name, value| Secret::new(name, value, vec!["a.test".parse().unwrap()]).unwrap_err();
    assert_eq!(new("a b", VALUE), InvalidSecret::Name);
    assert_eq!(new("a", "short"), InvalidSecret::Length);
    assert_eq!(new("a", "two\nlines"), InvalidSecret::Control);
    assert_eq!(Secret::new("a", VALUE, Vec::new()).unwrap_err(), InvalidSecret::NoHosts);
}

#[tokio::test]
async fn the_secrets_of_a_request_may_come_to_64_kib() {
    let server = Server::ok();
    let of = |name, length| {
        let host = format!("127.0.0.1:{}", server.port).parse().unwrap();
        Secret::new(name, &"s".repeat(length), vec![host]).unwrap()
    };
    let caller = Caller::with(|options| options.secrets = vec![of("a", 1024), of("b", 1025)]);
    let ending_in = |last| format!("GET {}\nx: {}{last}", server.url, "{{secret:a}}".repeat(63));
    caller.http(ending_in("{{secret:a}}")).await.unwrap();
    assert_fails!(caller.http(ending_in("{{secret:b}}")).await, TooLarge, "its secrets");
}

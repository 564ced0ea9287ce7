//! The head of the input `request`, in the text form that `system_HTTP` takes.

use std::io::Write;

use http::header::{AUTHORIZATION, CONNECTION, CONTENT_LENGTH, COOKIE, EXPECT, HOST};
use http::request::Parts;
use http::{HeaderName, HeaderValue, Method, Version};

use super::origin::{FORWARDED_FOR, FORWARDED_HOST, FORWARDED_PROTO, Origin};
use crate::request::headers::members;

/// Headers by which proxies tell a server about its client, beside those that start with `x-forwarded`.
const FROM_PROXIES: [&str; 14] = [
    "cf-connecting-ip",
    "client-ip",
    "fastly-client-ip",
    "forwarded",
    "forwarded-for",
    "front-end-https",
    "true-client-ip",
    "x-client-ip",
    "x-cluster-client-ip",
    "x-original-forwarded-for",
    "x-original-url",
    "x-real-ip",
    "x-rewrite-url",
    "x-url-scheme",
];

/// Whether a header is only about one connection (RFC 9110, 7.6.1), or speaks to the worker. Neither kind
/// passes between a client and a function.
pub(super) fn is_for_the_worker(name: &HeaderName) -> bool {
    let name = name.as_str();
    matches!(
        name,
        "connection"
            | "http2-settings"
            | "keep-alive"
            | "proxy-authenticate"
            | "proxy-authorization"
            | "proxy-connection"
            | "te"
            | "trailer"
            | "transfer-encoding"
            | "upgrade"
    ) || name.starts_with("dandelion-")
}

/// The request line and the headers, without those that [`finish`] adds.
pub(super) fn begin(head: &Parts, origin: &Origin<'_>, hides_authorization: bool) -> Vec<u8> {
    let Origin { client, scheme, authority, .. } = origin;
    let mut text = Vec::with_capacity(512);
    let (mark, query) = head.uri.query().map_or(("", ""), |query| ("?", query));
    let line = [head.method.as_str(), " ", scheme, "://", authority, head.uri.path(), mark, query];
    line.iter().chain(&[" HTTP/1.1\r\n"]).for_each(|part| text.extend_from_slice(part.as_bytes()));
    add(&mut text, &HOST, authority.as_bytes());

    let hop_by_hop: Vec<_> = members(&head.headers, &CONNECTION).collect();
    let is_left_out = |name: &HeaderName| {
        matches!(*name, HOST | CONTENT_LENGTH | EXPECT)
            || hides_authorization && name == AUTHORIZATION
            || is_for_the_worker(name)
            || hop_by_hop.iter().any(|it| it.eq_ignore_ascii_case(name.as_ref()))
            || is_forged(name, origin)
    };
    for name in head.headers.keys().filter(|name| !is_left_out(name)) {
        let values = head.headers.get_all(name).iter().map(HeaderValue::as_bytes);
        if name == COOKIE && head.version == Version::HTTP_2 {
            // RFC 9113, 8.2.3.
            add(&mut text, name, &Vec::from_iter(values).join(&b"; "[..]));
        } else {
            values.for_each(|value| add(&mut text, name, value));
        }
    }
    // Writing to a vector cannot fail.
    let _ = write!(text, "{FORWARDED_FOR}: {client}\r\n");
    add(&mut text, &FORWARDED_PROTO, scheme.as_bytes());
    add(&mut text, &FORWARDED_HOST, authority.as_bytes());
    text
}

/// Ends the head of a request whose body has `size` bytes.
pub(super) fn finish(text: &mut Vec<u8>, head: &Parts, size: usize) {
    let expects_body = matches!(head.method, Method::POST | Method::PUT | Method::PATCH);
    if size > 0 || expects_body || head.headers.contains_key(CONTENT_LENGTH) {
        let _ = write!(text, "content-length: {size}\r\n");
    }
    text.extend_from_slice(b"\r\n");
}

fn add(text: &mut Vec<u8>, name: &HeaderName, value: &[u8]) {
    [name.as_str().as_bytes(), b": ", value, b"\r\n"]
        .iter()
        .for_each(|part| text.extend_from_slice(part));
}

/// Whether a header claims what only the worker or a trusted proxy may say.
fn is_forged(name: &HeaderName, origin: &Origin<'_>) -> bool {
    let is_from_proxies =
        |name: &str| name.starts_with("x-forwarded") || FROM_PROXIES.contains(&name);
    let is_own = [&FORWARDED_FOR, &FORWARDED_HOST, &FORWARDED_PROTO].contains(&name);
    match name.as_str() {
        // CGI and WSGI make one variable of `a-b` and `a_b`, and `HTTP_PROXY` of this.
        "proxy" => true,
        name if name.contains('_') => is_from_proxies(&name.replace('_', "-")),
        // A proxy that writes `x-forwarded-for` passes this on from its client.
        "forwarded" => true,
        name => is_own || !origin.is_proxied && is_from_proxies(name),
    }
}

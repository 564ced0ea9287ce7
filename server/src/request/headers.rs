//! Reads request headers, among them those of the form `essence; name=value; name="value"`.

use std::ops::Range;

use dandelion_dispatcher::Target;
use dandelion_executor::trace::{Parent, Tracing};
use dandelion_service::TargetExt;
use http::header::HOST;
use http::request::Parts;
use http::uri::Authority;
use http::{HeaderMap, HeaderName};

use crate::wire::headers::{PREFER, RESPOND_ASYNC};

/// Every host, with its port, that the request names this server by. The first takes precedence.
pub(crate) fn hosts(head: &Parts) -> impl Iterator<Item = &str> {
    let headers = head.headers.get_all(HOST).into_iter();
    let authority = head.uri.authority().map(Authority::as_str);
    authority.into_iter().chain(headers.map(|host| host.to_str().unwrap_or_default()))
}

/// Whether a request asks for a durable run (RFC 7240).
pub(crate) fn prefers_async(headers: &HeaderMap) -> bool {
    members(headers, &PREFER).any(|preference| has_essence(preference, RESPOND_ASYNC))
}

/// The members of a header that is a list with commas, over all its lines.
pub(crate) fn members<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    let lines = headers.get_all(name).into_iter();
    let all = lines.flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
    all.map(<[u8]>::trim_ascii).filter(|member| !member.is_empty())
}

/// Joins the target's runs to the caller's trace, if the request has a `traceparent`.
pub(crate) fn traced(target: Target, headers: &HeaderMap) -> Target {
    let header = headers.get(const { HeaderName::from_static("traceparent") });
    let Some(parent) = header.and_then(|it| Parent::parse(it.to_str().ok()?)) else {
        return target;
    };
    let state = members(headers, &HeaderName::from_static("tracestate"))
        .filter_map(|it| str::from_utf8(it).ok());
    target.traced(Tracing::within(parent.with_state(state)))
}

/// The bytes that a `Range` asks for, which may be none. Anything but one range of bytes is ignored,
/// as RFC 9110 allows.
pub(crate) fn parse_range(text: &str, size: usize) -> Option<Range<usize>> {
    let number = |text: &str| {
        let is_number = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
        is_number.then(|| text.parse().unwrap_or(usize::MAX))
    };
    let (_, range) = text.split_once('=').filter(|(unit, _)| unit.eq_ignore_ascii_case("bytes"))?;
    match range.trim().split_once('-')? {
        ("", count) => Some(size.saturating_sub(number(count)?)..size),
        (first, "") => Some(number(first)?..size),
        (first, last) => {
            let (first, last) = (number(first)?, number(last)?);
            (first <= last).then(|| first..size.min(last.saturating_add(1)))
        }
    }
}

/// Whether a header's value, without its parameters, is `essence`.
pub(crate) fn has_essence(header: &[u8], essence: &str) -> bool {
    self::essence(header).eq_ignore_ascii_case(essence.as_bytes())
}

/// A header's value without its parameters, such as `text/html`.
pub(crate) fn essence(header: &[u8]) -> &[u8] {
    split(header, b';').0.trim_ascii()
}

/// The value of the first parameter called `wanted`, without its quotes.
pub(crate) fn parameter(header: &[u8], wanted: &str) -> Option<Vec<u8>> {
    let mut rest = split(header, b';').1;
    while !rest.is_empty() {
        let (name, after) = split(rest, b'=');
        // Passes over parameters that have no value.
        let name = name.rsplit(|&byte| byte == b';').next()?.trim_ascii();
        let value;
        (value, rest) = match after.trim_ascii_start() {
            [b'"', quoted @ ..] => unquote(quoted)?,
            bare => {
                let (value, rest) = split(bare, b';');
                (value.trim_ascii().into(), rest)
            }
        };
        if name.eq_ignore_ascii_case(wanted.as_bytes()) {
            return Some(value);
        }
    }
    None
}

fn split(text: &[u8], at: u8) -> (&[u8], &[u8]) {
    memchr::memchr(at, text).map_or((text, &[]), |index| (&text[..index], &text[index + 1..]))
}

/// What comes before the closing quote, and what comes after it.
///
/// Some clients escape with a backslash, and others (curl, browsers) send a name's backslashes as
/// they are. So a backslash escapes only what needs it, and never the header's last quote.
fn unquote(mut text: &[u8]) -> Option<(Vec<u8>, &[u8])> {
    let mut value = Vec::new();
    loop {
        text = match text {
            [] => return None,
            [b'"', rest @ ..] => return Some((value, rest)),
            [b'\\', byte @ (b'"' | b'\\'), rest @ ..] if !rest.is_empty() => {
                value.push(*byte);
                rest
            }
            [byte, rest @ ..] => {
                value.push(*byte);
                rest
            }
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_are_found_however_they_are_written() {
        for (header, value) in [
            ("x; name=a", Some("a")),
            ("x;flag; NAME = a ;b=c", Some("a")),
            (r#"x; filename="; name=no"; name="a;b""#, Some("a;b")),
            (r#"x; name="a\"b\\c\d"; e=f"#, Some(r#"a"b\c\d"#)),
            (r#"x; name="a\""#, Some(r"a\")),
            (r#"x; name="open"#, None),
            ("name=a", None),
        ] {
            assert_eq!(parameter(header.as_bytes(), "name"), value.map(Vec::from), "{header}");
        }
    }
}

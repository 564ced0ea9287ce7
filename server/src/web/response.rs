//! Makes a reply of a run's outputs. A function's `response` is parsed, and only the worker frames it, so no
//! bytes of a function's can end one response and begin another.

use bytes::Bytes;
use dandelion_data::units::Size;
use dandelion_data::wording::{counted, listed, quoted};
use dandelion_data::{Item, Set};
use dandelion_dispatcher::{Code, Error, Outcome, Target};
use dandelion_registry::routes::RESPONSE;
use futures_util::stream;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Version};

use super::inputs::concatenate;
use super::lambda;
use super::message::is_for_the_worker;
use crate::charge::Charge;
use crate::reply::{BodyStream, Content, Reply, add_trace, empty};
use crate::tenant::TenantState;

pub(super) const MAX_HEAD: usize = 64 << 10;
pub(super) const MAX_HEADERS: usize = 256;

/// How much of a body is looked at to tell whether it is text.
const SAMPLE: usize = 1 << 10;

/// The reply takes over `charge`.
pub(super) async fn of(
    tenant: &TenantState,
    target: &Target,
    outcome: &Outcome,
    mut charge: Charge,
) -> Result<Reply, Error> {
    let unusable = |problem: String| {
        let name = target.name();
        let detail = format!("the route cannot send what `{name}` gave: {problem}");
        Error::new(Code::InvalidFunction, detail).of_function(name)
    };
    let (mut reply, body) = match choose(outcome).map_err(unusable)? {
        None => (empty(StatusCode::NO_CONTENT), Item::default()),
        Some((_, set)) if lambda::applies_to(target) => {
            Box::pin(lambda::response(tenant, set, &mut charge)).await?.map_err(unusable)?
        }
        Some((RESPONSE, set)) => {
            let [item] = &set[..] else {
                let count = counted(set.len(), "item");
                return Err(unusable(format!("its `{RESPONSE}` has {count}; give it one")));
            };
            let (reply, start) = parse(item.data()).map_err(unusable)?;
            (reply, item.slice(start..usize::MAX))
        }
        Some((name, set)) => {
            let body = match &set[..] {
                [item] => item.clone(),
                items => {
                    let pieces = items.iter().map(|item| item.data().clone()).collect();
                    Box::pin(concatenate(tenant, pieces)).await?
                }
            };
            (plain(target.content_type(name), body.data()), body)
        }
    };
    // A large item is in a buffer, which does its own accounting.
    charge.resize(if body.place().is_some() { 0 } else { body.size() })?;
    *reply.body_mut() = Content::charged(body.data().clone(), charge);
    add_trace(reply.headers_mut(), outcome.trace());
    Ok(reply)
}

/// The output to send, if there is one.
fn choose(outcome: &Outcome) -> Result<Option<(&str, &Set)>, String> {
    if outcome.outputs().len() <= 1 {
        return Ok(outcome.outputs().next());
    }
    let filled: Vec<_> = outcome.outputs().filter(|(_, set)| !set.is_empty()).collect();
    match filled.iter().find(|(name, _)| *name == RESPONSE) {
        None if filled.len() > 1 => Err(format!(
            "its `{RESPONSE}` is empty, and {} are not; fill `{RESPONSE}`, or only one other output",
            listed(filled.iter().map(|(name, _)| name))
        )),
        response => Ok(response.or(filled.first()).copied()),
    }
}

/// The head of a 200. Without a `declared` type, a browser is to show text and never to run it.
pub(super) fn plain(declared: Option<&str>, body: &[u8]) -> Reply {
    let content_type =
        declared.and_then(|it| HeaderValue::from_str(it).ok()).unwrap_or_else(|| {
            let sample = &body[..body.len().min(SAMPLE)];
            let is_cut =
                |error: std::str::Utf8Error| error.error_len().is_none() && body.len() > SAMPLE;
            match str::from_utf8(sample).err().is_none_or(is_cut) && !sample.contains(&0) {
                true => const { HeaderValue::from_static("text/plain; charset=utf-8") },
                false => const { HeaderValue::from_static("application/octet-stream") },
            }
        });
    let mut reply = Reply::default();
    reply.headers_mut().insert(CONTENT_TYPE, content_type);
    reply
        .headers_mut()
        .insert(X_CONTENT_TYPE_OPTIONS, const { HeaderValue::from_static("nosniff") });
    reply
}

/// The head of a whole response, and where its body starts. Lines end in LF or CRLF, and with no body the
/// empty line may be left out.
fn parse(message: &[u8]) -> Result<(Reply, usize), String> {
    let mut read = 0;
    let mut next_line = || {
        let rest = &message[read..message.len().min(MAX_HEAD + 1)];
        let line = &rest[..memchr::memchr(b'\n', rest).map_or(rest.len(), |at| at + 1)];
        read += line.len();
        if read > MAX_HEAD {
            let limit = Size::of(MAX_HEAD);
            return Err(format!(
                "the head of its `{RESPONSE}` is over {limit}; put an empty line before the body"
            ));
        }
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        Ok(line.strip_suffix(b"\r").unwrap_or(line))
    };
    let (status, mut headers) = (status(next_line()?)?, HeaderMap::new());
    for number in 1.. {
        let line = next_line()?;
        if line.is_empty() {
            break;
        } else if number > MAX_HEADERS {
            return Err(format!("its `{RESPONSE}` has over {MAX_HEADERS} headers; send fewer"));
        }
        let (name, value) = header(line).ok_or_else(|| {
            format!(
                "header {number} of its `{RESPONSE}` is not `name: value`, or has a control character; \
                 an empty line goes before the body"
            )
        })?;
        if !is_for_the_worker(&name) {
            headers.append(name, value);
        }
    }
    let mut reply = empty(status);
    *reply.headers_mut() = headers;
    Ok((reply, read))
}

fn status(line: &[u8]) -> Result<StatusCode, String> {
    let mut words = line.split(|&byte| byte == b' ').filter(|word| !word.is_empty());
    let code = words.next().filter(|it| it.starts_with(b"HTTP/")).and(words.next());
    match code.and_then(|code| StatusCode::from_bytes(code).ok()) {
        Some(StatusCode::SWITCHING_PROTOCOLS) => {
            Err("it switches protocols, and routes have no WebSockets; send a whole response"
                .into())
        }
        Some(status) if (200..600).contains(&status.as_u16()) => Ok(status),
        Some(status) => Err(format!("its status is {}; use one from 200 to 599", status.as_u16())),
        None => Err(format!(
            "its `{RESPONSE}` starts with {}; start it with a line like `HTTP/1.1 200 OK`, or give the \
             output another name to send it as a body",
            quoted(&String::from_utf8_lossy(&line[..line.len().min(80)]))
        )),
    }
}

fn header(line: &[u8]) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = line.split_at(memchr::memchr(b':', line)?);
    HeaderName::from_bytes(name).ok().zip(HeaderValue::from_bytes(value[1..].trim_ascii()).ok())
}

/// Drops a body that must not be sent. A stated length is kept only where no body follows it, and
/// otherwise hyper writes the true one.
pub(super) fn frame(reply: &mut Reply, head: &Parts) {
    let (status, is_head) = (reply.status(), head.method == Method::HEAD);
    let stated = reply.headers_mut().remove(CONTENT_LENGTH);
    if !is_head && !matches!(status.as_u16(), 204 | 205 | 304) {
        return;
    }
    let stated = stated.and_then(|it| it.to_str().ok()?.parse::<usize>().ok());
    let length = match (status.as_u16(), std::mem::take(reply.body_mut()).size()) {
        (204 | 205, _) => None,
        (_, 0) => stated,
        (304, _) => None,
        (_, size) => Some(size),
    };
    let Some(length) = length else { return };
    reply.headers_mut().insert(CONTENT_LENGTH, length.into());
    if !is_head && head.version != Version::HTTP_2 {
        // hyper drops the header if it knows that the body is empty. It sends no body with a 304.
        let nothing = stream::iter([Ok(Bytes::new())]);
        reply.body_mut().stream = Some(BodyStream::new(BodyStream::OPEN_ENDED, nothing).into());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_any_bytes_are_a_valid_head_or_an_error() {
        let samples =
            ["HTTP/1.1 200 OK\r\nA: 1\r\nA: 2\r\n\r\nbody", "HTTP/2 404\nconnection: close"];
        let mut tally = dandelion_test_support::Tally::default();
        for mut round in dandelion_test_support::rounds(5000) {
            let sample = round.pick(&samples);
            let message = round.mutant(sample);
            let parsed = parse(&message);
            tally.count(parsed.is_ok());
            let Ok((reply, start)) = parsed else { continue };
            assert!(start <= message.len() && !reply.status().is_informational());
            let mut bytes = reply.headers().values().flat_map(HeaderValue::as_bytes);
            assert!(!bytes.any(|byte| b"\r\n\0".contains(byte)));
        }
        tally.assert_both_sides();
    }

    #[test]
    fn a_head_may_reach_its_limits_and_not_pass_them() {
        const LINE: &str = "HTTP/1.1 200 OK\n";
        let many = |count| parse((LINE.to_owned() + &"a: 1\n".repeat(count)).as_bytes()).is_ok();
        let long = |len: usize| {
            parse(format!("{LINE}a:{}\n\nbody", "1".repeat(len - LINE.len() - 4)).as_bytes())
                .is_ok()
        };
        assert_eq!([many(256), many(257), long(65536), long(65537)], [true, false, true, false]);
    }
}

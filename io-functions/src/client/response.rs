//! Reads and decodes a response, and adjusts its head to describe the resulting body.

use dandelion_data::Item;
use dandelion_data::units::Size;
use http::header::{
    ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, IF_RANGE, RANGE,
    TRANSFER_ENCODING,
};
use http::response::Parts;
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use hyper::body::{Body, Incoming};
use hyper::ext::ReasonPhrase;

use super::body::{Collected, Collector};
use super::failure::Failure;
use super::{Accept, Client, Meter};
use crate::coding::{CodingError, Codings, members};
use crate::range::{ByteRange, ContentRange};
use crate::request::{MAX_HEAD, Request};
use crate::secrets::Redactor;

/// Checksums of a body as it was sent.
const DIGESTS: [&str; 4] = ["content-digest", "content-md5", "digest", "repr-digest"];

pub(crate) struct Response {
    /// The status line and a `name: value` line for each header, each ended by LF.
    pub(crate) head: Vec<u8>,
    pub(crate) body: Item,
}

impl Client {
    /// Reads the body. `parts` is updated to match the returned head, except that it is not
    /// redacted.
    pub(super) async fn read(
        &self,
        request: &Request,
        (parts, incoming): (&mut Parts, Incoming),
        redactor: &Redactor<'_>,
        accept: Accept,
        meter: &Meter,
    ) -> Result<Response, Failure> {
        let (options, stream) = (&*self.options, redactor.stream());
        // Secrets cannot be redacted from a body that stays compressed.
        let stays_coded = members(&parts.headers, CONTENT_ENCODING)
            .all(|coding| stream.is_none() && has_asked_for(request, &coding));
        let codings = match stays_coded {
            _ if incoming.is_end_stream() || request.method() == Method::HEAD => Codings::default(),
            true => Codings::of_transfer(&parts.headers).map_err(unreadable)?,
            false => codings(parts)?,
        };
        let mut first_head = meter.charge();
        first_head.add(render(parts).len())?;
        let collector = || Collector::new(meter, options.max_response);
        let is_coded = !codings.is_empty();
        let Collected { item: mut body, mut charge, is_redacted } = if is_coded {
            let coded = collector().spilling(stream.is_none()).receive(incoming, options).await?;
            let bytes = coded.item.data().clone();
            let content = self.decoder.open(bytes, codings, options.max_response).await;
            collector().with_redactor(stream).decode(content).await?
        } else {
            collector().with_redactor(stream).receive(incoming, options).await?
        };

        if is_coded && !stays_coded {
            for name in DIGESTS.into_iter().chain(["content-encoding", "content-range"]) {
                parts.headers.remove(name);
            }
            if parts.status == StatusCode::PARTIAL_CONTENT {
                set_status(parts, StatusCode::OK);
            }
        }
        if is_coded || (is_redacted && parts.headers.contains_key(CONTENT_LENGTH)) {
            set_length(&mut parts.headers, body.size());
        }
        if accept != Accept::AnyStatus {
            body = apply_range(request, parts, body, is_redacted)?;
        }
        let head = redactor.redact(render(parts));
        drop(first_head);
        charge.add(head.len())?;
        charge.keep();
        Ok(Response { head, body })
    }
}

/// Whether `request` accepts `coding`, which means that the caller decodes it.
fn has_asked_for(request: &Request, coding: &str) -> bool {
    members(request.headers(), ACCEPT_ENCODING).any(|member| {
        let (name, weight) = member.split_once(';').unwrap_or((&member, ""));
        let weight = weight.trim().strip_prefix("q=").and_then(|it| it.parse().ok());
        [coding, "*"].contains(&name.trim()) && weight != Some(0.0_f32)
    })
}

fn codings(parts: &Parts) -> Result<Codings, Failure> {
    // A range counts the bytes of the compressed form (RFC 9110, 14.1.2).
    if parts.status == StatusCode::PARTIAL_CONTENT
        && !ContentRange::of(&parts.headers).is_some_and(|part| part.is_whole())
    {
        return Err(Failure::permanent(
            "the response is a part of a compressed body, which cannot be decompressed alone; \
             leave `Range` out, or name its coding in `Accept-Encoding` to get it as it is",
        ));
    }
    Codings::of(&parts.headers).map_err(unreadable)
}

fn unreadable(error: CodingError) -> Failure {
    Failure::permanent(format!(
        "the body of the response {error}; to get it as it is, write `Accept-Encoding: *`"
    ))
}

/// Returns exactly the requested range, or else the whole content, so that the caller need not
/// check the status.
fn apply_range(
    request: &Request,
    parts: &mut Parts,
    body: Item,
    is_redacted: bool,
) -> Result<Item, Failure> {
    let asked = request.headers().get(RANGE).map(|it| it.to_str().ok().and_then(ByteRange::parse));
    let size = Size::of(body.size()).0;
    let whole = ContentRange { bytes: 0..size, size: Some(size) };
    let (wanted, part) = match (parts.status, asked) {
        (StatusCode::PARTIAL_CONTENT, None) => (ByteRange::ALL, ContentRange::of(&parts.headers)),
        (StatusCode::PARTIAL_CONTENT, Some(Some(wanted))) => {
            (wanted, ContentRange::of(&parts.headers))
        }
        (StatusCode::OK, _) if size == 0 => return Ok(body),
        // A server may ignore a range, which is then cut out here. With `If-Range`, the caller
        // expects to see the 200.
        (StatusCode::OK, Some(Some(wanted))) if !request.headers().contains_key(IF_RANGE) => {
            (wanted, Some(whole))
        }
        _ => return Ok(body),
    };
    let part = part.filter(|part| is_redacted || part.bytes.end - part.bytes.start == size);
    let Some((bytes, part)) = part.and_then(|part| Some((wanted.in_part(&part)?, part))) else {
        return Err(Failure::permanent(match parts.status {
            StatusCode::OK => format!("the range starts past the end of the body's {size} bytes"),
            _ => "the server answered 206 with other bytes than were asked for".into(),
        }));
    };
    if bytes == part.bytes {
        return Ok(body);
    }
    let [start, end] = [bytes.start, bytes.end].map(|at| Size(at - part.bytes.start).bytes());
    let (body, whole) = (body.slice(start..end), part.size.map_or("*".into(), |it| it.to_string()));
    let range = HeaderValue::try_from(format!("bytes {}-{}/{whole}", bytes.start, bytes.end - 1));
    parts.headers.extend(range.map(|range| (CONTENT_RANGE, range)));
    set_status(parts, StatusCode::PARTIAL_CONTENT);
    set_length(&mut parts.headers, body.size());
    Ok(body)
}

fn set_status(parts: &mut Parts, status: StatusCode) {
    parts.status = status;
    parts.extensions.remove::<ReasonPhrase>();
}

fn set_length(headers: &mut HeaderMap, length: usize) {
    headers.remove(TRANSFER_ENCODING);
    headers.insert(CONTENT_LENGTH, length.into());
}

/// Enforces [`MAX_HEAD`]. hyper's own limit is on its buffer, which one read can overshoot.
pub(super) fn check_head(parts: &Parts) -> Result<(), Failure> {
    if render(parts).len() > MAX_HEAD { Err(Failure::head_too_large()) } else { Ok(()) }
}

impl Response {
    /// A response from the cache.
    pub(super) fn cached(
        parts: &Parts,
        body: Item,
        redactor: &Redactor<'_>,
        meter: &Meter,
    ) -> Result<Self, Failure> {
        let (head, mut charge) = (redactor.redact(render(parts)), meter.charge());
        charge.add(head.len() + body.weight())?;
        charge.keep();
        Ok(Self { head, body })
    }

    /// The head with the standard reason phrase, and no space after a header's colon.
    pub(crate) fn compact_head(&self) -> Vec<u8> {
        let mut lines = self.head.split_inclusive(|&byte| byte == b'\n');
        let mut words = lines.next().unwrap_or_default().split(u8::is_ascii_whitespace);
        let (version, code) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
        let reason = StatusCode::from_bytes(code).ok().and_then(|status| status.canonical_reason());
        let mut head =
            [version, b" ", code, b" ", reason.unwrap_or_default().as_bytes(), b"\n"].concat();
        for line in lines {
            let (name, rest) =
                line.split_at(line.iter().position(|&byte| byte == b' ').unwrap_or(0));
            head.extend(name.iter().chain(rest.iter().skip(1)));
        }
        head
    }
}

fn render(parts: &Parts) -> Vec<u8> {
    let reason = match parts.extensions.get::<ReasonPhrase>() {
        Some(unusual) => unusual.as_bytes(),
        None => parts.status.canonical_reason().unwrap_or_default().as_bytes(),
    };
    let mut head = format!("{:?} {} ", parts.version, parts.status.as_str()).into_bytes();
    head.extend_from_slice(reason);
    head.push(b'\n');
    for (name, value) in &parts.headers {
        for piece in [name.as_ref(), &b": "[..], value.as_bytes(), b"\n"] {
            head.extend_from_slice(piece);
        }
    }
    head
}

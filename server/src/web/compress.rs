//! Compresses replies of text with gzip, for the clients that accept it.

use std::io::Write;
use std::ops::RangeInclusive;

use flate2::Compression;
use flate2::write::GzEncoder;
use http::header::{
    ACCEPT_ENCODING, ACCEPT_RANGES, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE,
    CONTENT_TYPE, ETAG, VARY,
};
use http::request::Parts;
use http::{HeaderMap, HeaderValue};

use crate::blocking_pool::SMALL;
use crate::reply::{Content, Reply};
use crate::request::headers::{essence, has_essence, members, parameter};
use crate::tenant::TenantState;

/// A smaller body takes one packet anyway, and a larger one would hold up its first byte too long.
const SIZES: RangeInclusive<usize> = 1024..=32 << 20;

/// These describe the body's bytes as they are.
const DIGESTS: [&str; 4] = ["content-digest", "content-md5", "digest", "repr-digest"];

#[inline]
pub(super) fn is_worthwhile(reply: &Reply) -> bool {
    let headers = reply.headers();
    SIZES.contains(&reply.body().bytes.len())
        && headers.get(CONTENT_TYPE).is_some_and(|it| is_compressible(it.as_bytes()))
        && !headers.contains_key(CONTENT_ENCODING)
        && !headers.contains_key(CONTENT_RANGE)
        && !DIGESTS.iter().any(|name| headers.contains_key(*name))
        && !members(headers, &CACHE_CONTROL).any(|it| has_essence(it, "no-transform"))
}

pub(super) fn is_compressible(content_type: &[u8]) -> bool {
    const ENDINGS: [&str; 9] =
        ["json", "xml", "javascript", "yaml", "toml", "/wasm", "/ttf", "/otf", "icon"];
    let essence = essence(content_type).to_ascii_lowercase();
    essence.starts_with(b"text/") || ENDINGS.iter().any(|end| essence.ends_with(end.as_bytes()))
}

/// Whether a request takes a response in this content `coding`.
pub(super) fn accepts(head: &Parts, coding: &str) -> bool {
    let find = |name| members(&head.headers, &ACCEPT_ENCODING).find(|it| has_essence(it, name));
    let is_zero = |weight: Vec<u8>| weight.iter().all(|digit| matches!(digit, b'0' | b'.'));
    find(coding).or_else(|| find("*")).is_some_and(|it| !parameter(it, "q").is_some_and(is_zero))
}

pub(super) fn add_vary(headers: &mut HeaderMap) {
    if !members(headers, &VARY).any(|it| it == b"*" || has_essence(it, "accept-encoding")) {
        headers.append(VARY, HeaderValue::from_static("Accept-Encoding"));
    }
}

/// If there is no room or no thread for it, the reply is sent as it is.
pub(super) async fn apply(reply: &mut Reply, head: &Parts, tenant: &TenantState) {
    add_vary(reply.headers_mut());
    if !accepts(head, "gzip") {
        return;
    }
    let (plain, mut charge) = (reply.body().bytes.clone(), tenant.charge());
    let size = plain.len();
    let compress = move || {
        let bytes = charge.collect(|out| {
            let mut encoder = GzEncoder::new(out, Compression::new(3));
            encoder.write_all(&plain).and_then(|()| encoder.finish()).map(drop)
        })?;
        Ok(Content::charged(bytes, charge))
    };
    // Compressing a byte takes several times as long as parsing one.
    let weight = if size <= SMALL / 8 { size } else { usize::MAX };
    let compressed = tenant.cpu_pool.run_sized(weight, compress).await;
    let Some(content) = compressed.ok().filter(|it| it.size() < size) else { return };
    *reply.body_mut() = content;
    let headers = reply.headers_mut();
    headers.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
    headers.remove(CONTENT_LENGTH);
    headers.remove(ACCEPT_RANGES);
    // A strong tag stands for exact bytes.
    if let Some(tag) = headers.get_mut(ETAG).filter(|tag| !tag.as_bytes().starts_with(b"W/"))
        && let Ok(weak) = HeaderValue::from_bytes(&[b"W/", tag.as_bytes()].concat())
    {
        *tag = weak;
    }
}

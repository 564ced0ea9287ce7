//! Static files, with validators, ranges and precompressed copies.

use std::ops::Range;
use std::sync::Arc;

use dandelion_registry::routes::{Folder, StaticFile, StaticFiles};
use http::header::{
    ACCEPT_RANGES, CONTENT_ENCODING, CONTENT_RANGE, CONTENT_TYPE, ETAG, IF_NONE_MATCH, IF_RANGE,
    LOCATION, RANGE, X_CONTENT_TYPE_OPTIONS,
};
use http::request::Parts;
use http::{HeaderName, HeaderValue, StatusCode};
use percent_encoding::percent_decode_str;

use super::refusal::Refusal;
use super::{Visit, compress};
use crate::reply::{Content, Reply};
use crate::request::headers::{members, parse_range};

const INDEX: &str = "index.html";

/// The content codings that a file may have a copy in, with the ending of that copy's name.
const CODINGS: [(&str, &str); 2] = [("br", ".br"), ("gzip", ".gz")];

pub(super) async fn send(
    visit: &Visit<'_>,
    folder: &Arc<Folder>,
    head: &Parts,
) -> Result<Reply, Refusal> {
    if folder.files().is_none() {
        let folder = folder.clone();
        visit.tenant.disk_pool.run(move || folder.open().map(drop)).await?;
    }
    let files = folder.open()?;
    let (name, mut file) = choose(visit, files, head)?;
    let mut reply = Reply::default();
    set(&mut reply, CONTENT_TYPE, &content_type(name));
    set(&mut reply, X_CONTENT_TYPE_OPTIONS, "nosniff");
    for (coding, ending) in CODINGS {
        let Some(copy) = files.get(&[name, ending].concat()) else { continue };
        compress::add_vary(reply.headers_mut());
        if compress::accepts(head, coding) {
            set(&mut reply, CONTENT_ENCODING, coding);
            file = copy;
            break;
        }
    }
    let (size, tag) = (file.bytes.len(), format!("\"{}\"", &file.hash.to_hex()[..32]));
    set(&mut reply, ETAG, &tag);
    set(&mut reply, ACCEPT_RANGES, "bytes");

    let is_current =
        |it: &[u8]| it == b"*" || it.strip_prefix(b"W/").unwrap_or(it) == tag.as_bytes();
    if let Some(known) = members(&head.headers, &IF_NONE_MATCH).find(|it| is_current(it)) {
        *reply.status_mut() = StatusCode::NOT_MODIFIED;
        // The client has the copy that the worker compressed.
        if known.starts_with(b"W/") {
            set(&mut reply, ETAG, &format!("W/{tag}"));
            compress::add_vary(reply.headers_mut());
        }
        return Ok(reply);
    }
    let header = |name| head.headers.get(name).and_then(|value| value.to_str().ok());
    let range = header(RANGE).filter(|_| header(IF_RANGE).is_none_or(|other| other == tag));
    let range = range.and_then(|text| parse_range(text, size));
    if let Some(Range { start, end }) = range {
        if start >= end {
            let refusal = Refusal::of(StatusCode::RANGE_NOT_SATISFIABLE);
            return Err(refusal.with(CONTENT_RANGE, &format!("bytes */{size}")));
        }
        *reply.status_mut() = StatusCode::PARTIAL_CONTENT;
        set(&mut reply, CONTENT_RANGE, &format!("bytes {start}-{}/{size}", end - 1));
    }
    // The bytes are mapped, and shared by all requests, so nothing is charged.
    *reply.body_mut() = Content::uncharged(file.bytes.slice(range.unwrap_or(0..size)));
    Ok(reply)
}

/// The file that a request asks for. Names are only looked up in a map, so no path leads out of it.
fn choose<'a>(
    visit: &Visit<'_>,
    files: &'a StaticFiles,
    head: &Parts,
) -> Result<(&'a str, &'a StaticFile), Refusal> {
    let (route, rest) =
        (visit.found.route, percent_decode_str(visit.found.remainder()).decode_utf8_lossy());
    let get = |name: &str| files.get_key_value(name);
    let file = match route.pattern.rest {
        None if files.len() == 1 => files.iter().next(),
        _ if rest.is_empty() || rest.ends_with('/') => get(&[&rest, INDEX].concat()),
        _ if get(&[&rest, "/", INDEX].concat()).is_some() => {
            // The page's relative links need the slash. A relative location cannot name another host.
            let last = head.uri.path().rsplit('/').next().unwrap_or_default();
            let query = head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
            let redirect = Refusal::of(StatusCode::PERMANENT_REDIRECT);
            return Err(redirect.with(LOCATION, &format!("./{last}/{query}")));
        }
        _ => get(&rest),
    };
    let file = file.or_else(|| get(route.config.fallback.as_ref()?));
    file.map(|(name, file)| (name.as_str(), file)).ok_or_else(|| Refusal::of(StatusCode::NOT_FOUND))
}

fn content_type(name: &str) -> String {
    match mime_guess::from_path(name).first_raw().unwrap_or("application/octet-stream") {
        "application/javascript" => "text/javascript; charset=utf-8".into(),
        text if text.starts_with("text/") && text != "text/xml" => format!("{text}; charset=utf-8"),
        other => other.into(),
    }
}

fn set(reply: &mut Reply, name: HeaderName, value: &str) {
    if let Ok(value) = HeaderValue::from_str(value) {
        reply.headers_mut().insert(name, value);
    }
}

//! A cached response, with its freshness and revalidation.

use std::time::{Duration, SystemTime};

use dandelion_data::Item;
use http::header::{
    AGE, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_LENGTH, DATE, ETAG, IF_MODIFIED_SINCE,
    IF_NONE_MATCH, LAST_MODIFIED, PRAGMA, SET_COOKIE, TRANSFER_ENCODING, VARY,
};
use http::response::Parts;
use http::{HeaderMap, HeaderValue, Response};
use http_cache_semantics::{AfterResponse, BeforeRequest, CacheOptions, CachePolicy};

use crate::request::Request;

const OPTIONS: CacheOptions = CacheOptions {
    shared: true,
    cache_heuristic: 0.0,
    immutable_min_time_to_live: Duration::ZERO,
    ignore_cargo_cult: false,
};

/// The greatest age, in seconds (RFC 9111, 1.2.2).
const OLDEST: u64 = 1 << 31;

/// The approximate memory of an entry, a header and a directive, besides their text.
const OVERHEAD: usize = 1024;
const HEADER_OVERHEAD: usize = 256;
const DIRECTIVE_OVERHEAD: usize = 128;

pub(crate) struct Entry {
    head: Parts,
    pub body: Item,
    policy: CachePolicy,
    /// The memory of the headers, here and in the policy.
    weight: usize,
}

pub(crate) enum Freshness {
    Fresh,
    /// The request must be sent, with these conditions if there are any.
    Stale(HeaderMap),
}

impl Entry {
    /// The response with `head` and `body`, which has just arrived for `request`.
    pub fn new(request: &Request, head: &Parts, body: Item) -> Self {
        let (mut kept, now) = (Response::new(()).into_parts().0, SystemTime::now());
        (kept.version, kept.status, kept.headers) =
            (head.version, head.status, copy(&head.headers));
        kept.headers.remove(SET_COOKIE);
        kept.headers.insert(AGE, age(&head.headers, now).into());
        let mut normalized = kept.clone();
        lower_directives(&mut normalized.headers);
        let asked = message(request);
        let policy = CachePolicy::new_options(&asked, &normalized, now, OPTIONS);
        let weight = OVERHEAD + 2 * weight(&kept.headers) + weight(asked.headers());
        Self { head: kept, body, policy, weight }
    }

    pub fn weight(&self) -> usize {
        self.weight + self.body.size()
    }

    /// Whether the response is storable, and is fresh or can be revalidated.
    pub fn is_useful(&self) -> bool {
        let headers = &self.head.headers;
        let can_revalidate = self.head.status.is_success()
            && (headers.contains_key(ETAG) || headers.contains_key(LAST_MODIFIED));
        // The library ignores header values that it cannot read, which could hide a `no-store`.
        let is_ascii = |name| headers.get_all(name).iter().all(|value| value.to_str().is_ok());
        self.policy.is_storable()
            && [CACHE_CONTROL, VARY].into_iter().all(is_ascii)
            && (can_revalidate || !self.policy.is_stale(SystemTime::now()))
    }

    pub fn freshness(&self, request: &Request) -> Freshness {
        let verdict = self.policy.before_request(&message(request), SystemTime::now());
        let BeforeRequest::Stale { request: conditional, .. } = verdict else {
            return Freshness::Fresh;
        };
        let is_condition = |name| [IF_NONE_MATCH, IF_MODIFIED_SINCE].contains(name);
        let conditions = conditional.headers.iter().filter(|(name, _)| is_condition(*name));
        Freshness::Stale(conditions.map(|(name, value)| (name.clone(), value.clone())).collect())
    }

    /// The entry as the 304 response with `head` updates it, or `None` if that is for another
    /// version.
    pub fn refreshed(&self, request: &Request, head: &Parts) -> Option<Self> {
        let verdict = self.policy.after_response(&message(request), head, SystemTime::now());
        let AfterResponse::NotModified(..) = verdict else { return None };
        // The library's own update drops new and repeated headers (RFC 9111, 3.2).
        let (mut updated, mut fresh_headers) = (self.head.clone(), head.headers.clone());
        for name in [CONTENT_LENGTH, CONTENT_ENCODING, TRANSFER_ENCODING] {
            fresh_headers.remove(name);
        }
        for name in [AGE, DATE] {
            updated.headers.remove(name);
        }
        updated.headers.extend(fresh_headers);
        Some(Self::new(request, &updated, self.body.clone()))
    }

    /// The head, with its current `Age`.
    pub fn head(&self) -> Parts {
        let mut head = self.head.clone();
        head.headers.insert(AGE, self.policy.age(SystemTime::now()).as_secs().into());
        head
    }
}

fn message(request: &Request) -> http::Request<()> {
    let mut message = request.message().map(drop);
    message.headers_mut().clone_from(request.headers());
    lower_directives(message.headers_mut());
    message
}

/// The library recognises directives only in lower case.
fn lower_directives(headers: &mut HeaderMap) {
    for (_, value) in headers.iter_mut().filter(|(name, _)| [CACHE_CONTROL, PRAGMA].contains(name))
    {
        if let Ok(lower) = HeaderValue::try_from(value.as_bytes().to_ascii_lowercase()) {
            *value = lower;
        }
    }
}

/// The initial age: the seconds that the response spent in transit or in other caches (RFC 9111,
/// 4.2.3).
fn age(headers: &HeaderMap, now: SystemTime) -> u64 {
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let stated = text(AGE).map_or(0, |age| age.parse().unwrap_or(OLDEST));
    let sent = text(DATE).and_then(|date| httpdate::parse_http_date(date).ok());
    let apparent = sent.and_then(|sent| now.duration_since(sent).ok()).unwrap_or_default();
    stated.max(apparent.as_secs()).min(OLDEST)
}

/// A deep copy. A clone would keep the connection's whole read buffer alive.
fn copy(headers: &HeaderMap) -> HeaderMap {
    let copy = |value: &HeaderValue| HeaderValue::from_bytes(value.as_bytes()).ok();
    headers.iter().filter_map(|(name, value)| Some((name.clone(), copy(value)?))).collect()
}

fn weight(headers: &HeaderMap) -> usize {
    let texts =
        headers.iter().map(|(name, value)| HEADER_OVERHEAD + name.as_str().len() + value.len());
    let directives = headers
        .get_all(CACHE_CONTROL)
        .iter()
        .flat_map(|it| it.as_bytes().split(|&byte| byte == b','));
    texts.sum::<usize>() + directives.count() * DIRECTIVE_OVERHEAD
}

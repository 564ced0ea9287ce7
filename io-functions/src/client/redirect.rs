//! The state that a request's redirects accumulate: cookies for later hops, and lines for the final
//! head.

use http::header::LOCATION;
use http::response::Parts;
use http::{HeaderMap, HeaderName, HeaderValue};

use super::cookies::Cookies;
use crate::request::Request;

/// The name and the prefix of the headers that the worker adds to a head.
const FINAL_URL: &str = "dandelion-url";
const REDIRECT: &str = "dandelion-redirect";

/// The redirects that one request has followed.
#[derive(Default)]
pub(super) struct History {
    pub count: usize,
    lines: Vec<u8>,
    pub cookies: Cookies,
}

/// The target of a response, if it is a redirect.
pub(super) fn location(head: &Parts) -> Option<&HeaderValue> {
    head.headers.get(LOCATION).filter(|_| matches!(head.status.as_u16(), 301..=303 | 307 | 308))
}

/// Removes any of a server's headers that could be mistaken for those that the worker adds.
pub(super) fn strip_reserved_headers(headers: &mut HeaderMap) {
    let is_ours = |name: &&HeaderName| *name == FINAL_URL || name.as_str().starts_with(REDIRECT);
    for name in Vec::from_iter(headers.keys().filter(is_ours).cloned()) {
        headers.remove(name);
    }
}

impl History {
    /// Records the redirect with `head`, which answered `request`.
    pub fn add(&mut self, request: &Request, head: &Parts) {
        self.count += 1;
        let (prefix, url) = (format!("{REDIRECT}-{}", self.count), request.url());
        let (status, shown) = (head.status.as_u16(), request.shown_url());
        self.lines.extend(format!("{prefix}: {status} {shown}\n").bytes());
        for (name, value) in &head.headers {
            self.lines.extend(format!("{prefix}-{name}: ").bytes());
            self.lines.extend(value.as_bytes().iter().chain(b"\n"));
        }
        self.cookies.store(url, &head.headers);
    }

    /// The lines to add to the head of the response to `last`.
    pub fn lines(&self, last: &Request) -> Vec<u8> {
        match self.count {
            0 => Vec::new(),
            _ => [format!("{FINAL_URL}: {}\n", last.shown_url()).as_bytes(), &self.lines].concat(),
        }
    }
}

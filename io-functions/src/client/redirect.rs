//! What a request's redirects leave behind: cookies for its later steps, and lines for its head.

use http::header::LOCATION;
use http::response::Parts;
use http::{HeaderMap, HeaderName, HeaderValue};

use super::Request;
use super::cookies::Cookies;

/// The names of the lines that the worker adds to a head, or their start.
const FINAL_URL: &str = "dandelion-url";
const REDIRECT: &str = "dandelion-redirect";

/// The redirects that one request has followed.
#[derive(Default)]
pub(super) struct History {
    pub count: usize,
    lines: Vec<u8>,
    pub cookies: Cookies,
}

/// Where a response with `head` sends its request, if it does.
pub(super) fn location(head: &Parts) -> Option<&HeaderValue> {
    head.headers.get(LOCATION).filter(|_| matches!(head.status.as_u16(), 301..=303 | 307 | 308))
}

/// Takes out of a server's `headers` any that would pass for the worker's own.
pub(super) fn remove_forgeries(headers: &mut HeaderMap) {
    let is_ours = |name: &&HeaderName| *name == FINAL_URL || name.as_str().starts_with(REDIRECT);
    for name in Vec::from_iter(headers.keys().filter(is_ours).cloned()) {
        headers.remove(name);
    }
}

impl History {
    /// Notes the redirect with `head`, which answered `request`.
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

    /// What is added to the head of the response to `last`.
    pub fn lines(&self, last: &Request) -> Vec<u8> {
        match self.count {
            0 => Vec::new(),
            _ => [format!("{FINAL_URL}: {}\n", last.shown_url()).as_bytes(), &self.lines].concat(),
        }
    }
}

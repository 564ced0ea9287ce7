//! A validated HTTP request, and how a redirect transforms it.
//!
//! Only the client frames messages and manages connections. [`Request::new`] drops or rejects any
//! header that could smuggle in another host, a second request or a tunnel.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use dandelion_data::Bytes;
use dandelion_data::wording::tamed;
use http::header::{
    ACCEPT, ACCEPT_ENCODING, AUTHORIZATION, CONTENT_LENGTH, TRANSFER_ENCODING, USER_AGENT,
};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Uri};
use http_body_util::Full;
use percent_encoding::{AsciiSet, percent_decode_str, percent_encode};
use url::{Host, Position, Url};

/// The largest head of a request or a response, in bytes.
pub(crate) const MAX_HEAD: usize = 64 << 10;
/// The most headers in a request or an HTTP/1 response.
pub(crate) const MAX_HEADERS: usize = 256;
pub(crate) const MAX_REDIRECTS: usize = 10;

pub(crate) const AGENT: &str = concat!("dandelion/", env!("CARGO_PKG_VERSION"));

/// A header that is not sent. It says how many redirects to follow before one is returned as the
/// response.
const REDIRECTS: &str = "dandelion-redirects";

/// Hop-by-hop headers, which are dropped as a proxy would (RFC 9110, 7.6.1; RFC 9112, 3.2.2). They
/// are not errors, because people often write them by habit.
const CONNECTION_HEADERS: &[&str] = &[
    "connection",
    "expect",
    "host",
    "http2-settings",
    "keep-alive",
    "proxy-connection",
    "te",
    "trailer",
    "upgrade",
];

/// The host and port of a URL.
pub(crate) type Destination = (Host, u16);

/// A request that is safe to send. It is displayed as its method and URL, without user-info.
#[derive(Clone)]
pub(crate) struct Request {
    method: Method,
    url: Url,
    uri: Uri,
    destination: Destination,
    headers: HeaderMap,
    /// The headers that the worker adds for one call. They differ each time, so they are not part
    /// of the cache key.
    call_headers: HeaderMap,
    body: Bytes,
    /// How many more redirects to follow, if the request sets a limit.
    redirects: Option<usize>,
    /// The stand-ins for secrets that are valid in this request's call.
    pub stand_ins: Vec<Arc<BTreeSet<String>>>,
}

impl Request {
    /// Validates a request, and adds the default headers.
    pub(crate) fn new(
        method: Method,
        url: Url,
        mut headers: HeaderMap,
        body: Bytes,
    ) -> Result<Self, String> {
        if method == Method::CONNECT {
            return Err("CONNECT is not supported".into());
        }
        let ("http" | "https", Some(host), Some(port)) =
            (url.scheme(), url.host(), url.port_or_known_default())
        else {
            return Err("the URL must start with http:// or https://".into());
        };
        let destination = (host.to_owned(), port);
        if let Some(credentials) = basic_credentials(&url) {
            headers.entry(AUTHORIZATION).or_insert(credentials);
        }
        let bare = [url.scheme(), "://", &url[Position::BeforeHost..Position::AfterQuery]].concat();
        let uri = bare.parse().map_err(|error| format!("the URL cannot be sent: {error}"))?;

        for &name in CONNECTION_HEADERS {
            headers.remove(name);
        }
        headers.entry(USER_AGENT).or_insert(HeaderValue::from_static(AGENT));
        headers.entry(ACCEPT).or_insert(HeaderValue::from_static("*/*"));
        // Without it, a server is free to use any coding (RFC 9110, 12.5.3).
        headers.entry(ACCEPT_ENCODING).or_insert(HeaderValue::from_static("identity"));
        let redirects = headers.remove(REDIRECTS).as_ref().map(redirects).transpose()?;
        let (body, call_headers) = (frame(&method, &mut headers, body)?, HeaderMap::new());
        Ok(Self {
            method,
            url,
            uri,
            destination,
            headers,
            call_headers,
            body,
            redirects,
            stand_ins: Vec::new(),
        })
    }

    pub(crate) fn method(&self) -> &Method {
        &self.method
    }

    pub(crate) fn has_body(&self) -> bool {
        !self.body.is_empty()
    }

    pub(crate) fn body_len(&self) -> usize {
        self.body.len()
    }

    pub(crate) fn url(&self) -> &Url {
        &self.url
    }

    /// Its URL as it is sent.
    pub(crate) fn uri(&self) -> &Uri {
        &self.uri
    }

    /// Its URL with the fragment, and without user-info.
    pub(crate) fn shown_url(&self) -> String {
        [self.url.scheme(), "://", &self.url[Position::BeforeHost..]].concat()
    }

    /// Whether a redirect is followed, rather than given as the response.
    pub(crate) fn follows_redirects(&self) -> bool {
        self.redirects != Some(0)
    }

    /// A copy with `more` headers, which replace any of the same names.
    pub(crate) fn with_headers(&self, more: HeaderMap) -> Self {
        let mut request = self.clone();
        request.headers.extend(more);
        request
    }

    /// Adds a per-call header, unless the function has set that header itself.
    pub(crate) fn add_unless_set(&mut self, header: &'static str, value: &str) -> bool {
        let value =
            HeaderValue::from_str(value).ok().filter(|_| !self.headers.contains_key(header));
        value.map(|value| self.call_headers.insert(header, value)).is_some()
    }

    pub(crate) fn is_secure(&self) -> bool {
        self.url.scheme() == "https"
    }

    /// The headers, without the per-call ones.
    pub(crate) fn headers(&self) -> &HeaderMap {
        &self.headers
    }

    /// Its method and its whole URL.
    pub(crate) fn line(&self) -> String {
        format!("{} {}", self.method, self.uri)
    }

    /// A copy with the URL and headers in which secrets have been substituted. It asks for an
    /// uncompressed response, since secrets cannot be redacted from a compressed one.
    pub(crate) fn with_secrets(&self, url: Url, mut headers: HeaderMap) -> Result<Self, String> {
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        let filled = Self::new(self.method.clone(), url, headers, self.body.clone())?;
        Ok(Self { call_headers: self.call_headers.clone(), redirects: self.redirects, ..filled })
    }

    pub(crate) fn destination(&self) -> &Destination {
        &self.destination
    }

    /// A copy for one attempt. The body is shared.
    pub(crate) fn message(&self) -> http::Request<Full<Bytes>> {
        let mut message = http::Request::new(Full::new(self.body.clone()));
        *message.method_mut() = self.method.clone();
        *message.uri_mut() = self.uri.clone();
        *message.headers_mut() = self.headers.clone();
        message.headers_mut().extend(self.call_headers.clone());
        message
    }

    /// The request that follows a redirect (RFC 9110, 15.4).
    pub(crate) fn redirected(
        &self,
        status: StatusCode,
        location: &HeaderValue,
    ) -> Result<Self, String> {
        // Only non-ASCII bytes are escaped here, since they need not be UTF-8. The URL parser
        // handles the rest.
        let location = percent_encode(location.as_bytes(), &AsciiSet::EMPTY).to_string();
        let url = self.url.join(&location).map_err(|error| format!("bad Location: {error}"))?;
        let same_origin = url.origin() == self.url.origin();
        let becomes_get = match status.as_u16() {
            301 | 302 => self.method == Method::POST,
            303 => self.method != Method::HEAD,
            _ => false,
        };
        let headers = (self.headers.iter())
            .filter(|(name, value)| same_origin || (holds_no_secret(name) && !value.is_sensitive()))
            .filter(|(name, _)| !(becomes_get && name.as_str().starts_with("content-")))
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect();
        let next = match becomes_get {
            true => Self::new(Method::GET, url, headers, Bytes::new())?,
            false => Self::new(self.method.clone(), url, headers, self.body.clone())?,
        };
        Ok(Self {
            call_headers: if same_origin { self.call_headers.clone() } else { HeaderMap::new() },
            redirects: self.redirects.map(|left| left.saturating_sub(1)),
            ..next
        })
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&tamed(&self.line()))
    }
}

/// Any header may carry a credential (`x-api-key`), so only known safe ones are forwarded to
/// another origin.
fn holds_no_secret(name: &HeaderName) -> bool {
    let name = name.as_str();
    matches!(name, "accept" | "cache-control" | "range" | "user-agent")
        || ["accept-", "content-", "if-"].iter().any(|family| name.starts_with(family))
}

fn redirects(value: &HeaderValue) -> Result<usize, String> {
    let count = value.to_str().ok().and_then(|digits| digits.parse().ok());
    count.filter(|&count| count <= MAX_REDIRECTS).ok_or_else(|| {
        format!("Dandelion-Redirects is how many redirects to follow, from 0 to {MAX_REDIRECTS}")
    })
}

fn basic_credentials(url: &Url) -> Option<HeaderValue> {
    if url.username().is_empty() && url.password().is_none() {
        return None;
    }
    let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    let pair: Vec<u8> = percent_decode_str(&pair).collect();
    format!("Basic {}", BASE64_STANDARD.encode(pair)).try_into().ok()
}

/// Validates and sets `Content-Length`, and returns the body that it describes.
fn frame(method: &Method, headers: &mut HeaderMap, mut body: Bytes) -> Result<Bytes, String> {
    if headers.contains_key(TRANSFER_ENCODING) {
        return Err("leave Transfer-Encoding out and give the plain body".into());
    }
    for stated in headers.get_all(CONTENT_LENGTH) {
        let stated = stated.to_str().ok().and_then(|digits| digits.parse().ok());
        // White space past the stated length is an editor's final newline.
        match stated.and_then(|length| body.split_at_checked(length)) {
            Some((kept, rest)) if rest.trim_ascii().is_empty() => body.truncate(kept.len()),
            _ => {
                let length = body.len();
                return Err(format!(
                    "Content-Length is wrong: the body has {length} bytes; leave the header out"
                ));
            }
        }
    }
    if body.is_empty() && !matches!(*method, Method::POST | Method::PUT | Method::PATCH) {
        headers.remove(CONTENT_LENGTH);
    } else {
        headers.insert(CONTENT_LENGTH, body.len().into());
    }
    Ok(body)
}

//! A cookie jar (RFC 6265) for the hops of one request's redirects. No cookie outlives the request.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use cookie::Cookie;
use cookie::time::OffsetDateTime;
use dandelion_data::units::Size;
use http::header::{COOKIE, SET_COOKIE};
use http::{HeaderMap, HeaderValue};
use url::Url;

use super::Failure;
use crate::request::{MAX_HEAD, Request};
use crate::secrets::Redactor;

#[derive(Default)]
pub(super) struct Cookies(BTreeMap<Scope, Value>);

/// A cookie's identity. It sorts in the order in which cookies are sent: the longest path first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Scope {
    path: Reverse<String>,
    name: String,
    domain: String,
    /// Cookies are scoped by port, unlike in a browser, since another port may belong to another
    /// party. The default ports of HTTP and HTTPS count as the same.
    port: Option<u16>,
}

struct Value {
    /// `None` once the server has removed it.
    text: Option<String>,
    includes_subdomains: bool,
    is_secure: bool,
}

impl Cookies {
    /// Stores the cookies of a response from `url`. Malformed ones, and those for another domain,
    /// are ignored.
    pub fn store(&mut self, url: &Url, headers: &HeaderMap) {
        let host = url.host_str().unwrap_or_default();
        let texts = headers.get_all(SET_COOKIE).into_iter().map(|it| str::from_utf8(it.as_bytes()));
        for cookie in texts.filter_map(|text| Cookie::parse(text.ok()?).ok()) {
            let named = cookie.domain().map(str::to_ascii_lowercase);
            let is_own =
                |domain: &str| domain == host || domain.contains('.') && is_below(url, domain);
            if !named.as_deref().is_none_or(is_own) {
                continue;
            }
            let has_expired = match cookie.max_age() {
                Some(age) => !age.is_positive(),
                None => cookie.expires_datetime().is_some_and(|it| it <= OffsetDateTime::now_utc()),
            };
            let value = Value {
                text: (!has_expired).then(|| cookie.value().into()),
                includes_subdomains: named.is_some(),
                is_secure: cookie.secure() == Some(true),
            };
            let folder = url.path().rsplit_once('/').map(|it| it.0).filter(|it| !it.is_empty());
            let path = cookie.path().filter(|path| path.starts_with('/')).or(folder).unwrap_or("/");
            let (name, domain) = (cookie.name().into(), named.unwrap_or_else(|| host.into()));
            self.0.insert(
                Scope { path: Reverse(path.into()), name, domain, port: url.port() },
                value,
            );
        }
    }

    /// A copy of `request` with the matching cookies, or `None` if none match. They replace the
    /// request's own cookies of the same names.
    pub fn add_to(
        &self,
        request: &Request,
        redactor: &Redactor<'_>,
    ) -> Result<Option<Request>, Failure> {
        let (names, pairs) = self.of(request.url());
        if names.is_empty() {
            return Ok(None);
        } else if pairs.len() > MAX_HEAD {
            let limit = Size::of(MAX_HEAD);
            return Err(Failure::too_large(format!("its redirects set over {limit} of cookies")));
        }
        redactor.check_forwarding(pairs.as_bytes(), request).map_err(Failure::not_allowed)?;
        let own = request.headers().get_all(COOKIE).into_iter();
        let own =
            own.flat_map(|it| it.as_bytes().split(|&byte| byte == b';')).map(<[u8]>::trim_ascii);
        let is_replaced = |pair: &[u8]| {
            pair.split(|&byte| byte == b'=').next().is_some_and(|it| names.contains(it))
        };
        let all = own.filter(|pair| !is_replaced(pair)).chain([pairs.as_bytes()]);
        let all = all.filter(|pairs| !pairs.is_empty()).collect::<Vec<_>>().join(&b"; "[..]);
        let header = HeaderValue::try_from(all).map(|mut value| {
            value.set_sensitive(true);
            (COOKIE, value)
        });
        Ok(Some(request.with_headers(header.into_iter().collect())))
    }

    /// The names of the cookies that match `url`, and the value for a `Cookie` header.
    fn of(&self, url: &Url) -> (HashSet<&[u8]>, String) {
        let (mut names, mut pairs) = (HashSet::new(), Vec::new());
        for (Scope { path: Reverse(path), name, domain, port }, value) in &self.0 {
            let is_in_path =
                |rest: &str| rest.is_empty() || rest.starts_with('/') || path.ends_with('/');
            if (url.host_str() == Some(domain)
                || value.includes_subdomains && is_below(url, domain))
                && url.port() == *port
                && url.path().strip_prefix(path).is_some_and(is_in_path)
                && (url.scheme() == "https" || !value.is_secure)
            {
                names.insert(name.as_bytes());
                pairs.extend(value.text.iter().map(|text| format!("{name}={text}")));
            }
        }
        (names, pairs.join("; "))
    }
}

fn is_below(url: &Url, domain: &str) -> bool {
    url.domain().and_then(|name| name.strip_suffix(domain)).is_some_and(|sub| sub.ends_with('.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cookie_goes_only_where_it_belongs() {
        for (attributes, url, is_sent) in [
            ("", "https://a.b.test/x/z", true),
            ("", "http://a.b.test/x", true),
            ("", "https://a.b.test/xy", false),
            ("", "https://a.b.test/", false),
            ("; Path=/", "https://a.b.test/y", true),
            ("", "https://a.b.test:8443/x", false),
            ("", "https://c.a.b.test/x", false),
            ("; Domain=.B.test", "https://c.b.test/x", true),
            ("; Domain=b.test", "https://cb.test/x", false),
            ("; Domain=c.b.test", "https://c.b.test/x", false),
            ("; Domain=test", "https://c.test/x", false),
            ("; Secure", "https://a.b.test/x", true),
            ("; Secure", "http://a.b.test/x", false),
            ("; Max-Age=0", "https://a.b.test/x", false),
            ("; Expires=Thu, 01 Jan 1970 00:00:00 GMT", "https://a.b.test/x", false),
        ] {
            let (mut cookies, text) = (Cookies::default(), format!("k=v{attributes}"));
            let headers = [(SET_COOKIE, text.parse().unwrap())].into_iter().collect();
            cookies.store(&"https://a.b.test/x/y".parse().unwrap(), &headers);
            assert_eq!(cookies.of(&url.parse().unwrap()).1 == "k=v", is_sent, "{text} {url}");
        }
    }
}

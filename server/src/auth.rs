//! Authenticates requests by their bearer tokens, and refuses those from other sites' pages.
//!
//! Listening on loopback keeps other machines out, but not the pages open in the user's browser. A
//! page can post to any address (cross-site request forgery), and can read the reply if it has
//! pointed its own name at that address (DNS rebinding).

use std::collections::HashMap;
use std::net::IpAddr;

use dandelion_dispatcher::Code;
use http::header::{AUTHORIZATION, ORIGIN};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};

use crate::options::Options;
use crate::reply::HttpError;
use crate::request::headers::hosts;
use crate::role::Role;

static SEC_FETCH_SITE: HeaderName = HeaderName::from_static("sec-fetch-site");

pub(crate) struct Authenticator {
    /// `None` if no token is required. The keys are hashes, so that the time of a look-up reveals
    /// nothing about a token.
    tokens: Option<HashMap<blake3::Hash, Caller>>,
}

/// The sender of a request.
#[derive(Clone, Copy)]
pub(crate) struct Caller {
    /// The tenant's index: 0 for the default tenant, and then [`Options::tenants`] in order.
    pub tenant: usize,
    pub role: Role,
}

const OPERATOR: Caller = Caller { tenant: 0, role: Role::Deploy };

impl Authenticator {
    pub fn new(Options { token, tenants, .. }: &Options) -> Self {
        let others = tenants.iter().zip(1..).flat_map(|(each, tenant)| {
            each.tokens.iter().map(move |(token, role)| (token, Caller { tenant, role: *role }))
        });
        let all = token.iter().map(|token| (token, OPERATOR)).chain(others);
        let all = all.map(|(token, caller)| (blake3::hash(token.as_bytes()), caller));
        Self { tokens: (token.is_some() || !tenants.is_empty()).then(|| all.collect()) }
    }

    /// Refuses a request that a page from another origin has made a browser send.
    pub fn check_origin(&self, head: &Parts) -> Result<(), HttpError> {
        // A proxy may have changed `Host`. Without tokens, only that header stops DNS rebinding.
        let is_vouched_for = || {
            self.tokens.is_some()
                && head.headers.get("sec-fetch-site").is_some_and(|it| it == "same-origin")
        };
        let detail = if self.tokens.is_none() && !hosts(head).all(is_loopback) {
            "without a token this worker answers only to `localhost` and loopback addresses; use \
             one of those as the host, or start it with --token"
        } else if has_foreign_origin(head) && !is_vouched_for() || is_from_another_site(head) {
            "a web page from another origin may not use this worker; call it from a program"
        } else {
            return Ok(());
        };
        Err(HttpError::new(StatusCode::FORBIDDEN, Code::Unauthorized, detail))
    }

    /// Whose tokens a request has. A worker with no tokens knows nobody by this.
    pub fn bearers(&self, headers: &HeaderMap) -> impl Iterator<Item = Caller> {
        let find = |header| self.tokens.as_ref()?.get(&blake3::hash(bearer(header)?)).copied();
        headers.get_all(AUTHORIZATION).iter().filter_map(find)
    }

    pub fn caller(&self, head: &Parts) -> Result<Caller, HttpError> {
        let Some(tokens) = &self.tokens else { return Ok(OPERATOR) };
        let given = head.headers.get(AUTHORIZATION).and_then(bearer);
        let detail = match given.map(|given| tokens.get(&blake3::hash(given))) {
            Some(Some(&caller)) => return Ok(caller),
            Some(None) => "that is not this worker's token; send one that it was started with",
            None => {
                "this worker needs a token; send `Authorization: Bearer TOKEN`, or set \
                 DANDELION_TOKEN for the `dandelion` command"
            }
        };
        Err(HttpError::new(StatusCode::UNAUTHORIZED, Code::Unauthorized, detail))
    }
}

fn bearer(header: &HeaderValue) -> Option<&[u8]> {
    let (scheme, token) = header.as_bytes().split_at_checked("Bearer ".len())?;
    scheme.eq_ignore_ascii_case(b"Bearer ").then(|| token.trim_ascii())
}

fn is_loopback(host: &str) -> bool {
    let name = match host.rsplit_once(':') {
        Some((name, port)) if port.bytes().all(|byte| byte.is_ascii_digit()) => name,
        _ => host,
    };
    let address = match name.strip_prefix('[').and_then(|name| name.strip_suffix(']')) {
        Some(name) => name.parse().map(IpAddr::V6),
        None => name.parse().map(IpAddr::V4),
    };
    address.is_ok_and(|address| address.to_canonical().is_loopback())
        || name.eq_ignore_ascii_case("localhost")
}

fn has_foreign_origin(head: &Parts) -> bool {
    !head.headers.get_all(ORIGIN).iter().all(|origin| {
        // `https` may be this server behind a proxy that terminates TLS.
        match origin.to_str().ok().and_then(|origin| origin.split_once("://")) {
            Some(("http" | "https", host)) => {
                hosts(head).next().is_some_and(|own| own.eq_ignore_ascii_case(host))
            }
            _ => false,
        }
    })
}

/// Browsers send no `Origin` for images, scripts and frames, but they do send `Sec-Fetch-Site`.
fn is_from_another_site(head: &Parts) -> bool {
    let has = |name, value| head.headers.get(name).is_some_and(|given| given == value);
    // Following a link changes nothing, and the page that had the link sees nothing.
    let is_link = || {
        head.method == Method::GET
            && has("sec-fetch-mode", "navigate")
            && has("sec-fetch-dest", "document")
    };
    let mut sites = head.headers.get_all(&SEC_FETCH_SITE).iter();
    sites.any(|site| site != "same-origin" && site != "none") && !is_link()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_localhost_and_literals_are_loopback() {
        for host in ["localhost", "LocalHost:80", "127.0.0.1", "127.1.2.3:1", "[::1]", "[::1]:80"] {
            assert!(is_loopback(host), "{host}");
        }
        let others = "0.0.0.0 [::] ::1 192.0.2.1 localhost.example 127.0.0.1.example:80 \
                      localhost:80@a.example a.example#localhost [127.0.0.1] ";
        for host in others.split(' ') {
            assert!(!is_loopback(host), "{host}");
        }
    }
}

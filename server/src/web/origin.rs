//! Who sent a request, and to which scheme and host. A proxy is believed only if the operator trusts it.

use std::borrow::Cow;
use std::net::{IpAddr, SocketAddr};

use http::header::HOST;
use http::request::Parts;
use http::{HeaderName, StatusCode, Version};

use super::refusal::Refusal;
use crate::options::WebOptions;
use crate::request::headers::members;

pub(super) static FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
pub(super) static FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
pub(super) static FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

pub(super) struct Origin<'a> {
    pub client: IpAddr,
    /// Whether the connection is from a trusted proxy.
    pub is_proxied: bool,
    pub scheme: &'static str,
    /// The host and port, as the client wrote them.
    pub authority: &'a str,
    /// The host alone, as routes spell it.
    pub host: Cow<'a, str>,
}

impl<'a> Origin<'a> {
    pub fn of(head: &'a Parts, peer: IpAddr, options: &WebOptions) -> Result<Self, Refusal> {
        let is_trusted = |it: IpAddr| options.trusted_proxies.iter().any(|net| net.contains(&it));
        let (mut client, mut is_secure) = (peer, options.tls.is_some());
        let (mut authority, is_proxied) = (own_authority(head), is_trusted(peer));
        if is_proxied {
            // Each proxy adds to the end, so the client may have made up all before a stranger's address.
            let hops: Vec<_> = members(&head.headers, &FORWARDED_FOR).collect();
            for hop in hops.into_iter().rev().map_while(address) {
                client = hop;
                if !is_trusted(hop) {
                    break;
                }
            }
            let last = |name| members(&head.headers, name).last();
            is_secure =
                last(&FORWARDED_PROTO).map_or(is_secure, |it| it.eq_ignore_ascii_case(b"https"));
            authority = last(&FORWARDED_HOST).map_or(authority, |it| str::from_utf8(it).ok());
        }
        let (authority, host) =
            authority.and_then(|it| Some((it, host_of(it)?))).ok_or_else(|| {
                Refusal::new(
                    StatusCode::BAD_REQUEST,
                    "The request must have one valid Host header.",
                )
            })?;
        let scheme = if is_secure { "https" } else { "http" };
        Ok(Self { client, is_proxied, scheme, authority, host })
    }
}

fn own_authority(head: &Parts) -> Option<&str> {
    let mut headers = head.headers.get_all(HOST).iter();
    match (head.uri.authority(), headers.next(), headers.next()) {
        (.., Some(_)) => None,
        (Some(authority), ..) => Some(authority.as_str()),
        (None, Some(header), _) => header.to_str().ok(),
        (None, None, _) => (head.version == Version::HTTP_10).then_some("localhost"),
    }
}

/// `None` unless `authority` is only a host and a port, since it becomes a part of a URL.
fn host_of(authority: &str) -> Option<Cow<'_, str>> {
    let (host, port) = match authority.rsplit_once(':') {
        Some(parts) if !authority.ends_with(']') => parts,
        _ => (authority, ""),
    };
    let host = host.strip_suffix('.').unwrap_or(host);
    let is_in_name = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_' | b'.');
    let is_valid = match host.strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
        Some(address) => address.parse::<std::net::Ipv6Addr>().is_ok(),
        None => {
            (1..=253).contains(&host.len())
                && !host.starts_with('.')
                && host.bytes().all(is_in_name)
        }
    };
    let has_capitals = host.bytes().any(|byte| byte.is_ascii_uppercase());
    (is_valid && port.len() <= 5 && port.bytes().all(|byte| byte.is_ascii_digit()))
        .then(|| if has_capitals { host.to_ascii_lowercase().into() } else { host.into() })
}

/// Some proxies add the client's port.
fn address(text: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(text).ok()?;
    let address = text.parse().or_else(|_| text.parse().map(|it: SocketAddr| it.ip()));
    address.ok().map(|address: IpAddr| address.to_canonical())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_authority_is_a_host_and_a_port_and_no_more() {
        for (text, host) in [("A.test.:80", "a.test"), ("[::1]", "[::1]"), ("[::1]:8", "[::1]")] {
            assert_eq!(host_of(text).unwrap(), host);
        }
        for text in ["", ":80", "u@a.test", "a.test/x", "a.test:x", "a b", "::1", ".a", "a#b"] {
            assert_eq!(host_of(text), None, "{text}");
        }
    }
}

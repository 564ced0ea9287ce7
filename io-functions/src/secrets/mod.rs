//! Values that a request names as `{{secret:NAME}}`, and that only the functions named
//! with them see.
//!
//! `substitute` inserts them into requests to the hosts that they are meant for, and `redact`
//! removes them from whatever comes back.

mod redact;
mod stand_in;
mod substitute;

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;
use std::sync::Arc;

use dandelion_data::{NAME_RULE, is_name};
use url::Host;

use crate::allow::{check_host, is_localhost};
use crate::request::Request;
use crate::{AllowedHost, InvalidHost};
use redact::Encoding;
pub(crate) use redact::{Redactor, StreamRedactor};
pub(crate) use substitute::{SubstitutionError, substitute};

/// A shorter value would turn up in responses by chance, and be replaced there.
const MIN_VALUE: usize = 6;
const MAX_VALUE: usize = 8 << 10;

/// A named value, the hosts that it may be sent to, and the functions that may see it.
#[derive(Clone)]
pub struct Secret {
    name: String,
    value: Arc<str>,
    hosts: Vec<SecretHost>,
    functions: Vec<String>,
    encodings: Arc<[Encoding]>,
}

/// Where a [`Secret`] may go: an [`AllowedHost`], over HTTPS. Plain HTTP will do for loopback, and
/// where it is written `http://HOST[:PORT]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SecretHost {
    host: AllowedHost,
    allows_plain: bool,
}

/// Why a [`Secret`] cannot be made. It never quotes the value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidSecret {
    /// The name is not valid.
    #[error("this cannot be the name of a secret; {NAME_RULE}")]
    Name,
    /// The value is too short to be told from other text, or too long for a header.
    #[error("the secret is too short or too long; it must have {MIN_VALUE} to {MAX_VALUE} bytes")]
    Length,
    /// The value has a control character, which a header cannot hold.
    #[error("the secret has a line break or another control character; it must be one line")]
    Control,
    /// The secret has neither hosts nor functions, so nothing could use it.
    #[error("the secret is meant for no host and no function; give it `hosts` or `functions`")]
    NoHosts,
}

impl Secret {
    /// A secret that is sent only to `hosts`, which must be on the allow-list too.
    pub fn new(name: &str, value: &str, hosts: Vec<SecretHost>) -> Result<Self, InvalidSecret> {
        Self::with_functions(name, value, hosts, Vec::new())
    }

    /// Like [`Self::new`], but `functions` get the value itself where their `env` names it. Other
    /// functions get a stand-in.
    pub fn with_functions(
        name: &str,
        value: &str,
        hosts: Vec<SecretHost>,
        functions: Vec<String>,
    ) -> Result<Self, InvalidSecret> {
        if !is_name(name) {
            Err(InvalidSecret::Name)
        } else if !(MIN_VALUE..=MAX_VALUE).contains(&value.len()) {
            Err(InvalidSecret::Length)
        } else if value.contains(char::is_control) {
            Err(InvalidSecret::Control)
        } else if hosts.is_empty() && functions.is_empty() {
            Err(InvalidSecret::NoHosts)
        } else {
            Ok(Self {
                name: name.into(),
                value: value.into(),
                hosts,
                functions,
                encodings: Encoding::all(value),
            })
        }
    }

    /// The name by which requests refer to the secret.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether there is a host that it may be sent to.
    pub fn has_hosts(&self) -> bool {
        !self.hosts.is_empty()
    }

    /// The value, if `function` is allowed to see it.
    pub fn value_for(&self, function: &str) -> Option<&str> {
        self.functions.iter().any(|allowed| allowed == function).then_some(&self.value)
    }

    fn placeholder(&self) -> String {
        format!("{}{}{}", substitute::OPEN, self.name, substitute::CLOSE)
    }

    fn hosts_of(&self, request: &Request) -> impl Iterator<Item = &SecretHost> {
        let (host, port) = request.destination();
        (self.hosts.iter())
            .filter(move |own| check_host(std::slice::from_ref(&own.host), host, *port).is_ok())
    }

    /// Checks that `request` may carry this secret.
    fn check(&self, request: &Request) -> Result<(), String> {
        let (host, port) = request.destination();
        let is_private = request.is_secure() || is_loopback(host);
        if self.hosts_of(request).any(|own| is_private || own.allows_plain) {
            return Ok(());
        }
        let name = self.placeholder();
        Err(if self.hosts_of(request).next().is_some() {
            format!(
                "{name} is not sent over plain HTTP; use https://, or add `http://{host}:{port}` \
                 to its hosts"
            )
        } else {
            format!(
                "{name} is not meant for {host}:{port}; to send it there, add that to its hosts"
            )
        })
    }
}

fn is_loopback(host: &Host) -> bool {
    match host {
        Host::Domain(name) => is_localhost(name),
        Host::Ipv4(address) => address.is_loopback(),
        Host::Ipv6(address) => IpAddr::from(*address).to_canonical().is_loopback(),
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Secret");
        fields.field("name", &self.name).field("hosts", &self.hosts).finish_non_exhaustive()
    }
}

impl FromStr for SecretHost {
    type Err = InvalidHost;

    fn from_str(text: &str) -> Result<Self, InvalidHost> {
        let text = text.trim();
        let plain = text.strip_prefix("http://");
        let host = plain.or_else(|| text.strip_prefix("https://")).unwrap_or(text);
        Ok(Self { host: host.parse()?, allows_plain: plain.is_some() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn get(url: &str) -> Request {
        let (method, headers, body) = Default::default();
        Request::new(method, url.parse().unwrap(), headers, body).unwrap()
    }

    #[test]
    fn a_value_has_6_to_8192_bytes() {
        let new = |len| Secret::new("key", &"x".repeat(len), vec!["a.test".parse().unwrap()]).err();
        let wrong = Some(InvalidSecret::Length);
        assert_eq!([5, 6, 8192, 8193].map(new), [wrong, None, None, wrong]);
    }

    #[test]
    fn plain_http_needs_loopback_or_an_explicit_scheme() {
        for (host, url, refusal) in [
            ("a.test", "https://a.test:8443/", None),
            ("https://*.a.test", "https://b.a.test/", None),
            ("http://a.test", "http://a.test/", None),
            ("http://a.test", "https://a.test/", None),
            ("localhost", "http://localhost/", None),
            ("[::1]", "http://[::1]/", None),
            ("a.test", "http://a.test/", Some("plain HTTP")),
            ("https://10.0.0.0/8", "http://10.0.0.1/", Some("plain HTTP")),
            ("a.test:443", "https://a.test:8443/", Some("not meant")),
            ("*.a.test", "https://ba.test/", Some("not meant")),
        ] {
            let secret = Secret::new("key", "hidden", vec![host.parse().unwrap()]).unwrap();
            match (secret.check(&get(url)), refusal) {
                (Ok(()), None) => {}
                (Err(text), Some(why)) if text.contains(why) => {}
                other => panic!("{host} {url}: {other:?}"),
            }
        }
    }
}

//! One entry of the allow-list, as it is written and printed.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

use ipnet::{IpNet, Ipv4Net};
use url::Host;

/// A destination that HTTP requests may reach, written `HOST[:PORT]`.
///
/// `HOST` is a name, `*.name` for everything below a name, an address, a CIDR range, or `*` for
/// any public address. With no port, every port is allowed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AllowedHost {
    pub(super) pattern: Pattern,
    pub(super) port: Option<u16>,
}

/// Names are in lower-case ASCII with no final dot, and IPv4-mapped ranges are IPv4.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Pattern {
    Public,
    Name(String),
    Below(String),
    Range(IpNet),
}

/// Text that is not an [`AllowedHost`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0}; write HOST[:PORT], like example.com, *.example.com:443, 127.0.0.1:9000, [::1]:9000, \
     10.0.0.0/8, or * for any public address"
)]
pub struct InvalidHost(&'static str);

impl FromStr for AllowedHost {
    type Err = InvalidHost;

    fn from_str(text: &str) -> Result<Self, InvalidHost> {
        let text = text.trim();
        if text.contains("://") {
            return Err(InvalidHost("this is a URL, not a host"));
        }
        let (host, port) = split_port(text);
        let port = port.map(|port| {
            let number = port.parse().ok().filter(|&number| number != 0);
            number.ok_or(InvalidHost("the port is not a number from 1 to 65535"))
        });
        Ok(Self { pattern: pattern(host)?, port: port.transpose()? })
    }
}

/// Splits off the port. Every colon of an IPv6 address without brackets belongs to the address,
/// unless it follows a prefix length.
fn split_port(text: &str) -> (&str, Option<&str>) {
    match text.rsplit_once(':') {
        Some((host, port)) if !host.contains(':') || host.contains([']', '/']) => {
            (host, Some(port))
        }
        _ => (text, None),
    }
}

fn pattern(host: &str) -> Result<Pattern, InvalidHost> {
    let bare = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
    if let Ok(range) = bare.parse().or_else(|_| bare.parse::<IpAddr>().map(IpNet::from)) {
        return Ok(Pattern::Range(unmapped(range).trunc()));
    }
    match host.strip_prefix("*.") {
        Some(parent) => name(parent).map(Pattern::Below),
        None if host == "*" => Ok(Pattern::Public),
        None => name(host).map(Pattern::Name),
    }
}

fn unmapped(range: IpNet) -> IpNet {
    let IpNet::V6(v6) = range else { return range };
    let v4 = Ipv6Addr::to_ipv4_mapped(&v6.addr()).zip(v6.prefix_len().checked_sub(96));
    v4.and_then(|(address, prefix)| Ipv4Net::new(address, prefix).ok()).map_or(range, IpNet::V4)
}

/// Normalises a name with the URL parser, so that it compares equal to the hosts of URLs.
fn name(text: &str) -> Result<String, InvalidHost> {
    let is_label = |label: &str| {
        !label.is_empty() && label.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
    };
    match Host::parse(text) {
        Ok(Host::Domain(name)) if undotted(&name).split('.').all(is_label) => {
            Ok(undotted(&name).into())
        }
        Ok(Host::Ipv4(_)) => Err(InvalidHost("an IPv4 address is four plain decimal numbers")),
        _ => Err(InvalidHost("this is not a host name, an address or a range")),
    }
}

/// `example.com.` is `example.com`.
pub(super) fn undotted(name: &str) -> &str {
    name.strip_suffix('.').unwrap_or(name)
}

impl fmt::Display for AllowedHost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.pattern {
            Pattern::Public => f.write_str("*"),
            Pattern::Name(name) => f.write_str(name),
            Pattern::Below(parent) => write!(f, "*.{parent}"),
            Pattern::Range(range) if range.prefix_len() < range.max_prefix_len() => range.fmt(f),
            Pattern::Range(IpNet::V4(one)) => one.addr().fmt(f),
            Pattern::Range(IpNet::V6(one)) => write!(f, "[{}]", one.addr()),
        }?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_print_in_a_form_that_reads_back() {
        for (text, printed) in [
            (" Example.COM.:443 ", "example.com:443"),
            ("*.bücher.test", "*.xn--bcher-kva.test"),
            ("*:443", "*:443"),
            ("127.0.0.1:9000", "127.0.0.1:9000"),
            ("::1", "[::1]"),
            ("[::1]:80", "[::1]:80"),
            ("::ffff:10.0.0.1", "10.0.0.1"),
            ("10.1.2.3/8:80", "10.0.0.0/8:80"),
            ("fd00::/8", "fd00::/8"),
            ("[fd00::/8]:80", "fd00::/8:80"),
        ] {
            let entry: AllowedHost = text.parse().unwrap();
            assert_eq!(entry.to_string(), printed);
            assert_eq!(printed.parse(), Ok(entry));
        }
    }

    #[test]
    fn what_is_no_entry_is_refused() {
        let texts = "|http://a.test|a.test/x|a.test:|a.test:0|a.test:65536|:80|a.*.test|*a.test|*.\
                     |a..test|a,b|me@a.test|10.0.0.0/33|127.1|010.0.0.1|010.0.0.0/8|*.10.0.0.1|[::1";
        for text in texts.split('|') {
            assert!(text.parse::<AllowedHost>().is_err(), "{text}");
        }
    }
}

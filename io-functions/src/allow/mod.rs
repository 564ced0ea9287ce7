//! Decides where requests may go. Nothing here resolves, connects or keeps state.
//!
//! A destination must pass two checks. [`check_host`] comes before the DNS lookup, since a lookup
//! can itself leak data. [`check_addresses`] comes after it, since the owner of a name can point it
//! at an internal address (SSRF).

mod address;
mod entry;
#[cfg(test)]
mod tests;

use std::net::{IpAddr, SocketAddr};

use url::Host;

use address::special_kind;
pub use entry::{AllowedHost, InvalidHost};
use entry::{Pattern, undotted};

const ADD: &str = "add it to the tenant's `allow_host` or, for the default tenant, add";

/// Why a destination is refused, with the flag that would allow it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("{0} is not on the allow-list; to allow it, {ADD} `--allow-host {0}`")]
    Unlisted(String),
    #[error(
        "{host} resolves to the {kind} address {}; to allow that, {ADD} `--allow-host {address}`",
        address.ip()
    )]
    NotPublic { host: String, kind: &'static str, address: SocketAddr },
}

/// Whether this is the name that means loopback, whatever a resolver might say.
pub(crate) fn is_localhost(name: &str) -> bool {
    undotted(name) == "localhost"
}

/// Checks the host of a URL.
pub(crate) fn check_host(list: &[AllowedHost], host: &Host, port: u16) -> Result<(), Refusal> {
    let matches = |pattern: &Pattern| match host {
        Host::Domain(name) => pattern.has_name(undotted(name)),
        Host::Ipv4(address) => pattern.has_address((*address).into()),
        Host::Ipv6(address) => pattern.has_address((*address).into()),
    };
    if patterns(list, port).any(matches) {
        Ok(())
    } else {
        Err(Refusal::Unlisted(format!("{host}:{port}")))
    }
}

/// Filters the resolved addresses of a host that passed [`check_host`] to those that may be
/// connected to.
pub(crate) fn check_addresses(
    list: &[AllowedHost],
    host: &Host,
    port: u16,
    addresses: &[IpAddr],
) -> Result<Vec<SocketAddr>, Refusal> {
    let local = matches!(host, Host::Domain(name) if is_localhost(name));
    let is_listed = |address: IpAddr| {
        patterns(list, port).any(|pattern| match pattern {
            Pattern::Name(name) => local && is_localhost(name) && address.is_loopback(),
            _ => pattern.has_address(address),
        })
    };
    let (mut allowed, mut refusal) = (Vec::new(), None);
    for address in addresses.iter().map(|address| SocketAddr::new(address.to_canonical(), port)) {
        match special_kind(address.ip()) {
            Some(kind) if !is_listed(address.ip()) => {
                refusal.get_or_insert(Refusal::NotPublic { host: host.to_string(), kind, address });
            }
            _ => allowed.push(address),
        }
    }
    refusal.filter(|_| allowed.is_empty()).map_or(Ok(allowed), Err)
}

fn patterns(list: &[AllowedHost], port: u16) -> impl Iterator<Item = &Pattern> {
    let open = list.iter().filter(move |entry| entry.port.is_none_or(|only| only == port));
    open.map(|entry| &entry.pattern)
}

impl Pattern {
    fn has_name(&self, name: &str) -> bool {
        match self {
            Self::Public => true,
            Self::Name(listed) => listed == name,
            Self::Below(parent) => name.strip_suffix(parent).is_some_and(|sub| sub.ends_with('.')),
            Self::Range(_) => false,
        }
    }

    fn has_address(&self, address: IpAddr) -> bool {
        match self {
            Self::Public => special_kind(address).is_none(),
            Self::Range(range) => range.contains(&address.to_canonical()),
            Self::Name(_) | Self::Below(_) => false,
        }
    }
}

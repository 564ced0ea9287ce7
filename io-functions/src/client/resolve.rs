//! Finds the addresses of a host.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use tokio::net::lookup_host;
use tokio::sync::OnceCell;
use url::Host;

use super::failure::Failure;
use super::per_key::PerKey;
use crate::allow::is_localhost;

type Lookup = Result<Vec<IpAddr>, Failure>;

/// Each look-up blocks a thread, so those who want the same name at once share one.
/// Nothing is cached beyond that.
pub(super) struct Resolver(PerKey<String, OnceCell<Lookup>>);

impl Resolver {
    pub(super) fn new() -> Self {
        Self(PerKey::new())
    }

    pub(super) async fn resolve(&self, host: &Host) -> Lookup {
        match host {
            Host::Ipv4(address) => Ok(vec![(*address).into()]),
            Host::Ipv6(address) => Ok(vec![(*address).into()]),
            Host::Domain(name) if is_localhost(name) => {
                Ok(vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()])
            }
            Host::Domain(name) => {
                self.0.share(name, OnceCell::new).get_or_init(|| look_up(name)).await.clone()
            }
        }
    }
}

async fn look_up(name: &str) -> Lookup {
    match lookup_host((name, 0)).await {
        Ok(found) => Ok(found.map(|address| address.ip()).collect()),
        Err(error) => Err(Failure::failed(format!("cannot resolve {name}: {error}"))),
    }
}

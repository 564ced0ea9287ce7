//! Finds the addresses of a host.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, ToSocketAddrs};
use std::sync::Arc;

use tokio::sync::{OnceCell, Semaphore};
use tokio::task::spawn_blocking;
use url::Host;

use super::failure::Failure;
use super::per_key::PerKey;
use crate::allow::is_localhost;

/// The blocking threads that do DNS lookups also serve other tenants, so one client must not take
/// them all.
const MAX_LOOKUPS: usize = 32;

type Lookup = Result<Vec<IpAddr>, Failure>;

/// Each lookup blocks a thread, so concurrent lookups of one name are coalesced. Results are not
/// cached.
pub(super) struct Resolver {
    lookups: PerKey<String, OnceCell<Lookup>>,
    threads: Arc<Semaphore>,
}

impl Resolver {
    pub(super) fn new() -> Self {
        Self { lookups: PerKey::new(), threads: Semaphore::new(MAX_LOOKUPS).into() }
    }

    pub(super) async fn resolve(&self, host: &Host) -> Lookup {
        match host {
            Host::Ipv4(address) => Ok(vec![(*address).into()]),
            Host::Ipv6(address) => Ok(vec![(*address).into()]),
            Host::Domain(name) if is_localhost(name) => {
                Ok(vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()])
            }
            Host::Domain(name) => self
                .lookups
                .share(name, OnceCell::new)
                .get_or_init(|| self.look_up(name))
                .await
                .clone(),
        }
    }

    async fn look_up(&self, name: &str) -> Lookup {
        // The thread holds the permit, because it keeps running if its request is abandoned.
        let (thread, address) = (self.threads.clone().acquire_owned().await, (name.to_owned(), 0));
        let found = spawn_blocking(move || {
            let _thread = thread;
            address.to_socket_addrs()
        });
        match found.await.unwrap_or_else(|error| Err(error.into())) {
            Ok(found) => Ok(found.map(|address| address.ip()).collect()),
            Err(error) => Err(Failure::failed(format!("cannot resolve {name}: {error}"))),
        }
    }
}

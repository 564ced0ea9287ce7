//! The rate limits of one tenant's routes, on this worker.

use std::net::{IpAddr, Ipv6Addr};
use std::num::NonZero;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use dandelion_registry::routes::Route;
use http::StatusCode;
use http::header::RETRY_AFTER;
use lru::LruCache;

use super::refusal::Refusal;

/// How many pairs of a route and a client are remembered. One that is forgotten starts afresh.
const MAX_CLIENTS: NonZero<usize> = NonZero::new(100_000).unwrap();

pub(super) struct Limits {
    epoch: Instant,
    /// When each client's bucket is full again, by its route's id and its address.
    clients: Mutex<LruCache<(u64, IpAddr), u64>>,
}

impl Limits {
    pub fn new() -> Self {
        // Unlike `new`, this allocates nothing until there are clients.
        let mut clients = LruCache::unbounded();
        clients.resize(MAX_CLIENTS);
        Self { epoch: Instant::now(), clients: clients.into() }
    }

    /// Counts a request, or refuses it.
    #[inline]
    pub fn admit(&self, route: &Route, client: IpAddr) -> Result<(), Refusal> {
        if route.rate.is_none() && route.client_rate.is_none() {
            return Ok(());
        }
        self.take(route, client).map_err(|wait| {
            let seconds = wait.as_nanos().div_ceil(1_000_000_000).to_string();
            Refusal::of(StatusCode::TOO_MANY_REQUESTS).with(RETRY_AFTER, &seconds)
        })
    }

    /// A request that one limit refuses does not count against the other.
    fn take(&self, route: &Route, client: IpAddr) -> Result<(), Duration> {
        let now = self.epoch.elapsed().as_nanos().try_into().unwrap_or_default();
        let Some(rate) = route.client_rate else { return route.admit(now) };
        let mut clients = self.clients.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (route.id, network(client));
        let full_at = rate.take(clients.get(&key).copied().unwrap_or(0), now)?;
        route.admit(now).map(|()| _ = clients.put(key, full_at))
    }
}

/// One client of IPv6 has a whole /64 to choose addresses from.
fn network(client: IpAddr) -> IpAddr {
    match client {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        IpAddr::V4(_) => client,
    }
}

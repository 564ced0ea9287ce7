//! Leases, which let a worker serve from its local copy of the names and objects without asking
//! NATS on each call.
//!
//! A worker renews its lease by writing a key, which needs a quorum. Whoever changes a name then
//! waits until each holder has answered, or has not renewed its key for a whole lease. A holder
//! counts its lease from before it sent the write, so by then it knows that the lease has lapsed.
//! Clocks need only run at the same rate; they need not agree.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::{Mutex, RwLock};
use tokio::time::{Instant, sleep, sleep_until};

use crate::kv::KvStore;
use crate::nats::{Nats, RETRY_TIMEOUT, Result, Task, retry};

/// How often a lease is renewed within its duration.
const RENEWALS: u32 = 5;

/// NATS elects a leader within 9 s, so a server that accepts no write for this long is partitioned.
const ELECTION: Duration = Duration::from_secs(10);

/// How many heartbeats a worker sends within a lease, and how many it may miss before it is given no more
/// calls.
pub(crate) const HEARTBEATS: u32 = 10;
pub(crate) const MAX_MISSED: u32 = 4;

const GROUP: &str = "lease";

pub(crate) struct Lease {
    nats: Nats,
    kv: KvStore,
    me: u64,
    pub duration: Duration,
    grant: RwLock<Option<Grant>>,
    renewing: Mutex<Option<Task<()>>>,
}

#[derive(Clone, Copy)]
struct Grant {
    term: u64,
    /// When the renewal was sent, by both clocks: the monotonic one stops while the machine is
    /// suspended, and the wall clock can be set back.
    sent: (Instant, SystemTime),
}

impl Grant {
    fn is_within(&self, time: Duration) -> bool {
        self.sent.0.elapsed() < time && self.sent.1.elapsed().unwrap_or_default() < time
    }
}

impl Lease {
    pub fn new(nats: Nats, kv: KvStore, me: u64, duration: Duration) -> Arc<Self> {
        Arc::new(Self { nats, kv, me, duration, grant: None.into(), renewing: None.into() })
    }

    /// While the lease is held, a number from 1 that rises after each lapse.
    pub fn term(&self) -> Option<u64> {
        self.grant.read().filter(|it| it.is_within(self.duration)).map(|it| it.term)
    }

    /// Whether the last renewals succeeded, which shows that this worker reaches a majority of the
    /// servers.
    pub fn has_quorum(&self) -> bool {
        self.grant.read().is_some_and(|it| it.is_within(self.duration / 2))
    }

    /// Takes the lease, and renews it from then on whenever NATS can be reached.
    pub async fn acquire(self: &Arc<Self>) -> Result {
        retry(RETRY_TIMEOUT, || self.renew()).await?;
        *self.renewing.lock() = Some(self.nats.spawn(self.clone().keep()));
        Ok(())
    }

    /// Gives the lease up, so that nobody has to wait for it to lapse.
    pub async fn release(&self) -> Result {
        let renewing = self.renewing.lock().take();
        if let Some(task) = renewing {
            task.stop().await;
        }
        *self.grant.write() = None;
        self.kv.remove(&key(self.me), None).await
    }

    /// The other workers that may hold a lease.
    pub async fn holders(&self) -> Result<Vec<u64>> {
        let names = self.kv.list(GROUP).await?;
        let ids = names.iter().filter_map(|name| u64::from_str_radix(name, 16).ok());
        Ok(ids.filter(|&id| id != self.me).collect())
    }

    /// Waits out a worker's lease, and says whether it has lapsed and was not renewed.
    pub async fn wait_out(&self, worker: u64) -> Result<bool> {
        let name = key(worker);
        let Some((revision, duration)) = self.kv.get::<Duration>(&name).await? else {
            return Ok(true);
        };
        // A little longer, in case the holder's clock is slow.
        sleep(duration + duration / 100).await;
        if self.kv.get::<Duration>(&name).await?.is_some_and(|(latest, _)| latest != revision) {
            return Ok(false);
        }
        self.kv.remove(&name, Some(revision)).await.map(|()| true)
    }

    async fn keep(self: Arc<Self>) -> Result {
        let period = self.duration / RENEWALS;
        let (mut next, mut give_up) = (Instant::now() + period, None);
        loop {
            sleep_until(next).await;
            let begun = Instant::now();
            if self.renew().await.is_ok() {
                (next, give_up) = (begun + period, None);
                continue;
            }
            next = begun + period.min(Duration::from_millis(250));
            if *give_up.get_or_insert(begun + ELECTION) < Instant::now() {
                tracing::warn!("cannot renew this worker's lease; trying another NATS server");
                self.nats.reconnect().await;
                give_up = Some(Instant::now() + ELECTION / 2);
            }
        }
    }

    async fn renew(&self) -> Result {
        let sent = (Instant::now(), SystemTime::now());
        self.kv.set_once(&key(self.me), &self.duration).await?;
        let mut grant = self.grant.write();
        let term = grant.map_or(1, |old| old.term + u64::from(!old.is_within(self.duration)));
        *grant = Some(Grant { term, sent });
        Ok(())
    }
}

fn key(worker: u64) -> String {
    format!("{GROUP}.{worker:016x}")
}

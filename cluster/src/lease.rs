//! Leases, which let a worker use its names and objects without asking NATS at each call.
//!
//! A worker renews its lease by writing a note, which takes a quorum. Whoever changes a name then waits until
//! each holder has answered, or has left its note alone for a whole lease. A holder counts its lease from
//! before it sent the note, so by then it knows that it has lapsed. Only the rates of clocks matter.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::{Mutex, RwLock};
use tokio::time::{Instant, sleep, sleep_until};

use crate::nats::{Nats, PATIENCE, Result, Task, persist};
use crate::notes::Notes;

/// How often a lease is renewed within its duration.
const RENEWALS: u32 = 5;

/// NATS elects a leader within 9 s, so a server that takes no note for this long is cut off.
const ELECTION: Duration = Duration::from_secs(10);

const GROUP: &str = "lease";

pub(crate) struct Lease {
    nats: Nats,
    notes: Notes,
    me: u64,
    pub duration: Duration,
    grant: RwLock<Option<Grant>>,
    renewing: Mutex<Option<Task<()>>>,
}

#[derive(Clone, Copy)]
struct Grant {
    term: u64,
    /// By both clocks, since the first stops while the machine is suspended and the second can be set back.
    sent: (Instant, SystemTime),
}

impl Grant {
    fn is_within(&self, time: Duration) -> bool {
        self.sent.0.elapsed() < time && self.sent.1.elapsed().unwrap_or_default() < time
    }
}

impl Lease {
    pub fn new(nats: Nats, notes: Notes, me: u64, duration: Duration) -> Arc<Self> {
        Arc::new(Self { nats, notes, me, duration, grant: None.into(), renewing: None.into() })
    }

    /// While the lease is held, a number from 1 that rises after each lapse.
    pub fn term(&self) -> Option<u64> {
        self.grant.read().filter(|it| it.is_within(self.duration)).map(|it| it.term)
    }

    /// Whether the last renewals went through, so that this worker is on the side of most servers.
    pub fn has_quorum(&self) -> bool {
        self.grant.read().is_some_and(|it| it.is_within(self.duration / 2))
    }

    /// From now on keeps the lease, as far as NATS can be reached.
    pub async fn acquire(self: &Arc<Self>) -> Result {
        persist(PATIENCE, || self.renew()).await?;
        *self.renewing.lock() = Some(self.nats.spawn(self.clone().keep()));
        Ok(())
    }

    /// Gives it up, so that nobody waits for it to lapse.
    pub async fn release(&self) -> Result {
        let renewing = self.renewing.lock().take();
        if let Some(task) = renewing {
            task.stop().await;
        }
        *self.grant.write() = None;
        self.notes.remove(&note(self.me), None).await
    }

    /// The other workers that may hold one.
    pub async fn holders(&self) -> Result<Vec<u64>> {
        let names = self.notes.list(GROUP).await?;
        let ids = names.iter().filter_map(|name| u64::from_str_radix(name, 16).ok());
        Ok(ids.filter(|&id| id != self.me).collect())
    }

    /// Waits out a worker's lease, and says whether it has lapsed and was not renewed.
    pub async fn outlast(&self, worker: u64) -> Result<bool> {
        let name = note(worker);
        let Some((revision, duration)) = self.notes.get::<Duration>(&name).await? else {
            return Ok(true);
        };
        // A little longer, in case the holder's clock is slow.
        sleep(duration + duration / 100).await;
        if self.notes.get::<Duration>(&name).await?.is_some_and(|(latest, _)| latest != revision) {
            return Ok(false);
        }
        self.notes.remove(&name, Some(revision)).await.map(|()| true)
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
        self.notes.set_once(&note(self.me), &self.duration).await?;
        let mut grant = self.grant.write();
        let term = grant.map_or(1, |old| old.term + u64::from(!old.is_within(self.duration)));
        *grant = Some(Grant { term, sent });
        Ok(())
    }
}

fn note(worker: u64) -> String {
    format!("{GROUP}.{worker:016x}")
}

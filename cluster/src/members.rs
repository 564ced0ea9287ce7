//! Who is in the cluster. Each worker sends a heartbeat ten times in a lease.
//!
//! Another's silence is measured in this worker's own heartbeats, as NATS gives them back. So one that
//! was frozen or cut off blames nobody, and no two clocks are compared. A server that is cut off from the
//! others still gives them back, so towards a takeover only those count that come while there is a quorum.
//! A wrong guess costs only work: it is the log that decides whose a run is.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use dandelion_executor::Worker;
use futures_util::StreamExt;
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::time::{Instant, MissedTickBehavior, interval, timeout};

use crate::lease::Lease;
use crate::nats::{Nats, PATIENCE, Result, decode_sent, random, silent};
use crate::post::Post;

const SUBJECT: &str = "dandelion.beat";

/// The heartbeats in a lease, and how many a worker may miss before it is given no more calls.
pub(crate) const BEATS: u32 = 10;
pub(crate) const MISSED: u32 = 4;

pub(crate) struct Members {
    nats: Nats,
    lease: Arc<Lease>,
    /// What this worker last said.
    own: Mutex<Beat>,
    roll: Mutex<Roll>,
    heard: RwLock<Arc<[Worker]>>,
    /// Asks for a heartbeat out of turn.
    has_news: Notify,
    has_echo: Notify,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Beat {
    worker: Worker,
    /// Tells apart the processes that have had one id.
    life: u64,
    lease: Duration,
    /// Whether it was sent by the clock.
    is_regular: bool,
    is_gone: bool,
}

#[derive(Default)]
struct Roll {
    clock: Clock,
    /// Each one's last heartbeat, and when that came.
    last: BTreeMap<u64, (Beat, Clock)>,
}

/// For how long this worker has heard itself.
#[derive(Clone, Copy, Default)]
struct Clock {
    total: Duration,
    with_quorum: Duration,
}

impl Members {
    pub async fn listen(nats: &Nats, id: u64, lease: Arc<Lease>) -> Result<Arc<Self>> {
        let own = Beat {
            worker: Worker { id, ..Worker::default() },
            life: random()?,
            lease: lease.duration,
            ..Beat::default()
        };
        let members = Arc::new(Self {
            nats: nats.clone(),
            lease,
            own: own.into(),
            roll: Mutex::default(),
            heard: RwLock::default(),
            has_news: Notify::new(),
            has_echo: Notify::new(),
        });
        let (mut beats, listener) =
            (nats.client.subscribe(SUBJECT).await.map_err(silent)?, members.clone());
        nats.detach(async move {
            while let Some(message) = beats.next().await {
                decode_sent(&message.payload).into_iter().for_each(|beat| listener.hear(beat));
            }
        });
        Ok(members)
    }

    /// Completes once the others have had time to answer.
    pub async fn announce(self: &Arc<Self>, worker: Worker, post: Arc<Post>) -> Result {
        self.own.lock().worker = worker;
        self.nats.detach(self.clone().beat(post));
        timeout(PATIENCE, self.has_echo.notified())
            .await
            .map_err(|_| silent("no heartbeat comes back"))?;
        tokio::time::sleep(Duration::from_millis(50)).await;
        Ok(())
    }

    pub fn drain(&self) {
        self.own.lock().worker.is_leaving = true;
        self.has_news.notify_one();
    }

    pub async fn leave(&self) {
        let beat = {
            let mut own = self.own.lock();
            own.is_gone = true;
            own.clone()
        };
        self.nats.send(SUBJECT.into(), &beat).await;
        let _ = timeout(Duration::from_secs(1), self.nats.client.flush()).await;
    }

    /// In the order of their ids.
    pub fn heard(&self) -> Arc<[Worker]> {
        self.heard.read().clone()
    }

    /// Whether this worker is the one to do what any one may.
    pub fn am_first(&self) -> bool {
        self.heard().first().is_some_and(|first| first.id == self.own.lock().worker.id)
    }

    pub fn has_lapsed(&self, worker: u64) -> bool {
        self.roll.lock().has_lapsed(worker, self.lease.duration)
    }

    async fn beat(self: Arc<Self>, post: Arc<Post>) {
        let mut turns = interval(self.own.lock().lease / BEATS);
        turns.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut then, mut spent) = (Instant::now(), post.load().engine_time);
        loop {
            let is_regular = tokio::select! {
                _ = turns.tick() => true,
                () = self.has_news.notified() => false,
            };
            let (load, traffic) = (post.load(), self.nats.client.statistics());
            let beat = {
                let mut own = self.own.lock();
                let worker = &mut own.worker;
                if is_regular {
                    let all = then.elapsed().as_secs_f64() * worker.engines as f64;
                    worker.busy = (load.engine_time.saturating_sub(spent).as_secs_f64()
                        / all.max(1e-3))
                    .min(1.0);
                    (then, spent) = (Instant::now(), load.engine_time);
                }
                (worker.wait_seconds, worker.runs, worker.calls_served) =
                    (load.wait.as_secs_f64(), load.runs, load.calls_served);
                worker.messages =
                    [&traffic.in_messages, &traffic.out_messages].map(|it| it.load(Relaxed));
                worker.bytes = [&traffic.in_bytes, &traffic.out_bytes].map(|it| it.load(Relaxed));
                Beat { is_regular, ..own.clone() }
            };
            // Heartbeats that were saved up would all come back at once, and make the others look silent.
            if self.nats.client.connection_state() == async_nats::connection::State::Connected {
                self.nats.send(SUBJECT.into(), &beat).await;
            }
        }
    }

    fn hear(&self, beat: Beat) {
        let (me, life, lease) = {
            let own = self.own.lock();
            (own.worker.id, own.life, own.lease)
        };
        let (mut roll, id) = (self.roll.lock(), beat.worker.id);
        if id == me && beat.life != life {
            return tracing::error!(
                "another worker has the id {me:016x}, as on a clone of a running machine; restart one with an empty --data-dir"
            );
        } else if id == me && beat.is_regular {
            roll.tick(lease / BEATS, self.lease.has_quorum());
            self.has_echo.notify_one();
        } else if id != me && roll.last.get(&id).is_none_or(|(last, _)| last.life != beat.life) {
            self.has_news.notify_one();
        }
        let now = roll.clock;
        roll.last.insert(id, (beat, now));
        *self.heard.write() = roll.heard().cloned().collect();
    }
}

impl Roll {
    fn tick(&mut self, time: Duration, has_quorum: bool) {
        self.clock.total += time;
        if has_quorum {
            self.clock.with_quorum += time;
        }
        // One that is forgotten has lapsed, as does one that was never heard.
        self.last.retain(|_, (beat, then)| {
            self.clock.with_quorum - then.with_quorum < beat.lease.saturating_mul(100)
        });
    }

    fn heard(&self) -> impl Iterator<Item = &Worker> {
        let is_heard = |(beat, then): &&(Beat, Clock)| {
            !beat.is_gone && self.clock.total - then.total <= beat.lease / BEATS * MISSED
        };
        self.last.values().filter(is_heard).map(|(beat, _)| &beat.worker)
    }

    fn has_lapsed(&self, worker: u64, own_lease: Duration) -> bool {
        let now = self.clock.with_quorum;
        match self.last.get(&worker) {
            Some((beat, then)) => beat.is_gone || now - then.with_quorum > beat.lease,
            None => now > own_lease,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_silent_worker_first_gets_no_calls_and_then_loses_its_runs() {
        let (mut roll, second) = (Roll::default(), Duration::from_secs(1));
        roll.last.insert(7, (Beat { lease: 20 * second, ..Beat::default() }, roll.clock));
        let mut after = |seconds: u32| {
            roll.tick(seconds * second, true);
            (roll.heard().count(), roll.has_lapsed(7, 10 * second), roll.has_lapsed(8, 10 * second))
        };
        assert_eq!(
            [8, 1, 2, 10, 5000].map(&mut after),
            [
                (1, false, false),
                (0, false, false),
                (0, false, true),
                (0, true, true),
                (0, true, true)
            ]
        );
        assert!(roll.last.is_empty());
    }

    #[test]
    fn a_worker_without_a_quorum_takes_over_no_runs() {
        let (mut roll, lease) = (Roll::default(), Duration::from_secs(10));
        roll.last.insert(7, (Beat { lease, ..Beat::default() }, roll.clock));
        roll.tick(1000 * lease, false);
        assert_eq!(roll.heard().count(), 0);
        assert!(!roll.has_lapsed(7, lease) && !roll.has_lapsed(8, lease));
    }
}

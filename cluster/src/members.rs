//! Membership, by heartbeats. Each worker sends ten within a lease.
//!
//! The failure detector measures another worker's silence in this worker's own heartbeats, as NATS
//! echoes them. So a worker that was frozen or partitioned suspects nobody, and no two clocks are
//! compared. A server that is partitioned from the others still echoes, so only heartbeats that
//! arrive while there is a quorum count towards taking over a worker's runs. A false suspicion only
//! costs work, because the log decides who owns a run.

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

use crate::lease::{HEARTBEATS, Lease, MAX_MISSED};
use crate::nats::{Nats, RETRY_TIMEOUT, Result, decode_sent, random, unavailable};
use crate::rpc::Rpc;

const SUBJECT: &str = "dandelion.beat";

pub(crate) struct Members {
    nats: Nats,
    lease: Arc<Lease>,
    /// This worker's latest heartbeat.
    own: Mutex<Heartbeat>,
    detector: Mutex<FailureDetector>,
    live: RwLock<Arc<[Worker]>>,
    /// Asks for an extra heartbeat at once.
    send_now: Notify,
    has_echo: Notify,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Heartbeat {
    worker: Worker,
    /// Tells apart the processes that have had one id.
    incarnation: u64,
    lease: Duration,
    /// Whether it is a periodic one, and not an extra one.
    is_regular: bool,
    is_gone: bool,
}

#[derive(Default)]
struct FailureDetector {
    clock: Clock,
    /// Each worker's last heartbeat, and when that arrived.
    last: BTreeMap<u64, (Heartbeat, Clock)>,
}

/// Logical time: for how long this worker's own heartbeats have been echoed.
#[derive(Clone, Copy, Default)]
struct Clock {
    total: Duration,
    with_quorum: Duration,
}

impl Members {
    pub async fn listen(nats: &Nats, id: u64, lease: Arc<Lease>) -> Result<Arc<Self>> {
        let own = Heartbeat {
            worker: Worker { id, ..Worker::default() },
            incarnation: random()?,
            lease: lease.duration,
            ..Heartbeat::default()
        };
        let members = Arc::new(Self {
            nats: nats.clone(),
            lease,
            own: own.into(),
            detector: Mutex::default(),
            live: RwLock::default(),
            send_now: Notify::new(),
            has_echo: Notify::new(),
        });
        let (mut heartbeats, listener) =
            (nats.client.subscribe(SUBJECT).await.map_err(unavailable)?, members.clone());
        nats.detach(async move {
            while let Some(message) = heartbeats.next().await {
                decode_sent(&message.payload)
                    .into_iter()
                    .for_each(|heartbeat| listener.receive(heartbeat));
            }
        });
        Ok(members)
    }

    /// Starts the heartbeats, and completes once the other workers have had time to answer with
    /// theirs.
    pub async fn announce(self: &Arc<Self>, worker: Worker, rpc: Arc<Rpc>) -> Result {
        self.own.lock().worker = worker;
        self.nats.detach(self.clone().heartbeat(rpc));
        timeout(RETRY_TIMEOUT, self.has_echo.notified())
            .await
            .map_err(|_| unavailable("no heartbeat comes back"))?;
        tokio::time::sleep(Duration::from_millis(50)).await;
        Ok(())
    }

    pub fn drain(&self) {
        self.own.lock().worker.is_leaving = true;
        self.send_now.notify_one();
    }

    pub async fn leave(&self) {
        let heartbeat = {
            let mut own = self.own.lock();
            own.is_gone = true;
            own.clone()
        };
        self.nats.send(SUBJECT.into(), &heartbeat).await;
        let _ = timeout(Duration::from_secs(1), self.nats.client.flush()).await;
    }

    /// The workers whose heartbeats arrive, in the order of their ids.
    pub fn live(&self) -> Arc<[Worker]> {
        self.live.read().clone()
    }

    /// Whether this worker has the lowest id, and so does the chores that only one need do.
    pub fn is_lowest_id(&self) -> bool {
        self.live().first().is_some_and(|first| first.id == self.own.lock().worker.id)
    }

    pub fn has_lapsed(&self, worker: u64) -> bool {
        self.detector.lock().has_lapsed(worker, self.lease.duration)
    }

    async fn heartbeat(self: Arc<Self>, rpc: Arc<Rpc>) {
        let mut ticks = interval(self.own.lock().lease / HEARTBEATS);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut then, mut spent) = (Instant::now(), rpc.load().engine_time);
        loop {
            let is_regular = tokio::select! {
                _ = ticks.tick() => true,
                () = self.send_now.notified() => false,
            };
            let (load, traffic) = (rpc.load(), self.nats.client.statistics());
            let heartbeat = {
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
                Heartbeat { is_regular, ..own.clone() }
            };
            // Heartbeats that were buffered would all be echoed at once, and make the others look
            // silent.
            if self.nats.client.connection_state() == async_nats::connection::State::Connected {
                self.nats.send(SUBJECT.into(), &heartbeat).await;
            }
        }
    }

    fn receive(&self, heartbeat: Heartbeat) {
        let (me, incarnation, lease) = {
            let own = self.own.lock();
            (own.worker.id, own.incarnation, own.lease)
        };
        let (mut detector, id) = (self.detector.lock(), heartbeat.worker.id);
        if id == me && heartbeat.incarnation != incarnation {
            return tracing::error!(
                "another worker has the id {me:016x}, as on a clone of a running machine; restart one with an empty --data-dir"
            );
        } else if id == me && heartbeat.is_regular {
            detector.tick(lease / HEARTBEATS, self.lease.has_quorum());
            self.has_echo.notify_one();
        } else if id != me
            && detector
                .last
                .get(&id)
                .is_none_or(|(last, _)| last.incarnation != heartbeat.incarnation)
        {
            self.send_now.notify_one();
        }
        let now = detector.clock;
        detector.last.insert(id, (heartbeat, now));
        *self.live.write() = detector.live().cloned().collect();
    }
}

impl FailureDetector {
    fn tick(&mut self, time: Duration, has_quorum: bool) {
        self.clock.total += time;
        if has_quorum {
            self.clock.with_quorum += time;
        }
        // A worker that is forgotten counts as lapsed, like one that was never seen.
        self.last.retain(|_, (heartbeat, then)| {
            self.clock.with_quorum - then.with_quorum < heartbeat.lease.saturating_mul(100)
        });
    }

    fn live(&self) -> impl Iterator<Item = &Worker> {
        let is_heard = |(heartbeat, then): &&(Heartbeat, Clock)| {
            !heartbeat.is_gone
                && self.clock.total - then.total <= heartbeat.lease / HEARTBEATS * MAX_MISSED
        };
        self.last.values().filter(is_heard).map(|(heartbeat, _)| &heartbeat.worker)
    }

    fn has_lapsed(&self, worker: u64, own_lease: Duration) -> bool {
        let now = self.clock.with_quorum;
        match self.last.get(&worker) {
            Some((heartbeat, then)) => {
                heartbeat.is_gone || now - then.with_quorum > heartbeat.lease
            }
            None => now > own_lease,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_silent_worker_first_gets_no_calls_and_then_loses_its_runs() {
        let (mut detector, second) = (FailureDetector::default(), Duration::from_secs(1));
        detector
            .last
            .insert(7, (Heartbeat { lease: 20 * second, ..Heartbeat::default() }, detector.clock));
        let mut after = |seconds: u32| {
            detector.tick(seconds * second, true);
            (
                detector.live().count(),
                detector.has_lapsed(7, 10 * second),
                detector.has_lapsed(8, 10 * second),
            )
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
        assert!(detector.last.is_empty());
    }

    #[test]
    fn a_worker_without_a_quorum_takes_over_no_runs() {
        let (mut detector, lease) = (FailureDetector::default(), Duration::from_secs(10));
        detector.last.insert(7, (Heartbeat { lease, ..Heartbeat::default() }, detector.clock));
        detector.tick(1000 * lease, false);
        assert_eq!(detector.live().count(), 0);
        assert!(!detector.has_lapsed(7, lease) && !detector.has_lapsed(8, lease));
    }
}

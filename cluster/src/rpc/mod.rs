//! RPC between workers, of any size and duration, over plain NATS messages, which may be lost.
//!
//! The `client` polls at each heartbeat, and the `server` says whether it has the request. If not,
//! the request is sent again; every request is idempotent. Each side gives up when the other falls
//! silent.

mod client;
mod server;

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use crate::nats::{CHUNK, Nats, Result, decode_sent, random, unavailable};
pub(crate) use client::Outcome;
use server::Job;

/// More than any request or answer has.
const MAX_SIZE: usize = 64 << 20;

/// Answers the requests for one tenant.
pub(crate) trait Handler: Send + Sync {
    /// `None` refuses, and the asker turns to another worker.
    fn answer(self: Arc<Self>, request: Bytes) -> BoxFuture<'static, Option<Bytes>>;

    /// What the tenant has had to do on this worker.
    fn load(&self) -> Load;
}

#[derive(Default)]
pub(crate) struct Load {
    pub engine_time: Duration,
    pub wait: Duration,
    pub runs: usize,
    pub calls_served: u64,
}

pub(crate) struct Rpc {
    nats: Nats,
    me: u64,
    lease: Duration,
    /// By tenant.
    handlers: RwLock<HashMap<String, Weak<dyn Handler>>>,
    next_number: AtomicU64,
    /// The requests that this worker has sent, by number, and those that it has received, by worker
    /// and number.
    pending: Mutex<HashMap<u64, mpsc::UnboundedSender<Answer>>>,
    jobs: Mutex<HashMap<(u64, u64), Job>>,
}

#[derive(Serialize, Deserialize)]
enum Message {
    /// The sender's id, the number of its request, and what it says about that.
    Question(u64, u64, Question),
    Answer(u64, Answer),
}

#[derive(Serialize, Deserialize)]
enum Question {
    Request { tenant: String, part: Part },
    Poll,
    Cancel,
}

#[derive(Serialize, Deserialize)]
enum Answer {
    Part(Part),
    Refused,
    Working,
    Unknown,
    NoTenant,
}

#[derive(Clone, Serialize, Deserialize)]
struct Part {
    start: usize,
    bytes: Bytes,
    is_last: bool,
}

impl Rpc {
    pub async fn open(nats: &Nats, me: u64, lease: Duration) -> Result<Arc<Self>> {
        let rpc = Arc::new(Self {
            nats: nats.clone(),
            me,
            lease,
            handlers: RwLock::default(),
            // A random start, so that an answer to this worker's previous process is not taken for
            // its own.
            next_number: AtomicU64::new(random()?),
            pending: Mutex::default(),
            jobs: Mutex::default(),
        });
        let (mut messages, reader) =
            (nats.client.subscribe(address(me)).await.map_err(unavailable)?, rpc.clone());
        nats.detach(async move {
            while let Some(message) = messages.next().await {
                match decode_sent(&message.payload) {
                    Some(Message::Question(from, number, question)) => {
                        reader.take((from, number), question)
                    }
                    Some(Message::Answer(number, answer)) => {
                        _ = reader.pending.lock().get(&number).map(|asker| asker.send(answer))
                    }
                    None => {}
                }
            }
        });
        nats.detach(rpc.clone().drop_orphans());
        Ok(rpc)
    }

    pub fn serve(&self, tenant: String, handler: Weak<dyn Handler>) {
        self.handlers.write().insert(tenant, handler);
    }

    /// The load of all tenants together.
    pub fn load(&self) -> Load {
        let handlers: Vec<_> = self.handlers.read().values().filter_map(Weak::upgrade).collect();
        handlers.iter().map(|it| it.load()).fold(Load::default(), |sum, load| Load {
            engine_time: sum.engine_time + load.engine_time,
            wait: sum.wait.max(load.wait),
            runs: sum.runs + load.runs,
            calls_served: sum.calls_served + load.calls_served,
        })
    }

    async fn send(&self, to: u64, message: Message) {
        self.nats.send(address(to), &message).await;
    }
}

impl Part {
    fn all(whole: &Bytes) -> impl Iterator<Item = Self> {
        (0..whole.len().max(1)).step_by(CHUNK).map(|start| {
            let end = whole.len().min(start + CHUNK);
            Self { start, bytes: whole.slice(start..end), is_last: end == whole.len() }
        })
    }

    /// Appends this part to those `before` it, and returns the whole after the last. After a gap it
    /// never does.
    fn join(self, before: &mut Vec<u8>) -> Option<Bytes> {
        if self.start == 0 {
            before.clear();
        }
        if self.start != before.len() || self.start > MAX_SIZE {
            return None;
        }
        before.extend_from_slice(&self.bytes);
        self.is_last.then(|| std::mem::take(before).into())
    }
}

fn address(worker: u64) -> String {
    format!("dandelion.post.{worker:016x}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_make_the_whole_unless_one_is_lost() {
        for size in [0, 1, CHUNK, 3 * CHUNK + 1] {
            let whole: Bytes = std::iter::repeat_with(|| fastrand::u8(..)).take(size).collect();
            let mut before = Vec::new();
            if size > CHUNK {
                assert!(
                    Part::all(&whole)
                        .filter(|it| it.start != CHUNK)
                        .all(|it| it.join(&mut before).is_none())
                );
            }
            assert_eq!(
                Part::all(&whole).filter_map(|it| it.join(&mut before)).collect::<Vec<_>>(),
                [whole]
            );
        }
    }
}

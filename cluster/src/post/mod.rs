//! Requests from one worker to another, of any size and duration, in plain messages that may be lost.
//!
//! The one who `ask`s enquires at each heartbeat, and the one who is to `answer` says whether it has the
//! request. If not, it is sent again; all requests bear that. Either gives up when the other falls silent.

mod answer;
mod ask;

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

use crate::nats::{CHUNK, Nats, Result, decode_sent, random, silent};
use answer::Job;
pub(crate) use ask::Outcome;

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

pub(crate) struct Post {
    nats: Nats,
    me: u64,
    lease: Duration,
    /// By tenant.
    handlers: RwLock<HashMap<String, Weak<dyn Handler>>>,
    next_number: AtomicU64,
    /// What this worker has asked, by number, and what it has been asked, by worker and number.
    asked: Mutex<HashMap<u64, mpsc::UnboundedSender<Answer>>>,
    jobs: Mutex<HashMap<(u64, u64), Job>>,
}

#[derive(Serialize, Deserialize)]
enum Letter {
    /// From a worker, about its request with a number.
    Question(u64, u64, Question),
    Answer(u64, Answer),
}

#[derive(Serialize, Deserialize)]
enum Question {
    Request { tenant: String, part: Part },
    Enquiry,
    CallOff,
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

impl Post {
    pub async fn open(nats: &Nats, me: u64, lease: Duration) -> Result<Arc<Self>> {
        let post = Arc::new(Self {
            nats: nats.clone(),
            me,
            lease,
            handlers: RwLock::default(),
            // An answer to the process before this one must not be taken for its own.
            next_number: AtomicU64::new(random()?),
            asked: Mutex::default(),
            jobs: Mutex::default(),
        });
        let (mut letters, reader) =
            (nats.client.subscribe(address(me)).await.map_err(silent)?, post.clone());
        nats.detach(async move {
            while let Some(message) = letters.next().await {
                match decode_sent(&message.payload) {
                    Some(Letter::Question(from, number, question)) => {
                        reader.take((from, number), question)
                    }
                    Some(Letter::Answer(number, answer)) => {
                        _ = reader.asked.lock().get(&number).map(|asker| asker.send(answer))
                    }
                    None => {}
                }
            }
        });
        nats.detach(post.clone().drop_orphans());
        Ok(post)
    }

    pub fn serve(&self, tenant: String, handler: Weak<dyn Handler>) {
        self.handlers.write().insert(tenant, handler);
    }

    /// That of all tenants together.
    pub fn load(&self) -> Load {
        let handlers: Vec<_> = self.handlers.read().values().filter_map(Weak::upgrade).collect();
        handlers.iter().map(|it| it.load()).fold(Load::default(), |sum, load| Load {
            engine_time: sum.engine_time + load.engine_time,
            wait: sum.wait.max(load.wait),
            runs: sum.runs + load.runs,
            calls_served: sum.calls_served + load.calls_served,
        })
    }

    async fn send(&self, to: u64, letter: Letter) {
        self.nats.send(address(to), &letter).await;
    }
}

impl Part {
    fn all(whole: &Bytes) -> impl Iterator<Item = Self> {
        (0..whole.len().max(1)).step_by(CHUNK).map(|start| {
            let end = whole.len().min(start + CHUNK);
            Self { start, bytes: whole.slice(start..end), is_last: end == whole.len() }
        })
    }

    /// Adds it to those before it, and gives the whole if that is there. After a gap, it never is.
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

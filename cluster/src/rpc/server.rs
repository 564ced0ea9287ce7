//! The side that answers requests.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, sleep};

use super::{Answer, Message, Part, Question, Rpc};
use crate::nats::Task;

/// The most requests that a worker has from others at once.
const MAX_JOBS: usize = 4096;

/// A request, while it comes in and while it is worked on.
pub(super) struct Job {
    parts: Vec<u8>,
    work: Option<Task<()>>,
    last_seen: Instant,
}

/// The client's worker id, and its number for the request.
type Key = (u64, u64);

impl Rpc {
    pub(super) fn take(self: &Arc<Self>, key: Key, question: Question) {
        let mut jobs = self.jobs.lock();
        let answer = match question {
            Question::Request { .. } if jobs.len() >= MAX_JOBS && !jobs.contains_key(&key) => {
                Answer::Refused
            }
            Question::Request { tenant, part } => {
                let job = jobs.entry(key).or_insert_with(|| Job {
                    parts: Vec::new(),
                    work: None,
                    last_seen: Instant::now(),
                });
                if let Some(request) =
                    job.work.is_none().then(|| part.join(&mut job.parts)).flatten()
                {
                    job.work = Some(self.nats.spawn(self.clone().work(key, tenant, request)));
                }
                return;
            }
            Question::Poll => match jobs.get_mut(&key).filter(|job| job.work.is_some()) {
                Some(job) => {
                    job.last_seen = Instant::now();
                    Answer::Working
                }
                None => Answer::Unknown,
            },
            Question::Cancel => return drop(jobs.remove(&key)),
        };
        let rpc = self.clone();
        self.nats.detach(async move { rpc.answer(key, answer).await });
    }

    /// Completes once it has had no request for a moment.
    pub async fn idle(&self) {
        let mut quiet = 0;
        while quiet < 5 {
            sleep(Duration::from_millis(10)).await;
            quiet = if self.jobs.lock().is_empty() { quiet + 1 } else { 0 };
        }
    }

    /// Cancels the requests of clients that have stopped polling.
    pub(super) async fn drop_orphans(self: Arc<Self>) {
        loop {
            sleep(self.lease / 2).await;
            self.jobs.lock().retain(|_, job| job.last_seen.elapsed() < self.lease);
        }
    }

    async fn work(self: Arc<Self>, key: Key, tenant: String, request: Bytes) -> crate::Result {
        let handler = self.handlers.read().get(&tenant).cloned();
        let refusal = if handler.is_some() { Answer::Refused } else { Answer::NoTenant };
        let answer = async { handler?.upgrade()?.answer(request).await };
        match answer.await {
            Some(whole) => {
                for part in Part::all(&whole) {
                    self.answer(key, Answer::Part(part)).await;
                }
            }
            None => self.answer(key, refusal).await,
        }
        self.jobs.lock().remove(&key);
        Ok(())
    }

    async fn answer(&self, (worker, number): Key, answer: Answer) {
        self.send(worker, Message::Answer(number, answer)).await;
    }
}

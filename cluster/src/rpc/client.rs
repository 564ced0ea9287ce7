//! The side that sends requests.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::{Answer, Message, Part, Question, Rpc};
use crate::lease::{HEARTBEATS, MAX_MISSED};

/// How many times a request is sent at most.
const MAX_TRIES: usize = 3;

pub(crate) enum Outcome {
    Answered(Bytes),
    /// The worker has no executor for the tenant.
    NoTenant,
    /// It has refused, or fallen silent.
    Failed,
}

impl Outcome {
    pub fn answer(self) -> Option<Bytes> {
        if let Self::Answered(answer) = self { Some(answer) } else { None }
    }
}

/// A request in flight. Dropping it cancels the request, unless that has been answered.
struct InFlight {
    rpc: Arc<Rpc>,
    worker: u64,
    number: u64,
    is_answered: bool,
}

impl Rpc {
    pub async fn ask(self: Arc<Self>, worker: u64, tenant: String, request: Bytes) -> Outcome {
        let (number, (sender, mut answers)) =
            (self.next_number.fetch_add(1, Relaxed), mpsc::unbounded_channel());
        self.pending.lock().insert(number, sender);
        let mut in_flight = InFlight { rpc: self.clone(), worker, number, is_answered: false };
        for _ in 0..MAX_TRIES {
            self.request(worker, number, &tenant, &request).await;
            let (mut parts, mut missed) = (Vec::new(), 0);
            let answer = loop {
                let Ok(answer) = timeout(self.lease / HEARTBEATS, answers.recv()).await else {
                    missed += 1;
                    if missed > MAX_MISSED {
                        return Outcome::Failed;
                    }
                    self.send(worker, Message::Question(self.me, number, Question::Poll)).await;
                    continue;
                };
                missed = 0;
                match answer.unwrap_or(Answer::Refused) {
                    Answer::Part(part) if let Some(whole) = part.clone().join(&mut parts) => {
                        break Some(Outcome::Answered(whole));
                    }
                    Answer::Part(_) | Answer::Working => {}
                    Answer::Refused => break Some(Outcome::Failed),
                    Answer::NoTenant => break Some(Outcome::NoTenant),
                    Answer::Unknown => break None,
                }
            };
            if let Some(answer) = answer {
                in_flight.is_answered = true;
                return answer;
            }
        }
        Outcome::Failed
    }

    pub async fn tell(&self, worker: u64, tenant: String, request: Bytes) {
        self.request(worker, self.next_number.fetch_add(1, Relaxed), &tenant, &request).await;
    }

    async fn request(&self, worker: u64, number: u64, tenant: &str, request: &Bytes) {
        for part in Part::all(request) {
            self.send(
                worker,
                Message::Question(
                    self.me,
                    number,
                    Question::Request { tenant: tenant.into(), part },
                ),
            )
            .await;
        }
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        let (rpc, worker, number) = (self.rpc.clone(), self.worker, self.number);
        rpc.pending.lock().remove(&number);
        if !self.is_answered {
            self.rpc.nats.detach(async move {
                rpc.send(worker, Message::Question(rpc.me, number, Question::Cancel)).await
            });
        }
    }
}

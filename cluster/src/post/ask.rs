//! The asking side.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::{Answer, Letter, Part, Post, Question};
use crate::members::{BEATS, MISSED};

/// How often a request is sent.
const MAX_TRIES: usize = 3;

pub(crate) enum Outcome {
    Answered(Bytes),
    /// The worker has no dispatcher for the tenant.
    NoTenant,
    /// It has refused, or fallen silent.
    Failed,
}

impl Outcome {
    pub fn answer(self) -> Option<Bytes> {
        if let Self::Answered(answer) = self { Some(answer) } else { None }
    }
}

/// A request that is out. Dropping it calls it off, unless it has been answered.
struct Asking {
    post: Arc<Post>,
    worker: u64,
    number: u64,
    is_answered: bool,
}

impl Post {
    pub async fn ask(self: Arc<Self>, worker: u64, tenant: String, request: Bytes) -> Outcome {
        let (number, (sender, mut answers)) =
            (self.next_number.fetch_add(1, Relaxed), mpsc::unbounded_channel());
        self.asked.lock().insert(number, sender);
        let mut asking = Asking { post: self.clone(), worker, number, is_answered: false };
        for _ in 0..MAX_TRIES {
            self.request(worker, number, &tenant, &request).await;
            let (mut parts, mut missed) = (Vec::new(), 0);
            let answer = loop {
                let Ok(answer) = timeout(self.lease / BEATS, answers.recv()).await else {
                    missed += 1;
                    if missed > MISSED {
                        return Outcome::Failed;
                    }
                    self.send(worker, Letter::Question(self.me, number, Question::Enquiry)).await;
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
                asking.is_answered = true;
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
                Letter::Question(
                    self.me,
                    number,
                    Question::Request { tenant: tenant.into(), part },
                ),
            )
            .await;
        }
    }
}

impl Drop for Asking {
    fn drop(&mut self) {
        let (post, worker, number) = (self.post.clone(), self.worker, self.number);
        post.asked.lock().remove(&number);
        if !self.is_answered {
            self.post.nats.detach(async move {
                post.send(worker, Letter::Question(post.me, number, Question::CallOff)).await
            });
        }
    }
}

//! Sends a worker's commands to the log: all that are waiting in one batch, and one batch at a time.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Instant, UNIX_EPOCH};

use dandelion_store::state::{Command, Pending, Replica, Reply, StateError};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::task::block_in_place;

use super::{Batch, Log, Replies};
use crate::nats::{CHUNK, ClusterError, RETRY_TIMEOUT, Result, encode, random, retry};

/// The most bytes of commands that wait.
const MAX_WAITING: usize = 64 << 20;

#[derive(Default)]
pub(super) struct Outbox {
    /// The commands, and their total size.
    waiting: Mutex<(VecDeque<Waiting>, usize)>,
}

struct Waiting {
    command: Command,
    weight: usize,
    since: Instant,
    answer: oneshot::Sender<Result<Reply, StateError>>,
}

impl Log {
    pub fn submit(&self, command: Command) -> Pending<Reply> {
        let ((answer, reply), weight) = (oneshot::channel(), command.weight());
        let (queue, total) = &mut *self.outbox.waiting.lock();
        if *total > MAX_WAITING {
            let _ =
                answer.send(Err(StateError::Busy("too many changes are waiting for NATS".into())));
        } else {
            *total += weight;
            queue.push_back(Waiting { command, weight, since: Instant::now(), answer });
            self.has_work.notify_one();
        }
        Box::pin(async { reply.await.unwrap_or(Err(StateError::Closed)) })
    }

    pub(super) async fn propose(self: Arc<Self>, replica: Replica) -> Result {
        // A batch from before a restart may still be on its way, and must not have the same number.
        let mut number = replica.last_batch(self.shared.me)? + random()? % (1 << 20);
        loop {
            let readers = std::mem::take(&mut *self.readers.lock());
            let (commands, answers): (Vec<_>, Vec<_>) =
                self.outbox.take().into_iter().map(|it| (it.command, it.answer)).unzip();
            if commands.is_empty() && readers.is_empty() {
                self.has_work.notified().await;
                continue;
            }
            let sent = async {
                self.check_halted()?;
                if commands.is_empty() && self.catch_up_by_asking().await? {
                    return Ok(None);
                }
                let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
                number = number.max(now.try_into().unwrap_or_default()) + 1;
                self.send(number, commands).await
            };
            let sent = sent.await.map_err(StateError::from);
            let has_caught_up = sent.as_ref().map(drop).map_err(StateError::clone);
            readers.into_iter().for_each(|reader| _ = reader.send(has_caught_up.clone()));
            if !answers.is_empty() && matches!(sent, Ok(None)) {
                // Such a batch may have had a higher number, if the clock has been set back since.
                number = number.max(replica.last_batch(self.shared.me).unwrap_or(0));
            }
            let replies = sent.and_then(|replies| replies.ok_or_else(unknown_outcome));
            let replies = replies.unwrap_or_else(|error| vec![Err(error); answers.len()]);
            answers.into_iter().zip(replies).for_each(|(answer, reply)| _ = answer.send(reply));
        }
    }

    /// Completes once the replica has applied the batch. There are no replies if the batch came as
    /// part of a snapshot.
    async fn send(&self, number: u64, commands: Vec<Command>) -> Result<Option<Replies>> {
        let mut batch = Batch { worker: self.shared.me, number, commands: Some(commands) };
        let mut payload = encode(&batch);
        let is_large = payload.len() > CHUNK + CHUNK / 2;
        if is_large {
            block_in_place(|| {
                self.shared.blobs.permanent.put(&self.blob_of(&batch), &mut &payload[..])
            })?;
            batch.commands = None;
            payload = encode(&batch);
        }
        let (sender, mut replies) = oneshot::channel();
        *self.expected.lock() = Some((number, sender));
        let (subject, before) = (self.subject(is_large), *self.applied.borrow());
        let stored = async {
            match retry(RETRY_TIMEOUT, || self.shared.nats.put(&subject, payload.clone(), None))
                .await?
            {
                Some(sequence) if sequence > before => self.wait_for_applied(sequence).await,
                _ => Err(self.halt_for_fork()),
            }
        };
        // The batch may arrive on the feed although its acknowledgement is lost.
        tokio::select! {
            biased;
            Ok(replies) = &mut replies => Ok(Some(replies)),
            stored = stored => stored.map(|()| replies.try_recv().ok()),
        }
    }
}

fn unknown_outcome() -> StateError {
    let why = "this worker fell too far behind to learn what came of the change; read it back";
    ClusterError::Refused(why.into()).into()
}

impl Outbox {
    /// Takes about one message's worth of commands. Those that have waited too long are refused.
    fn take(&self) -> Vec<Waiting> {
        let (queue, total) = &mut *self.waiting.lock();
        let (mut taken, mut weight) = (Vec::new(), 0);
        while let Some(next) =
            queue.pop_front_if(|next| weight == 0 || weight + next.weight <= CHUNK)
        {
            *total -= next.weight;
            if next.since.elapsed() > RETRY_TIMEOUT {
                let _ =
                    next.answer.send(Err(StateError::Busy("NATS is not taking changes".into())));
            } else {
                weight += next.weight;
                taken.push(next);
            }
        }
        taken
    }
}

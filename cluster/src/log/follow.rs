//! Applies the log to a worker's replica, in order. Messages arrive on a feed of republished
//! copies, which may drop some; those are fetched from the stream.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_nats::header::NATS_SEQUENCE;
use async_nats::{Message, Subscriber};
use bytes::Bytes;
use dandelion_store::state::{Replica, StateError};
use futures_util::{StreamExt, stream};
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep, sleep_until};

use super::{Batch, Log};
use crate::nats::{ClusterError, RETRY_TIMEOUT, Result, decode, found, retry};

/// How long the feed may lag behind an acknowledgement before the message is fetched.
const LAG: Duration = Duration::from_millis(5);

/// How many messages are asked for at once.
const WINDOW: usize = 32;

pub(super) struct Follower {
    log: Arc<Log>,
    replica: Replica,
}

impl Follower {
    pub fn new(log: Arc<Log>, replica: Replica) -> Result<Self> {
        log.applied.send_replace(replica.applied()?);
        Ok(Self { log, replica })
    }

    pub async fn run(mut self, mut feed: Subscriber) -> Result {
        let (mut stored, mut overdue) = (self.log.stored.subscribe(), None);
        loop {
            let is_behind = *stored.borrow_and_update() > self.applied();
            overdue = is_behind.then(|| overdue.unwrap_or_else(|| Instant::now() + LAG));
            let outcome = tokio::select! {
                biased;
                message = feed.next() => self.receive(&message.ok_or(StateError::Closed)?).await,
                () = sleep_until(overdue.unwrap_or_else(Instant::now)), if is_behind => self.fetch().await,
                _ = stored.changed() => Ok(()),
            };
            if let Err(error) = outcome {
                match &error {
                    ClusterError::Unreadable(why) => return Err(self.log.halt(why.clone())),
                    ClusterError::State(StateError::Damaged(_)) => {
                        return Err(self.log.halt_for_damage());
                    }
                    _ => self.log.check_halted()?,
                }
                tracing::error!("cannot follow the cluster's log: {error}");
                sleep(Duration::from_secs(1)).await;
                // After a failed write, the replica may open again with less than it had.
                self.log.applied.send_replace(self.replica.applied().unwrap_or(self.applied()));
            }
        }
    }

    /// After each new connection, checks that the stream is still the one that the replica has followed.
    async fn verify(&self) -> Result {
        let connection = self.log.shared.nats.connection();
        if self.log.verified.load(Relaxed) != connection && self.applied() > 0 {
            match get(&self.log, self.applied()).await {
                // It has been purged, or else the next batch shows that the stream is too short.
                Err(ClusterError::Missing) => {}
                message => self.compare(&message?.1)?,
            }
        }
        self.log.verified.store(connection, Relaxed);
        self.log.check_halted()
    }

    /// Checks a message whose sequence number the replica has applied. If the replica lacks its
    /// batch, the log has forked.
    fn compare(&self, payload: &[u8]) -> Result {
        let Batch { worker, number, .. } = decode(payload)?;
        if self.replica.last_batch(worker)? < number {
            Err(self.log.halt_for_fork())
        } else {
            Ok(())
        }
    }

    /// Applies all that the stream is known to have.
    pub async fn fetch(&mut self) -> Result {
        self.verify().await?;
        let (log, last) = (self.log.clone(), *self.log.stored.borrow());
        while self.applied() < last {
            let get = |sequence| get(&log, sequence);
            let mut messages = stream::iter(self.applied() + 1..=last).map(get).buffered(WINDOW);
            while let Some(message) = messages.next().await {
                match message.and_then(|(sequence, payload)| self.apply(sequence, &payload)) {
                    Err(ClusterError::Missing) => {
                        log.restore(&mut self.replica).await?;
                        break;
                    }
                    outcome => outcome?,
                }
            }
        }
        Ok(())
    }

    async fn receive(&mut self, message: &Message) -> Result {
        let sequence = message
            .headers
            .as_ref()
            .and_then(|headers| headers.get(NATS_SEQUENCE)?.as_str().parse().ok());
        let Some(sequence) = sequence else { return Ok(()) };
        if sequence <= self.applied() {
            return self.compare(&message.payload);
        }
        self.verify().await?;
        if sequence == self.applied() + 1 && self.apply(sequence, &message.payload).is_ok() {
            return Ok(());
        }
        self.log.note_stored(sequence);
        self.fetch().await
    }

    fn apply(&mut self, sequence: u64, payload: &[u8]) -> Result {
        let (log, mut batch) = (&self.log, decode::<Batch>(payload)?);
        let (worker, number) = (batch.worker, batch.number);
        let replies = block_in_place(|| {
            // The blob of a duplicate batch may have been deleted.
            if batch.commands.is_none() && self.replica.last_batch(worker)? < number {
                let mut whole = Vec::new();
                log.shared.blobs.permanent.get(&log.blob_of(&batch), &mut whole)?;
                batch = decode(&whole)?;
            }
            Ok::<_, ClusterError>(self.replica.apply(
                sequence,
                (worker, number),
                batch.commands.unwrap_or_default(),
            )?)
        })?;
        if let Some(replies) = replies.filter(|_| worker == log.shared.me)
            && let Some((_, sender)) =
                log.expected.lock().take_if(|(expected, _)| *expected == number)
        {
            let _ = sender.send(replies);
        }
        log.applied.send_replace(sequence);
        Ok(())
    }

    fn applied(&self) -> u64 {
        *self.log.applied.borrow()
    }
}

async fn get(log: &Log, sequence: u64) -> Result<(u64, Bytes)> {
    let attempt = || async {
        match log.stream.direct_get(sequence).await {
            Ok(message) => Ok(Some(message)),
            // A stored message never changes, but the server that answered may not have it yet.
            Err(_) => found(log.stream.get_raw_message(sequence).await),
        }
    };
    Ok((sequence, retry(RETRY_TIMEOUT, attempt).await?.ok_or(ClusterError::Missing)?.payload))
}

//! The client for JetStream. A request is retried for as long as an election may take, so every
//! request must be idempotent.

use std::error::Error as _;
use std::fmt::Display;
use std::io;
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

use async_nats::Client;
use async_nats::jetstream::context::{PublishError, PublishErrorKind};
use async_nats::jetstream::message::{PublishMessage, StreamMessage};
use async_nats::jetstream::stream::{self, Config, LastRawMessageErrorKind, RawMessageError};
use async_nats::jetstream::{self, ErrorCode};
use bytes::Bytes;
use dandelion_store::state::StateError;
use futures_util::FutureExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

/// About the most that one message carries: a quarter of what NATS allows by default.
pub(crate) const CHUNK: usize = 256 << 10;

/// How long one attempt may take, and how long a request is retried for.
const TIMEOUT: Duration = Duration::from_secs(3);
pub(crate) const RETRY_TIMEOUT: Duration = Duration::from_secs(30);

/// The first byte of every message. It rises whenever an earlier release would misread a message, or apply
/// it otherwise. Format 2 adds commands and leases to format 1, so one decoder reads both.
const FORMAT: u8 = 2;

pub(crate) type Result<T = (), E = ClusterError> = std::result::Result<T, E>;
pub(crate) type Stream = stream::Stream<()>;

/// Why the cluster did not do something.
#[derive(Debug, thiserror::Error)]
pub enum ClusterError {
    /// NATS did not answer. The request may have taken effect all the same.
    #[error("NATS does not answer ({0}); check that most of its servers are up")]
    Unavailable(String),
    /// Trying again would not help.
    #[error("{0}")]
    Refused(String),
    /// A record has a newer format, or is damaged.
    #[error("{0}")]
    Unreadable(String),
    /// A blob, or a part of one, is not there.
    #[error("NATS does not have it")]
    Missing,
    /// This worker's disk has failed.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// This worker's copy of the state has failed.
    #[error(transparent)]
    State(#[from] StateError),
}

#[derive(Clone)]
pub(crate) struct Nats {
    pub client: Client,
    jetstream: jetstream::Context,
    runtime: Handle,
    replicas: usize,
}

/// A task that is aborted when this is dropped. It can be awaited outside a runtime.
pub(crate) struct Task<T>(JoinHandle<Result<T>>);

impl Nats {
    pub async fn new(client: Client, replicas: Option<usize>) -> Result<Self> {
        let info = client.server_info();
        if !info.jetstream && info.cluster.is_none() {
            return Err(ClusterError::Refused(
                "this NATS server has no JetStream; start it with `-js`".into(),
            ));
        } else if !client.is_server_compatible(2, 11, 0) {
            return Err(ClusterError::Refused(format!(
                "NATS {} is too old; use 2.11 or later",
                info.version
            )));
        }
        let replicas = replicas.unwrap_or(if info.cluster.is_some() { 3 } else { 1 });
        let mut jetstream = jetstream::new(client.clone());
        jetstream.set_timeout(TIMEOUT);
        Ok(Self { client, jetstream, runtime: Handle::current(), replicas })
    }

    /// The future is boxed so that Tokio's task code is compiled once for each `T`, not for each caller.
    pub fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Task<T> {
        Task(self.runtime.spawn(work.boxed()))
    }

    pub fn detach(&self, work: impl Future<Output: Send> + Send + 'static) {
        self.runtime.spawn(work.map(drop).boxed());
    }

    pub fn block<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        futures_lite::future::block_on(self.spawn(work))
    }

    /// Creates the stream if it does not exist. An operator's changes to an existing one are kept.
    pub async fn stream(&self, config: Config) -> Result<Stream> {
        let config = Config { num_replicas: self.replicas, allow_direct: true, ..config };
        let made = retry(RETRY_TIMEOUT, || async {
            self.jetstream.get_or_create_stream(config.clone()).await.map_err(unavailable)
        });
        if let Err(ClusterError::Unavailable(cause)) = made.await {
            return Err(ClusterError::Refused(format!(
                "NATS cannot keep the stream {} in {} copies ({cause}); check that so many of its servers \
                 are up and have room, or give --nats-replicas",
                config.name, self.replicas
            )));
        }
        self.jetstream.get_stream_no_info(&config.name).await.map_err(unavailable)
    }

    /// Stores a message, and gives its sequence number; or `None` if its subject's last is not `if_last`.
    pub async fn put(
        &self,
        subject: &str,
        payload: Bytes,
        if_last: Option<u64>,
    ) -> Result<Option<u64>> {
        let message = PublishMessage::build().payload(payload);
        let message =
            if_last.into_iter().fold(message, PublishMessage::expected_last_subject_sequence);
        self.publish(subject, message).await
    }

    /// A linearizable read of the last message of a subject. A deposed leader may answer the read,
    /// so the answer is confirmed by a write to the stream's `barrier` subject, on the condition
    /// that the message is still the last.
    pub async fn last(
        &self,
        stream: &Stream,
        subject: &str,
        barrier: &str,
    ) -> Result<Option<StreamMessage>> {
        let last = found(stream.get_last_raw_message_by_subject(subject).await)?;
        let check = PublishMessage::build()
            .payload(encode(&()))
            .header("Nats-Expected-Last-Subject-Sequence-Subject", subject)
            .expected_last_subject_sequence(last.as_ref().map_or(0, |it| it.sequence));
        self.publish(barrier, check)
            .await?
            .map(|_| last)
            .ok_or_else(|| unavailable("it keeps changing"))
    }

    /// How many connections there have been. NATS cannot lose what it has stored within one.
    pub fn connection(&self) -> u64 {
        self.client.statistics().connects.load(Relaxed)
    }

    /// Reconnects, to any of the servers.
    pub async fn reconnect(&self) {
        let _ = tokio::time::timeout(TIMEOUT, self.client.force_reconnect()).await;
    }

    async fn publish(&self, subject: &str, message: PublishMessage) -> Result<Option<u64>> {
        let stored =
            async { self.jetstream.send_publish(subject.to_owned(), message).await?.await };
        match stored.await {
            Ok(acknowledgement) => Ok(Some(acknowledgement.sequence)),
            Err(error) if error.kind() == PublishErrorKind::WrongLastSequence => Ok(None),
            Err(error) if is_full(&error) => Err(ClusterError::Refused(format!(
                "NATS has no room ({error}); free some, or raise its `max_file_store`"
            ))),
            Err(error) => Err(unavailable(error)),
        }
    }

    /// Sends a message that may be lost.
    pub async fn send(&self, subject: String, message: &impl Serialize) {
        // While there is no connection, the client's buffer fills, and it then waits.
        let _ = tokio::time::timeout(TIMEOUT, self.client.publish(subject, encode(message))).await;
    }
}

/// Repeats `attempt` with backoff while NATS is unavailable, for up to `timeout`.
pub(crate) async fn retry<T, F: Future<Output = Result<T>>>(
    timeout: Duration,
    mut attempt: impl FnMut() -> F,
) -> Result<T> {
    let (end, mut pause) = (Instant::now() + timeout, Duration::from_millis(10));
    loop {
        let outcome =
            tokio::time::timeout(2 * TIMEOUT, attempt()).await.map_err(unavailable).flatten();
        if !matches!(outcome, Err(ClusterError::Unavailable(_))) || Instant::now() >= end {
            return outcome;
        }
        sleep(pause).await;
        pause = (2 * pause).min(Duration::from_millis(250));
    }
}

/// Turns "no such message" into `None`.
pub(crate) fn found(
    answer: Result<StreamMessage, RawMessageError>,
) -> Result<Option<StreamMessage>> {
    match answer {
        Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => Ok(None),
        answer => answer.map(Some).map_err(unavailable),
    }
}

fn is_full(error: &PublishError) -> bool {
    let code = error
        .source()
        .and_then(|it| it.downcast_ref::<jetstream::Error>())
        .map(jetstream::Error::error_code);
    [
        ErrorCode::INSUFFICIENT_RESOURCES,
        ErrorCode::ACCOUNT_RESOURCES_EXCEEDED,
        ErrorCode::STORAGE_RESOURCES_EXCEEDED,
    ]
    .iter()
    .any(|full| code.as_ref() == Some(full))
}

pub(crate) fn unavailable(cause: impl Display) -> ClusterError {
    ClusterError::Unavailable(cause.to_string())
}

pub(crate) fn encode(value: &impl Serialize) -> Bytes {
    // Only a writer can fail, and a `Vec` does not.
    postcard::to_extend(value, vec![FORMAT]).unwrap_or_default().into()
}

/// Reads what this release or an earlier one has stored.
pub(crate) fn decode<T: DeserializeOwned>(message: &[u8]) -> Result<T> {
    match message {
        [format, ..] if *format > FORMAT => Err(ClusterError::Unreadable(format!(
            "NATS has a record of format {format}, and this release reads up to format {FORMAT}; \
             upgrade this worker"
        ))),
        [1..=FORMAT, rest @ ..] if let Ok((value, [])) = postcard::take_from_bytes(rest) => {
            Ok(value)
        }
        _ => Err(ClusterError::Unreadable(
            "NATS has a record that is damaged, or is not a worker's; restore NATS from a backup"
                .into(),
        )),
    }
}

/// Reads what another worker has sent. Workers of different formats ignore each other.
pub(crate) fn decode_sent<T: DeserializeOwned>(message: &[u8]) -> Option<T> {
    decode(message).ok().filter(|_| message.starts_with(&[FORMAT]))
}

/// A random id. It is never 0, which is the id of a worker outside any cluster.
pub(crate) fn random() -> io::Result<u64> {
    getrandom::u64()
        .map(|number| number.max(1))
        .map_err(|error| io::Error::other(error.to_string()))
}

impl<T> Task<T> {
    /// Aborts the task, and completes once it has stopped.
    pub async fn stop(self) {
        self.0.abort();
        let _ = self.await;
    }
}

impl<T> Future for Task<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0)
            .poll(context)
            .map(|outcome| outcome.unwrap_or(Err(StateError::Closed.into())))
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl From<ClusterError> for StateError {
    fn from(error: ClusterError) -> Self {
        match error {
            ClusterError::State(error) => error,
            error => Self::Broken(error.to_string()),
        }
    }
}

impl From<ClusterError> for io::Error {
    fn from(error: ClusterError) -> Self {
        match error {
            ClusterError::Io(error) => error,
            ClusterError::Missing => io::ErrorKind::NotFound.into(),
            error => Self::other(error),
        }
    }
}

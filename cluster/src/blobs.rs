//! Blobs of any size, stored as chunks.
//!
//! Each chunk has its own subject, so sending one twice is harmless, and any server that has it can
//! answer. The first chunk holds their count and is stored last, so a blob appears atomically.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::time::Duration;

use async_nats::jetstream::stream::Config;
use bytes::Bytes;
use futures_lite::future::block_on;

use crate::nats::{
    CHUNK, ClusterError, Nats, RETRY_TIMEOUT, Result, Stream, Task, decode, encode, retry,
    unavailable,
};

/// How many chunks of one blob are on their way at once.
const WINDOW: usize = 8;

pub(crate) struct Blobs {
    /// Objects, snapshots and large batches.
    pub permanent: BlobStore,
    /// Cached results. The oldest are evicted, and a failed request is not retried.
    pub results: BlobStore,
}

/// One stream of blobs. Its methods block.
#[derive(Clone)]
pub(crate) struct BlobStore {
    nats: Nats,
    stream: Stream,
    prefix: String,
    timeout: Duration,
}

impl Blobs {
    pub async fn open(nats: &Nats, cache_budget: u64) -> Result<Self> {
        let max_bytes = i64::try_from(cache_budget.max(1)).unwrap_or(-1);
        let permanent = BlobStore::open(nats, "blobs", -1, RETRY_TIMEOUT).await?;
        Ok(Self {
            permanent,
            results: BlobStore::open(nats, "results", max_bytes, Duration::ZERO).await?,
        })
    }
}

impl BlobStore {
    async fn open(nats: &Nats, kind: &str, max_bytes: i64, timeout: Duration) -> Result<Self> {
        let (name, prefix) = (format!("dandelion_{kind}"), format!("dandelion.{kind}"));
        let subjects = vec![format!("{prefix}.>")];
        let config =
            Config { name, subjects, max_bytes, max_messages_per_subject: 1, ..Config::default() };
        Ok(Self { nats: nats.clone(), stream: nats.stream(config).await?, prefix, timeout })
    }

    pub fn put(&self, name: &str, from: &mut dyn Read) -> Result {
        let mut next = || {
            let mut chunk = Vec::new();
            from.take(CHUNK as u64).read_to_end(&mut chunk).map(|_| Bytes::from(chunk))
        };
        let (first, mut count, mut window) = (next()?, 1, VecDeque::new());
        while let Some(chunk) = Some(next()?).filter(|chunk| !chunk.is_empty()) {
            window.push_back(self.put_chunk(name, count, chunk));
            count += 1;
            window.drain(..window.len().saturating_sub(WINDOW)).try_for_each(block_on)?;
        }
        window.into_iter().try_for_each(block_on)?;
        block_on(self.put_chunk(name, 0, encode(&(count, first))))
    }

    pub fn get(&self, name: &str, to: &mut dyn Write) -> Result {
        let (count, first): (u64, Bytes) = decode(&block_on(self.get_chunk(name, 0))?)?;
        let mut rest = (1..count).map(|index| self.get_chunk(name, index));
        let mut window: VecDeque<_> = rest.by_ref().take(WINDOW).collect();
        to.write_all(&first)?;
        while let Some(chunk) = window.pop_front() {
            window.extend(rest.next());
            to.write_all(&block_on(chunk)?)?;
        }
        Ok(())
    }

    /// Deletes a blob in the background.
    pub fn delete(&self, name: &str) {
        let (stream, chunks) = (self.stream.clone(), format!("{}.{name}.*", self.prefix));
        self.nats.detach(async move {
            let purged = retry(RETRY_TIMEOUT, || async {
                stream.purge().filter(&chunks).await.map_err(unavailable)
            });
            purged.await.inspect_err(|error| tracing::warn!("cannot purge {chunks}: {error}"))
        });
    }

    fn put_chunk(&self, name: &str, index: u64, chunk: Bytes) -> Task<()> {
        let (nats, subject, timeout) =
            (self.nats.clone(), format!("{}.{name}.{index}", self.prefix), self.timeout);
        self.nats.spawn(async move {
            retry(timeout, || nats.put(&subject, chunk.clone(), None)).await.map(drop)
        })
    }

    fn get_chunk(&self, name: &str, index: u64) -> Task<Bytes> {
        let (stream, subject, timeout) =
            (self.stream.clone(), format!("{}.{name}.{index}", self.prefix), self.timeout);
        let (nats, barrier) = (self.nats.clone(), format!("{}.barrier", self.prefix));
        self.nats.spawn(async move {
            let attempt = || async {
                match stream.direct_get_last_for_subject(&subject).await {
                    Ok(message) => Ok(Some(message)),
                    Err(_) if timeout.is_zero() => Ok(None),
                    // A permanent chunk never changes, but the server that answered may not have it
                    // yet.
                    Err(_) => nats.last(&stream, &subject, &barrier).await,
                }
            };
            Ok(retry(timeout, attempt).await?.ok_or(ClusterError::Missing)?.payload)
        })
    }
}

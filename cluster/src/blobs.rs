//! Bytes of any size, as chunks. Each chunk has a subject of its own, so that one can be sent twice,
//! and is fetched from whichever server has it. The first is stored last, and says how many there are.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::time::Duration;

use async_nats::jetstream::stream::Config;
use bytes::Bytes;
use futures_lite::future::block_on;

use crate::nats::{
    CHUNK, ClusterError, Nats, PATIENCE, Result, Stream, Task, decode, encode, persist, silent,
};

/// How many chunks of one blob are on their way at once.
const WINDOW: usize = 8;

pub(crate) struct Blobs {
    pub lasting: Shelf,
    /// The oldest make way, and none is worth waiting for.
    pub results: Shelf,
}

/// Its methods block.
#[derive(Clone)]
pub(crate) struct Shelf {
    nats: Nats,
    stream: Stream,
    prefix: String,
    patience: Duration,
}

impl Blobs {
    pub async fn open(nats: &Nats, cache_budget: u64) -> Result<Self> {
        let max_bytes = i64::try_from(cache_budget.max(1)).unwrap_or(-1);
        let lasting = Shelf::open(nats, "blobs", -1, PATIENCE).await?;
        Ok(Self {
            lasting,
            results: Shelf::open(nats, "results", max_bytes, Duration::ZERO).await?,
        })
    }
}

impl Shelf {
    async fn open(nats: &Nats, kind: &str, max_bytes: i64, patience: Duration) -> Result<Self> {
        let (name, prefix) = (format!("dandelion_{kind}"), format!("dandelion.{kind}"));
        let subjects = vec![format!("{prefix}.>")];
        let config =
            Config { name, subjects, max_bytes, max_messages_per_subject: 1, ..Config::default() };
        Ok(Self { nats: nats.clone(), stream: nats.stream(config).await?, prefix, patience })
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

    /// In the background.
    pub fn delete(&self, name: &str) {
        let (stream, chunks) = (self.stream.clone(), format!("{}.{name}.*", self.prefix));
        self.nats.detach(async move {
            let purged = persist(PATIENCE, || async {
                stream.purge().filter(&chunks).await.map_err(silent)
            });
            purged.await.inspect_err(|error| tracing::warn!("cannot purge {chunks}: {error}"))
        });
    }

    fn put_chunk(&self, name: &str, index: u64, chunk: Bytes) -> Task<()> {
        let (nats, subject, patience) =
            (self.nats.clone(), format!("{}.{name}.{index}", self.prefix), self.patience);
        self.nats.spawn(async move {
            persist(patience, || nats.put(&subject, chunk.clone(), None)).await.map(drop)
        })
    }

    fn get_chunk(&self, name: &str, index: u64) -> Task<Bytes> {
        let (stream, subject, patience) =
            (self.stream.clone(), format!("{}.{name}.{index}", self.prefix), self.patience);
        let (nats, barrier) = (self.nats.clone(), format!("{}.barrier", self.prefix));
        self.nats.spawn(async move {
            let attempt = || async {
                match stream.direct_get_last_for_subject(&subject).await {
                    Ok(message) => Ok(Some(message)),
                    Err(_) if patience.is_zero() => Ok(None),
                    // A lasting chunk never changes, but the server that answered may not have it yet.
                    Err(_) => nats.last(&stream, &subject, &barrier).await,
                }
            };
            Ok(persist(patience, attempt).await?.ok_or(ClusterError::Missing)?.payload)
        })
    }
}

//! Log compaction. A snapshot is stored, and recorded in the key-value store, before the messages
//! that it covers are purged.

use std::io::{BufReader, BufWriter, Seek, Write};
use std::sync::Arc;
use std::time::Duration;

use dandelion_store::state::Replica;
use serde::{Deserialize, Serialize};
use tokio::task::block_in_place;

use super::Log;
use crate::nats::{ClusterError, RETRY_TIMEOUT, Result, decode, found, random, retry, unavailable};

/// How often the stream is looked at.
const PERIOD: Duration = Duration::from_secs(2);

/// This many messages are kept, for workers that are only a little behind.
const KEPT: u64 = 64;

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Snapshot {
    sequence: u64,
    blob: u64,
    size: u64,
}

impl Log {
    /// Polls the stream, to notice a message that the feed has dropped at its end, and to compact a
    /// long log.
    pub(super) async fn watch(self: Arc<Self>, replica: Replica) -> Result {
        loop {
            tokio::time::sleep(PERIOD).await;
            let Ok(state) = self.state().await else { continue };
            let is_long = state.bytes > self.shared.options.compact_at && state.messages > 2 * KEPT;
            if is_long
                && self.shared.members.is_lowest_id()
                && let Err(error) = self.compact(&replica, state.bytes).await
            {
                tracing::warn!("cannot compact the cluster's log: {error}");
            }
        }
    }

    /// Catches up, and fails if the stream ends before its own snapshot, as one does that was made anew.
    pub(super) async fn catch_up_with_snapshot(&self) -> Result {
        let (_, snapshot) = self.snapshot().await?;
        self.catch_up().await?;
        if *self.applied.borrow() < snapshot.sequence {
            let tenant = &self.tenant;
            return Err(ClusterError::Refused(format!(
                "the stream dandelion_log_{tenant} has lost its changes; restore NATS from a backup"
            )));
        }
        Ok(())
    }

    /// Gives `replica` the latest snapshot, which must be ahead of it.
    pub(super) async fn restore(&self, replica: &mut Replica) -> Result {
        let mut tried = None;
        loop {
            let (_, snapshot) = self.snapshot().await?;
            if snapshot.sequence <= replica.applied()? || tried.replace(snapshot) == Some(snapshot)
            {
                let tenant = &self.tenant;
                return Err(ClusterError::Refused(format!(
                    "a part of the stream dandelion_log_{tenant} is gone, and no snapshot has it; restore NATS from a backup"
                )));
            }
            let loaded = block_in_place(|| {
                let mut file = tempfile::tempfile_in(&self.shared.folder)?;
                self.shared.blobs.permanent.get(&self.blob(snapshot), &mut file)?;
                file.rewind()?;
                Ok(replica.load(&mut BufReader::new(file))?)
            });
            // If it is missing, a later one has taken its place.
            if !matches!(loaded, Err(ClusterError::Missing)) {
                return loaded.map(|()| _ = self.applied.send_replace(snapshot.sequence));
            }
        }
    }

    async fn compact(&self, replica: &Replica, bytes: u64) -> Result {
        let ((revision, old), store) = (self.snapshot().await?, &self.shared.blobs.permanent);
        // So writing snapshots never costs more than writing the log.
        if bytes < old.size || replica.applied()? <= old.sequence {
            return Ok(());
        }
        let mut new = Snapshot { blob: random()?, ..old };
        let stored = block_in_place(|| {
            let mut file = BufWriter::new(tempfile::tempfile_in(&self.shared.folder)?);
            new.sequence = replica.save(&mut file)?;
            file.flush()?;
            new.size = file.stream_position()?;
            file.rewind()?;
            store.put(&self.blob(new), file.get_mut())
        });
        stored.inspect_err(|_| store.delete(&self.blob(new)))?;
        let is_set = self.shared.kv.set(&self.key(), &new, Some(revision)).await?;
        if !is_set
            && let (latest, snapshot) = self.snapshot().await?
            && snapshot != new
        {
            // While the key has that revision, a delayed attempt may still set it.
            if latest != revision {
                store.delete(&self.blob(new));
            }
            return Ok(());
        }
        store.delete(&self.blob(old));
        self.purge(new.sequence.saturating_sub(KEPT)).await
    }

    /// Removes the messages `before` a sequence number, and their blobs.
    async fn purge(&self, before: u64) -> Result {
        let (subject, mut blobs, mut from) = (self.subject(true), Vec::new(), 1);
        loop {
            let next = || async {
                found(self.stream.get_first_raw_message_by_subject(&subject, from).await)
            };
            let Some(message) = retry(RETRY_TIMEOUT, next).await?.filter(|it| it.sequence < before)
            else {
                break;
            };
            blobs.push(self.blob_of(&decode(&message.payload)?));
            from = message.sequence + 1;
        }
        // To JetStream, 0 would mean all of them.
        retry(RETRY_TIMEOUT, || async {
            self.stream.purge().sequence(before.max(1)).await.map_err(unavailable)
        })
        .await?;
        blobs.iter().for_each(|blob| self.shared.blobs.permanent.delete(blob));
        Ok(())
    }

    /// The revision of the snapshot's key, and the latest snapshot.
    async fn snapshot(&self) -> Result<(u64, Snapshot)> {
        Ok(self.shared.kv.get(&self.key()).await?.unwrap_or_default())
    }

    fn key(&self) -> String {
        format!("snapshot.{}", self.tenant)
    }

    fn blob(&self, snapshot: Snapshot) -> String {
        format!("{}.snapshot.{:x}", self.tenant, snapshot.blob)
    }
}

//! Keeps the log short. A snapshot is stored and noted before the messages that it covers are purged.

use std::io::{BufReader, BufWriter, Seek, Write};
use std::sync::Arc;
use std::time::Duration;

use dandelion_store::state::Replica;
use serde::{Deserialize, Serialize};
use tokio::task::block_in_place;

use super::Log;
use crate::nats::{ClusterError, PATIENCE, Result, decode, found, persist, random, silent};

/// How often the stream is looked at.
const ROUND: Duration = Duration::from_secs(2);

/// So many messages stay, for workers that are only a little behind.
const KEPT: u64 = 64;

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Snapshot {
    place: u64,
    blob: u64,
    size: u64,
}

impl Log {
    /// Notices when the latest news has been lost, and when the log has grown long.
    pub(super) async fn watch(self: Arc<Self>, replica: Replica) -> Result {
        loop {
            tokio::time::sleep(ROUND).await;
            let Ok(state) = self.state().await else { continue };
            let is_long = state.bytes > self.site.options.compact_at && state.messages > 2 * KEPT;
            if is_long
                && self.site.members.am_first()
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
        if *self.applied.borrow() < snapshot.place {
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
            if snapshot.place <= replica.applied()? || tried.replace(snapshot) == Some(snapshot) {
                let tenant = &self.tenant;
                return Err(ClusterError::Refused(format!(
                    "a part of the stream dandelion_log_{tenant} is gone, and no snapshot has it; restore NATS from a backup"
                )));
            }
            let loaded = block_in_place(|| {
                let mut file = tempfile::tempfile_in(&self.site.folder)?;
                self.site.blobs.lasting.get(&self.blob(snapshot), &mut file)?;
                file.rewind()?;
                Ok(replica.load(&mut BufReader::new(file))?)
            });
            // If it is missing, a later one has taken its place.
            if !matches!(loaded, Err(ClusterError::Missing)) {
                return loaded.map(|()| _ = self.applied.send_replace(snapshot.place));
            }
        }
    }

    async fn compact(&self, replica: &Replica, bytes: u64) -> Result {
        let ((revision, old), shelf) = (self.snapshot().await?, &self.site.blobs.lasting);
        // In this way snapshots never cost more than the log itself.
        if bytes < old.size || replica.applied()? <= old.place {
            return Ok(());
        }
        let mut new = Snapshot { blob: random()?, ..old };
        let stored = block_in_place(|| {
            let mut file = BufWriter::new(tempfile::tempfile_in(&self.site.folder)?);
            new.place = replica.save(&mut file)?;
            file.flush()?;
            new.size = file.stream_position()?;
            file.rewind()?;
            shelf.put(&self.blob(new), file.get_mut())
        });
        stored.inspect_err(|_| shelf.delete(&self.blob(new)))?;
        let is_set = self.site.notes.set(&self.note(), &new, Some(revision)).await?;
        if !is_set
            && let (latest, snapshot) = self.snapshot().await?
            && snapshot != new
        {
            // For as long as the note has that revision, an attempt that was held up may still set it.
            if latest != revision {
                shelf.delete(&self.blob(new));
            }
            return Ok(());
        }
        shelf.delete(&self.blob(old));
        self.purge(new.place.saturating_sub(KEPT)).await
    }

    /// Removes the messages `before` a place, and their blobs.
    async fn purge(&self, before: u64) -> Result {
        let (subject, mut blobs, mut from) = (self.subject(true), Vec::new(), 1);
        loop {
            let next = || async {
                found(self.stream.get_first_raw_message_by_subject(&subject, from).await)
            };
            let Some(message) = persist(PATIENCE, next).await?.filter(|it| it.sequence < before)
            else {
                break;
            };
            blobs.push(self.blob_of(&decode(&message.payload)?));
            from = message.sequence + 1;
        }
        // To JetStream, 0 would mean all of them.
        persist(PATIENCE, || async {
            self.stream.purge().sequence(before.max(1)).await.map_err(silent)
        })
        .await?;
        blobs.iter().for_each(|blob| self.site.blobs.lasting.delete(blob));
        Ok(())
    }

    /// The latest, after the revision of its note.
    async fn snapshot(&self) -> Result<(u64, Snapshot)> {
        Ok(self.site.notes.get(&self.note()).await?.unwrap_or_default())
    }

    fn note(&self) -> String {
        format!("snapshot.{}", self.tenant)
    }

    fn blob(&self, snapshot: Snapshot) -> String {
        format!("{}.snapshot.{:x}", self.tenant, snapshot.blob)
    }
}

//! A worker's replica of a cluster's state. Commits are not synced, since the cluster's log can
//! replay them.
//!
//! A snapshot is a line that names its format, then each key and each value after its length in 4
//! little-endian bytes, a length of 0, and the BLAKE3 hash of the keys and values.

use std::io::{self, Read, Write};

use blake3::Hasher;

use super::keys::Table;
use super::machine::Machine;
use super::storage::Slice;
use super::writer::Committer;
use super::{Command, Reply, Result, StateError};

#[cfg(test)]
mod tests;

const FORMAT: &[u8] = b"Dandelion state 1\n";

/// A handle to the local replica. Its methods block, and only one of its clones may change it.
#[derive(Clone)]
pub struct Replica(Committer);

impl Replica {
    pub(super) fn new(committer: Committer) -> Self {
        Self(committer)
    }

    /// The log sequence number of the last batch that was applied.
    pub fn applied(&self) -> Result<u64> {
        self.0.read(|view| view.meta("applied"))
    }

    /// The number that a worker gave its last applied batch.
    pub fn last_batch(&self, worker: u64) -> Result<u64> {
        self.0.read(|view| Ok(view.get(&Table::Batches.key().number(worker))?.unwrap_or(0)))
    }

    /// Applies the batch at log position `sequence`, and returns its replies. Returns `None` for a
    /// duplicate: a batch whose `number` is not above that of the worker's last batch.
    pub fn apply(
        &mut self,
        sequence: u64,
        (worker, number): (u64, u64),
        commands: Vec<Command>,
    ) -> Result<Option<Vec<Result<Reply>>>> {
        self.0.commit(false, |machine: &mut Machine, _| {
            let key = Table::Batches.key().number(worker);
            machine.put(&Table::Meta.name("applied"), &sequence)?;
            let is_new = machine.get::<u64>(&key)? < Some(number);
            if is_new {
                machine.put(&key, &number)?;
            }
            machine.savepoint();
            let apply = |command| match machine.apply(command) {
                Err(error) if error.is_disk_failure() => Err(error),
                reply => Ok(reply),
            };
            is_new.then(|| commands.into_iter().map(apply).collect()).transpose()
        })
    }

    /// Writes a snapshot, and returns the log sequence number that it was taken at.
    pub fn save(&self, to: &mut dyn Write) -> Result<u64> {
        self.0.read(|view| {
            let mut hasher = Hasher::new();
            to.write_all(FORMAT).map_err(StateError::broken)?;
            for entry in view.entries() {
                for part in <[Slice; 2]>::from(entry?) {
                    let length =
                        u32::try_from(part.len()).map_err(StateError::broken)?.to_le_bytes();
                    hasher.update(&part);
                    to.write_all(&length)
                        .and_then(|()| to.write_all(&part))
                        .map_err(StateError::broken)?;
                }
            }
            to.write_all(&[&[0; 4], &hasher.finalize().as_bytes()[..]].concat())
                .map_err(StateError::broken)?;
            view.meta("applied")
        })
    }

    /// Replaces the whole state with a snapshot.
    pub fn load(&mut self, from: &mut dyn Read) -> Result {
        let mut take = |length: u64| {
            let mut bytes = Vec::new();
            let count = from.take(length).read_to_end(&mut bytes)?;
            if count as u64 == length {
                Ok(bytes)
            } else {
                Err(io::Error::from(io::ErrorKind::UnexpectedEof))
            }
        };
        if take(FORMAT.len() as u64).map_err(StateError::broken)? != FORMAT {
            return Err(StateError::broken(
                "the cluster's snapshot has another format; use a newer release",
            ));
        }
        let mut hasher = Hasher::new();
        let mut entry = || -> io::Result<_> {
            let mut part = || {
                let length = take(4)?.try_into().map_or(0, u32::from_le_bytes);
                take(length.into()).inspect(|part| _ = hasher.update(part))
            };
            let key = part()?;
            if !key.is_empty() {
                return Ok(Some((key.into(), part()?.into())));
            }
            let is_intact = take(32)? == hasher.finalize().as_bytes();
            is_intact
                .then_some(None)
                .ok_or_else(|| io::Error::other("the cluster's snapshot is damaged"))
        };
        self.0.replace(std::iter::from_fn(|| entry().map_err(StateError::broken).transpose()))
    }
}

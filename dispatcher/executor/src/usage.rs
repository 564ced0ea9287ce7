//! What a tenant has used, and the file that keeps that across restarts.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use dandelion_data::Set;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;

/// What a tenant has used since its data folder was made, or without one since its dispatcher was.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// How many runs have begun. A durable run counts once.
    pub runs: u64,
    /// How long it has had engines for, loading and copying included.
    pub engine_time: Duration,
    /// The bytes of the items that its runs were given, and that I/O functions gave them.
    pub bytes_in: u64,
    /// The bytes of the items that its runs gave, to their callers and to I/O functions.
    pub bytes_out: u64,
    /// The bytes that it stores now: its objects, its shared state, its records, and each of their files once.
    pub stored: usize,
}

#[derive(Default)]
pub(crate) struct Meters {
    pub runs: AtomicU64,
    pub bytes_in: Meter,
    pub bytes_out: Meter,
    path: Option<PathBuf>,
    /// What the file held at the start, and what it holds now.
    earlier: Totals,
    saved: Mutex<Totals>,
    /// Held while the file is written.
    writing: Mutex<()>,
}

/// The file's JSON.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Totals {
    format: u32,
    runs: u64,
    engine_time: Duration,
    bytes_in: u64,
    bytes_out: u64,
}

impl From<&Usage> for Totals {
    fn from(&Usage { runs, engine_time, bytes_in, bytes_out, .. }: &Usage) -> Self {
        Self { format: FORMAT, runs, engine_time, bytes_in, bytes_out }
    }
}

impl Meters {
    pub fn open(folder: Option<&Path>) -> Self {
        let path = folder.map(|folder| folder.join("usage"));
        let read =
            |path: &PathBuf| match fs::read(path).and_then(|it| Ok(serde_json::from_slice(&it)?)) {
                Ok(totals) => Some(totals),
                Err(error) if error.kind() == ErrorKind::NotFound => None,
                Err(error) => {
                    tracing::warn!(
                        "usage counts from zero, as {} cannot be read: {error}",
                        path.display()
                    );
                    None
                }
            };
        let earlier =
            path.as_ref().and_then(read).unwrap_or_else(|| Totals::from(&Usage::default()));
        Self { path, earlier, saved: earlier.into(), ..Self::default() }
    }

    pub fn with_earlier(&self, usage: Usage) -> Usage {
        let Totals { runs, engine_time, bytes_in, bytes_out, .. } = self.earlier;
        Usage {
            runs: usage.runs.saturating_add(runs),
            engine_time: usage.engine_time.saturating_add(engine_time),
            bytes_in: usage.bytes_in.saturating_add(bytes_in),
            bytes_out: usage.bytes_out.saturating_add(bytes_out),
            stored: usage.stored,
        }
    }

    pub fn is_unsaved(&self, usage: &Usage) -> bool {
        self.path.is_some() && *self.saved.lock() != usage.into()
    }

    /// A write that fails is left to the next one.
    pub fn save(&self, usage: &Usage) {
        let (_writing, totals) = (self.writing.lock(), Totals::from(usage));
        let Some(path) = self.path.as_ref().filter(|_| self.is_unsaved(usage)) else { return };
        let (new, json) =
            (path.with_extension("new"), serde_json::to_vec(&totals).unwrap_or_default());
        let write = || -> io::Result<()> {
            let mut file = fs::File::create(&new)?;
            file.write_all(&json).and_then(|()| file.sync_data())?;
            fs::rename(&new, path)
        };
        if write().is_ok() {
            *self.saved.lock() = totals;
        }
    }
}

#[derive(Default)]
pub(crate) struct Meter(AtomicU64);

impl Meter {
    pub fn total(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub fn count(&self, sets: &[Set]) {
        self.0.fetch_add(sets.iter().flatten().map(|item| item.size() as u64).sum(), Relaxed);
    }
}

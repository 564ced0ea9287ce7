//! One tenant's logs on this worker: what its calls have printed, and the traces of its failed runs.
//!
//! A run only copies a `record` into a `spool`, from which a thread writes it to disk. A `query` reads the files. The two kinds
//! have a ring each, so that a flood of one cannot evict the other.

mod query;
mod record;
mod spool;
#[cfg(test)]
mod tests;

use std::io;
use std::path::Path;
use std::time::Duration;

use dandelion_compute_drivers::wall_clock;
use dandelion_store::state::RunId;

pub use query::{Cursor, Found, Line, Page, Query};
use record::Record;
pub use record::{TraceIds, TraceKey};
use spool::Spool;

/// Failed runs get this fraction of the budget.
const FAILURES_DIVISOR: usize = 4;

/// A smaller budget is raised to this, which holds all that one call can print.
const MIN_BUDGET: usize = 4 << 20;

/// The logs. Without a data folder or a budget, nothing is kept.
pub struct Logs {
    /// The bytes that they may take on disk.
    pub budget: usize,
    worker: u64,
    lines: Option<Spool>,
    failures: Option<Spool>,
}

/// What the logs know of a run.
pub(crate) enum Stored {
    /// Its trace, as JSON.
    Failed(Vec<u8>),
    Ended(Summary),
}

/// A run that has printed, and has not failed.
pub(crate) struct Summary<Name = String> {
    pub ids: TraceIds,
    pub name: Name,
    pub run: Option<RunId>,
    pub duration: Duration,
    /// In nanoseconds since 1970.
    pub started: u64,
    pub is_suspended: bool,
}

impl Logs {
    pub(crate) fn open(folder: Option<&Path>, budget: usize, worker: u64) -> Self {
        let (folder, whole) = (folder.filter(|_| budget > 0), budget.max(MIN_BUDGET));
        let open = |name, budget| folder.map(|folder| Spool::open(folder.join(name), budget));
        let part = whole / FAILURES_DIVISOR;
        Self { budget, worker, lines: open("logs", whole - part), failures: open("failures", part) }
    }

    /// Calls `listener` with each new line, on the thread that writes them. It must not block.
    pub fn on_lines(&self, listener: impl Fn(Line) + Send + Sync + 'static) {
        let (worker, Some(lines)) = (self.worker, &self.lines) else { return };
        lines.listen(Box::new(move |block| Query::for_each_in(block, worker, &listener)));
    }

    /// Writes all that is queued. This blocks.
    pub fn flush(&self) {
        self.lines.iter().chain(&self.failures).for_each(|spool| _ = spool.flush());
    }

    /// The lines on this worker. This blocks.
    pub(crate) fn search(&self, query: &Query) -> io::Result<Found> {
        query.search(self.worker, self.lines.as_ref().map(Spool::flush).unwrap_or_default())
    }

    pub(crate) fn print(&self, ids: TraceIds, name: &str, function: &str, text: &str) {
        let record = Record::Printed { time: wall_clock(), ids, name, function, text };
        self.lines.iter().for_each(|lines| lines.push(text.len(), &record));
    }

    pub(crate) fn note_end(&self, summary: Summary<&str>) {
        let Summary { ids, name, run, duration, started, is_suspended } = summary;
        let duration = duration.as_nanos().try_into().unwrap_or(0);
        let record = Record::Ended { ids, name, run, started, duration, is_suspended };
        self.lines.iter().for_each(|lines| lines.push(0, &record));
    }

    pub(crate) fn note_failure(
        &self,
        ids: TraceIds,
        run: Option<RunId>,
        trace: impl FnOnce() -> Vec<u8>,
    ) {
        if let Some(failures) = &self.failures {
            let trace = &trace();
            failures.push(trace.len(), &Record::Failed { ids, run, trace });
        }
    }

    /// The last record of a run with this `key`, and a failure before any other. This blocks.
    pub(crate) fn find(&self, key: TraceKey) -> io::Result<Option<Stored>> {
        let pick = |record: Record<'_>| match record {
            Record::Failed { ids, run, trace } if key.matches(ids, run) => {
                Some(Stored::Failed(trace.into()))
            }
            Record::Ended { ids, name, run, started, duration, is_suspended }
                if key.matches(ids, run) =>
            {
                let (name, duration) = (name.into(), Duration::from_nanos(duration));
                Some(Stored::Ended(Summary { ids, name, run, duration, started, is_suspended }))
            }
            _ => None,
        };
        for segment in
            self.failures.iter().chain(&self.lines).flat_map(|it| it.flush().into_iter().rev())
        {
            let bytes = segment.read()?;
            let records =
                segment.blocks(&bytes, 0).filter_map(|(_, block)| block).flat_map(Record::all_in);
            if let Some(stored) = records.filter_map(|(_, record)| pick(record)).last() {
                return Ok(Some(stored));
            }
        }
        Ok(None)
    }
}

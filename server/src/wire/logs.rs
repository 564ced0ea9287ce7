//! What functions have printed, as JSON.

use std::time::{Duration, UNIX_EPOCH};

use dandelion_executor::logs::{Line, Page};
use serde::{Deserialize, Serialize};

/// The most lines on one page.
pub const MAX_LINES: usize = 10_000;

/// The reply to `GET /v1/logs`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogPage {
    /// The oldest first.
    pub lines: Vec<LineView>,
    /// The `after` with which to get the lines that follow.
    pub next: String,
    /// Whether some of those are there already.
    pub has_more: bool,
    /// The `before` with which to get earlier lines, if there are any.
    pub older: Option<String>,
    /// The workers of the cluster that did not answer, and whose lines are therefore missing.
    pub silent: Vec<String>,
}

/// One line, or a note of the worker's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LineView {
    /// When its call ended or waited, in UTC.
    pub time: String,
    /// What printed it.
    pub function: String,
    /// What was invoked.
    pub name: String,
    /// The id of its run's trace, unless it is a note.
    pub trace: Option<String>,
    /// The line, without its end.
    pub text: String,
    /// In a note, how many lines were dropped here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dropped: Option<u64>,
    /// In a cluster, the worker that had the run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worker: Option<String>,
}

impl LogPage {
    pub(crate) fn of(Page { lines, has_more, next, end, silent }: Page, is_forward: bool) -> Self {
        Self {
            lines: lines.into_iter().map(LineView::from).collect(),
            older: (has_more && !is_forward).then(|| next.to_string()),
            next: if is_forward { next } else { end }.to_string(),
            has_more: has_more && is_forward,
            silent: silent.into_iter().map(hex).collect(),
        }
    }
}

impl From<Line> for LineView {
    fn from(Line { worker, time, name, function, ids, text, dropped, .. }: Line) -> Self {
        let time =
            humantime::format_rfc3339_micros(UNIX_EPOCH + Duration::from_nanos(time)).to_string();
        let (trace, worker) = (ids.map(|it| hex(it.id)), (worker != 0).then(|| hex(worker)));
        Self { time, function, name, trace, text, dropped, worker }
    }
}

fn hex(id: u64) -> String {
    format!("{id:016x}")
}

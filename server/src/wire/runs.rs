//! Durable runs as JSON.

use std::fmt;

use dandelion_dispatcher::{RunInfo, RunState};
use serde::{Deserialize, Serialize};

use super::Problem;

/// A durable run. One that has succeeded is shown with its `outputs` too, except in a list.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RunView {
    /// Its id.
    pub id: String,
    /// What was invoked.
    pub name: String,
    /// How far it has come.
    pub state: RunStatus,
    /// `schedule` or `queue`, if one of those started it, or `record` for the recording of a plain run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trigger: Option<String>,
    /// When it was accepted, in UTC.
    pub created: String,
    /// When it ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended: Option<String>,
    /// How many steps it has logged.
    pub steps: u64,
    /// The names of the signals that it waits for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub awaiting: Vec<String>,
    /// When it goes on, if it is asleep or waits to be tried again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wakes: Option<String>,
    /// How often it has been retried as a whole, while it has not ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retries: Option<u32>,
    /// Why it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Problem>,
}

/// The state of a durable run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
#[expect(missing_docs, reason = "they are those of `RunState`")]
pub enum RunStatus {
    Queued,
    Running,
    Succeeded,
    Failed,
    Cancelled,
}

/// The reply to `GET /v1/runs/{id}` for a run that has succeeded.
#[derive(Debug, Serialize, Deserialize)]
pub struct SucceededRun<Sets> {
    /// The fields that every run has.
    #[serde(flatten)]
    pub run: RunView,
    /// Its outputs, in the format that [`decode_sets`](super::decode_sets) reads.
    pub outputs: Sets,
}

/// Some runs, the latest first.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunPage {
    /// The runs.
    pub runs: Vec<RunView>,
    /// The `before` to go on with, unless these are the last.
    pub next: Option<String>,
}

impl fmt::Display for RunStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl From<&RunInfo> for RunView {
    fn from(info: &RunInfo) -> Self {
        let (state, error) = match &info.state {
            RunState::Queued => (RunStatus::Queued, None),
            RunState::Succeeded => (RunStatus::Succeeded, None),
            RunState::Failed(error) => (RunStatus::Failed, Some(error.into())),
            RunState::Cancelled => (RunStatus::Cancelled, None),
            _ => (RunStatus::Running, None),
        };
        let time = |time| humantime::format_rfc3339_millis(time).to_string();
        Self {
            id: info.id.to_string(),
            name: info.name.clone(),
            state,
            trigger: info.trigger.map(String::from),
            created: time(info.created),
            ended: info.ended.map(time),
            steps: info.steps,
            awaiting: info.awaiting.clone(),
            wakes: info.wakes.map(time),
            retries: (info.retries > 0).then_some(info.retries),
            error,
        }
    }
}

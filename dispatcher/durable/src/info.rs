//! Looks at durable runs, waits for them, sends them signals and cancels them.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use dandelion_data::{Bytes, Code, Error, Set};
use dandelion_executor::load;
use dandelion_executor::logs::TraceKey;
use dandelion_io_functions::state::unpack;
use dandelion_store::state::{Effect, Origin, RunId, StateError, Status, View, now};

use crate::durable::Durable;
use crate::markers::{RETRIES, SUSPENSION};
use crate::table::RunTable;

/// A search for a name looks at no more runs than this for one page.
const MAX_SCANNED: usize = 10_000;

/// A description of a durable run.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RunInfo {
    /// Its id.
    pub id: RunId,
    /// What was invoked.
    pub name: String,
    /// How far it has got.
    pub state: RunState,
    /// `schedule` or `queue`, if one of those started it, or `record` for the recording of a plain run.
    pub trigger: Option<&'static str>,
    /// When it was accepted.
    pub created: SystemTime,
    /// When it ended.
    pub ended: Option<SystemTime>,
    /// How many steps it has logged.
    pub steps: u64,
    /// The names of the signals that it waits for, in order, and at most 100. They may show a moment late.
    pub awaiting: Vec<String>,
    /// When it goes on, if it is asleep or waits to be tried again. A signal may wake it sooner.
    pub wakes: Option<SystemTime>,
    /// How often it has been retried as a whole, while it has not ended.
    pub retries: u32,
}

/// How far a durable run has got.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RunState {
    /// It has not begun.
    Queued,
    /// It has, though it may be asleep.
    Running,
    /// It has ended with its outputs.
    Succeeded,
    /// It has ended with this error.
    Failed(Error),
    /// It was cancelled before it had ended.
    Cancelled,
}

impl Durable {
    /// Describes a durable run.
    pub async fn describe(&self, id: RunId) -> Result<RunInfo, Error> {
        Ok(self.executor.state.read(|view| describe(view, &self.table, id)).await?)
    }

    /// Describes up to `limit` runs that came `before` that one, the latest first, and gives the `before` to go on with.
    pub async fn list_runs(
        &self,
        before: Option<RunId>,
        (name, only_unfinished): (Option<String>, bool),
        limit: usize,
    ) -> Result<(Vec<RunInfo>, Option<RunId>), Error> {
        let (table, most) = (self.table.clone(), if name.is_some() { MAX_SCANNED } else { limit });
        let list = move |view: &View| {
            let (mut found, mut last) = (Vec::new(), None);
            for (index, id) in
                view.runs(before, only_unfinished, most.saturating_add(1))?.into_iter().enumerate()
            {
                if found.len() == limit || index == most {
                    return Ok((found, last));
                } else if name.is_none() || name == Some(view.run(id)?.name) {
                    found.push(describe(view, &table, id)?);
                }
                last = Some(id);
            }
            Ok((found, None))
        };
        Ok(self.executor.state.read_large(list).await?)
    }

    /// Describes a run as this worker last heard of it, without waiting for its cluster.
    pub fn describe_locally(&self, id: RunId) -> Option<RunInfo> {
        self.executor.state.read_local(|view| describe(view, &self.table, id)).ok()
    }

    /// The id of the trace of a run that has failed, while any worker has that.
    pub async fn trace_of_failure(&self, id: RunId) -> Option<u64> {
        if let Some(trace) = self.executor.tracer.trace_of(id) {
            return Some(trace);
        }
        Some(self.executor.find_trace(TraceKey::of_run(id)).await.ok()??.id)
    }

    /// Describes a run once it has ended.
    pub async fn wait_for_run(&self, id: RunId) -> Result<RunInfo, Error> {
        self.wait_until(id, |info| info.ended.is_some()).await
    }

    /// Ends a run, unless it has ended. Once this returns, no further step of it starts.
    pub async fn cancel_run(&self, id: RunId) -> Result<RunInfo, Error> {
        let before = self.describe(id).await?;
        self.executor.state.change(Effect::Cancel(id)).await?;
        if before.ended.is_none()
            && self.describe_locally(id).is_some_and(|it| it.state == RunState::Cancelled)
        {
            self.executor.tracer.count_durable(&before.name, Duration::ZERO, Some(Code::Cancelled));
        }
        self.executor.publish_change().await?;
        self.wait_until(id, |_| !self.table.is_running(id)).await
    }

    /// Sends a run a signal, at most once for each `key`, and returns once that is on disk.
    pub async fn signal_run(
        &self,
        run: RunId,
        name: &str,
        payload: Bytes,
        key: Option<&str>,
    ) -> Result<(), Error> {
        let signal = Effect::Signal { run, name: name.into(), payload };
        let effect = key.map(|key| signal.keyed(key)).transpose()?.unwrap_or(signal);
        Ok(self.executor.state.change(effect).await.map(drop)?)
    }

    /// Every output of a run that has succeeded, with its name.
    pub async fn run_outputs(&self, id: RunId) -> Result<Vec<(String, Set)>, Error> {
        let look = |view: &View| {
            let run = view.run(id)?;
            let result = matches!(run.end, Some((_, Status::Succeeded | Status::Failed)))
                .then(|| view.result(id));
            Ok((run.outputs, result.transpose()?))
        };
        let (names, result) = self.executor.state.read(look).await?;
        let none =
            || Error::new(Code::Conflict, format!("the run {id} has not ended, or was cancelled"));
        let mut sets = unpack(&self.executor.objects, result.ok_or_else(none)??).await?;
        load(sets.iter_mut().collect(), &self.executor.buffers).await?;
        Ok(names.into_iter().zip(sets).collect())
    }

    async fn wait_until(
        &self,
        id: RunId,
        is_done: impl Fn(&RunInfo) -> bool,
    ) -> Result<RunInfo, Error> {
        loop {
            let changed = self.table.listen(id);
            match self.describe(id).await? {
                info if is_done(&info) => return Ok(info),
                _ => changed.await,
            }
        }
    }
}

fn describe(view: &View, table: &RunTable, id: RunId) -> Result<RunInfo, StateError> {
    let (run, steps) = (view.run(id)?, view.count_steps(id)?);
    let (retries, suspension) = (view.tries(id, RETRIES)?, view.tries(id, SUSPENSION)?);
    let state = match run.end {
        None if steps > 0 || retries.failed > 0 || table.is_running(id) => RunState::Running,
        None => RunState::Queued,
        Some((_, Status::Succeeded)) => RunState::Succeeded,
        Some((_, Status::Cancelled)) => RunState::Cancelled,
        Some((_, Status::Failed)) => {
            view.result(id)?.map_or_else(|it| RunState::Failed(it.into()), |_| RunState::Succeeded)
        }
    };
    let trigger = match run.origin {
        Origin::Request(_) => None,
        Origin::Recorded => Some("record"),
        Origin::Schedule(..) => Some("schedule"),
        Origin::Queue(..) | Origin::QueueV1(_) => Some("queue"),
    };
    let time = |millis| UNIX_EPOCH + Duration::from_millis(millis);
    let (created, ended) = (time(run.created), run.end.map(|(ended, _)| time(ended)));
    let mut awaiting = Vec::new();
    for name in view.awaited(id)? {
        if !view.has_signal(view.inbox_of(id)?, &name)? {
            awaiting.push(name);
        }
    }
    let wakes =
        [retries.due, suspension.due].into_iter().find(|&due| due > now() && !table.is_running(id));
    let (wakes, retries) = (wakes.map(time), retries.failed);
    Ok(RunInfo {
        id,
        name: run.name,
        state,
        trigger,
        created,
        ended,
        steps,
        awaiting,
        wakes,
        retries,
    })
}

//! Recent runs, and their timelines.

use dandelion_dispatcher::{Code, RunInfo};
use dandelion_executor::trace::{CACHE, Call, Trace};
use serde::Serialize;

use super::{Problem, RunStatus, RunView};

#[derive(Serialize)]
pub(crate) struct TracePage<'a> {
    pub traces: Vec<TraceView<'a>>,
    pub next: Option<String>,
}

#[derive(Serialize)]
pub(crate) struct TraceView<'a> {
    id: String,
    trace_id: String,
    name: &'a str,
    run: Option<String>,
    /// That of its durable run as it is now, if it has one.
    state: RunStatus,
    wakes: Option<String>,
    started: String,
    seconds: f64,
    error: Option<Problem>,
    has_timeline: bool,
    call_count: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    calls: Option<Vec<CallView<'a>>>,
}

#[derive(Serialize)]
struct CallView<'a> {
    function: &'a str,
    composition: Option<&'a str>,
    line: Option<usize>,
    kind: &'static str,
    backend: Option<&'static str>,
    worker: Option<String>,
    ready: f64,
    start: f64,
    end: f64,
    bytes_in: usize,
    bytes_out: usize,
    stderr: Option<&'a str>,
    error: Option<&'a str>,
    asked: &'a [String],
    parent: Option<usize>,
    waits: Vec<[f64; 2]>,
    is_unfinished: bool,
}

impl<'a> TraceView<'a> {
    pub fn summary(trace: &'a Trace, run: Option<&RunInfo>) -> Self {
        let own = match &trace.error {
            Some(error) if error.code() == Code::Cancelled => RunStatus::Cancelled,
            Some(_) => RunStatus::Failed,
            None if trace.is_suspended => RunStatus::Running,
            None => RunStatus::Succeeded,
        };
        let (state, wakes) = run.map(RunView::from).map_or((own, None), |it| (it.state, it.wakes));
        Self {
            state,
            wakes,
            id: format!("{:016x}", trace.id),
            trace_id: format!("{:032x}", trace.trace_id),
            name: &trace.name,
            run: trace.run.map(|run| run.to_string()),
            started: humantime::format_rfc3339_micros(trace.started).to_string(),
            seconds: trace.duration.as_secs_f64(),
            error: trace.error.as_ref().map(Problem::from),
            has_timeline: trace.has_timeline,
            call_count: trace.call_count,
            calls: None,
        }
    }

    pub fn whole(trace: &'a Trace, run: Option<&RunInfo>) -> Self {
        Self {
            calls: Some(trace.calls.iter().map(CallView::of).collect()),
            ..Self::summary(trace, run)
        }
    }
}

impl<'a> CallView<'a> {
    fn of(call: &'a Call) -> Self {
        let (kind, backend) = match call.backend {
            None => ("io", None),
            Some(CACHE) => ("cached", None),
            backend => ("compute", backend),
        };
        Self {
            function: &call.function,
            composition: call.caller.as_ref().map(|(name, _)| name.as_str()),
            line: call.caller.as_ref().map(|&(_, line)| line),
            kind,
            backend,
            worker: call.worker.map(|id| format!("{id:016x}")),
            ready: call.ready.as_secs_f64(),
            start: call.start.as_secs_f64(),
            end: call.end.as_secs_f64(),
            bytes_in: call.bytes_in,
            bytes_out: call.bytes_out,
            stderr: call.stderr.as_deref(),
            error: call.error.as_deref(),
            asked: &call.asked,
            parent: call.parent,
            waits: call.waits.iter().map(|wait| wait.map(|it| it.as_secs_f64())).collect(),
            is_unfinished: call.is_unfinished,
        }
    }
}

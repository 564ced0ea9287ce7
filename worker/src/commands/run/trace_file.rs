//! `run --trace`: a run's calls as Chrome's trace events, which Perfetto opens.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::time::Duration;

use dandelion_executor::trace::{CACHE, Call, Trace};
use serde_json::{Value, json};

use crate::failure::{Failure, Result};
use crate::terminal::note;

/// Calls are on the threads of one process, in groups. The run itself is on the first thread.
const PROCESS: usize = 1;
const GROUPS: [&str; 3] = ["compute", "I/O", "cached"];

pub struct TraceFile<'a> {
    path: &'a Path,
    file: File,
}

impl<'a> TraceFile<'a> {
    /// Creates the file before the run, so that a bad path is found before any effect.
    pub fn create(path: &'a Path) -> Result<Self> {
        let refuse = |error| Failure::invalid(format!("cannot write {}: {error}", path.display()));
        Ok(Self { path, file: File::create(path).map_err(refuse)? })
    }

    /// A run that was refused has no `trace`.
    pub fn write(self, trace: Option<&Trace>) -> Result {
        if let Some(Trace { calls, call_count, .. }) =
            trace.filter(|it| it.calls.len() < it.call_count)
        {
            note(format!("the trace has {} of the run's {call_count} calls", calls.len()));
        }
        let mut out = BufWriter::new(&self.file);
        let mut write = || {
            out.write_all(br#"{"displayTimeUnit":"ns","traceEvents":["#)?;
            trace.map(|trace| write_events(&mut out, trace)).transpose()?;
            out.write_all(b"\n]}\n").and_then(|()| out.flush())
        };
        write().map_err(Failure::writing(self.path))
    }
}

fn write_events(out: &mut impl Write, trace: &Trace) -> io::Result<()> {
    let naming = |what, thread: usize, name: &str| json!({"ph": "M", "name": what, "pid": PROCESS, "tid": thread, "args": {"name": name}});
    write!(out, "\n{}", naming("process_name", PROCESS, &trace.name))?;
    let mut add = |event: Value| write!(out, ",\n{event}");
    let error = trace.error.as_ref();
    let about = json!({
        "calls": trace.call_count,
        "code": error.map(|error| error.code().as_str()),
        "error": error.map(|error| error.detail()),
    });
    add(naming("thread_name", PROCESS, "run"))?;
    add(slice(&trace.name, "run", PROCESS, [Duration::ZERO, trace.duration], about))?;

    let mut first_thread = PROCESS + 1;
    for group in GROUPS {
        let mut calls: Vec<_> = trace.calls.iter().filter(|call| group_of(call) == group).collect();
        calls.sort_by_key(|call| call.start);
        let tracks = tracks(&calls);
        let count = tracks.iter().max().map_or(0, |last| last + 1);
        for track in 0..count {
            add(naming("thread_name", first_thread + track, &format!("{group} {}", track + 1)))?;
        }
        for (call, track) in calls.into_iter().zip(tracks) {
            let times = [call.start, call.end];
            add(slice(&call.function, group, first_thread + track, times, details(call)))?;
        }
        first_thread += count;
    }
    Ok(())
}

fn group_of(call: &Call) -> &'static str {
    match call.backend {
        None => "I/O",
        Some(CACHE) => "cached",
        Some(_) => "compute",
    }
}

/// Assigns each of the `calls`, which are sorted by their starts, to the first track that is free.
fn tracks(calls: &[&Call]) -> Vec<usize> {
    let (mut busy, mut free) = (BinaryHeap::new(), BinaryHeap::new());
    let place = |call: &&Call| {
        while let Some(&Reverse((end, track))) = busy.peek()
            && end < call.start
        {
            busy.pop();
            free.push(Reverse(track));
        }
        let track = free.pop().map_or(busy.len(), |Reverse(track)| track);
        busy.push(Reverse((call.end, track)));
        track
    };
    calls.iter().map(place).collect()
}

fn details(call: &Call) -> Value {
    json!({
        "composition": call.caller.as_ref().map(|(name, _)| name),
        "line": call.caller.as_ref().map(|(_, line)| line),
        "backend": call.backend,
        "waited_us": microseconds(call.start.saturating_sub(call.ready)),
        "bytes_in": call.bytes_in,
        "bytes_out": call.bytes_out,
        "stderr": call.stderr,
        "error": call.error,
        "asked": (!call.asked.is_empty()).then(|| call.asked.join(", ")),
    })
}

fn slice(
    name: &str,
    group: &str,
    thread: usize,
    [start, end]: [Duration; 2],
    mut args: Value,
) -> Value {
    if let Some(args) = args.as_object_mut() {
        args.retain(|_, value| !value.is_null());
    }
    let (ts, dur) = (microseconds(start), microseconds(end.saturating_sub(start)));
    json!({"ph": "X", "name": name, "cat": group, "pid": PROCESS, "tid": thread, "ts": ts, "dur": dur, "args": args})
}

fn microseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e3
}

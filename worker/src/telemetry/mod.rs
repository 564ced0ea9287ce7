//! A worker's log, and the export of its traces. A background thread logs and exports traces, so
//! that no run waits for either.

mod otlp;

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, Sender};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{io, thread};

use dandelion_dispatcher::Dispatcher;
use dandelion_executor::trace::Trace;
use dandelion_service::DispatcherExt;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::failure::{Failure, Result};
use otlp::Exporter;

/// The most bytes of traces that wait. Further ones are dropped.
const MAX_WAITING: usize = 32 << 20;

/// Traces are gathered for this long, or until they have this many bytes.
const BATCH: (Duration, usize) = (Duration::from_millis(500), 1 << 20);

#[derive(clap::Args)]
#[command(next_help_heading = "Logs and traces")]
pub struct TelemetryFlags {
    /// How much is logged: off, error, warn, info, debug or trace
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log: LevelFilter,
    /// The form of each line of the log
    #[arg(long, value_name = "FORMAT", default_value = "text", value_parser = ["text", "json"])]
    log_format: String,
    /// An OpenTelemetry collector to send traces to, over HTTP [default: $OTEL_EXPORTER_OTLP_ENDPOINT]
    #[arg(long, value_name = "URL")]
    otlp_endpoint: Option<String>,
}

pub struct Telemetry {
    messages: Sender<Message>,
    waiting: Arc<Waiting>,
    exports: bool,
}

#[derive(Default)]
struct Waiting {
    bytes: AtomicUsize,
    dropped: AtomicUsize,
}

/// A tenant's name, and one of its traces.
type Entry = (Arc<str>, Arc<Trace>);

enum Message {
    Trace(Entry),
    /// The sender is dropped once every earlier trace has been handled.
    Flush(Sender<()>),
}

impl TelemetryFlags {
    pub fn start(&self) -> Result<Telemetry> {
        let lines = tracing_subscriber::fmt::layer()
            .with_writer(io::stderr)
            .with_target(false)
            .log_internal_errors(false);
        let lines = if self.log_format == "json" {
            lines.json().flatten_event(true).boxed()
        } else {
            lines.boxed()
        };
        // Below `warn`, libraries may log what passes through them, and that includes secrets.
        let levels = Targets::new()
            .with_default(self.log.min(LevelFilter::WARN))
            .with_target("dandelion", self.log);
        tracing_subscriber::registry().with(lines).with(levels).init();

        let (exporter, (messages, inbox)) =
            (Exporter::new(self.otlp_endpoint.as_deref())?, mpsc::channel());
        let telemetry =
            Telemetry { messages, waiting: Arc::default(), exports: exporter.is_some() };
        let waiting = telemetry.waiting.clone();
        let thread = thread::Builder::new()
            .name("traces".into())
            .spawn(move || work(&inbox, &waiting, exporter));
        let no_thread = |error| format!("cannot start a thread: {error}; check `ulimit -u`");
        thread.map(|_| telemetry).map_err(no_thread).map_err(Failure::failed)
    }
}

impl Telemetry {
    pub fn watch(&self, tenant: &str, dispatcher: &Dispatcher) {
        let (tenant, messages, waiting) =
            (Arc::<str>::from(tenant), self.messages.clone(), self.waiting.clone());
        dispatcher.executor().tracer.on_trace(self.exports, move |trace| {
            if waiting.bytes.load(Relaxed) > MAX_WAITING {
                waiting.dropped.fetch_add(1, Relaxed);
            } else {
                waiting.bytes.fetch_add(trace.weight(), Relaxed);
                let _ = messages.send(Message::Trace((tenant.clone(), trace.clone())));
            }
        });
    }

    /// Waits a few seconds at most for the remaining traces to be exported.
    pub fn flush(&self) {
        let (sender, done) = mpsc::channel();
        let _ = self.messages.send(Message::Flush(sender));
        let _ = done.recv_timeout(Duration::from_secs(3));
    }
}

fn work(inbox: &Receiver<Message>, waiting: &Waiting, mut exporter: Option<Exporter>) {
    while let Ok(first) = inbox.recv() {
        let (due, mut batch, mut bytes, mut next) =
            (Instant::now() + BATCH.0, Vec::new(), 0, Some(first));
        while let Some(Message::Trace(entry)) = next.take_if(|it| matches!(it, Message::Trace(_))) {
            log(&entry);
            bytes += entry.1.weight();
            batch.push(entry);
            next = (bytes < BATCH.1)
                .then(|| inbox.recv_timeout(due.saturating_duration_since(Instant::now())).ok())
                .flatten();
        }
        exporter.iter_mut().for_each(|exporter| exporter.send(&batch));
        waiting.bytes.fetch_sub(bytes, Relaxed);
        if let count @ 1.. = waiting.dropped.swap(0, Relaxed) {
            tracing::warn!(
                count,
                "traces were dropped, as they came faster than they could be sent"
            );
        }
        if let Some(Message::Flush(done)) = next {
            drop(done);
        }
    }
}

/// Logs a run, without its error's detail or standard error, since those hold users' data.
fn log((tenant, trace): &Entry) {
    let (tenant, name, seconds) = (&**tenant, &trace.name, trace.duration.as_secs_f64());
    let (trace_id, run) =
        (format_args!("{:032x}", trace.trace_id), trace.run.map(tracing::field::display));
    let id = format_args!("{:016x}", trace.id);
    match &trace.error {
        None => {
            tracing::debug!(tenant, name, seconds, trace = id, trace_id, run, "a run succeeded")
        }
        Some(error) => {
            let (code, function, line) = (error.code().as_str(), error.function(), error.line());
            tracing::info!(
                tenant,
                name,
                seconds,
                trace = id,
                trace_id,
                run,
                code,
                function,
                line,
                "a run failed"
            );
        }
    }
}

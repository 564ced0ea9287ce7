//! A worker's own log, and the export of its traces and of its functions' lines. Each has a thread, so that no run waits
//! for any, and a collector that is down delays no log.

mod collector;
mod otlp;
mod queue;

use std::io;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use dandelion_dispatcher::Dispatcher;
use dandelion_executor::logs::Line;
use dandelion_executor::trace::Trace;
use dandelion_service::DispatcherExt;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::failure::Result;
use collector::Collector;
use otlp::Entry;
use queue::Queue;

/// About the bytes of a line's other fields, once it is encoded.
const LINE_OVERHEAD: usize = 400;

#[derive(clap::Args)]
#[command(next_help_heading = "Logs and traces")]
pub struct TelemetryFlags {
    /// How much is logged: off, error, warn, info, debug or trace
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log: LevelFilter,
    /// The form of each line of the log
    #[arg(long, value_name = "FORMAT", default_value = "text", value_parser = ["text", "json"])]
    log_format: String,
    /// An OpenTelemetry collector to send traces and functions' lines to, over HTTP [default: $OTEL_EXPORTER_OTLP_ENDPOINT]
    #[arg(long, value_name = "URL")]
    otlp_endpoint: Option<String>,
}

pub struct Telemetry {
    log: Arc<Queue<Entry<Arc<Trace>>>>,
    spans: Option<Arc<Queue<Entry<Arc<Trace>>>>>,
    lines: Option<Arc<Queue<Entry<Line>>>>,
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

        let collector = |signal| Collector::new(signal, self.otlp_endpoint.as_deref());
        let spans = collector("traces")?.map(|mut it| {
            Queue::start("spans", move |batch| it.send(otlp::traces(batch, &it.resource)))
        });
        let lines = collector("logs")?.map(|mut it| {
            Queue::start("lines", move |batch| it.send(otlp::logs(batch, &it.resource)))
        });
        Ok(Telemetry {
            log: Queue::start("traces", |batch| batch.iter().for_each(log))?,
            spans: spans.transpose()?,
            lines: lines.transpose()?,
        })
    }
}

impl Telemetry {
    pub fn watch(&self, tenant: &str, dispatcher: &Dispatcher) {
        let (tenant, tracer) = (Arc::<str>::from(tenant), &dispatcher.executor().tracer);
        if let Some(queue) = self.lines.clone() {
            let tenant = tenant.clone();
            tracer.logs.on_lines(move |line| {
                let size = LINE_OVERHEAD + line.text.len();
                queue.push((tenant.clone(), line), size);
            });
        }
        let (log, spans) = (self.log.clone(), self.spans.clone());
        tracer.on_trace(spans.is_some(), move |trace| {
            for queue in spans.iter().filter(|_| trace.is_sampled()).chain([&log]) {
                queue.push((tenant.clone(), trace.clone()), trace.weight());
            }
        });
    }

    /// Waits a few seconds at most for what remains to be logged and exported.
    pub fn flush(&self) {
        let (sender, done) = mpsc::channel();
        self.spans.iter().chain([&self.log]).for_each(|queue| queue.flush(&sender));
        self.lines.iter().for_each(|queue| queue.flush(&sender));
        drop(sender);
        let _ = done.recv_timeout(Duration::from_secs(3));
    }
}

/// Logs a run, without its error's detail or standard error, since those hold users' data.
fn log((tenant, trace): &Entry<Arc<Trace>>) {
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

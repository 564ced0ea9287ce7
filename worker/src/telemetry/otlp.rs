//! Sends traces to an OpenTelemetry collector, as OTLP in JSON over HTTP.

use std::env;
use std::time::{Duration, UNIX_EPOCH};

use dandelion_executor::trace::{Call, Trace};
use hyper::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::Entry;
use crate::client::Client;
use crate::failure::{Failure, Result};

/// The kinds of span, and the status of one that failed, as OTLP numbers them.
const INTERNAL: u8 = 1;
const SERVER: u8 = 2;
const CLIENT: u8 = 3;
const ERROR: u8 = 2;

const TIMEOUT: Duration = Duration::from_secs(10);

pub struct Exporter {
    client: Client,
    headers: HeaderMap,
    resource: Value,
    /// Whether the last export failed, so that an outage is logged only once.
    is_failing: bool,
}

impl Exporter {
    /// `None` if no collector is named.
    pub fn new(endpoint: Option<&str>) -> Result<Option<Self>> {
        let variable = |name| env::var(name).ok().filter(|value| !value.trim().is_empty());
        let Some(endpoint) =
            endpoint.map(String::from).or_else(|| variable("OTEL_EXPORTER_OTLP_ENDPOINT"))
        else {
            return Ok(None);
        };
        let client = Client::new(endpoint.trim().trim_end_matches("/v1/traces"), None, None)
            .map_err(|_| Failure::invalid("--otlp-endpoint is not a collector's address; write one like http://127.0.0.1:4318"))?;
        let pairs = variable("OTEL_EXPORTER_OTLP_HEADERS").unwrap_or_default();
        let headers: Option<HeaderMap> =
            pairs.split(',').filter(|pair| !pair.trim().is_empty()).map(header).collect();
        let mut headers = headers.ok_or_else(|| {
            Failure::invalid("OTEL_EXPORTER_OTLP_HEADERS is malformed; write NAME=VALUE,NAME=VALUE")
        })?;
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let resource = attributes(json!({
            "service.name": variable("OTEL_SERVICE_NAME").unwrap_or("dandelion".into()),
            "service.version": env!("CARGO_PKG_VERSION"),
            "host.name": rustix::system::uname().nodename().to_string_lossy(),
        }));
        Ok(Some(Self { client, headers, resource, is_failing: false }))
    }

    /// Exports the sampled traces of `batch`. If the collector does not take them, they are lost.
    pub fn send(&mut self, batch: &[Entry]) {
        let sampled = batch.iter().filter(|(_, trace)| trace.is_sampled());
        let spans: Vec<_> = sampled.flat_map(|(tenant, trace)| spans(tenant, trace)).collect();
        if spans.is_empty() {
            return;
        }
        let scope = json!({"scope": {"name": "dandelion"}, "spans": spans});
        let body = json!({"resourceSpans": [{"resource": {"attributes": self.resource}, "scopeSpans": [scope]}]});
        let outcome = self.client.post_external(
            "/v1/traces",
            &self.headers,
            body.to_string().into(),
            TIMEOUT,
        );
        if let (Err(cause), false) = (&outcome, self.is_failing) {
            tracing::warn!(
                "traces are being lost: {} {cause}; check --otlp-endpoint",
                self.client.url()
            );
        }
        self.is_failing = outcome.is_err();
    }
}

fn header(pair: &str) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = pair.split_once('=')?;
    Some((
        name.trim().parse().ok()?,
        percent_decode_str(value.trim()).decode_utf8().ok()?.parse().ok()?,
    ))
}

/// The spans of a trace, without errors' details or standard error, since those hold users' data.
fn spans(tenant: &str, trace: &Trace) -> impl Iterator<Item = Value> {
    let time = |offset: Duration| {
        (trace.started.duration_since(UNIX_EPOCH).unwrap_or_default() + offset)
            .as_nanos()
            .to_string()
    };
    let span = move |name: &str,
                     kind: u8,
                     (id, parent): (u64, Option<u64>),
                     (start, end),
                     fields,
                     error: Option<&str>| {
        json!({
            "traceId": format!("{:032x}", trace.trace_id),
            "spanId": format!("{id:016x}"),
            "parentSpanId": parent.map(|id| format!("{id:016x}")).unwrap_or_default(),
            "name": name,
            "kind": kind,
            "startTimeUnixNano": time(start),
            "endTimeUnixNano": time(end),
            "attributes": attributes(fields),
            "status": error.map_or(json!({}), |message| json!({"code": ERROR, "message": message})),
        })
    };
    let code = trace.error.as_ref().map(|error| error.code().as_str());
    let fields = json!({
        "dandelion.tenant": tenant,
        "dandelion.run": trace.run.map(|run| run.to_string()),
        "dandelion.calls": trace.call_count,
        "error.type": code,
    });
    let ids = (trace.id, trace.parent.map(|parent| parent.span_id));
    let root = span(&trace.name, SERVER, ids, (Duration::ZERO, trace.duration), fields, code);
    let calls = trace.calls.iter().enumerate().map(move |(index, call): (_, &Call)| {
        let fields = json!({
            "dandelion.backend": call.backend,
            "dandelion.worker": call.worker.map(|id| format!("{id:016x}")),
            "dandelion.composition": call.caller.as_ref().map(|it| &it.0),
            "code.line.number": call.caller.as_ref().map(|it| it.1),
            "dandelion.wait_us": u64::try_from(call.start.saturating_sub(call.ready).as_micros()).ok(),
            "dandelion.bytes_in": call.bytes_in,
            "dandelion.bytes_out": call.bytes_out,
        });
        let (kind, ids) = (if call.backend.is_some() { INTERNAL } else { CLIENT }, (trace.span_of(index), Some(trace.id)));
        span(&call.function, kind, ids, (call.start, call.end), fields, call.error.as_ref().map(|_| "it failed, or was called off"))
    });
    [root].into_iter().chain(calls)
}

/// OTLP attributes for the strings and integers in a JSON object.
fn attributes(fields: Value) -> Value {
    let attribute = |(key, value): (&String, &Value)| match value {
        Value::String(text) => Some(json!({"key": key, "value": {"stringValue": text}})),
        Value::Number(number) => {
            Some(json!({"key": key, "value": {"intValue": number.to_string()}}))
        }
        _ => None,
    };
    fields.as_object().into_iter().flatten().filter_map(attribute).collect()
}

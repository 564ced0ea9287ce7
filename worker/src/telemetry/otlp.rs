//! Traces and lines as OTLP in JSON.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use dandelion_executor::logs::Line;
use dandelion_executor::trace::{Call, Trace};
use serde_json::{Value, json};

/// The kinds of span, and the status of one that failed, as OTLP numbers them.
const INTERNAL: u8 = 1;
const SERVER: u8 = 2;
const CLIENT: u8 = 3;
const ERROR: u8 = 2;

/// A tenant's name, and something of that tenant's.
pub type Entry<T> = (Arc<str>, T);

/// The body of a request to `/v1/traces`, unless there is nothing to send.
pub fn traces(batch: &[Entry<Arc<Trace>>], resource: &Value) -> Option<Value> {
    let spans = Vec::from_iter(batch.iter().flat_map(|(tenant, trace)| spans(tenant, trace)));
    let scope = json!({"scope": {"name": "dandelion"}, "spans": spans});
    (!batch.is_empty())
        .then(|| json!({"resourceSpans": [{"resource": resource, "scopeSpans": [scope]}]}))
}

/// The same for `/v1/logs`.
pub fn logs(batch: &[Entry<Line>], resource: &Value) -> Option<Value> {
    let record = |(tenant, line): &Entry<Line>| {
        let fields = json!({
            "dandelion.tenant": &**tenant,
            "dandelion.name": line.name,
            "faas.name": line.function,
            "dandelion.dropped": line.dropped,
        });
        json!({
            "timeUnixNano": line.time.to_string(),
            "observedTimeUnixNano": line.time.to_string(),
            "body": {"stringValue": line.text},
            "attributes": attributes(fields),
            "traceId": line.ids.map(|it| format!("{:032x}", it.trace_id)).unwrap_or_default(),
            "spanId": line.ids.map(|it| format!("{:016x}", it.id)).unwrap_or_default(),
        })
    };
    let scope = json!({"scope": {"name": "dandelion"}, "logRecords": Vec::from_iter(batch.iter().map(record))});
    (!batch.is_empty())
        .then(|| json!({"resourceLogs": [{"resource": resource, "scopeLogs": [scope]}]}))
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
            "traceState": trace.parent.as_ref().and_then(|parent| parent.state.as_deref()).unwrap_or_default(),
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
    let ids = (trace.id, trace.parent.as_ref().map(|parent| parent.span_id));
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
pub fn attributes(fields: Value) -> Value {
    let attribute = |(key, value): (&String, &Value)| match value {
        Value::String(text) => Some(json!({"key": key, "value": {"stringValue": text}})),
        Value::Number(number) => {
            Some(json!({"key": key, "value": {"intValue": number.to_string()}}))
        }
        _ => None,
    };
    fields.as_object().into_iter().flatten().filter_map(attribute).collect()
}

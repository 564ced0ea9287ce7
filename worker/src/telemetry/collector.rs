//! Posts to an OpenTelemetry collector, with the variables and the retries that OTLP specifies.

use std::time::{Duration, Instant};
use std::{env, thread};

use dandelion_data::Bytes;
use dandelion_io_functions::retry_after;
use hyper::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::otlp::attributes;
use crate::client::Client;
use crate::failure::{Failure, Result};

/// The time for one request.
const TIMEOUT: Duration = Duration::from_secs(10);

/// The first wait between tries, the longest that is not the collector's own wish, and the time for all tries.
const BACKOFF: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(15)];
const RETRY_TIME: Duration = Duration::from_secs(300);

pub struct Collector {
    /// `traces` or `logs`.
    signal: &'static str,
    client: Client,
    headers: HeaderMap,
    pub resource: Value,
    /// Whether the last request failed, so that an outage is logged only once.
    is_failing: bool,
}

impl Collector {
    /// `None` if no collector is named, or if this `signal` is turned off.
    pub fn new(signal: &'static str, endpoint: Option<&str>) -> Result<Option<Self>> {
        let is_off = variable(&format!("OTEL_{}_EXPORTER", signal.to_uppercase()))
            .is_some_and(|it| it.eq_ignore_ascii_case("none"));
        let endpoint =
            endpoint.map(String::from).or_else(|| variable("OTEL_EXPORTER_OTLP_ENDPOINT"));
        let Some(endpoint) = endpoint.filter(|_| !is_off) else { return Ok(None) };
        let client = Client::new(endpoint.trim().trim_end_matches("/v1/traces"), None, None)
            .map_err(|_| Failure::invalid("--otlp-endpoint is not a collector's address; write one like http://127.0.0.1:4318"))?;
        let header = |name: &str, value: &str| Some((name.parse().ok()?, value.parse().ok()?));
        let mut headers: HeaderMap = pairs("OTEL_EXPORTER_OTLP_HEADERS", header)?;
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let mut fields = json!({
            "service.name": "dandelion",
            "service.version": env!("CARGO_PKG_VERSION"),
            "host.name": rustix::system::uname().nodename().to_string_lossy(),
        });
        let given: Vec<(String, String)> =
            pairs("OTEL_RESOURCE_ATTRIBUTES", |name, value| Some((name.into(), value.into())))?;
        for (name, value) in given
            .into_iter()
            .chain(variable("OTEL_SERVICE_NAME").map(|it| ("service.name".into(), it)))
        {
            fields[name] = value.into();
        }
        Ok(Some(Self {
            signal,
            client,
            headers,
            resource: json!({"attributes": attributes(fields)}),
            is_failing: false,
        }))
    }

    /// Posts `body` until the collector takes it, refuses it for good, or has had its time.
    pub fn send(&mut self, body: Option<Value>) {
        let Some(body) = body.map(|it| Bytes::from(it.to_string())) else { return };
        let (signal, end, mut backoff) = (self.signal, Instant::now() + RETRY_TIME, BACKOFF[0]);
        loop {
            let reply = self.client.post_external(
                &format!("/v1/{signal}"),
                &self.headers,
                body.clone(),
                TIMEOUT,
            );
            let (cause, asked) = match reply {
                Some(reply) if reply.status().is_success() => return self.is_failing = false,
                Some(reply) => {
                    let may_pass = matches!(reply.status().as_u16(), 429 | 502..=504);
                    (
                        format!("answers `{}`", reply.status()),
                        may_pass.then(|| retry_after(reply.headers()).unwrap_or_default()),
                    )
                }
                None => ("does not answer".into(), Some(Duration::ZERO)),
            };
            let wait = asked.map(|it| it.max(backoff.mul_f64(0.5 + fastrand::f64() / 2.0)));
            let wait = wait.filter(|&wait| wait < end.saturating_duration_since(Instant::now()));
            if !std::mem::replace(&mut self.is_failing, true) {
                let fate =
                    if wait.is_some() { "will be lost if this lasts" } else { "are being lost" };
                tracing::warn!(
                    "{signal} {fate}: {} {cause}; check --otlp-endpoint",
                    self.client.url()
                );
            }
            let Some(wait) = wait else { return };
            thread::sleep(wait);
            backoff = BACKOFF[1].min(2 * backoff);
        }
    }
}

fn variable(name: &str) -> Option<String> {
    Some(env::var(name).ok()?.trim().to_owned()).filter(|value| !value.is_empty())
}

/// Reads a variable of the form `NAME=VALUE,NAME=VALUE`, with percent-encoding.
fn pairs<T, All: FromIterator<T>>(
    name: &str,
    read: impl Fn(&str, &str) -> Option<T>,
) -> Result<All> {
    let pair = |text: &str| {
        let (name, value) = text.split_once('=').filter(|(name, _)| !name.trim().is_empty())?;
        let [name, value] =
            [name, value].map(|it| percent_decode_str(it.trim()).decode_utf8().ok());
        read(&name?, &value?)
    };
    let text = variable(name).unwrap_or_default();
    let all: Option<All> = text.split(',').filter(|it| !it.trim().is_empty()).map(pair).collect();
    all.ok_or_else(|| Failure::invalid(format!("{name} is malformed; write NAME=VALUE,NAME=VALUE")))
}

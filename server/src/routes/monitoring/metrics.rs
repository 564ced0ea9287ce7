//! `GET /metrics`, for Prometheus.

use std::cmp::Reverse;
use std::fmt;

use dandelion_dispatcher::{Code, Dispatcher, Error, Usage};
use dandelion_executor::trace::{Counts, NameCounts};
use dandelion_service::DispatcherExt;
use http::StatusCode;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use crate::reply::{Content, Reply};
use crate::request::query::pairs;
use crate::tenant::TenantState;

/// How many of a tenant's functions and compositions get series of their own. Those with the most
/// runs are chosen.
const MAX_NAMES: usize = 1000;

struct TenantMetrics {
    /// The tenant's name, which has no character that would need escaping.
    tenant: String,
    dispatcher: Dispatcher,
    counts: Counts,
    usage: Usage,
}

struct AllTenants(Vec<TenantMetrics>);

/// A metric's name, its help text, and how to read its value.
type Metric<T> = (&'static str, &'static str, fn(&T) -> f64);

const BY_NAME: [Metric<NameCounts>; 3] = [
    ("runs", "Runs that have ended", |it| it.runs as f64),
    ("run_failures", "Runs that have failed or been refused", |it| it.failures as f64),
    ("run_seconds", "The time that runs have taken", |it| it.seconds),
];

const COUNTERS: [Metric<TenantMetrics>; 4] = [
    ("attempts", "Attempts at durable runs", |it| it.counts.attempts as f64),
    ("engine_seconds", "The time on engines", |it| it.usage.engine_time.as_secs_f64()),
    ("received_bytes", "What callers and I/O functions gave to runs", |it| {
        it.usage.bytes_in as f64
    }),
    ("sent_bytes", "What runs gave to callers and I/O functions", |it| it.usage.bytes_out as f64),
];

const GAUGES: [Metric<TenantMetrics>; 4] = [
    ("runs_in_flight", "Runs under way", |it| it.counts.in_flight as f64),
    ("data_bytes", "The use of the data budget", |it| it.dispatcher.data_budget().used() as f64),
    ("data_limit_bytes", "The data budget", |it| it.dispatcher.data_budget().limit() as f64),
    ("stored_bytes", "What counts against the quota `stored`", |it| it.usage.stored as f64),
];

/// The reply is not charged to the data budget, as metrics matter most when that is exhausted.
pub(super) async fn reply(
    caller: &TenantState,
    tenants: &[TenantState],
    query: Option<&str>,
) -> Result<Reply, Error> {
    // A scraper may add parameters of its own, so others are no error.
    let is_fine = pairs(query).any(|(name, value)| name == "fine" && value == "true");
    let tenants: Vec<_> = tenants
        .iter()
        .map(|it| (it.name.clone().unwrap_or_default(), it.dispatcher.clone()))
        .collect();
    let write = move || {
        let (mut registry, mut text) = (Registry::with_prefix("dandelion"), String::new());
        registry.register_collector(Box::new(AllTenants(
            tenants.into_iter().map(|it| TenantMetrics::of(it, is_fine)).collect(),
        )));
        text::encode(&mut text, &registry)
            .map(|()| text)
            .map_err(|error| Error::new(Code::Internal, error.to_string()))
    };
    let text = caller.cpu_pool.run(write).await?;
    Ok(Content::uncharged(text)
        .reply(StatusCode::OK, "application/openmetrics-text; version=1.0.0; charset=utf-8"))
}

impl TenantMetrics {
    fn of((tenant, dispatcher): (String, Dispatcher), is_fine: bool) -> Self {
        let (mut counts, usage) =
            (dispatcher.executor().counts(), dispatcher.executor().usage_since_start());
        if !is_fine {
            counts.coarsen();
        }
        counts.names.sort_by_key(|name| Reverse(name.runs));
        counts.names.truncate(MAX_NAMES);
        Self { tenant, dispatcher, counts, usage }
    }

    fn label(&self) -> (&str, &str) {
        ("tenant", &self.tenant)
    }
}

impl Collector for AllTenants {
    fn encode(&self, mut out: DescriptorEncoder<'_>) -> fmt::Result {
        for (metric, help, read) in BY_NAME {
            let mut family = out.encode_descriptor(metric, help, None, MetricType::Counter)?;
            for (it, name) in
                self.0.iter().flat_map(|it| it.counts.names.iter().map(move |name| (it, name)))
            {
                family
                    .encode_family(&[it.label(), ("name", &name.name)])?
                    .encode_counter::<NoLabelSet, _, f64>(&read(name), None)?;
            }
        }
        let mut family = out.encode_descriptor(
            "errors",
            "Runs that have failed, by their code",
            None,
            MetricType::Counter,
        )?;
        for (it, (code, count)) in
            self.0.iter().flat_map(|it| it.counts.errors.iter().map(move |error| (it, error)))
        {
            family
                .encode_family(&[it.label(), ("code", code.as_str())])?
                .encode_counter::<NoLabelSet, _, f64>(count, None)?;
        }
        let mut family = out.encode_descriptor(
            "run_duration_seconds",
            "How long runs take",
            None,
            MetricType::Histogram,
        )?;
        for it @ TenantMetrics { counts: Counts { seconds, durations, .. }, .. } in &self.0 {
            let count = durations.iter().map(|(_, count)| count).sum();
            family
                .encode_family(&[it.label()])?
                .encode_histogram::<NoLabelSet>(*seconds, count, durations, None)?;
        }
        for (metric, help, read) in COUNTERS {
            let mut family = out.encode_descriptor(metric, help, None, MetricType::Counter)?;
            self.0.iter().try_for_each(|it| {
                family
                    .encode_family(&[it.label()])?
                    .encode_counter::<NoLabelSet, _, f64>(&read(it), None)
            })?;
        }
        for (metric, help, read) in GAUGES {
            let mut family = out.encode_descriptor(metric, help, None, MetricType::Gauge)?;
            self.0
                .iter()
                .try_for_each(|it| family.encode_family(&[it.label()])?.encode_gauge(&read(it)))?;
        }
        let engines = self.0.first().map_or(0, |it| it.dispatcher.executor().scheduler.slots());
        out.encode_descriptor("engines", "How many calls run at once", None, MetricType::Gauge)?
            .encode_gauge(&(engines as f64))
    }
}

impl fmt::Debug for AllTenants {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|it| &it.tenant)).finish()
    }
}

//! The routes that show how a worker is doing. They only read.

mod metrics;

use std::sync::Arc;

use dandelion_dispatcher::trace::Trace;
use dandelion_dispatcher::{Code, Error};
use http::StatusCode;

use crate::query::{self, Parameters, flag};
use crate::reply::{Reply, json, receipt};
use crate::tenant::Tenancy;
use crate::wire::{ClusterView, TracePage, TraceView, UsageView};
use crate::wording::{invalid, tamed};

/// How many traces are listed, and the most that may be asked for.
const TRACES: usize = 100;
const MAX_TRACES: usize = 500;

pub(crate) enum Sight<'a> {
    Usage,
    Metrics,
    Cluster,
    Traces,
    /// With its id.
    Trace(&'a str),
    /// With the composition's name.
    Graph(&'a str),
}

/// The default tenant is the operator's, and is shown figures of `all`.
pub(crate) async fn answer(
    tenant: &Tenancy,
    all: &[Tenancy],
    sight: Sight<'_>,
    query: Option<&str>,
) -> Result<Reply, Error> {
    let (dispatcher, is_operator) = (&tenant.dispatcher, tenant.name.is_none());
    if !matches!(sight, Sight::Traces | Sight::Metrics) {
        query::NONE.parse(query)?;
    }
    match sight {
        Sight::Usage => {
            Ok(receipt(StatusCode::OK, &UsageView::of(tenant.name.clone(), dispatcher)))
        }
        Sight::Metrics => {
            metrics::reply(tenant, if is_operator { all } else { std::slice::from_ref(tenant) })
                .await
        }
        Sight::Cluster => {
            let detail = "there is no cluster to show; ask a worker that was started with --nats, with the token of --token";
            let workers = dispatcher
                .workers()
                .filter(|_| is_operator)
                .ok_or_else(|| Error::new(Code::NotFound, detail))?;
            Ok(receipt(StatusCode::OK, &ClusterView::of(&workers)))
        }
        Sight::Traces => traces(tenant, query),
        Sight::Trace(id) => {
            let is_it = |trace: &Arc<Trace>| {
                format!("{:016x}", trace.id) == id || format!("{:032x}", trace.trace_id) == id
            };
            let trace = dispatcher.traces().into_iter().find(is_it);
            let gone = || {
                format!(
                    "this worker has no trace `{}`; it keeps only recent ones, which /v1/traces lists",
                    tamed(id)
                )
            };
            let trace = trace.ok_or_else(|| Error::new(Code::NotFound, gone()))?;
            json(StatusCode::OK, &TraceView::whole(&trace), tenant.share())
        }
        Sight::Graph(name) => {
            let (target, share) = (dispatcher.target(name)?, tenant.share());
            let draw = move || {
                let none = || {
                    Error::new(
                        Code::NotFound,
                        format!("`{}` has no graph; name a composition", target.name()),
                    )
                };
                json(StatusCode::OK, &target.outline().ok_or_else(none)?, share)
            };
            tenant.codings.run(draw).await
        }
    }
}

fn traces(tenant: &Tenancy, query: Option<&str>) -> Result<Reply, Error> {
    let [name, failed, limit] = Parameters { known: ["name", "failed", "limit"] }.parse(query)?;
    let only_failed = flag("failed", failed.as_deref())?;
    let limit = limit.map_or(Ok(TRACES), |text| {
        let limit = text.parse().ok().filter(|limit| (1..=MAX_TRACES).contains(limit));
        limit.ok_or_else(|| {
            invalid(format!("`limit` is a number from 1 to {MAX_TRACES}, not `{}`", tamed(&text)))
        })
    })?;
    let all = tenant.dispatcher.traces();
    let wanted = all.iter().filter(|it| {
        name.as_ref().is_none_or(|name| it.name == *name) && (it.error.is_some() || !only_failed)
    });
    json(
        StatusCode::OK,
        &TracePage { traces: wanted.take(limit).map(|it| TraceView::summary(it)).collect() },
        tenant.share(),
    )
}

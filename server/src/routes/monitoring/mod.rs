//! The read-only routes that show what a worker is doing: usage, metrics, traces, graphs and the
//! cluster.

mod metrics;

use std::sync::Arc;

use dandelion_data::wording::tamed;
use dandelion_dispatcher::{Code, Error};
use dandelion_executor::trace::Trace;
use dandelion_service::{DispatcherExt, TargetExt};
use http::StatusCode;

use crate::error::invalid;
use crate::reply::{Reply, json, small_json};
use crate::request::query;
use crate::request::query::{Parameters, flag};
use crate::tenant::TenantState;
use crate::wire::{ClusterView, TracePage, TraceView, UsageView};

/// How many traces are listed by default, and the most that may be asked for.
const TRACES: usize = 100;
const MAX_TRACES: usize = 500;

pub(crate) enum Route<'a> {
    Usage,
    Metrics,
    Cluster,
    Traces,
    /// One trace, by its id.
    Trace(&'a str),
    /// The graph of a composition, by its name.
    Graph(&'a str),
}

/// `all` is every tenant, whose metrics only the operator is shown.
pub(crate) async fn handle(
    tenant: &TenantState,
    all: &[TenantState],
    route: Route<'_>,
    query: Option<&str>,
) -> Result<Reply, Error> {
    let dispatcher = &tenant.dispatcher;
    if !matches!(route, Route::Traces | Route::Metrics) {
        query::NONE.parse(query)?;
    }
    match route {
        Route::Usage => {
            Ok(small_json(StatusCode::OK, &UsageView::of(tenant.name.clone(), dispatcher)))
        }
        Route::Metrics => metrics::reply(tenant, tenant.scope(all)).await,
        Route::Cluster => {
            let detail = "there is no cluster to show; ask a worker that was started with --nats, with the token of --token";
            let workers = dispatcher
                .executor()
                .peers
                .as_ref()
                .map(|peers| peers.workers())
                .filter(|_| tenant.is_operator())
                .ok_or_else(|| Error::new(Code::NotFound, detail))?;
            Ok(small_json(StatusCode::OK, &ClusterView::of(&workers)))
        }
        Route::Traces => traces(tenant, query),
        Route::Trace(id) => {
            let is_it = |trace: &Arc<Trace>| {
                format!("{:016x}", trace.id) == id || format!("{:032x}", trace.trace_id) == id
            };
            let trace = dispatcher.executor().tracer.traces().into_iter().find(is_it);
            let gone = || {
                format!(
                    "this worker has no trace `{}`; it keeps only recent ones, which /v1/traces lists",
                    tamed(id)
                )
            };
            let trace = trace.ok_or_else(|| Error::new(Code::NotFound, gone()))?;
            json(StatusCode::OK, &TraceView::whole(&trace), tenant.charge())
        }
        Route::Graph(name) => {
            let (target, charge) = (dispatcher.target(name)?, tenant.charge());
            let draw = move || {
                let none = || {
                    Error::new(
                        Code::NotFound,
                        format!("`{}` has no graph; name a composition", target.name()),
                    )
                };
                json(StatusCode::OK, &target.outline().ok_or_else(none)?, charge)
            };
            tenant.cpu_pool.run(draw).await
        }
    }
}

fn traces(tenant: &TenantState, query: Option<&str>) -> Result<Reply, Error> {
    let [name, failed, limit] = Parameters { known: ["name", "failed", "limit"] }.parse(query)?;
    let only_failed = flag("failed", failed.as_deref())?;
    let limit = limit.map_or(Ok(TRACES), |text| {
        let limit = text.parse().ok().filter(|limit| (1..=MAX_TRACES).contains(limit));
        limit.ok_or_else(|| {
            invalid(format!("`limit` is a number from 1 to {MAX_TRACES}, not `{}`", tamed(&text)))
        })
    })?;
    let all = tenant.dispatcher.executor().tracer.traces();
    let wanted = all.iter().filter(|it| {
        name.as_ref().is_none_or(|name| it.name == *name) && (it.error.is_some() || !only_failed)
    });
    json(
        StatusCode::OK,
        &TracePage { traces: wanted.take(limit).map(|it| TraceView::summary(it)).collect() },
        tenant.charge(),
    )
}

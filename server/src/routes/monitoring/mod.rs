//! The read-only routes that show what a worker is doing: usage, metrics, logs, traces, graphs and the
//! cluster.

mod logs;
mod metrics;
mod traces;

use dandelion_dispatcher::{Code, Error};
use dandelion_service::{DispatcherExt, TargetExt};
use http::StatusCode;

use crate::reply::{Reply, json, small_json};
use crate::request::query;
use crate::tenant::TenantState;
use crate::wire::{ClusterView, UsageView};

pub(crate) enum Route<'a> {
    Usage,
    Metrics,
    Cluster,
    Logs,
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
    if !matches!(route, Route::Logs | Route::Traces | Route::Metrics) {
        query::NONE.parse(query)?;
    }
    match route {
        Route::Usage => {
            Ok(small_json(StatusCode::OK, &UsageView::of(tenant.name.clone(), dispatcher)))
        }
        Route::Metrics => metrics::reply(tenant, tenant.scope(all), query).await,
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
        Route::Logs => logs::read(tenant, query).await,
        Route::Traces => traces::list(tenant, query).await,
        Route::Trace(id) => traces::show(tenant, id).await,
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

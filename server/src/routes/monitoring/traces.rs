//! `/v1/traces`.

use std::collections::HashSet;

use dandelion_data::units::Span;
use dandelion_data::wording::tamed;
use dandelion_dispatcher::{Code, Error};
use dandelion_executor::logs::TraceKey;
use dandelion_executor::trace::Trace;
use dandelion_service::DispatcherExt;
use http::StatusCode;

use crate::error::invalid;
use crate::reply::{Reply, json};
use crate::request::query::{self, Parameters, flag};
use crate::tenant::TenantState;
use crate::wire::{TracePage, TraceView};

/// How many traces are listed by default, and the most that may be asked for.
const TRACES: usize = 100;
const MAX_TRACES: usize = 500;

pub(super) async fn show(tenant: &TenantState, id: &str) -> Result<Reply, Error> {
    let gone = || {
        let detail = format!(
            "there is no trace `{}`; /v1/traces lists the recent ones, and --log-budget bounds the older",
            tamed(id)
        );
        Error::new(Code::NotFound, detail)
    };
    let key = TraceKey::parse(id).ok_or_else(gone)?;
    let trace = tenant.dispatcher.executor().find_trace(key).await?.ok_or_else(gone)?;
    let run = trace.run.and_then(|id| tenant.dispatcher.durable().describe_locally(id));
    json(StatusCode::OK, &TraceView::whole(&trace, run.as_ref()), tenant.charge())
}

pub(super) async fn list(tenant: &TenantState, query: Option<&str>) -> Result<Reply, Error> {
    let known = ["name", "failed", "slower", "before", "limit"];
    let [name, failed, slower, before, limit] = Parameters { known }.parse(query)?;
    let (only_failed, limit) =
        (flag("failed", failed.as_deref())?, query::limit(limit.as_deref(), TRACES, MAX_TRACES)?);
    let slower = slower.map(|it| {
        it.parse().map_err(|_| {
            invalid(format!("`slower` is a duration like `500ms`, not `{}`", tamed(&it)))
        })
    });
    let before = before.map(|it| {
        humantime::parse_rfc3339(&it)
            .map_err(|_| invalid("`before` is the `next` of an earlier page"))
    });
    let (slower, before, name) = (slower.transpose()?, before.transpose()?, name.map(String::from));
    let is_wanted = move |it: &Trace| {
        name.as_ref().is_none_or(|name| it.name == *name)
            && (!only_failed
                || it.error.as_ref().is_some_and(|error| error.code() != Code::Cancelled))
            && slower.is_none_or(|Span(least)| it.duration >= least)
            && before.is_none_or(|time| it.started < time)
    };
    let (dispatcher, charge) = (tenant.dispatcher.clone(), tenant.charge());
    let list = move || {
        let (all, mut runs) = (dispatcher.executor().tracer.traces(), HashSet::new());
        // A durable run is listed once, by its latest attempt.
        let mut wanted =
            all.iter().filter(|it| it.run.is_none_or(|run| runs.insert(run)) && is_wanted(it));
        let page = Vec::from_iter(wanted.by_ref().take(limit));
        let next = wanted
            .next()
            .and(page.last())
            .map(|last| humantime::format_rfc3339_nanos(last.started).to_string());
        let run_of = |trace: &Trace| dispatcher.durable().describe_locally(trace.run?);
        let traces =
            page.into_iter().map(|it| TraceView::summary(it, run_of(it).as_ref())).collect();
        json(StatusCode::OK, &TracePage { traces, next }, charge)
    };
    tenant.cpu_pool.run(list).await
}

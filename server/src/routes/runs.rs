//! Durable runs: an invocation with `Prefer: respond-async`, and the routes under `/v1/runs`.

use std::time::Duration;

use dandelion_data::units::Span;
use dandelion_data::wording::tamed;
use dandelion_data::{Item, Set};
use dandelion_dispatcher::{Code, Error, RunId, RunInfo, RunState, Target};
use dandelion_service::DispatcherExt;
use http::header::LOCATION;
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use percent_encoding::percent_decode_str;

use crate::error::invalid;
use crate::reply::{Content, HttpError, Reply, empty, json, small_json};
use crate::request::body::Body;
use crate::request::query::{Parameters, flag, page_size};
use crate::request::{idempotency, query};
use crate::role::Role;
use crate::tenant::TenantState;
use crate::wire::headers::RESPOND_ASYNC;
use crate::wire::{RunPage, RunView, SetsOut, SucceededRun};

const MAX_WAIT: Duration = Duration::from_secs(60);

pub(crate) async fn start<N: AsRef<str>>(
    tenant: &TenantState,
    role: Role,
    target: &Target,
    inputs: impl IntoIterator<Item = (N, Set)>,
    headers: &HeaderMap,
) -> Result<Reply, Error> {
    let id = target.start(inputs, idempotency::key(headers)?).await?;
    let mut reply = small_json(
        StatusCode::ACCEPTED,
        &view(tenant, role, tenant.dispatcher.run(id).await?).await,
    );
    reply
        .headers_mut()
        .extend(HeaderValue::try_from(format!("/v1/runs/{id}")).map(|it| (LOCATION, it)));
    reply.headers_mut().insert("preference-applied", HeaderValue::from_static(RESPOND_ASYNC));
    Ok(reply)
}

/// The reply for `path`, which is what follows `/v1/runs/`.
pub(crate) async fn handle(
    tenant: &TenantState,
    role: Role,
    path: &str,
    head: &Parts,
    body: &mut Body,
) -> Result<Reply, HttpError> {
    let ((name, part), query) = (path.split_once('/').unwrap_or((path, "")), head.uri.query());
    let is_read = matches!(head.method, Method::GET | Method::HEAD);
    // Any role may use a run by id: whoever knows one has started the run, or has been told of it.
    let signal = part.strip_prefix("signals/").or((part == "signals").then_some(""));
    if name.is_empty() || !part.is_empty() && signal.is_none() {
        role.check_deploy()?;
    }
    let id = || {
        name.parse::<RunId>().map_err(|rule| {
            Error::new(Code::NotFound, format!("there is no run `{}`: {rule}", tamed(name)))
        })
    };
    if let Some(signal) = signal {
        return send_signal(tenant, id()?, signal, head, body).await;
    }
    let reply = match (name, part) {
        ("", "") if is_read => list(tenant, query).await,
        (_, "") if is_read => show(tenant, role, id()?, query).await,
        (_, "recording") if is_read => {
            query::NONE.parse(query)?;
            let bytes = tenant.dispatcher.durable().recording(id()?).await?;
            let mut charge = tenant.charge();
            charge.resize(bytes.weight())?;
            Ok(Content::charged(bytes.data().clone(), charge)
                .reply(StatusCode::OK, "application/octet-stream"))
        }
        ("", "") | (_, "recording") => return Err(HttpError::wrong_method("GET, HEAD")),
        (_, "") if head.method == Method::DELETE => {
            query::NONE.parse(query)?;
            Ok(small_json(
                StatusCode::OK,
                &view(tenant, role, tenant.dispatcher.cancel_run(id()?).await?).await,
            ))
        }
        (_, "") => return Err(HttpError::wrong_method("GET, HEAD, DELETE")),
        _ => Err(Error::new(
            Code::NotFound,
            format!("a run has no `{}`; use `recording` or `signals/NAME`", tamed(part)),
        )),
    };
    Ok(reply?)
}

async fn send_signal(
    tenant: &TenantState,
    id: RunId,
    name: &str,
    head: &Parts,
    body: &mut Body,
) -> Result<Reply, HttpError> {
    if head.method != Method::POST {
        return Err(HttpError::wrong_method("POST"));
    }
    query::NONE.parse(head.uri.query())?;
    let name =
        percent_decode_str(name).decode_utf8().map_err(|_| invalid("the name is not UTF-8"))?;
    let (key, mut charge) = (idempotency::key(&head.headers)?, tenant.charge());
    let payload = body.read(&tenant.options, &mut charge).await?;
    tenant.dispatcher.signal_run(id, &name, payload, key).await?;
    Ok(empty(StatusCode::NO_CONTENT))
}

/// A run as `role` may see it. A failure names the trace of its last attempt, while that is kept.
async fn view(tenant: &TenantState, role: Role, mut info: RunInfo) -> RunView {
    if let RunState::Failed(error) = info.state {
        let trace = tenant.dispatcher.durable().trace_of_failure(info.id).await;
        info.state = RunState::Failed(role.redact(error.with_trace(trace)));
    }
    RunView::from(&info)
}

async fn show(
    tenant: &TenantState,
    role: Role,
    id: RunId,
    query: Option<&str>,
) -> Result<Reply, Error> {
    let ([wait], dispatcher) = (Parameters { known: ["wait"] }.parse(query)?, &tenant.dispatcher);
    if let Some(text) = wait {
        let wait = text.parse().ok().map(|Span(wait)| wait).filter(|&wait| wait <= MAX_WAIT);
        let wait = wait.ok_or_else(|| {
            invalid(format!("`wait` is a duration of up to 60s, not `{}`", tamed(&text)))
        })?;
        let _ = tokio::time::timeout(wait, dispatcher.wait_for_run(id)).await;
    }
    let (info, mut charge) = (dispatcher.run(id).await?, tenant.charge());
    if info.state != RunState::Succeeded {
        return json(StatusCode::OK, &view(tenant, role, info).await, charge);
    }
    let outputs = dispatcher.run_outputs(id).await?;
    charge.resize(outputs.iter().map(|(_, set)| set.weight()).sum())?;
    let size =
        outputs.iter().flat_map(|(_, set)| set).map(|item| item.size() + Item::OVERHEAD).sum();
    let encode = move || {
        json(
            StatusCode::OK,
            &SucceededRun { run: RunView::from(&info), outputs: SetsOut(&outputs) },
            charge,
        )
    };
    tenant.cpu_pool.run_sized(size, encode).await
}

async fn list(tenant: &TenantState, query: Option<&str>) -> Result<Reply, Error> {
    let [before, limit, unfinished, name] =
        Parameters { known: ["before", "limit", "unfinished", "name"] }.parse(query)?;
    let before = before
        .map(|id| id.parse())
        .transpose()
        .map_err(|rule| invalid(format!("`before`: {rule}")))?;
    let (limit, unfinished) =
        (page_size(limit.as_deref())?, flag("unfinished", unfinished.as_deref())?);
    let filter = (name.map(String::from), unfinished);
    let (infos, next) = tenant.dispatcher.durable().list_runs(before, filter, limit).await?;
    let page = RunPage {
        runs: infos.iter().map(RunView::from).collect(),
        next: next.map(|id| id.to_string()),
    };
    json(StatusCode::OK, &page, tenant.charge())
}

//! Durable runs: an invocation with `Prefer: respond-async`, and the routes under `/v1/runs`.

use std::time::Duration;

use dandelion_data::units::Span;
use dandelion_data::{Item, Set};
use dandelion_dispatcher::{Code, Error, RunId, RunInfo, RunState, Target};
use http::header::LOCATION;
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use serde::Serialize;

use crate::idempotency;
use crate::query::{self, Parameters, flag, page_size};
use crate::reply::{Content, Refusal, Reply, json, receipt};
use crate::tenant::{Role, Tenancy};
use crate::wire::{RunPage, RunView, SetsOut};
use crate::wording::{invalid, tamed};

const MAX_WAIT: Duration = Duration::from_secs(60);

#[derive(Serialize)]
struct Succeeded<'a> {
    #[serde(flatten)]
    run: RunView,
    outputs: SetsOut<'a>,
}

/// Whether a request asks for a durable run (RFC 7240).
pub(crate) fn is_asked_for(headers: &HeaderMap) -> bool {
    let values = headers.get_all(const { http::HeaderName::from_static("prefer") });
    let mut preferences =
        values.iter().flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
    preferences.any(|preference| crate::invoke::has_essence(preference, "respond-async"))
}

pub(crate) async fn start<N: AsRef<str>>(
    tenant: &Tenancy,
    role: Role,
    target: &Target,
    inputs: impl IntoIterator<Item = (N, Set)>,
    headers: &HeaderMap,
) -> Result<Reply, Error> {
    let id = target.start(inputs, idempotency::key(headers)?).await?;
    let mut reply =
        receipt(StatusCode::ACCEPTED, &view(tenant, role, tenant.dispatcher.run(id).await?));
    reply
        .headers_mut()
        .extend(HeaderValue::try_from(format!("/v1/runs/{id}")).map(|it| (LOCATION, it)));
    reply.headers_mut().insert("preference-applied", HeaderValue::from_static("respond-async"));
    Ok(reply)
}

/// The reply for `path`, which is what follows `/v1/runs/`.
pub(crate) async fn answer(
    tenant: &Tenancy,
    role: Role,
    path: &str,
    head: &Parts,
) -> Result<Reply, Refusal> {
    let ((name, part), query) = (path.split_once('/').unwrap_or((path, "")), head.uri.query());
    let is_read = matches!(head.method, Method::GET | Method::HEAD);
    // To know an id is to have started the run, or to have been told of it.
    if name.is_empty() || !part.is_empty() {
        role.check_deploy()?;
    }
    let id = || {
        name.parse::<RunId>().map_err(|rule| {
            Error::new(Code::NotFound, format!("there is no run `{}`: {rule}", tamed(name)))
        })
    };
    let reply = match (name, part) {
        ("", "") if is_read => list(tenant, query).await,
        (_, "") if is_read => show(tenant, role, id()?, query).await,
        (_, "recording") if is_read => {
            query::NONE.parse(query)?;
            let bytes = tenant.dispatcher.recording(id()?).await?;
            let mut share = tenant.share();
            share.resize(bytes.weight())?;
            Ok(Content::paid(bytes.data().clone(), share)
                .reply(StatusCode::OK, "application/octet-stream"))
        }
        ("", "") | (_, "recording") => return Err(Refusal::wrong_method("GET, HEAD")),
        (_, "") if head.method == Method::DELETE => {
            query::NONE.parse(query)?;
            Ok(receipt(
                StatusCode::OK,
                &view(tenant, role, tenant.dispatcher.cancel_run(id()?).await?),
            ))
        }
        (_, "") => return Err(Refusal::wrong_method("GET, HEAD, DELETE")),
        _ => Err(Error::new(
            Code::NotFound,
            format!("a run has no `{}`; use `recording`", tamed(part)),
        )),
    };
    Ok(reply?)
}

/// A run as `role` may see it. A failure names the trace of its last attempt, while this worker has that.
fn view(tenant: &Tenancy, role: Role, mut info: RunInfo) -> RunView {
    if let RunState::Failed(error) = info.state {
        info.state =
            RunState::Failed(role.redact(error.with_trace(tenant.dispatcher.trace_of(info.id))));
    }
    RunView::from(&info)
}

async fn show(
    tenant: &Tenancy,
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
    let (info, mut share) = (dispatcher.run(id).await?, tenant.share());
    if info.state != RunState::Succeeded {
        return json(StatusCode::OK, &view(tenant, role, info), share);
    }
    let outputs = dispatcher.run_outputs(id).await?;
    share.resize(outputs.iter().map(|(_, set)| set.weight()).sum())?;
    let size =
        outputs.iter().flat_map(|(_, set)| set).map(|item| item.size() + Item::OVERHEAD).sum();
    let encode = move || {
        json(
            StatusCode::OK,
            &Succeeded { run: RunView::from(&info), outputs: SetsOut(&outputs) },
            share,
        )
    };
    tenant.codings.run_sized(size, encode).await
}

async fn list(tenant: &Tenancy, query: Option<&str>) -> Result<Reply, Error> {
    let [before, limit, unfinished] =
        Parameters { known: ["before", "limit", "unfinished"] }.parse(query)?;
    let before = before
        .map(|id| id.parse())
        .transpose()
        .map_err(|rule| invalid(format!("`before`: {rule}")))?;
    let (limit, unfinished) =
        (page_size(limit.as_deref())?, flag("unfinished", unfinished.as_deref())?);
    let infos: Vec<RunInfo> = tenant.dispatcher.list_runs(before, unfinished, limit + 1).await?;
    let next = (infos.len() > limit).then(|| infos[limit - 1].id.to_string());
    json(
        StatusCode::OK,
        &RunPage { runs: infos.iter().take(limit).map(RunView::from).collect(), next },
        tenant.share(),
    )
}

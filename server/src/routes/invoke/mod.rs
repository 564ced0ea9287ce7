//! `POST /v1/invoke/{name}`: reads the inputs (`input`), runs the target in the dispatcher, and
//! encodes the outputs (`output`).
//!
//! With a small raw body and a raw reply, this path allocates only the input's set. Everything
//! else is boxed, so that it does not make that path's future any larger.

mod input;
mod multipart;
mod objects;
mod output;

use std::time::Duration;

use dandelion_data::Set;
use dandelion_data::units::Span;
use dandelion_data::wording::tamed;
use dandelion_dispatcher::{Code, Error, Outcome, Target};
use dandelion_service::{DispatcherExt, TargetExt};
use http::request::Parts;

use crate::error::invalid;
use crate::reply::{HttpError, Reply, recycled_headers};
use crate::request::body::Body;
use crate::request::headers::{prefers_async, traced};
use crate::request::idempotency;
use crate::request::query::{Parameters, flag};
use crate::role::Role;
use crate::routes::runs;
use crate::tenant::TenantState;
use input::Input;
use output::Output;

const PARAMETERS: Parameters<5> =
    Parameters { known: ["output", "join", "timing", "cold", "deadline"] };

pub(crate) async fn handle(
    tenant: &TenantState,
    role: Role,
    target: Target,
    head: &mut Parts,
    body: &mut Body,
) -> Result<Reply, HttpError> {
    // With `Prefer: respond-async`, the reply is the id of a durable run, and not its outputs.
    if prefers_async(&head.headers) {
        return Box::pin(start_durable_run(tenant, role, target, head, body)).await;
    }
    let key = idempotency::key(&head.headers)?;
    let (target, output, deadline) = {
        let [output, join, timing, cold, deadline] = PARAMETERS.parse(head.uri.query())?;
        let output = Output::choose(&target, &head.headers, output.as_deref(), join.as_deref())?;
        let (timing, cold) = (flag("timing", timing.as_deref())?, flag("cold", cold.as_deref())?);
        if key.is_some() && (timing || cold) {
            return Err(idempotency::unsupported("that has neither `timing` nor `cold`").into());
        }
        let deadline = deadline.as_deref().map(duration).transpose()?;
        (traced(target, &head.headers).timed(timing).cold(cold), output, deadline)
    };

    let input = Input::choose(&target, head)?;
    let (inputs, mut charge) = input.read(tenant, &target, body).await?;
    // A plain run charges its inputs to the budget itself, before it first waits. A durable run
    // does not, so they stay on this charge until they are on disk.
    if key.is_none() {
        charge.resize(0)?;
    }
    // If the client goes away, this future is dropped, which stops a plain run.
    let outcome = match (key, deadline) {
        (None, None) => target.invoke(inputs).await?,
        (None, Some(deadline)) => Box::pin(invoke_within(target.clone(), inputs, deadline)).await?,
        (Some(key), _) => {
            Box::pin(idempotency::invoke(&target, inputs, key, deadline, &mut charge)).await?
        }
    };

    let mut headers = recycled_headers(head);
    output.add_headers(&target, &outcome, &mut headers);
    // If the run has had effects, a failure to encode must not become a 503, which invites a retry.
    let has_effects = outcome.has_effects();
    let blame = |error: Error| {
        let error = error.after_effects(has_effects);
        let trace =
            tenant.dispatcher.executor().tracer.record_failure(target.name(), error.clone());
        // A mistake in the request is shown in full, which the failure of a run is not.
        if error.code() == Code::InvalidRequest { error } else { error.with_trace(Some(trace)) }
    };
    let mut reply = Reply::new(output.encode(tenant, outcome, charge).await.map_err(blame)?);
    *reply.headers_mut() = headers;
    Ok(reply)
}

async fn start_durable_run(
    tenant: &TenantState,
    role: Role,
    target: Target,
    head: &Parts,
    body: &mut Body,
) -> Result<Reply, HttpError> {
    if PARAMETERS.parse(head.uri.query())?.iter().any(Option::is_some) {
        return Err(invalid(
            "with `Prefer: respond-async` there are no parameters; leave the query off",
        )
        .into());
    }
    let (inputs, _charge) = Input::choose(&target, head)?.read(tenant, &target, body).await?;
    Ok(runs::start(tenant, role, &target, inputs, &head.headers).await?)
}

fn duration(text: &str) -> Result<Duration, Error> {
    let deadline = text.parse().ok().map(|Span(deadline)| deadline).filter(|it| !it.is_zero());
    deadline.ok_or_else(|| {
        invalid(format!("`deadline` is a duration above zero, like `500ms`, not `{}`", tamed(text)))
    })
}

/// Invokes `target` with a deadline. The time-out drops the run's future, which stops the run.
async fn invoke_within<N: AsRef<str>>(
    target: Target,
    inputs: impl IntoIterator<Item = (N, Set)>,
    deadline: Duration,
) -> Result<Outcome, Error> {
    let mut target = target.deadline(deadline);
    let trace = target.stop_after(deadline);
    tokio::time::timeout(deadline, target.invoke(inputs)).await.unwrap_or_else(|_| {
        let detail = format!(
            "`{}` was stopped at its deadline of {}; allow it more with `deadline`",
            target.name(),
            Span(deadline)
        );
        Err(Error::new(Code::Timeout, detail).with_trace(Some(trace)))
    })
}

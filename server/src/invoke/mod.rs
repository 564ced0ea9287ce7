//! `POST /v1/invoke/{name}`.
//!
//! With a small raw body and a raw reply, this path allocates only the input's set. Everything
//! else is boxed, so that it does not make that path's future any larger.

mod input;
mod multipart;
mod output;
mod parameters;

use std::time::Duration;

use dandelion_data::Set;
use dandelion_data::units::Span;
use dandelion_dispatcher::trace::{Parent, Tracing};
use dandelion_dispatcher::{Code, Error, Outcome, Target};
use http::request::Parts;
use http::{HeaderMap, HeaderName};

use crate::body::Body;
use crate::query::{Parameters, flag};
use crate::reply::{Refusal, Reply, recycled_headers};
use crate::tenant::{Role, Tenancy};
use crate::wording::{invalid, tamed};
use crate::{idempotency, runs};
use input::Input;
use output::Output;
pub(crate) use parameters::{essence, has_essence, parameter};

const PARAMETERS: Parameters<5> =
    Parameters { known: ["output", "join", "timing", "cold", "deadline"] };

pub(crate) async fn invoke(
    tenant: &Tenancy,
    role: Role,
    target: Target,
    head: &mut Parts,
    body: &mut Body,
) -> Result<Reply, Refusal> {
    if runs::is_asked_for(&head.headers) {
        return Box::pin(start(tenant, role, target, head, body)).await;
    }
    let key = idempotency::key(&head.headers)?;
    let (target, output, deadline) = {
        let [output, join, timing, cold, deadline] = PARAMETERS.parse(head.uri.query())?;
        let output = Output::choose(&target, &head.headers, output.as_deref(), join.as_deref())?;
        let (timing, cold) = (flag("timing", timing.as_deref())?, flag("cold", cold.as_deref())?);
        if key.is_some() && (timing || cold) {
            return Err(idempotency::refusal("that has neither `timing` nor `cold`").into());
        }
        let deadline = deadline.as_deref().map(duration).transpose()?;
        (traced(target, &head.headers).timed(timing).cold(cold), output, deadline)
    };
    let input = Input::choose(&target, head)?;
    let (inputs, mut share) = input.read(tenant, &target, body).await?;
    // A plain run pays for its inputs itself, from before it first waits.
    if key.is_none() {
        share.resize(0)?;
    }
    let outcome = match (key, deadline) {
        (None, None) => target.invoke(inputs).await?,
        (None, Some(deadline)) => Box::pin(invoke_within(target.clone(), inputs, deadline)).await?,
        (Some(key), _) => {
            Box::pin(idempotency::invoke(&target, inputs, key, deadline, &mut share)).await?
        }
    };

    let mut headers = recycled_headers(head);
    output.describe(&target, &outcome, &mut headers);
    let blame = outcome.blame();
    let mut reply = Reply::new(output.encode(tenant, outcome, share).await.map_err(blame)?);
    *reply.headers_mut() = headers;
    Ok(reply)
}

async fn start(
    tenant: &Tenancy,
    role: Role,
    target: Target,
    head: &Parts,
    body: &mut Body,
) -> Result<Reply, Refusal> {
    if PARAMETERS.parse(head.uri.query())?.iter().any(Option::is_some) {
        return Err(invalid(
            "with `Prefer: respond-async` there are no parameters; leave the query off",
        )
        .into());
    }
    let (inputs, _share) = Input::choose(&target, head)?.read(tenant, &target, body).await?;
    Ok(runs::start(tenant, role, &target, inputs, &head.headers).await?)
}

/// Makes its runs a part of the trace that the request names, if that names one.
fn traced(target: Target, headers: &HeaderMap) -> Target {
    let header = headers.get(const { HeaderName::from_static("traceparent") });
    header
        .and_then(|it| Parent::parse(it.to_str().ok()?))
        .map(Tracing::within)
        .into_iter()
        .fold(target, Target::traced)
}

fn duration(text: &str) -> Result<Duration, Error> {
    let deadline = text.parse().ok().map(|Span(deadline)| deadline).filter(|it| !it.is_zero());
    deadline.ok_or_else(|| {
        invalid(format!("`deadline` is a duration above zero, like `500ms`, not `{}`", tamed(text)))
    })
}

/// Dropping a run stops it.
async fn invoke_within<N: AsRef<str>>(
    target: Target,
    inputs: impl IntoIterator<Item = (N, Set)>,
    deadline: Duration,
) -> Result<Outcome, Error> {
    let mut target = target.deadline(deadline);
    let trace = target.trace_id();
    tokio::time::timeout(deadline, target.invoke(inputs)).await.unwrap_or_else(|_| {
        let detail = format!(
            "`{}` was stopped at its deadline of {}; allow it more with `deadline`",
            target.name(),
            Span(deadline)
        );
        Err(Error::new(Code::Timeout, detail).with_trace(Some(trace)))
    })
}

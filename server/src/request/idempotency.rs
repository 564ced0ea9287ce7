//! The `Idempotency-Key` header. With it, a change to state is made only once, and an invocation
//! becomes a durable run. Every other request is idempotent already, but for a rollback that names no version.

use std::time::Duration;

use dandelion_data::Set;
use dandelion_data::units::Span;
use dandelion_dispatcher::{Code, Error, Outcome, Target};
use dandelion_service::TargetExt;
use http::HeaderMap;

use crate::charge::Charge;
use crate::error::invalid;
use crate::wire::headers::IDEMPOTENCY_KEY;

/// The key of a request, if it has one.
pub(crate) fn key(headers: &HeaderMap) -> Result<Option<&str>, Error> {
    let mut values = headers.get_all(IDEMPOTENCY_KEY).iter();
    let Some(value) = values.next() else { return Ok(None) };
    if values.next().is_some() {
        return Err(invalid("the request has several `Idempotency-Key` headers; send one"));
    }
    let key = str::from_utf8(value.as_bytes());
    let key = key.map_err(|_| invalid("`Idempotency-Key` is not UTF-8"))?;
    // The header's specification puts it in quotes, and most clients do not.
    Ok(Some(key.strip_prefix('"').and_then(|it| it.strip_suffix('"')).unwrap_or(key)))
}

/// Waits for the durable run that has this `key`, and starts it if there is none. `charge` covers
/// the inputs until they are on disk.
pub(crate) async fn invoke<N: AsRef<str>>(
    target: &Target,
    inputs: impl IntoIterator<Item = (N, Set)>,
    key: &str,
    deadline: Option<Duration>,
    charge: &mut Charge,
) -> Result<Outcome, Error> {
    let id = target.start(inputs, Some(key)).await?;
    charge.resize(0)?;
    let Some(deadline) = deadline else { return target.outcome_of(id).await };
    tokio::time::timeout(deadline, target.outcome_of(id)).await.unwrap_or_else(|_| {
        let detail = format!(
            "`{}` has not ended by its deadline of {}, and goes on as the run {id}; repeat the request \
             to wait longer, or cancel that run",
            target.name(),
            Span(deadline)
        );
        Err(Error::new(Code::Timeout, detail))
    })
}

/// The error for a key on a request that cannot be a durable run, for this `reason`.
pub(crate) fn unsupported(reason: &str) -> Error {
    invalid(format!(
        "`Idempotency-Key` makes an invocation a durable run, and {reason}; leave one of them off"
    ))
}

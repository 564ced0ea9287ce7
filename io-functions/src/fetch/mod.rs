//! `system_HTTPGet`, `system_HTTP` and `system_HTTPEach`, which take a set of requests and return
//! their bodies and heads.

mod parse;

use std::sync::Arc;

use dandelion_data::{Item, Set};
use futures_util::{StreamExt, TryStreamExt, stream};
use http::Method;

use crate::client::{Accept, Client, Meter, locate};
use crate::request::Request;
use crate::{IoCall, IoError, IoFunction, IoFuture};
pub use parse::split_request_line;

/// How many requests of one call are started at once. The timeouts of the others have not started
/// yet.
const MAX_CONCURRENT: usize = 1024;

pub(crate) enum Fetch {
    /// Only `GET`, and only success.
    Get(Arc<Client>),
    /// Any method, and any status.
    Any(Arc<Client>),
    /// Like `Any`, with the inputs and outputs of the reference implementation's `HTTP`.
    Reference(Arc<Client>),
}

impl IoFunction for Fetch {
    fn name(&self) -> &str {
        match self {
            Self::Get(_) => "system_HTTPGet",
            Self::Any(_) => "system_HTTP",
            Self::Reference(_) => "system_HTTPEach",
        }
    }

    fn inputs(&self) -> &[&str] {
        if matches!(self, Self::Reference(_)) { &["requests"] } else { &["request"] }
    }

    fn outputs(&self) -> &[&str] {
        if matches!(self, Self::Reference(_)) { &["headers", "bodies"] } else { &["body", "head"] }
    }

    fn secrets(&self) -> &[crate::Secret] {
        let (Self::Get(client) | Self::Any(client) | Self::Reference(client)) = self;
        client.secrets()
    }

    fn call(&self, call: IoCall) -> IoFuture<'_> {
        Box::pin(self.fetch_all(call))
    }
}

impl Fetch {
    async fn fetch_all(&self, call: IoCall) -> Result<Vec<Set>, IoError> {
        let (client, accept) = match self {
            Self::Get(client) => (client, Accept::Success),
            Self::Any(client) | Self::Reference(client) => (client, Accept::AnyStatus),
        };
        let items = &call.inputs.into_iter().next().unwrap_or_default();

        // All requests are validated before any is sent, so that a mistake causes no partial
        // effects.
        let mut requests = Vec::with_capacity(items.len());
        for (position, item) in items.iter().enumerate() {
            let request = self.read(item).and_then(|mut request| {
                if let Some(key) = &call.idempotency_key {
                    request.add_unless_set("idempotency-key", &format!("{key}-{position}"));
                }
                // The state belongs to our `traceparent`, and not to one of the request's own.
                if call
                    .traceparent
                    .as_ref()
                    .is_some_and(|it| request.add_unless_set("traceparent", it))
                {
                    call.tracestate
                        .iter()
                        .for_each(|it| _ = request.add_unless_set("tracestate", it));
                }
                request.stand_ins.clone_from(&call.stand_ins);
                client.validate(request)
            });
            requests.push(request.map_err(|error| locate(error, position, items))?);
        }

        // Responses are collected out of order, so that a slow request delays neither the others
        // nor a failure.
        let meter = &Meter::new(call.buffers);
        let mut responses: Vec<_> = stream::iter(requests.into_iter().enumerate())
            .map(|(position, request)| async move {
                match client.fetch(request, accept, meter).await {
                    Ok(response) => Ok((position, response)),
                    Err(error) => Err(locate(error, position, items)),
                }
            })
            .buffer_unordered(MAX_CONCURRENT)
            .try_collect()
            .await?;
        responses.sort_unstable_by_key(|&(position, _)| position);

        let mut pairs: Vec<_> =
            responses.into_iter().map(|(_, response)| response).zip(items).collect();
        let is_reference = matches!(self, Self::Reference(_));
        if is_reference {
            pairs.sort_by_key(|(_, item)| item.key());
        }
        let (bodies, heads): (Vec<_>, Vec<_>) = (pairs.into_iter())
            .map(|(response, item)| {
                let head = if is_reference { response.compact_head() } else { response.head };
                (response.body.inheriting(item), Item::new(head).inheriting(item))
            })
            .unzip();
        let (bodies, heads) = (bodies.into(), heads.into());
        Ok(if is_reference { vec![heads, bodies] } else { vec![bodies, heads] })
    }

    fn read(&self, item: &Item) -> Result<Request, IoError> {
        let request = parse::parse(item.data())?;
        if matches!(self, Self::Get(_)) && (request.method() != Method::GET || request.has_body()) {
            return Err(IoError::Invalid(
                "system_HTTPGet takes a URL or a GET request with no body; \
                 use system_HTTP for any other"
                    .into(),
            ));
        }
        Ok(request)
    }
}

//! `system_S3Get`, `system_S3Put`, `system_S3List` and `system_S3Delete`, on the buckets that the
//! operator has configured.

mod client;
mod get;
mod list;
mod put;
mod request;
mod sign;
mod xml;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use dandelion_data::wording::tamed;
use dandelion_data::{Item, Set};
use futures_util::{StreamExt, TryStreamExt, stream};
use http::Method;
use http::header::ETAG;
use http::response::Parts;

use crate::client::{Failure, Meter, Pool, locate};
use crate::{HttpOptions, IoCall, IoError, IoFunction, IoFuture};
use client::{BucketClient, Call, MAX_AT_ONCE};
use request::Request;

#[derive(Clone, Copy, PartialEq)]
enum Verb {
    Get,
    Put,
    List,
    Delete,
}

struct S3 {
    verb: Verb,
    clients: Arc<[BucketClient]>,
}

pub(crate) fn functions(options: &HttpOptions) -> [Arc<dyn IoFunction>; 4] {
    // The allow-list does not apply: the operator chose the endpoints, and a `BucketClient`
    // connects to nothing else.
    let allow = ["*", "0.0.0.0/0", "::/0"].iter().flat_map(|all| all.parse()).collect();
    let options = &Arc::new(HttpOptions { allow, ..options.clone() });
    let pool = LazyLock::new(|| Arc::new(Pool::new(options)));
    let clients = options
        .buckets
        .iter()
        .map(|bucket| BucketClient::new(bucket, pool.clone(), options.clone()));
    let clients: Arc<[_]> = clients.collect();
    [Verb::Get, Verb::Put, Verb::List, Verb::Delete]
        .map(|verb| Arc::new(S3 { verb, clients: clients.clone() }) as _)
}

impl IoFunction for S3 {
    fn name(&self) -> &str {
        match self.verb {
            Verb::Get => "system_S3Get",
            Verb::Put => "system_S3Put",
            Verb::List => "system_S3List",
            Verb::Delete => "system_S3Delete",
        }
    }

    fn inputs(&self) -> &[&str] {
        if self.verb == Verb::Put { &["request", "body"] } else { &["request"] }
    }

    fn outputs(&self) -> &[&str] {
        match self.verb {
            Verb::Get => &["body", "etag"],
            Verb::Put => &["address", "etag"],
            Verb::List => &["addresses", "details", "next"],
            Verb::Delete => &["address"],
        }
    }

    fn call(&self, call: IoCall) -> IoFuture<'_> {
        Box::pin(self.run_all(call))
    }
}

impl S3 {
    async fn run_all(&self, call: IoCall) -> Result<Vec<Set>, IoError> {
        let mut inputs = call.inputs.into_iter();
        let requests = &inputs.next().unwrap_or_default();
        let bodies = inputs.next().filter(|_| self.verb == Verb::Put);
        // The items whose names and keys the results inherit.
        let origins = bodies.as_ref().unwrap_or(requests);
        if ![1, origins.len()].contains(&requests.len()) {
            return Err(IoError::Invalid(format!(
                "there are {} addresses for {} bodies; give one for each, or one that ends in `/`",
                requests.len(),
                origins.len()
            )));
        }

        // All requests are validated before any is sent, so that a mistake causes no partial
        // effects.
        let (meter, mut jobs) = (&Meter::new(call.buffers), Vec::new());
        for (position, (text, origin)) in requests.iter().cycle().zip(origins).enumerate() {
            let locate = move |error| locate(error, position, origins);
            let (client, request) =
                self.validate(text, origin, requests.len() < origins.len()).map_err(locate)?;
            jobs.push((client, request));
        }
        if self.verb == Verb::Put {
            check_distinct(jobs.iter().map(|(_, request)| request), origins)?;
        }
        let mut results = stream::iter(0..jobs.len())
            .map(|position| {
                let (client, request) = &jobs[position];
                async move {
                    let result = self.run(client, request, &origins[position], meter).await;
                    let failure_of =
                        |failure: Failure| failure.into_error(format_args!("`{request}`"));
                    result.map_err(|failure| locate(failure_of(failure), position, origins))
                }
            })
            .buffered(MAX_AT_ONCE);
        let mut outputs = vec![Vec::new(); self.outputs().len()];
        while let Some(result) = results.try_next().await? {
            outputs.iter_mut().zip(result).for_each(|(output, items)| output.extend(items));
        }
        Ok(outputs.into_iter().map(Set::from).collect())
    }

    /// Parses and validates one request. `is_shared` is set if `text` is the only request for
    /// several bodies.
    fn validate(
        &self,
        text: &Item,
        origin: &Item,
        is_shared: bool,
    ) -> Result<(&BucketClient, Request), IoError> {
        let lines: &[&str] = match self.verb {
            Verb::Get => &["Range", "If-Match"],
            Verb::List => &["Limit", "After"],
            Verb::Put | Verb::Delete => &[],
        };
        let mut request = Request::parse(text, lines).map_err(IoError::Invalid)?;
        let client = self.client(&request.bucket)?;
        if matches!(self.verb, Verb::Put | Verb::Delete) && client.bucket.is_read_only {
            let why = "the bucket is configured as `read_only`";
            return Err(IoError::NotAllowed(format!("`{request}`: {why}")));
        }
        if self.verb == Verb::Put {
            let is_folder = request.key.is_empty() || request.key.ends_with('/');
            let mistake = match is_folder {
                true if origin.name().is_empty() => {
                    Some("is a folder, and the body has no name; add one to the address")
                }
                false if is_shared => Some(
                    "is one address for several bodies; end it in `/` to put each under its name",
                ),
                _ => None,
            };
            if let Some(mistake) = mistake {
                return Err(IoError::Invalid(format!("`{request}` {mistake}")));
            }
            let name = if is_folder { origin.name() } else { "" };
            request.complete(name).map_err(IoError::Invalid)?;
        } else if self.verb != Verb::List {
            request.complete("").map_err(IoError::Invalid)?;
        }
        Ok((client, request))
    }

    fn client(&self, name: &str) -> Result<&BucketClient, IoError> {
        self.clients.iter().find(|client| client.bucket.name == name).ok_or_else(|| {
            let name = tamed(name);
            IoError::NotAllowed(format!(
                "the bucket `{name}` is not configured; add it to the tenant's `buckets` or, for the \
                 default tenant, add `--s3-bucket {name}`"
            ))
        })
    }

    /// Runs one request, and returns the items that it adds to each output.
    async fn run(
        &self,
        client: &BucketClient,
        request: &Request,
        origin: &Item,
        meter: &Meter,
    ) -> Result<Vec<Vec<Item>>, Failure> {
        let _permit = client.permits.acquire().await;
        let named = |item: Item| vec![item.inheriting(origin)];
        Ok(match self.verb {
            Verb::Get => get::get(client, request, meter).await?.map(named).into(),
            Verb::Put => put::put(client, request, origin).await?.map(named).into(),
            Verb::List => list::list(client, request, meter).await?.into(),
            Verb::Delete => {
                let (key, tolerated) = (&*request.key, Some("NoSuchKey"));
                client
                    .request(Call { method: Method::DELETE, key, tolerated, ..Call::default() })
                    .await?;
                vec![named(Item::new(request.address()))]
            }
        })
    }
}

/// Rejects two different bodies for one key, since either of the concurrent puts could be lost.
fn check_distinct<'a>(
    requests: impl Iterator<Item = &'a Request>,
    bodies: &Set,
) -> Result<(), IoError> {
    let mut seen = HashMap::new();
    for (request, body) in requests.zip(bodies) {
        if seen
            .insert((&request.bucket, &request.key), body.data())
            .is_some_and(|it| it != body.data())
        {
            return Err(IoError::Invalid(format!(
                "`{request}` is the address of two different bodies; give each a name or an address of \
                 its own"
            )));
        }
    }
    Ok(())
}

/// The response's etag without quotes, or an empty string if it has none.
fn etag(head: &Parts) -> String {
    let etag = head.headers.get(ETAG).map(|etag| String::from_utf8_lossy(etag.as_bytes()));
    bare_etag(&etag.unwrap_or_default()).into()
}

/// Strips an etag's quotes, which servers use inconsistently.
fn bare_etag(etag: &str) -> &str {
    etag.trim_matches('"')
}

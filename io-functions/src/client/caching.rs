//! Sends one request, or one hop of its redirects, through the cache.

use http::header::SET_COOKIE;

use super::{Accept, Client, Failure, Meter, Outcome, Progress, Response, location};
use crate::cache::{Entry, Freshness, Key};
use crate::request::Request;

impl Client {
    pub(super) async fn send_cached(
        &self,
        request: &Request,
        progress: &Progress<'_>,
        accept: Accept,
        meter: &Meter,
    ) -> Result<Outcome, Failure> {
        let redactor = &progress.redactor;
        let send = || self.send_with_retries(request, progress, accept, meter);
        let Some(cache) = &self.cache else { return send().await };
        if !request.method().is_safe() {
            // An unsafe method invalidates the URL (RFC 9111, 4.4). That is also done beforehand,
            // in case no response arrives.
            cache.invalidate(request);
            let outcome = send().await;
            cache.invalidate(request);
            return outcome;
        }
        let Some(key) = Key::of(request, redactor.names()).filter(|_| accept == Accept::Success)
        else {
            return send().await;
        };
        let reuse = |entry: &Entry| -> Result<Outcome, Failure> {
            let head = entry.head();
            let cached = || Response::cached(&head, entry.body.clone(), redactor, meter);
            Ok(Outcome { response: location(&head).is_none().then(cached).transpose()?, head })
        };
        let outcome = match cache.find(&key).map(|entry| (entry.freshness(request), entry)) {
            Some((Freshness::Fresh, entry)) => return reuse(&entry),
            Some((Freshness::Stale(conditions), entry)) if !conditions.is_empty() => {
                let conditional = request.with_headers(conditions);
                let outcome = self
                    .send_with_retries(&conditional, progress, Accept::Unchanged, meter)
                    .await?;
                if outcome.head.status != http::StatusCode::NOT_MODIFIED {
                    outcome
                } else if let Some(entry) = entry.refreshed(request, &outcome.head) {
                    let outcome = reuse(&entry);
                    cache.insert(key, entry, true).await;
                    return outcome;
                } else {
                    send().await?
                }
            }
            _ => send().await?,
        };
        // The next hop may need this redirect's cookies, and cookies are never cached.
        if outcome.response.is_none() && outcome.head.headers.contains_key(SET_COOKIE) {
            return Ok(outcome);
        }
        let body = outcome.response.as_ref().map(|response| response.body.clone());
        cache
            .insert(key, Entry::new(request, &outcome.head, body.unwrap_or_default()), false)
            .await;
        Ok(outcome)
    }
}

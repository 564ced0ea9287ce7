//! An HTTP client for requests that untrusted code wrote, to servers that may misbehave.
//!
//! It does not know the syntax in which functions write requests. Pooled connections were checked
//! against this client's allow-list, so a different list needs a different client.

mod body;
mod caching;
mod connect;
mod cookies;
mod failure;
mod meter;
mod per_key;
mod pool;
mod redirect;
mod resolve;
mod response;
mod slots;
mod status;
mod tls;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

pub use status::retry_after;

use dandelion_data::units::{Size, Span};
use dandelion_data::wording::tamed;
use http::StatusCode;
use http::response::Parts;
use tokio::time::{sleep, timeout};

use crate::allow::check_host;
use crate::cache::Cache;
use crate::coding::Decoder;
use crate::request::{MAX_REDIRECTS, Request};
use crate::secrets::{Redactor, substitute};
use crate::{HttpOptions, IoError};
pub(crate) use body::{Collector, next_piece};
pub(crate) use failure::{Failure, Retry, locate, root_cause};
pub(crate) use meter::{Charge, Meter};
pub(crate) use pool::Pool;
use redirect::{History, location, strip_reserved_headers};
use response::{Response, check_head};
use slots::Slots;
pub(crate) use status::refusal;

const MAX_ATTEMPTS: u32 = 3;
/// The longest wait before the second attempt. It doubles for each one after.
pub(crate) const BACK_OFF: Duration = Duration::from_millis(100);

/// Which responses are results rather than failures.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Accept {
    Success,
    /// Success, or a 304 in reply to the cache's revalidation.
    Unchanged,
    AnyStatus,
}

pub(crate) struct Client {
    options: Arc<HttpOptions>,
    slots: Slots,
    pool: Pool,
    cache: Option<Cache>,
    decoder: Decoder,
}

struct Outcome {
    head: Parts,
    /// `None` for a redirect that is to be followed, and for a 304 that the cache asked for.
    response: Option<Response>,
}

/// How far a request has come, for the message when it fails.
struct Progress<'a> {
    request: Request,
    redactor: Redactor<'a>,
    redirects: History,
    queued: AtomicBool,
}

impl Client {
    pub(crate) fn new(options: HttpOptions) -> Self {
        let options = Arc::new(options);
        let cache = (options.cache > 0).then(|| Cache::new(options.cache));
        let (slots, pool) = (Slots::new(options.max_in_flight), Pool::new(&options));
        Self { cache, slots, pool, decoder: Decoder::default(), options }
    }

    pub(crate) fn secrets(&self) -> &[crate::Secret] {
        &self.options.secrets
    }

    /// Rejects a request that [`Self::fetch`] would reject before using the network.
    pub(crate) fn validate(&self, request: Request) -> Result<Request, IoError> {
        self.check(&request).map_err(|failure| failure.into_error(&request))?;
        // Secrets are substituted again when the request is sent, so that queued requests stay
        // small.
        substitute(&self.options.secrets, &request)?;
        Ok(request)
    }

    /// Sends a request, with retries and redirects. The response stays charged to `meter`.
    pub(crate) async fn fetch(
        &self,
        request: Request,
        accept: Accept,
        meter: &Meter,
    ) -> Result<Response, IoError> {
        let request = substitute(&self.options.secrets, &request)?.unwrap_or(request);
        let (redactor, redirects, queued) = Default::default();
        let mut progress = Progress { request, redactor, redirects, queued };
        let limit = self.options.timeout;
        let failure = match timeout(limit, self.follow(&mut progress, accept, meter)).await {
            Ok(Ok(response)) => return Ok(response),
            Ok(Err(failure)) => failure,
            Err(_) if progress.queued.load(Relaxed) => Failure::timed_out(format!(
                "still queued behind other requests after {} (--http-timeout)",
                Span(limit)
            )),
            Err(_) => Failure::timed_out(format!(
                "no complete response within {} (--http-timeout)",
                Span(limit)
            )),
        };
        let via = if progress.redirects.count > 0 { " (after a redirect)" } else { "" };
        // Redact before truncating, or the cut could leave the start of a secret.
        let request = tamed(&progress.redactor.redact_text(progress.request.line()));
        Err(failure.redacted(&progress.redactor).into_error(format_args!("{request}{via}")))
    }

    fn check(&self, request: &Request) -> Result<(), Failure> {
        let (host, port) = request.destination();
        check_host(&self.options.allow, host, *port)?;
        if request.body_len() > self.options.max_request {
            let limit = Size::of(self.options.max_request);
            return Err(Failure::too_large(format!("the body of the request is over {limit}")));
        }
        Ok(())
    }

    async fn follow<'a>(
        &'a self,
        progress: &mut Progress<'a>,
        accept: Accept,
        meter: &Meter,
    ) -> Result<Response, Failure> {
        loop {
            progress.redactor.add_secrets_for(&self.options.secrets, &progress.request);
            self.check(&progress.request)?;
            let Progress { request, redactor, redirects, .. } = &*progress;
            let with_cookies = redirects.cookies.add_to(request, redactor)?;
            let sent = with_cookies.as_ref().unwrap_or(request);
            let Outcome { head, response } =
                self.send_cached(sent, progress, accept, meter).await?;
            if let Some(mut response) = response {
                let (lines, mut charge) =
                    (redactor.redact(redirects.lines(request)), meter.charge());
                charge.add(lines.len())?;
                charge.keep();
                response.head.extend(lines);
                return Ok(response);
            }
            let location = location(&head).ok_or_else(|| Failure::failed("it has no answer"))?;
            if redirects.count == MAX_REDIRECTS {
                return Err(Failure::permanent(format!("more than {MAX_REDIRECTS} redirects")));
            }
            let next = (request.redirected(head.status, location))
                .map_err(|why| Failure::permanent(format!("cannot follow its redirect: {why}")))?;
            progress.redirects.add(&progress.request, &head);
            progress.request = next;
            let Progress { request, redactor, .. } = &*progress;
            let url = request.url().as_str();
            redactor.check_forwarding(url.as_bytes(), request).map_err(Failure::not_allowed)?;
        }
    }

    /// Retries a request until it has a response, or another attempt would be unsafe or pointless.
    async fn send_with_retries(
        &self,
        request: &Request,
        Progress { redactor, queued, .. }: &Progress<'_>,
        accept: Accept,
        meter: &Meter,
    ) -> Result<Outcome, Failure> {
        queued.store(true, Relaxed);
        let _slot = self.slots.take(request.destination()).await;
        queued.store(false, Relaxed);
        let mut attempts = 0;
        loop {
            // Where one idle connection was dead the others may be too, so retries avoid them.
            let failure = match self.attempt(request, redactor, attempts == 0, accept, meter).await
            {
                Ok(outcome) => return Ok(outcome),
                Err(failure) => failure,
            };
            attempts += 1;
            match failure.retry {
                Retry::Never => return Err(failure),
                Retry::Dropped | Retry::Later if !request.method().is_idempotent() => {
                    return Err(failure.with_note("not sent again, as it may have taken effect"));
                }
                _ if attempts == MAX_ATTEMPTS => {
                    return Err(failure.with_note(&format!("tried {attempts} times")));
                }
                Retry::Dropped if attempts == 1 => {}
                Retry::Dropped | Retry::Later | Retry::Unsent => {
                    let jitter = 0.5 + fastrand::f64() / 2.0;
                    sleep((BACK_OFF * (1 << (attempts - 1))).mul_f64(jitter)).await;
                }
            }
        }
    }

    async fn attempt(
        &self,
        request: &Request,
        redactor: &Redactor<'_>,
        reuse: bool,
        accept: Accept,
        meter: &Meter,
    ) -> Result<Outcome, Failure> {
        let (response, _shard) = self.pool.send(|| request.message(), reuse).await?;
        let (mut head, body) = response.into_parts();
        check_head(&head)?;
        strip_reserved_headers(&mut head.headers);
        let (status, is_redirect) = (head.status, location(&head).is_some());
        if (is_redirect && request.follows_redirects())
            || (accept, status) == (Accept::Unchanged, StatusCode::NOT_MODIFIED)
        {
            return Ok(Outcome { head, response: None });
        }
        if accept != Accept::AnyStatus && !status.is_success() && !is_redirect {
            let reason = status.canonical_reason().unwrap_or_default();
            let text = format!("the server answered {} {reason}", status.as_u16());
            let failure = refusal(&head, text.trim_end());
            // A `Retry-After` asks for a longer wait than this client's short backoff.
            let is_brief = matches!(status.as_u16(), 502..=504) && failure.wait().is_none();
            return Err(if is_brief { failure.retry(Retry::Later) } else { failure });
        }
        let response = self.read(request, (&mut head, body), redactor, accept, meter).await?;
        Ok(Outcome { head, response: Some(response) })
    }
}

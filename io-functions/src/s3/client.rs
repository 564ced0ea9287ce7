//! The client for one bucket: URLs, signatures, retries and errors.
//!
//! A server's error text may quote credentials, so only its error code is put in a message.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use dandelion_data::Bytes;
use dandelion_data::units::{Size, Span};
use http::header::{ACCEPT_ENCODING, CONTENT_LENGTH, USER_AGENT};
use http::response::Parts;
use http::{HeaderName, HeaderValue, Method, Request};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Incoming;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{sleep, timeout};

use super::{sign, xml};
use crate::bucket::Bucket;
use crate::client::{BACK_OFF, Failure, Pool, Retry, refusal, root_cause};
use crate::coding::{CodingError, Codings, Decoder};
use crate::request::AGENT;
use crate::{HttpOptions, disk};

/// How many operations run concurrently on one bucket. The rest queue.
pub(super) const MAX_AT_ONCE: usize = 64;
/// More attempts than for HTTP, since a busy S3 server throttles in bursts, and one failed request
/// fails its whole call.
const MAX_ATTEMPTS: u32 = 6;
const LONGEST_BACK_OFF: Duration = Duration::from_secs(2);
/// The largest XML response. A listing page of the longest keys is smaller.
const MAX_DOCUMENT: usize = 8 << 20;
/// Work on up to this many bytes costs less than handing them to another thread.
pub(super) const SMALL: usize = 64 << 10;

/// All but what RFC 3986 leaves unreserved, as a signature demands.
const IN_QUERY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const IN_PATH: &AsciiSet = &IN_QUERY.remove(b'/');

#[derive(Clone)]
pub(super) struct BucketClient {
    pub bucket: Arc<Bucket>,
    pub options: Arc<HttpOptions>,
    /// Limits the concurrent operations. It is never closed.
    pub permits: Arc<Semaphore>,
    pool: Arc<Pool>,
    decoder: Decoder,
}

/// One request to S3. Every request made here is idempotent.
#[derive(Default)]
pub(super) struct Call<'a> {
    pub method: Method,
    /// Empty for the bucket itself.
    pub key: &'a str,
    pub query: Vec<(&'a str, &'a str)>,
    pub headers: Vec<(HeaderName, String)>,
    pub body: Bytes,
    /// An error code that counts as success.
    pub tolerated: Option<&'a str>,
}

/// A response whose body is still to be read.
pub(super) struct Reply<'a> {
    pub head: Parts,
    pub body: Incoming,
    _shard: Option<SemaphorePermit<'a>>,
}

/// Counts the attempts at one request, and waits between them.
pub(super) struct Attempts {
    made: u32,
    /// The time left for honouring the server's `Retry-After`.
    allowance: Duration,
}

impl BucketClient {
    pub fn new(bucket: &Bucket, pool: Arc<Pool>, options: Arc<HttpOptions>) -> Self {
        let (permits, decoder) = (Semaphore::new(MAX_AT_ONCE).into(), Decoder::default());
        Self { bucket: bucket.clone().into(), options, permits, pool, decoder }
    }

    pub fn attempts(&self) -> Attempts {
        Attempts { made: 0, allowance: self.options.timeout }
    }

    /// Sends `call` with retries, and returns the response's head and XML document.
    pub async fn request(&self, call: Call<'_>) -> Result<(Parts, Bytes), Failure> {
        let mut attempts = self.attempts();
        loop {
            match self.with_timeout(self.exchange(&call)).await {
                Err(failure) => attempts.wait_after(failure).await?,
                answer => return answer,
            }
        }
    }

    /// Applies the timeout of one attempt.
    pub async fn with_timeout<T>(
        &self,
        attempt: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let limit = self.options.timeout;
        timeout(limit, attempt).await.unwrap_or_else(|_| {
            let text = format!("no response within {} (--http-timeout)", Span(limit));
            Err(Failure::timed_out(text).retry(Retry::Later))
        })
    }

    /// Sends `call` once.
    pub async fn send(&self, call: &Call<'_>) -> Result<Reply<'_>, Failure> {
        let Bucket { endpoint, name, region, keys, .. } = &*self.bucket;
        let mut query: Vec<_> = (call.query.iter())
            .map(|(name, value)| format!("{name}={}", utf8_percent_encode(value, IN_QUERY)))
            .collect();
        query.sort_unstable();
        // The URL is built as text, since a URL parser would resolve `.` and `..` in a key.
        let mut url = format!("{endpoint}/{name}");
        if !call.key.is_empty() {
            url.extend(["/"].into_iter().chain(utf8_percent_encode(call.key, IN_PATH)));
        }
        if !query.is_empty() {
            url.extend(["?", &query.join("&")]);
        }
        let unfit = |error| Failure::permanent(format!("the request cannot be sent: {error}"));
        let request = Request::builder().method(&call.method).uri(url);
        let request = call.headers.iter().fold(request, |it, (name, value)| it.header(name, value));
        let mut request = request.body(Full::new(call.body.clone())).map_err(unfit)?;
        if let Some(keys) = keys {
            let body = call.body.clone();
            let hash = disk::unblock_if(body.len() > SMALL, move || sign::hash(&body)).await;
            sign::sign(&mut request, &hash, (keys, region), SystemTime::now()).map_err(unfit)?;
        }
        // These headers are not signed, since a proxy may change them.
        let headers = request.headers_mut();
        headers.insert(USER_AGENT, HeaderValue::from_static(AGENT));
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        if matches!(call.method, Method::PUT | Method::POST) {
            headers.insert(CONTENT_LENGTH, call.body.len().into());
        }
        let (response, shard) = self.pool.send(|| request.clone(), true).await?;
        let (head, body) = response.into_parts();
        Ok(Reply { head, body, _shard: shard })
    }

    /// Reads an error response, and turns it into a failure.
    pub async fn failure_of(&self, Reply { head, body, _shard }: Reply<'_>) -> Failure {
        let document = self.document(&head, body).await.unwrap_or_default();
        self.refusal(&head, error_code(&document).as_deref())
    }

    async fn exchange(&self, call: &Call<'_>) -> Result<(Parts, Bytes), Failure> {
        let Reply { head, body, _shard } = self.send(call).await?;
        let (document, is_success) = (self.document(&head, body).await, head.status.is_success());
        let document = if is_success { document? } else { document.unwrap_or_default() };
        // `CompleteMultipartUpload` can report an error in the body of a 200.
        let may_be_error = !is_success || call.method == Method::POST;
        match may_be_error.then(|| error_code(&document)).flatten().as_deref() {
            None if is_success => Ok((head, document)),
            code @ Some(_) if code == call.tolerated => Ok((head, document)),
            code => Err(self.refusal(&head, code)),
        }
    }

    async fn document(&self, head: &Parts, body: Incoming) -> Result<Bytes, Failure> {
        let too_large =
            || Failure::too_large(format!("the response is over {}", Size::of(MAX_DOCUMENT)));
        let unreadable = |error| match error {
            CodingError::TooLarge => too_large(),
            error => Failure::failed(format!("the body of the response {error}")),
        };
        let body = match Limited::new(body, MAX_DOCUMENT).collect().await {
            Ok(all) => all.to_bytes(),
            Err(error) if error.is::<LengthLimitError>() => return Err(too_large()),
            Err(error) => {
                let text = format!("the response broke off: {}", root_cause(&*error));
                return Err(Failure::failed(text).retry(Retry::Later));
            }
        };
        let codings = (!body.is_empty()).then(|| Codings::of(&head.headers));
        let codings = codings.transpose().map_err(unreadable)?.unwrap_or_default();
        if codings.is_empty() {
            return Ok(body);
        }
        let (mut content, mut all) =
            (self.decoder.open(body, codings, MAX_DOCUMENT).await, Vec::new());
        while let Some(piece) = content.piece().await.map_err(unreadable)? {
            all.extend_from_slice(&piece);
        }
        Ok(all.into())
    }

    fn refusal(&self, head: &Parts, code: Option<&str>) -> Failure {
        let status = head.status.as_u16();
        let code = code.or(head.status.canonical_reason()).unwrap_or_default();
        let advice = match (status, code) {
            (_, "NoSuchBucket") => "; create the bucket first",
            (_, "RequestTimeTooSkewed") => "; set the worker's clock",
            (_, "ExpiredToken") => "; start the worker with new keys",
            (300..=399, _) | (_, "AuthorizationHeaderMalformed") => {
                "; check the bucket's region and endpoint"
            }
            (401 | 403, _) if self.bucket.keys.is_some() => {
                "; check the bucket's keys, and what they may do"
            }
            (401 | 403, _) => {
                "; the worker has no keys for this bucket, so set AWS_ACCESS_KEY_ID and \
                 AWS_SECRET_ACCESS_KEY, or give them in the bucket's table"
            }
            (412, _) => "; the object has changed, and no longer has that etag",
            (416, _) => "; the range starts past the end of the object",
            _ => "",
        };
        let text = format!("the server answered {status} {code}{advice}");
        match (status, code) {
            (408 | 429 | 500 | 502..=504, _) => refusal(head, &text).retry(Retry::Later),
            (200, "InternalError" | "SlowDown") | (_, "OperationAborted" | "RequestTimeout") => {
                Failure::failed(text).retry(Retry::Later)
            }
            _ => refusal(head, &text),
        }
    }
}

impl Attempts {
    /// Backs off before the next attempt, or returns `failure` if there should be none.
    pub async fn wait_after(&mut self, failure: Failure) -> Result<(), Failure> {
        self.made += 1;
        let asked = failure.wait().unwrap_or_default();
        if matches!(failure.retry, Retry::Never)
            || self.made == MAX_ATTEMPTS
            || asked > self.allowance
        {
            return Err(failure);
        }
        self.allowance -= asked;
        let longest = (BACK_OFF * 3_u32.pow(self.made)).min(LONGEST_BACK_OFF);
        sleep(asked + BACK_OFF + (longest - BACK_OFF).mul_f64(fastrand::f64())).await;
        Ok(())
    }
}

/// The failure for a response that violates the S3 protocol.
pub(super) fn protocol_error(why: &str) -> Failure {
    Failure::permanent(format!("the server does not answer as S3 does: {why}"))
}

fn error_code(document: &[u8]) -> Option<String> {
    let is_code = |it: &String| it.len() < 64 && it.bytes().all(|it| it.is_ascii_alphabetic());
    (document.len() <= SMALL).then(|| xml::find(document, ["Error", "Code"]))?.filter(is_code)
}

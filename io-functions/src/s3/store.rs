//! Requests to one bucket: their URLs, signatures, retries and errors.
//!
//! Of the server's text, which may quote keys, only an error's code reaches a message.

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

use super::{Bucket, sign, xml};
use crate::client::{AGENT, BACK_OFF, Failure, Pool, Retry, refusal, root_cause};
use crate::coding::{CodingError, Codings, Decoder};
use crate::{HttpOptions, disk};

/// How many gets, puts, listings and deletes are under way in one bucket. The rest wait their turn.
pub(super) const MAX_AT_ONCE: usize = 64;
/// More than HTTP gets, since a busy S3 server turns requests away in bursts, and one that fails
/// takes its whole call with it.
const MAX_ATTEMPTS: u32 = 6;
const LONGEST_BACK_OFF: Duration = Duration::from_secs(2);
/// The largest response that is not an object. A page of the longest keys has less.
const MAX_DOCUMENT: usize = 8 << 20;
/// Work on up to this many bytes costs less than handing them to another thread.
pub(super) const SMALL: usize = 64 << 10;

/// All but what RFC 3986 leaves unreserved, as a signature demands.
const IN_QUERY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const IN_PATH: &AsciiSet = &IN_QUERY.remove(b'/');

#[derive(Clone)]
pub(super) struct Store {
    pub bucket: Arc<Bucket>,
    pub options: Arc<HttpOptions>,
    /// It is never closed.
    pub turns: Arc<Semaphore>,
    pool: Arc<Pool>,
    decoder: Decoder,
}

/// One request. All that are made here can safely be made twice.
#[derive(Default)]
pub(super) struct Call<'a> {
    pub method: Method,
    /// Empty for the bucket itself.
    pub key: &'a str,
    pub query: Vec<(&'a str, &'a str)>,
    pub headers: Vec<(HeaderName, String)>,
    pub body: Bytes,
    /// The code of an error that is as good as success.
    pub tolerated: Option<&'a str>,
}

/// A response whose body is still to be read.
pub(super) struct Reply<'a> {
    pub head: Parts,
    pub body: Incoming,
    _lane: Option<SemaphorePermit<'a>>,
}

/// Counts the attempts at one request, and waits between them.
pub(super) struct Attempts {
    made: u32,
    /// How much longer it waits here when a server asks it to.
    allowance: Duration,
}

impl Store {
    pub fn new(bucket: &Bucket, pool: Arc<Pool>, options: Arc<HttpOptions>) -> Self {
        let (turns, decoder) = (Semaphore::new(MAX_AT_ONCE).into(), Decoder::default());
        Self { bucket: bucket.clone().into(), options, turns, pool, decoder }
    }

    pub fn attempts(&self) -> Attempts {
        Attempts { made: 0, allowance: self.options.timeout }
    }

    /// Makes `call`, with retries, and gives the head and the document of its response.
    pub async fn ask(&self, call: Call<'_>) -> Result<(Parts, Bytes), Failure> {
        let mut attempts = self.attempts();
        loop {
            match self.in_time(self.exchange(&call)).await {
                Err(failure) => attempts.wait_after(failure).await?,
                answer => return answer,
            }
        }
    }

    /// Gives `attempt` the time that one may take.
    pub async fn in_time<T>(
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
        // As text, since a URL's parser would resolve the `.` and `..` in a key.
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
            let hash = disk::aside(body.len() > SMALL, move || sign::hash(&body)).await;
            sign::sign(&mut request, &hash, (keys, region), SystemTime::now()).map_err(unfit)?;
        }
        // Unsigned, since a proxy may change them.
        let headers = request.headers_mut();
        headers.insert(USER_AGENT, HeaderValue::from_static(AGENT));
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        if matches!(call.method, Method::PUT | Method::POST) {
            headers.insert(CONTENT_LENGTH, call.body.len().into());
        }
        let (response, lane) = self.pool.send(|| request.clone(), true).await?;
        let (head, body) = response.into_parts();
        Ok(Reply { head, body, _lane: lane })
    }

    /// Why the server has turned a request down with `reply`.
    pub async fn explain(&self, Reply { head, body, _lane }: Reply<'_>) -> Failure {
        let document = self.document(&head, body).await.unwrap_or_default();
        self.refusal(&head, error_code(&document).as_deref())
    }

    async fn exchange(&self, call: &Call<'_>) -> Result<(Parts, Bytes), Failure> {
        let Reply { head, body, _lane } = self.send(call).await?;
        let (document, is_success) = (self.document(&head, body).await, head.status.is_success());
        let document = if is_success { document? } else { document.unwrap_or_default() };
        // The end of an upload in parts can fail after its 200 has been sent.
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
    /// Waits until it is time for another attempt, or gives `failure` back if there is to be none.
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

/// A response that no S3 server gives.
pub(super) fn unlike_s3(why: &str) -> Failure {
    Failure::permanent(format!("the server does not answer as S3 does: {why}"))
}

fn error_code(document: &[u8]) -> Option<String> {
    let is_code = |it: &String| it.len() < 64 && it.bytes().all(|it| it.is_ascii_alphabetic());
    (document.len() <= SMALL).then(|| xml::find(document, ["Error", "Code"]))?.filter(is_code)
}

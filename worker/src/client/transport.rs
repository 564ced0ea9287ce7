//! One HTTP exchange with a worker, and the errors for when it fails.

use std::error::Error;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{io, iter};

use dandelion_data::Bytes;
use dandelion_data::units::Span;
use dandelion_server::wire::headers::IDEMPOTENCY_KEY;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::header::{ACCEPT_ENCODING, AUTHORIZATION, CONTENT_ENCODING, HOST, HeaderValue};
use hyper::{Method, Request, Response, Uri};
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;
use tokio_rustls::rustls::{self, CertificateError, ClientConfig};

use super::connect::connect;
use super::form::Unreadable;
use super::trust;
use super::upload_progress::with_progress;
use crate::failure::{Failure, Result};
use crate::runtime::runtime;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The time-out of a `GET` or `DELETE`. An upload or a run has none.
pub const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);

pub type Upload = BoxBody<Bytes, io::Error>;

/// A request extension that lifts the time-out of a `GET`.
#[derive(Clone)]
pub struct NoTimeout;

/// A request extension that sets a time-out. Such a request shows no progress.
#[derive(Clone)]
pub struct Timeout(pub Duration);

pub struct Transport {
    /// With a scheme, and without a final slash.
    pub url: String,
    authorization: Option<HeaderValue>,
    /// The idempotency key of its requests.
    pub key: Option<HeaderValue>,
    tls: Option<Arc<ClientConfig>>,
    runtime: Runtime,
}

impl Transport {
    pub fn new(server: &str, token: Option<&str>, authority: Option<&Path>) -> Result<Self> {
        let url = base_url(server)?;
        let is_secure = url.parse::<Uri>().is_ok_and(|uri| uri.scheme_str() == Some("https"));
        let tls = is_secure.then(|| trust::config(authority).map(Arc::new)).transpose()?;
        let token = token.map(str::trim).filter(|token| !token.is_empty());
        let authorization = token.map(|token| format!("Bearer {token}").try_into()).transpose();
        let authorization = authorization.map_err(|_| {
            Failure::invalid("the token in --token or DANDELION_TOKEN must be visible ASCII")
        })?;
        let runtime = runtime(Builder::new_current_thread())?;
        Ok(Self { url, authorization, key: None, tls, runtime })
    }

    /// A request for a `path` below `/v1/`.
    pub fn request(&self, method: Method, path: &str) -> hyper::http::request::Builder {
        let request = Request::builder().method(method).uri(format!("{}/v1/{path}", self.url));
        let request =
            self.key.iter().fold(request, |request, key| request.header(IDEMPOTENCY_KEY, key));
        self.authorization
            .iter()
            .fold(request, |request, value| request.header(AUTHORIZATION, value))
    }

    /// Gives the whole response, whatever its status.
    pub fn send(
        &self,
        request: hyper::http::request::Builder,
        body: Bytes,
    ) -> Result<Response<Bytes>> {
        let request = request.body(Full::new(body).map_err(|never| match never {}).boxed());
        self.exchange(request.map_err(Failure::invalid)?, async |response| {
            self.collect(response).await
        })
    }

    pub async fn collect(&self, response: Response<Incoming>) -> Result<Response<Bytes>> {
        let (head, body) = response.into_parts();
        let body = body.collect().await.map_err(|error| self.connection_lost(&error))?;
        Ok(Response::from_parts(head, body.to_bytes()))
    }

    /// Sends `request` on a new connection, and passes the response to `receive`.
    pub fn exchange<T>(
        &self,
        mut request: Request<Upload>,
        receive: impl AsyncFnOnce(Response<Incoming>) -> Result<T>,
    ) -> Result<T> {
        let uri = std::mem::take(request.uri_mut());
        let host = uri.authority().map_or("", |authority| authority.as_str());
        request.headers_mut().insert(HOST, host.parse().map_err(Failure::invalid)?);
        // A worker compresses nothing, but a proxy may unless it is told not to.
        request.headers_mut().insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        *request.uri_mut() = uri.path_and_query().cloned().map(Uri::from).unwrap_or_default();
        let is_quick = matches!(*request.method(), Method::GET | Method::DELETE)
            && request.extensions().get::<NoTimeout>().is_none();
        let own_limit = request.extensions().get::<Timeout>().map(|it| it.0);
        let (head, body) = request.into_parts();
        // Requests with their own time-out are made in the background, so they get no bar.
        let (body, progress) = match own_limit {
            Some(_) => (body, None),
            None => {
                let (body, progress) = with_progress(body);
                (body, Some(progress))
            }
        };
        let request = Request::from_parts(head, body);
        let exchange = async {
            // Connections are not reused: an idle one might be closed, and an invocation cannot be
            // retried.
            let sender = timeout(CONNECT_TIMEOUT, connect(&uri, self.tls.clone())).await;
            let sender = sender.map_err(|_| self.timed_out(CONNECT_TIMEOUT))?;
            let mut sender = sender.map_err(|error| self.connect_failure(&error))?;
            let response =
                sender.send_request(request).await.map_err(|error| self.connection_lost(&error))?;
            drop(progress);
            if response.headers().get(CONTENT_ENCODING).is_some_and(|it| it != "identity") {
                return Err(Failure::unreachable(format!(
                    "the reply from {} is compressed, though it was asked not to be; have the proxy \
                     in front of the worker obey Accept-Encoding",
                    self.url
                )));
            }
            receive(response).await
        };
        let limit = own_limit.unwrap_or(if is_quick { ANSWER_TIMEOUT } else { Duration::MAX });
        self.runtime.block_on(async {
            timeout(limit, exchange).await.unwrap_or_else(|_| Err(self.timed_out(limit)))
        })
    }

    pub fn timed_out(&self, limit: Duration) -> Failure {
        self.unreachable(&io::Error::other(format!("no answer in {}", Span(limit))))
    }

    fn connect_failure(&self, error: &io::Error) -> Failure {
        use CertificateError::{BadSignature, Other, UnknownIssuer};
        let why = match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            None => return self.unreachable(error),
            Some(rustls::Error::InvalidCertificate(UnknownIssuer | BadSignature | Other(_))) => {
                "its certificate is not from a trusted authority; to trust a private one, name its \
                 PEM file in --ca-cert or DANDELION_CA_CERT"
                    .into()
            }
            Some(rustls::Error::InvalidMessage(_)) => "it speaks no TLS; try http://".into(),
            Some(other) => other.to_string(),
        };
        Failure::unreachable(format!("cannot connect securely to {}: {why}", self.url))
    }

    fn unreachable(&self, error: &dyn Error) -> Failure {
        Failure::unreachable(format!(
            "cannot reach a worker at {}: {}; start one with `dandelion serve`, or name another \
             with --server or DANDELION_SERVER",
            self.url,
            root_cause(error)
        ))
    }

    pub fn connection_lost(&self, error: &hyper::Error) -> Failure {
        let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>()?.get_ref());
        if let Some(file) = cause.and_then(|cause| cause.downcast_ref::<Unreadable>()) {
            return Failure::invalid(file);
        }
        Failure::unreachable(format!(
            "lost the connection to {}: {}; see the worker's log, as the request may have taken effect",
            self.url,
            root_cause(error)
        ))
    }
}

fn root_cause(error: &dyn Error) -> &dyn Error {
    iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error)
}

fn base_url(server: &str) -> Result<String> {
    let server = server.trim().trim_end_matches('/');
    let url = if server.contains("://") { server.into() } else { format!("http://{server}") };
    let is_plain = |uri: Uri| {
        let has_port = |host: &str| host.rsplit(']').next().is_some_and(|end| end.contains(':'));
        let host = uri.authority().map_or("", |authority| authority.as_str());
        matches!(uri.scheme_str(), Some("http" | "https"))
            && !url.contains(['@', '?', '#'])
            && has_port(host) == uri.port_u16().is_some()
    };
    if url.parse().is_ok_and(is_plain) {
        return Ok(url);
    }
    // Not quoted, as it may hold a password.
    Err(Failure::invalid(
        "--server or DANDELION_SERVER is not the address of a worker; write HOST:PORT, \
         http://HOST:PORT or https://HOST:PORT",
    ))
}

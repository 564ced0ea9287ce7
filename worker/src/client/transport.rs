//! One HTTP exchange with a worker, and what to tell the user when there is none.

use std::error::Error;
use std::time::Duration;
use std::{io, iter};

use dandelion_data::Bytes;
use dandelion_data::units::Span;
use http_body_util::{BodyExt, Full};
use hyper::header::{AUTHORIZATION, HeaderValue};
use hyper::{Method, Request, Response, Uri};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use tokio::runtime::{Builder, Runtime};

use crate::engines::runtime;
use crate::failure::{Failure, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// For a `GET` or `DELETE`. An upload or a run takes as long as it takes.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Transport {
    /// With a scheme, and without a final slash.
    pub url: String,
    authorization: Option<HeaderValue>,
    client: Client<HttpConnector, Full<Bytes>>,
    runtime: Runtime,
}

impl Transport {
    pub fn new(server: &str, token: Option<&str>) -> Result<Self> {
        let mut connector = HttpConnector::new();
        connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
        connector.set_nodelay(true);
        // A kept connection could be closed while an app builds, and a run must not be sent twice.
        let client =
            Client::builder(TokioExecutor::new()).pool_max_idle_per_host(0).build(connector);
        let token = token.map(str::trim).filter(|token| !token.is_empty());
        let authorization = token.map(|token| format!("Bearer {token}").try_into()).transpose();
        let authorization = authorization.map_err(|_| {
            Failure::invalid("the token in --token or DANDELION_TOKEN must be visible ASCII")
        })?;
        let runtime = runtime(Builder::new_current_thread())?;
        Ok(Self { url: base_url(server)?, authorization, client, runtime })
    }

    /// A request for a `path` below `/v1/`.
    pub fn request(&self, method: Method, path: &str) -> hyper::http::request::Builder {
        let request = Request::builder().method(method).uri(format!("{}/v1/{path}", self.url));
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
        let request = request.body(Full::new(body)).map_err(Failure::invalid)?;
        let is_quick = matches!(*request.method(), Method::GET | Method::DELETE);
        let exchange = async {
            let response = self.client.request(request).await.map_err(|error| {
                if error.is_connect() { self.absent(&error) } else { self.lost(&error) }
            })?;
            let (head, body) = response.into_parts();
            let body = body.collect().await.map_err(|error| self.lost(&error))?;
            Ok(Response::from_parts(head, body.to_bytes()))
        };
        let limit = if is_quick { ANSWER_TIMEOUT } else { Duration::MAX };
        self.runtime.block_on(async {
            tokio::time::timeout(limit, exchange).await.unwrap_or_else(|_| {
                Err(self.absent(&io::Error::other(format!("no answer in {}", Span(limit)))))
            })
        })
    }

    fn absent(&self, error: &dyn Error) -> Failure {
        Failure::unreachable(format!(
            "cannot reach a worker at {}: {}; start one with `dandelion serve`, or name another \
             with --server or DANDELION_SERVER",
            self.url,
            root_cause(error)
        ))
    }

    fn lost(&self, error: &dyn Error) -> Failure {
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
        uri.scheme_str() == Some("http")
            && !url.contains(['@', '?', '#'])
            && has_port(host) == uri.port_u16().is_some()
    };
    if url.parse().is_ok_and(is_plain) {
        return Ok(url);
    }
    // Not quoted, as it may hold a password.
    Err(Failure::invalid(
        "--server or DANDELION_SERVER is not the address of a worker; write HOST:PORT or \
         http://HOST:PORT (for TLS, go through a tunnel)",
    ))
}

//! A worker's HTTP interface, as blocking calls.

mod backup;
mod connect;
mod form;
mod invoke;
mod objects;
mod registry;
mod transport;
mod trust;
mod upload_progress;

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use dandelion_data::Bytes;
use dandelion_dispatcher::Code;
use dandelion_server::wire::Problem;
use dandelion_server::wire::headers::IDEMPOTENCY_KEY;
use hyper::header::HeaderValue;
use hyper::{Method, Response};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;

pub use self::invoke::Reply;
use self::transport::Transport;
use crate::failure::{Failure, Result};

#[derive(clap::Args)]
#[command(next_help_heading = "Worker")]
pub struct ServerFlags {
    /// The worker's address
    #[arg(long, global = true, value_name = "URL", env = "DANDELION_SERVER", default_value = DEFAULT_SERVER)]
    server: String,
    /// Its bearer token
    #[arg(long, global = true, env = "DANDELION_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// For https://, a PEM file with the authority to trust in place of the system's
    #[arg(long, global = true, value_name = "FILE", env = "DANDELION_CA_CERT")]
    ca_cert: Option<OsString>,
}

const DEFAULT_SERVER: &str = "http://127.0.0.1:8080";

impl ServerFlags {
    pub fn client(&self) -> Result<Client> {
        let server = if self.server.is_empty() { DEFAULT_SERVER } else { &self.server };
        let authority = self.ca_cert.as_ref().filter(|path| !path.is_empty()).map(Path::new);
        Client::new(server, self.token.as_deref(), authority)
    }
}

pub struct Client(Transport);

impl Client {
    pub fn new(server: &str, token: Option<&str>, authority: Option<&Path>) -> Result<Self> {
        Transport::new(server, token, authority).map(Self)
    }

    pub fn url(&self) -> &str {
        &self.0.url
    }

    pub fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.send(Method::GET, path)
    }

    /// The JSON at `path` of a server that is not a worker, such as a NATS monitoring port.
    pub fn get_external(&self, path: &str, limit: Duration) -> Option<serde_json::Value> {
        let request = hyper::Request::get(format!("{}{path}", self.url()))
            .extension(transport::Timeout(limit));
        serde_json::from_slice(self.0.send(request, Bytes::new()).ok()?.body()).ok()
    }

    /// Posts `body` to a server that is not a worker. `None` if it does not answer.
    pub fn post_external(
        &self,
        path: &str,
        headers: &hyper::HeaderMap,
        body: Bytes,
        limit: Duration,
    ) -> Option<Response<Bytes>> {
        let request = hyper::Request::post(format!("{}{path}", self.url()))
            .extension(transport::Timeout(limit));
        let request =
            headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        self.0.send(request, body).ok()
    }

    /// As [`Self::get`], but `None` if there is no such thing.
    pub fn find<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>> {
        self.found(self.0.send(self.0.request(Method::GET, path), Bytes::new())?)
    }

    fn found<T: DeserializeOwned>(&self, response: Response<Bytes>) -> Result<Option<T>> {
        if problem(&response).is_some_and(|problem| problem.code == Code::NotFound.as_str()) {
            return Ok(None);
        }
        self.json(&self.succeeded(response)?)
    }

    /// Sends a request with no body, and returns the JSON of the reply.
    pub fn send<T: DeserializeOwned>(&self, method: Method, path: &str) -> Result<T> {
        self.json(&self.call(method, path, Bytes::new())?)
    }

    pub fn delete(&self, path: &str) -> Result {
        self.call(Method::DELETE, path, Bytes::new()).map(drop)
    }

    /// Sends a request with a body, and returns the JSON of the reply.
    pub fn send_body<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Bytes,
    ) -> Result<T> {
        self.json(&self.call(method, path, body)?)
    }

    pub fn call(&self, method: Method, path: &str, body: Bytes) -> Result<Response<Bytes>> {
        self.succeeded(self.0.send(self.0.request(method, path), body)?)
    }

    fn succeeded(&self, response: Response<Bytes>) -> Result<Response<Bytes>> {
        if response.status().is_success() { Ok(response) } else { Err(self.failure_of(&response)) }
    }

    fn failure_of(&self, response: &Response<Bytes>) -> Failure {
        problem(response).map_or_else(|| self.not_a_worker(response), Failure::from)
    }

    pub fn json<T: DeserializeOwned>(&self, response: &Response<Bytes>) -> Result<T> {
        serde_json::from_slice(response.body()).map_err(|_| self.not_a_worker(response))
    }

    fn not_a_worker(&self, response: &Response<Bytes>) -> Failure {
        Failure::failed(format!(
            "{} answered `{}`, but not as a worker does; check --server or DANDELION_SERVER",
            self.url(),
            response.status()
        ))
    }
}

/// Idempotency keys.
impl Client {
    /// Sets the idempotency key of its requests.
    pub fn set_key(&mut self, key: Option<&str>) -> Result {
        let key = key.map(|key| HeaderValue::from_bytes(key.as_bytes())).transpose();
        self.0.key = key.map_err(|_| Failure::invalid("--key must be one line of text"))?;
        Ok(())
    }

    /// Makes one `part` of a change. Each gets a key of its own, derived from the client's.
    pub fn call_part(&self, method: Method, path: &str, part: &str) -> Result<Response<Bytes>> {
        let mut request = self.0.request(method, path);
        if let Some(key) = request.headers_mut().and_then(|it| it.get_mut(IDEMPOTENCY_KEY)) {
            let own = HeaderValue::from_bytes(&[key.as_bytes(), b"/", part.as_bytes()].concat());
            *key = own.map_err(Failure::invalid)?;
        }
        self.succeeded(self.0.send(request, Default::default())?)
    }
}

/// The path and query for a book, JSON object or queue, with its name escaped and without the
/// `parameters` that are `None`.
pub fn path(
    collection: &str,
    name: &str,
    part: &str,
    parameters: &[(&str, Option<String>)],
) -> String {
    format!(
        "{collection}/{}{part}?{}",
        utf8_percent_encode(name, NON_ALPHANUMERIC),
        query(parameters)
    )
}

/// A query without the `parameters` that are `None`.
pub fn query(parameters: &[(&str, Option<String>)]) -> String {
    let given = parameters.iter().filter_map(|(key, value)| Some((key, value.as_ref()?)));
    form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish()
}

fn problem(response: &Response<Bytes>) -> Option<Problem> {
    (!response.status().is_success()).then(|| serde_json::from_slice(response.body()).ok())?
}

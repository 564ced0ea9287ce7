//! A worker's HTTP interface, as blocking calls.

mod backup;
mod connect;
mod counted;
mod form;
mod invoke;
mod objects;
mod transport;
mod trust;

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use dandelion_data::Bytes;
use dandelion_dispatcher::{Code, Port, Registered, Shape};
use dandelion_server::wire::{
    AppBody, AppComposition, AppFunction, CompositionView, FunctionView, PortView, PortsView,
    Problem, query_of_config,
};
use hyper::{Method, Response, StatusCode};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;

pub use self::invoke::Reply;
use self::transport::Transport;
use crate::app::{App, Function};
use crate::binaries::Built;
use crate::failure::{Failure, Result};
use crate::sets::Ports;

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
        self.ask(Method::GET, path)
    }

    /// The JSON at `path` of a server that is no worker, if it has any.
    pub fn foreign(&self, path: &str, limit: Duration) -> Option<serde_json::Value> {
        let request = hyper::Request::get(format!("{}{path}", self.url()))
            .extension(transport::Within(limit));
        serde_json::from_slice(self.0.send(request, Bytes::new()).ok()?.body()).ok()
    }

    /// Sends `body` to such a server. The error follows its address.
    pub fn post_foreign(
        &self,
        path: &str,
        headers: &hyper::HeaderMap,
        body: Bytes,
        limit: Duration,
    ) -> Result<(), String> {
        let request = hyper::Request::post(format!("{}{path}", self.url()))
            .extension(transport::Within(limit));
        let request =
            headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        let status = self.0.send(request, body).map_err(|_| "does not answer")?.status();
        status.is_success().then_some(()).ok_or_else(|| format!("answers `{status}`"))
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

    /// The answer to a request with no body.
    pub fn ask<T: DeserializeOwned>(&self, method: Method, path: &str) -> Result<T> {
        self.json(&self.call(method, path, Bytes::new())?)
    }

    pub fn delete(&self, path: &str) -> Result {
        self.call(Method::DELETE, path, Bytes::new()).map(drop)
    }

    /// Registers `app`, with the binaries that [`App::build`] gave.
    pub fn deploy(&self, app: &App, built: Vec<Built>) -> Result<Registered> {
        let name = &app.name;
        let (path, body) = match (app.is_lone, &app.functions[..], &built[..], &app.flows[..]) {
            (true, [function], [built], []) => {
                return self.deploy_function(name, function, built);
            }
            (true, [], [], [flow]) => {
                let query = if flow.config.memoize { "?memoize=true" } else { "" };
                (format!("compositions/{name}{query}"), flow.text().into())
            }
            (_, functions, built, flows) => {
                let functions = functions.iter().zip(built).map(app_function).collect();
                let compositions = (flows.iter())
                    .map(|flow| AppComposition {
                        name: flow.name.clone(),
                        text: flow.text(),
                        settings: flow
                            .config
                            .changed()
                            .map(|(key, text)| (key.into(), text.into()))
                            .collect(),
                    })
                    .collect();
                let json = serde_json::to_vec(&AppBody { functions, compositions });
                (format!("apps/{name}"), json.map_err(Failure::failed)?.into())
            }
        };
        self.put(&path, body)
    }

    /// A function starts with a binary that the worker can run, and then is given its others.
    fn deploy_function(
        &self,
        name: &str,
        function: &Function,
        built: &Built,
    ) -> Result<Registered> {
        let whole = format!("functions/{name}?{}", query_of_config(&function.config));
        let (mut first, mut outcome) = (0, self.put(&whole, built.binary.clone()));
        for (index, other) in built.implementations().enumerate().skip(1) {
            if outcome.is_err()
                && let Ok(registered) = self.put(&whole, other.binary.clone())
            {
                (first, outcome) = (index, Ok(registered));
            }
        }
        let registered = outcome?;
        for (_, other) in built.implementations().enumerate().filter(|&(index, _)| index != first) {
            self.put(&format!("functions/{name}?add=true"), other.binary.clone())?;
        }
        Ok(registered)
    }

    fn put(&self, path: &str, body: Bytes) -> Result<Registered> {
        let is_new = self.call(Method::PUT, path, body)?.status() == StatusCode::CREATED;
        Ok(if is_new { Registered::Created } else { Registered::Replaced })
    }

    /// The inputs and outputs of a function or composition, if there is one of this name.
    pub fn ports(&self, name: &str) -> Result<Option<Ports>> {
        let port = |PortView { name, shape, .. }| {
            Port::new(name, if shape == "item" { Shape::Item } else { Shape::Set })
        };
        let ports = |views: Vec<PortView>| views.into_iter().map(port).collect();
        let function = self.0.request(Method::GET, &format!("functions/{name}"));
        let function = self.0.send(function, Bytes::new())?;
        // A token that may only invoke is shown no more than this, and is not told what else there is.
        if function.status() == StatusCode::FORBIDDEN {
            let view: PortsView = self.get(&format!("ports/{name}"))?;
            return Ok(Some(Ports { inputs: ports(view.inputs), outputs: ports(view.outputs) }));
        }
        if let Some(view) = self.found::<FunctionView>(function)? {
            let port = |name| Port::new(name, Shape::Set);
            let ports = |names: Vec<String>| names.into_iter().map(port).collect();
            return Ok(Some(Ports { inputs: ports(view.inputs), outputs: ports(view.outputs) }));
        }
        let view = self.find::<CompositionView>(&format!("compositions/{name}"))?;
        Ok(view.map(|view| Ports { inputs: ports(view.inputs), outputs: ports(view.outputs) }))
    }

    /// The answer to a request with a body.
    pub fn tell<T: DeserializeOwned>(&self, method: Method, path: &str, body: Bytes) -> Result<T> {
        self.json(&self.call(method, path, body)?)
    }

    pub fn call(&self, method: Method, path: &str, body: Bytes) -> Result<Response<Bytes>> {
        self.succeeded(self.0.send(self.0.request(method, path), body)?)
    }

    fn succeeded(&self, response: Response<Bytes>) -> Result<Response<Bytes>> {
        if response.status().is_success() { Ok(response) } else { Err(self.refusal(&response)) }
    }

    fn refusal(&self, response: &Response<Bytes>) -> Failure {
        problem(response).map_or_else(|| self.stranger(response), Failure::from)
    }

    pub fn json<T: DeserializeOwned>(&self, response: &Response<Bytes>) -> Result<T> {
        serde_json::from_slice(response.body()).map_err(|_| self.stranger(response))
    }

    fn stranger(&self, response: &Response<Bytes>) -> Failure {
        Failure::failed(format!(
            "{} answered `{}`, but not as a worker does; check --server or DANDELION_SERVER",
            self.url(),
            response.status()
        ))
    }
}

/// The path of something that may have any name, with those `parameters` that are given.
pub fn path(
    collection: &str,
    name: &str,
    part: &str,
    parameters: &[(&str, Option<String>)],
) -> String {
    let name = utf8_percent_encode(name, NON_ALPHANUMERIC);
    let given = parameters.iter().filter_map(|(key, value)| Some((key, value.as_ref()?)));
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();
    format!("{collection}/{name}{part}?{query}")
}

fn app_function((function, built): (&Function, &Built)) -> AppFunction {
    let mut sent = AppFunction::new(&function.name, &built.binary, &function.config);
    built.further.iter().for_each(|other| sent.add_implementation(&other.binary));
    built.files.iter().for_each(|(path, bytes)| sent.add_file(path, bytes));
    sent
}

fn problem(response: &Response<Bytes>) -> Option<Problem> {
    (!response.status().is_success()).then(|| serde_json::from_slice(response.body()).ok())?
}

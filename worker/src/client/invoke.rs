//! Runs something on a worker.

use std::io::Write;

use dandelion_dispatcher::Join;
use dandelion_server::wire::{JOINS, RunView, SETS_TYPE, decode_sets};
use http_body_util::BodyExt;
use hyper::header::{ACCEPT, CONTENT_TYPE, HeaderValue};
use hyper::{HeaderMap, Method, Request};

use super::form::Form;
use super::transport::Upload;
use super::{Client, problem};
use crate::failure::{Failure, Result};
use crate::sets::{Input, JOIN_ADVICE, Sets, Step};
use crate::terminal::write_with;

/// What a run gave.
pub struct Reply {
    pub outputs: Sets,
    /// Comma-separated.
    pub backends: String,
    pub steps: Vec<Step>,
}

impl Client {
    pub fn invoke(
        &self,
        name: &str,
        inputs: Vec<(String, Vec<Input>)>,
        is_timed: bool,
    ) -> Result<Reply> {
        let request = self.invocation(&format!("{name}?timing={is_timed}"), inputs, SETS_TYPE)?;
        let response = self.0.exchange(request, async |response| self.0.collect(response).await)?;
        let response = self.succeeded(response)?;
        let outputs = decode_sets(response.body()).map_err(|_| self.stranger(&response))?;
        Ok(Reply::new(response.headers(), outputs))
    }

    /// The same, but prints the bytes of one `output` as they arrive, and gives none.
    pub fn invoke_printing(
        &self,
        name: &str,
        inputs: Vec<(String, Vec<Input>)>,
        is_timed: bool,
        (output, join): (&str, Option<Join>),
    ) -> Result<Reply> {
        let mut path = format!("{name}?timing={is_timed}&output={output}");
        path.extend(JOINS.iter().filter(|it| Some(it.1) == join).flat_map(|it| ["&join=", it.0]));
        self.0.exchange(self.invocation(&path, inputs, "*/*")?, async |mut response| {
            if !response.status().is_success() {
                let response = self.0.collect(response).await?;
                // The worker's advice is for those who write requests themselves.
                let detail = problem(&response).map(|problem| problem.detail).unwrap_or_default();
                return Err(match detail.split_once(", and raw bytes are one;") {
                    Some((cause, _)) => Failure::invalid(format!("{cause}; {JOIN_ADVICE}")),
                    None => self.refusal(&response),
                });
            }
            let mut is_read = true;
            while is_read && let Some(frame) = response.frame().await {
                let bytes = frame.map_err(|it| self.0.lost(&it))?.into_data().unwrap_or_default();
                write_with(|out| {
                    out.write_all(&bytes)
                        .and_then(|()| out.flush())
                        .inspect_err(|_| is_read = false)
                })?;
            }
            Ok(Reply::new(response.headers(), Sets::new()))
        })
    }

    /// Starts a durable run.
    pub fn start(&self, name: &str, inputs: Vec<(String, Vec<Input>)>) -> Result<RunView> {
        let mut request = self.invocation(name, inputs, "*/*")?;
        request.headers_mut().insert("prefer", HeaderValue::from_static("respond-async"));
        self.json(&self.succeeded(
            self.0.exchange(request, async |response| self.0.collect(response).await)?,
        )?)
    }

    fn invocation(
        &self,
        path: &str,
        inputs: Vec<(String, Vec<Input>)>,
        accept: &str,
    ) -> Result<Request<Upload>> {
        let (request, form) =
            (self.0.request(Method::POST, &format!("invoke/{path}")), Form::new(inputs));
        let request = request.header(ACCEPT, accept).header(CONTENT_TYPE, &form.content_type);
        request.body(form.boxed()).map_err(Failure::invalid)
    }
}

/// Idempotency keys, which changes to state take too.
impl Client {
    /// Gives its requests a key, or none.
    pub fn set_key(&mut self, key: Option<&str>) -> Result {
        let key = key.map(|key| HeaderValue::from_bytes(key.as_bytes())).transpose();
        self.0.key = key.map_err(|_| Failure::invalid("--key must be one line of text"))?;
        Ok(())
    }

    /// Deletes one `part` of several, each of which needs a key of its own.
    pub fn delete_part(&self, path: &str, part: &str) -> Result {
        let mut request = self.0.request(Method::DELETE, path);
        if let Some(key) = request.headers_mut().and_then(|it| it.get_mut("idempotency-key")) {
            let own = HeaderValue::from_bytes(&[key.as_bytes(), b"/", part.as_bytes()].concat());
            *key = own.map_err(Failure::invalid)?;
        }
        self.succeeded(self.0.send(request, Default::default())?).map(drop)
    }
}

impl Reply {
    fn new(headers: &HeaderMap, outputs: Sets) -> Self {
        let header =
            |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let steps = header("server-timing").split(',').filter_map(Step::parse).collect();
        Self { outputs, backends: header("dandelion-backend").into(), steps }
    }
}

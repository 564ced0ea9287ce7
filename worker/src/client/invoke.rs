//! Invokes a function or composition on a worker.

use std::io::Write;

use dandelion_dispatcher::Join;
use dandelion_server::wire::headers::{BACKEND, PREFER, RESPOND_ASYNC, SERVER_TIMING};
use dandelion_server::wire::{Raw, RunView, SETS_TYPE, StepTiming, decode_sets};
use http_body_util::BodyExt;
use hyper::header::{ACCEPT, CONTENT_TYPE, HeaderValue};
use hyper::{HeaderMap, Method, Request};

use super::form::Form;
use super::transport::Upload;
use super::{Client, problem};
use crate::failure::{Failure, Result};
use crate::sets::{Input, JOIN_ADVICE, Sets};
use crate::terminal::write_with;

/// The result of an invocation.
pub struct Reply {
    pub outputs: Sets,
    /// The backends that ran it, separated by commas.
    pub backends: String,
    pub steps: Vec<StepTiming>,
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
        let outputs = decode_sets(response.body()).map_err(|_| self.not_a_worker(&response))?;
        Ok(Reply::new(response.headers(), outputs))
    }

    /// Like [`Self::invoke`], but streams the bytes of one `output` to standard output, and returns
    /// no sets.
    pub fn invoke_printing(
        &self,
        name: &str,
        inputs: Vec<(String, Vec<Input>)>,
        is_timed: bool,
        (output, join): (&str, Option<Join>),
    ) -> Result<Reply> {
        let mut path = format!("{name}?timing={is_timed}&output={output}");
        path.extend(join.map(|join| format!("&join={join}")));
        self.0.exchange(self.invocation(&path, inputs, "*/*")?, async |mut response| {
            if !response.status().is_success() {
                let response = self.0.collect(response).await?;
                // The worker's advice is about query parameters, so it is replaced with advice
                // about flags.
                let detail = problem(&response).map(|problem| problem.detail).unwrap_or_default();
                return Err(match Raw::cause_if_not_one_item(&detail) {
                    Some(cause) => Failure::invalid(format!("{cause}; {JOIN_ADVICE}")),
                    None => self.failure_of(&response),
                });
            }
            let mut has_reader = true;
            while has_reader && let Some(frame) = response.frame().await {
                let bytes = frame
                    .map_err(|it| self.0.connection_lost(&it))?
                    .into_data()
                    .unwrap_or_default();
                write_with(|out| {
                    out.write_all(&bytes)
                        .and_then(|()| out.flush())
                        .inspect_err(|_| has_reader = false)
                })?;
            }
            Ok(Reply::new(response.headers(), Sets::new()))
        })
    }

    /// Starts a durable run.
    pub fn start(&self, name: &str, inputs: Vec<(String, Vec<Input>)>) -> Result<RunView> {
        let mut request = self.invocation(name, inputs, "*/*")?;
        request.headers_mut().insert(PREFER, HeaderValue::from_static(RESPOND_ASYNC));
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

impl Reply {
    fn new(headers: &HeaderMap, outputs: Sets) -> Self {
        let header =
            |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let steps = header(SERVER_TIMING).split(',').filter_map(StepTiming::parse).collect();
        Self { outputs, backends: header(BACKEND).into(), steps }
    }
}

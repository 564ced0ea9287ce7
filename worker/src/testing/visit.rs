//! The requests of a case for routes, and the responses that they should get. They go through the real
//! server, on loopback.

use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Range;

use dandelion_compute_drivers::new_seed;
use dandelion_data::{Bytes, Item};
use dandelion_dispatcher::{Dispatcher, RunState};
use dandelion_server::wire::headers::TRACE;
use dandelion_server::{Options, Server, WebOptions};
use dandelion_service::DispatcherExt;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::handshake;
use hyper::header::{AUTHORIZATION, HOST, HeaderName, HeaderValue};
use hyper::{HeaderMap, Method, Request, Response, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use tokio::net::TcpStream;
use tokio::sync::oneshot;
use toml::de::DeTable;

use super::expected::Expected;
use super::items::Reader;
use super::pattern::matches;
use crate::failure::{Failure, Result};
use crate::toml_file::Value;

/// What a browser escapes in a path or a query.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');

/// One request, and what is expected of its response.
pub struct Visit {
    request: Request<Bytes>,
    has_token: bool,
    status: StatusCode,
    /// A pattern for each of a header's values.
    headers: Vec<(HeaderName, Vec<String>)>,
    body: Option<Expected>,
}

impl Visit {
    /// Reads the `request` and `response` of a case or a step.
    pub(super) fn read(
        reader: &mut Reader<'_>,
        span: Range<usize>,
        table: &DeTable<'_>,
    ) -> Option<Self> {
        let file = reader.file;
        let Some(request) = table.get("request") else {
            file.complain(span, "there is no `request`", "add one, like `request = \"GET /\"`");
            return None;
        };
        let (request, has_token) = read_request(reader, request)?;
        let none = DeTable::default();
        let response = table.get("response").and_then(|it| file.table(it, "response.status = 200"));
        let response = response.unwrap_or(&none);
        reader.allow_only(response, &["status", "headers", "body"]);
        let status = |text: &str| {
            text.parse().map_err(|_| format!("`{text}` is not a status; write a number like 404"))
        };
        Some(Self {
            request,
            has_token,
            status: response
                .get("status")
                .and_then(|it| file.scalar(it, status))
                .unwrap_or_default(),
            headers: read_headers(reader, response, |text| Ok(text.to_owned())),
            body: response.get("body").map(|value| Expected::read(reader, value)),
        })
    }

    /// Makes the `visits` in order, and returns the problems of the first that has any.
    pub(super) async fn make_all(visits: &[Self], dispatcher: &Dispatcher) -> Result<Vec<String>> {
        let (token, mut options) = (blake3::hash(&new_seed()).to_string(), Options::default());
        options.token = Some(token.clone());
        options.drain_timeout = Default::default();
        let web = WebOptions::new((Ipv4Addr::LOCALHOST, 0).into());
        let server = Server::bind_routes(web, dispatcher.clone(), options)?;
        let (address, (stop, stopped)) = (server.local_addr(), oneshot::channel::<()>());
        let client = async {
            let _stop = stop;
            for (number, visit) in (1..).zip(visits) {
                let problems = visit.check(&visit.send(address, &token).await?, dispatcher).await;
                let step =
                    if visits.len() > 1 { format!("in step {number}, ") } else { String::new() };
                if !problems.is_empty() {
                    return Ok(problems.iter().map(|problem| step.clone() + problem).collect());
                }
            }
            Ok(Vec::new())
        };
        tokio::join!(client, server.run(async { _ = stopped.await })).0
    }

    async fn send(&self, address: SocketAddr, token: &str) -> Result<Response<Bytes>> {
        let mut request = self.request.clone().map(Full::new);
        let headers = request.headers_mut();
        headers.entry(HOST).or_insert(HeaderValue::from_static("localhost"));
        // The worker would hide the case's own credentials along with its token.
        if self.has_token && !headers.contains_key(AUTHORIZATION) {
            headers
                .insert(AUTHORIZATION, format!("Bearer {token}").parse().map_err(Failure::failed)?);
        }
        let stream = TcpStream::connect(address).await.map_err(Failure::failed)?;
        let exchange = async {
            let (mut sender, connection) = handshake(TokioIo::new(stream)).await?;
            tokio::spawn(connection);
            let (head, body) = sender.send_request(request).await?.into_parts();
            hyper::Result::Ok(Response::from_parts(head, body.collect().await?.to_bytes()))
        };
        exchange.await.map_err(Failure::failed)
    }

    async fn check(&self, response: &Response<Bytes>, dispatcher: &Dispatcher) -> Vec<String> {
        let (status, wanted) = (response.status().as_u16(), self.status.as_u16());
        if status != wanted {
            return vec![format!(
                "the status is {status}, not {wanted}:\n{}",
                cause(response, dispatcher)
            )];
        }
        let mut problems = Vec::new();
        for (name, patterns) in &self.headers {
            let values = response.headers().get_all(name).iter();
            let values: Vec<_> = values.map(|it| String::from_utf8_lossy(it.as_bytes())).collect();
            let all_match = patterns.iter().zip(&values).all(|(pattern, it)| matches(pattern, it));
            if values.len() != patterns.len() || !all_match {
                problems.push(format!("the header `{name}` is {values:?}, not {patterns:?}"));
            }
        }
        let body = Item::new(response.body().clone()).into();
        problems.extend(self.body.iter().flat_map(|it| it.differences("the body", &body)));
        if response.status() == StatusCode::ACCEPTED {
            problems.extend(failure_of_run(response.body(), dispatcher).await);
        }
        problems
    }
}

/// The error behind a response, or else the start of its body.
fn cause(response: &Response<Bytes>, dispatcher: &Dispatcher) -> String {
    let id = response
        .headers()
        .get(TRACE)
        .and_then(|it| u64::from_str_radix(it.to_str().ok()?, 16).ok());
    let traces = dispatcher.executor().tracer.traces();
    match traces.iter().find(|trace| Some(trace.id) == id).and_then(|trace| trace.error.clone()) {
        Some(error) => Failure::from(error).to_string(),
        None => String::from_utf8_lossy(response.body()).trim_end().chars().take(1000).collect(),
    }
}

/// Waits for the run that an `async` route has started, so that the next step sees its effects.
async fn failure_of_run(body: &[u8], dispatcher: &Dispatcher) -> Option<String> {
    let accepted: serde_json::Value = serde_json::from_slice(body).ok()?;
    match dispatcher.wait_for_run(accepted["id"].as_str()?.parse().ok()?).await.ok()?.state {
        RunState::Failed(error) => Some(format!("its run failed:\n{}", Failure::from(error))),
        _ => None,
    }
}

/// The request, and whether it is to have the token.
fn read_request(reader: &mut Reader<'_>, value: &Value<'_>) -> Option<(Request<Bytes>, bool)> {
    let (file, mut request) = (reader.file, Request::new(Bytes::new()));
    let Some(table) = value.get_ref().as_table() else {
        (*request.method_mut(), *request.uri_mut()) = file.scalar(value, |text| {
            let named = text.split_once(' ').filter(|_| !text.starts_with('/'));
            let (name, path) = named.unwrap_or(("GET", text));
            Ok::<_, String>((method(name)?, target(path.trim_start())?))
        })?;
        return Some((request, true));
    };
    reader.allow_only(table, &["method", "path", "headers", "body", "token"]);
    let Some(path) = table.get("path") else {
        file.complain(value.span(), "the request has no `path`", "add one, like `path = \"/\"`");
        return None;
    };
    *request.uri_mut() = file.scalar(path, target)?;
    if let Some(body) = table.get("body") {
        *request.body_mut() = reader.item(body, &["text", "file"])?.bytes;
        *request.method_mut() = Method::POST;
    }
    if let Some(name) = table.get("method") {
        *request.method_mut() = file.scalar(name, method)?;
    }
    let value = |text: &str| {
        HeaderValue::from_bytes(text.as_bytes())
            .map_err(|_| "a header is one line; remove the line break".into())
    };
    let headers = read_headers(reader, table, value).into_iter();
    let headers =
        headers.flat_map(|(name, values)| values.into_iter().map(move |it| (name.clone(), it)));
    *request.headers_mut() = HeaderMap::from_iter(headers);
    Some((request, table.get("token").and_then(|it| file.boolean(it)).unwrap_or(true)))
}

/// The subtable `headers`, in which each has one value or a list.
fn read_headers<T>(
    reader: &Reader<'_>,
    table: &DeTable<'_>,
    read: impl Fn(&str) -> Result<T, String>,
) -> Vec<(HeaderName, Vec<T>)> {
    let file = reader.file;
    let headers =
        table.get("headers").and_then(|it| file.table(it, "headers.accept = \"text/html\""));
    let headers = headers.into_iter().flatten().filter_map(|(key, value)| {
        let help = "write one like `content-type`";
        let complain = |_| file.complain(key.span(), "this is not a header's name", help);
        Some((key.get_ref().parse().map_err(complain).ok()?, file.list(value, &read)))
    });
    headers.collect()
}

fn method(text: &str) -> Result<Method, String> {
    let method = text.to_ascii_uppercase().parse();
    method.map_err(|_| format!("`{text}` is not a method; write one like GET"))
}

fn target(text: &str) -> Result<Uri, String> {
    let uri = utf8_percent_encode(text, ESCAPED).to_string().parse().ok();
    let uri = uri.filter(|_| text.starts_with('/'));
    uri.ok_or_else(|| {
        format!("`{text}` is not a path; start it with `/`, and put a host in `headers.host`")
    })
}

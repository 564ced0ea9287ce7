//! The baseline for an app of many functions: a gateway that runs the app's compositions, and makes each call as an HTTP
//! request. A function's goes to its own process, and one for the state to a worker.

use std::collections::HashMap;
use std::convert::Infallible;
use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result, ensure};
use dandelion_dispatcher::io::{IoCall, IoFunction, IoFuture};
use dandelion_dispatcher::{App, Bytes, Dispatcher, Item, Set};
use http_body_util::{BodyExt, Full};
use hyper::body::{Buf, Incoming};
use hyper::{Request, Response};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::load::parse_reply;
use crate::servers::serve;

/// The first argument with which this program is the gateway. The worker's address, the app's folder and each
/// `FUNCTION=ADDRESS` follow.
pub const ROLE: &str = "--gateway";

pub const SETS: &str = "application/vnd.dandelion.sets+json";

const STATE: [(&str, &[&str]); 4] = [
    ("JSONGet", &["names"]),
    ("JSONSet", &["names", "values"]),
    ("JSONIncrement", &["name", "field", "by"]),
    ("Transact", &["step", "names", "arguments"]),
];

/// Idle connections to one server.
struct Peer(SocketAddr, Mutex<Vec<TcpStream>>);

struct Peers {
    worker: Peer,
    services: HashMap<String, Peer>,
}

struct Remote {
    name: String,
    inputs: &'static [&'static str],
    peers: Arc<Peers>,
}

impl Peer {
    async fn post(&self, path: &str, body: &[u8]) -> Result<Bytes> {
        let idle = || self.1.lock().unwrap_or_else(PoisonError::into_inner);
        let stream = idle().pop();
        let mut stream = match stream {
            Some(stream) => stream,
            None => {
                TcpStream::connect(self.0).await.and_then(|it| it.set_nodelay(true).map(|()| it))?
            }
        };
        let head = format!(
            "POST {path} HTTP/1.1\r\nhost: localhost\r\naccept: {SETS}\r\ncontent-type: {SETS}\r\ncontent-length: {}\r\n\r\n",
            body.len()
        );
        stream.write_all(&[head.as_bytes(), body].concat()).await?;
        let mut received = Vec::with_capacity(8 << 10);
        loop {
            ensure!(stream.read_buf(&mut received).await? > 0, "a service has gone");
            if let Some((status, body)) = parse_reply(&received)? {
                ensure!(status == 200, "{}", String::from_utf8_lossy(&received));
                idle().push(stream);
                return Ok(Bytes::copy_from_slice(body));
            }
        }
    }
}

impl Peers {
    /// In the encoding of `service.c`.
    async fn function(&self, name: &str, inputs: &[Set]) -> Result<Vec<Set>> {
        let count = |count: usize| u32::try_from(count).unwrap_or(u32::MAX).to_ne_bytes();
        let mut body = count(inputs.len()).to_vec();
        for set in inputs {
            body.extend(count(set.len()));
            for part in set.iter().flat_map(|item| [item.name().as_bytes(), item.data()]) {
                body.extend(count(part.len()));
                body.extend(part);
            }
        }
        let mut reply =
            self.services.get(name).context("no such service")?.post("/", &body).await?;
        let item = |reply: &mut Bytes| {
            let [name, data] = [(); 2].map(|()| {
                let len = reply.get_u32_ne();
                reply.split_to(len as usize)
            });
            Item::new(data).with_name(&String::from_utf8_lossy(&name))
        };
        let sets = 0..reply.get_u32_ne();
        Ok(sets.map(|_| (0..reply.get_u32_ne()).map(|_| item(&mut reply)).collect()).collect())
    }

    async fn state(&self, name: &str, inputs: &[Set]) -> Result<Set> {
        let (_, ports) = STATE.iter().find(|it| it.0 == name).context("no such function")?;
        let items =
            |set: &Set| Value::from_iter(set.iter().map(|it| String::from_utf8_lossy(it.data())));
        let body = Value::from_iter(ports.iter().copied().zip(inputs.iter().map(items)));
        let reply = self
            .worker
            .post(&format!("/v1/invoke/system_{name}"), body.to_string().as_bytes())
            .await?;
        let reply: HashMap<String, Vec<Value>> = serde_json::from_slice(&reply)?;
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        Ok(reply
            .values()
            .flatten()
            .map(|it| Item::new(text(&it["text"])).with_name(&text(&it["name"])))
            .collect())
    }

    /// It reads and then writes, with no check for conflicts, which only helps the baseline.
    async fn transact(&self, inputs: &[Set]) -> Result<Set> {
        let values = self.state("JSONGet", &inputs[1..]).await?;
        let outputs = self
            .function(str::from_utf8(inputs[0][0].data())?, &[values, inputs[2].clone()])
            .await?;
        let names = outputs[0].iter().map(|it| Item::new(it.name().to_owned())).collect();
        self.state("JSONSet", &[names, outputs[0].clone()]).await?;
        Ok(outputs[1].clone())
    }
}

impl IoFunction for Remote {
    fn name(&self) -> &str {
        &self.name
    }

    fn inputs(&self) -> &[&str] {
        self.inputs
    }

    fn outputs(&self) -> &[&str] {
        &["out"]
    }

    fn call(&self, call: IoCall) -> IoFuture<'_> {
        Box::pin(async move {
            let output = match self.name.strip_prefix("remote_") {
                Some("Transact") => self.peers.transact(&call.inputs).await,
                Some(name) => self.peers.state(name, &call.inputs).await,
                None => self
                    .peers
                    .function(&self.name, &call.inputs)
                    .await
                    .map(|mut it| it.swap_remove(0)),
            };
            // The request then fails for want of an item.
            Ok(vec![
                output.inspect_err(|error| eprintln!("{}: {error}", self.name)).unwrap_or_default(),
            ])
        })
    }
}

/// The stem and the text of each file in `folder` with this extension.
pub fn files(folder: &Path, extension: &str) -> Result<Vec<(String, String)>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if let Some(stem) =
            path.file_stem().filter(|_| path.extension().is_some_and(|it| it == extension))
        {
            found.push((stem.to_string_lossy().into(), fs::read_to_string(&path)?));
        }
    }
    Ok(found)
}

/// Runs the gateway until the process is killed.
pub fn run(worker: &str, folder: &Path, services: &[String]) -> Result<()> {
    let peer = |address: &str| anyhow::Ok(Peer(address.parse()?, Mutex::default()));
    let services = services.iter().filter_map(|it| it.split_once('='));
    let services = services.map(|(name, address)| Ok((name.into(), peer(address)?)));
    let peers =
        Arc::new(Peers { worker: peer(worker)?, services: services.collect::<Result<_>>()? });
    let mut remotes =
        Vec::from_iter(STATE.map(|(name, inputs)| (format!("remote_{name}"), inputs)));
    for (name, text) in files(folder, "c")? {
        // Each file begins with a comment like `name(first, second): …`.
        let commas = text.split(')').next().unwrap_or_default().matches(',').count();
        remotes.push((name, &["a", "b", "c", "d", "e"][..=commas]));
    }
    let remotes = remotes
        .into_iter()
        .map(|(name, inputs)| Arc::new(Remote { name, inputs, peers: peers.clone() }) as _);
    let (dispatcher, mut app) =
        (Dispatcher::builder().io_functions(remotes).build()?, App::default());
    for (name, text) in files(folder, "flow")? {
        // Of the example's requests, only signing up needs random bytes, and the benchmark sends that to the worker.
        if !text.contains("system_Random") {
            app.add_composition(&name, text.replace("system_", "remote_"));
        }
    }
    dispatcher.put_app("gateway", app)?;
    serve(move |request| {
        let dispatcher = dispatcher.clone();
        async move {
            let (status, body) = match answer(&dispatcher, request).await {
                Ok(body) => (200, body),
                Err(error) => (500, json!(error.to_string()).to_string().into()),
            };
            let mut response = Response::new(Full::new(body));
            *response.status_mut() = status.try_into().unwrap_or_default();
            Ok::<_, Infallible>(response)
        }
    })
}

async fn answer(dispatcher: &Dispatcher, request: Request<Incoming>) -> Result<Bytes> {
    let target = dispatcher.target(request.uri().path().trim_start_matches("/v1/invoke/"))?;
    let inputs: HashMap<String, String> =
        serde_json::from_slice(&request.collect().await?.to_bytes())?;
    let outcome = target
        .invoke(inputs.into_iter().map(|(name, text)| (name, Item::new(text).into())))
        .await?;
    Ok(outcome.outputs().next().context("it has no output")?.1[0].data().clone())
}

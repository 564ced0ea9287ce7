//! `dandelion demo`: the example app, from its sources to a checked result, over loopback HTTP.

mod logs;

use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};
use std::{fs, future};

use dandelion_data::{Item, Set};
use dandelion_dispatcher::BackendStatus;
use dandelion_dispatcher::io::HttpOptions;
use dandelion_server::Server;
use dandelion_server::wire::StepTiming;
use serde_json::json;
use tokio::runtime::Builder;

use self::logs::{LogServer, PATTERN};
use crate::app::{App, Options};
use crate::binaries::Built;
use crate::client::{Client, Reply};
use crate::engines::{self, BackendFlag};
use crate::failure::{Failure, Result};
use crate::runtime::runtime;
use crate::sets::{Input, Sets, microseconds};
use crate::terminal::{answer_quietly, is_json, say, table};

macro_rules! embedded {
    ($($name:literal),*) => {
        &[$(($name, include_str!(concat!("../../../../compositions/count-events/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = embedded![
    "dandelion.toml",
    "count-events.flow",
    "makeGetRequests.c",
    "sumOccurance.c",
    "sumSet.c",
    "text.h"
];
const SERVERS: u64 = 4;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    backend: BackendFlag,
}

impl Args {
    pub fn execute(self) -> Result {
        let say = |line: String| if is_json() { Ok(()) } else { say(line) };
        let (app, built) = build(&self.backend)?;
        let runtime = runtime(Builder::new_multi_thread())?;
        let (servers, worker) = runtime.block_on(self.start())?;
        let lines: usize = servers.iter().map(|server| server.lines).sum();
        say(format!("started {SERVERS} log servers ({lines} lines) and a worker on {worker}"))?;

        let client = Client::new(&worker.to_string(), None, None)?;
        client.deploy(&app, built)?;
        say(format!("built and deployed {}", app.summary()))?;

        let list: String = servers.iter().map(|server| format!("{}\n", server.address)).collect();
        let inputs = [("eventPattern", PATTERN.into()), ("serverList", list)];
        let inputs = inputs.map(|(name, text)| (name.into(), Item::new(text).into())).into();
        let expected = servers.iter().map(|server| server.events).sum();
        let run = || count(&client, &app.name, &inputs, expected);
        let (first, hot) = (run()?, run()?);
        say(format!("invoked it twice, counting {PATTERN}\n\n{}\n", times(&first, &hot)))?;
        say(format!("total: {expected} (as many as the log servers wrote)"))?;
        let backend = &hot.0.backends;
        say(format!("backend: {backend}"))?;
        // Only `cheri` can be emulated, and `backends()` starts every backend, so it is called only then.
        let is_emulated = |each: &BackendStatus| each.name == backend && each.is_emulated;
        let is_emulated =
            backend == "cheri" && dandelion_dispatcher::backends().iter().any(is_emulated);
        if is_emulated {
            say("the Morello processor is emulated, so these times say nothing about hardware"
                .into())?;
        }
        let runs = [&first, &hot].map(|(reply, whole)| {
            let step = |StepTiming { function, backend, calls, time, .. }: &StepTiming| {
                let seconds = time.as_secs_f64();
                json!({"function": function, "backend": backend, "calls": calls, "seconds": seconds})
            };
            let steps: Vec<_> = reply.steps.iter().map(step).collect();
            json!({"seconds": whole.as_secs_f64(), "steps": steps})
        });
        answer_quietly(
            &json!({"total": expected, "backend": backend, "emulated": is_emulated, "runs": runs}),
        )
    }

    /// Starts the log servers, and a worker that may reach them and nothing else.
    async fn start(&self) -> Result<(Vec<LogServer>, SocketAddr)> {
        let (mut servers, mut http) = (Vec::new(), HttpOptions::default());
        for seed in 0..SERVERS {
            let server = LogServer::start(seed)
                .await
                .map_err(|error| Failure::failed(format!("cannot listen on loopback: {error}")))?;
            http.allow.push(server.address.to_string().parse().map_err(Failure::failed)?);
            servers.push(server);
        }
        let dispatcher = engines::builder(&self.backend, http).build()?;
        let worker = Server::bind((Ipv4Addr::LOCALHOST, 0).into(), dispatcher, Default::default())?;
        let address = worker.local_addr();
        tokio::spawn(worker.run(future::pending()));
        Ok((servers, address))
    }
}

fn build(backend: &BackendFlag) -> Result<(App, Vec<Built>)> {
    let folder = tempfile::tempdir().map_err(Failure::writing(&std::env::temp_dir()))?;
    for (name, text) in FILES {
        fs::write(folder.path().join(name), text).map_err(Failure::writing(folder.path()))?;
    }
    let app = App::load(folder.path(), &Options::default())?;
    app.build(backend.destination()).map(|built| (app, built))
}

/// One run, and how long its whole request took. It fails unless the total is as `expected`.
fn count(client: &Client, name: &str, inputs: &Sets, expected: usize) -> Result<(Reply, Duration)> {
    let start = Instant::now();
    let given = |(name, set): &(String, Set)| {
        (name.clone(), set.iter().cloned().map(Input::Item).collect())
    };
    let reply = client.invoke(name, inputs.iter().map(given).collect(), true)?;
    let elapsed = start.elapsed();
    let items = reply.outputs.iter().flat_map(|(_, set)| set);
    let total: String = items.map(|item| String::from_utf8_lossy(item.data())).collect();
    if total != expected.to_string() {
        let message = format!("the worker counted `{total}`, but the logs hold {expected} events");
        return Err(Failure::failed(format!("{message}; this is a bug, so please report it")));
    }
    Ok((reply, elapsed))
}

fn times((first, first_whole): &(Reply, Duration), (hot, hot_whole): &(Reply, Duration)) -> String {
    let mut rows = vec![["step", "backend", "calls", "first run", "hot"].map(String::from)];
    rows.extend(first.steps.iter().zip(&hot.steps).map(|(first, hot)| {
        let StepTiming { function, backend, calls, time, .. } = hot;
        [
            function.clone(),
            backend.clone(),
            calls.to_string(),
            microseconds(first.time),
            microseconds(*time),
        ]
    }));
    let (first, hot) = (microseconds(*first_whole), microseconds(*hot_whole));
    rows.push(["whole request".into(), String::new(), String::new(), first, hot]);
    format!("{}\n(a step's time is the sum of its calls, which overlap)", table(&rows, &[2, 3, 4]))
}

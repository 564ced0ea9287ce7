//! `dandelion runs`.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;

use dandelion_data::Bytes;
use dandelion_dispatcher::{Port, RunId, Shape};
use dandelion_executor::logs::TraceKey;
use dandelion_server::wire::{MAX_PAGE, RunPage, RunStatus, RunView, SucceededRun, decode_sets};
use dandelion_store::state::check_name;
use hyper::Method;
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::state::read;
use crate::client::{Client, ServerFlags, path};
use crate::failure::{Failure, Result};
use crate::progress::Progress;
use crate::sets::OutputFlags;
use crate::terminal::{answer_each, answer_quietly, is_json, note, say, say_json, table, write};
use crate::values;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    list: List,
    #[command(flatten)]
    server: ServerFlags,
}

#[derive(clap::Args)]
struct List {
    /// The most to list
    #[arg(long, value_name = "N", default_value_t = 20)]
    limit: usize,
    /// List only those that have not ended
    #[arg(long)]
    unfinished: bool,
    /// List only those of this function or composition
    #[arg(long, value_parser = values::name)]
    name: Option<String>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the latest runs, as `runs` by itself does
    List(List),
    /// Print a run as JSON, with its outputs or its error
    Show { id: RunId },
    /// Wait for a run to end, and give its outputs as `invoke` does
    Wait {
        id: RunId,
        #[command(flatten)]
        output: OutputFlags,
    },
    /// Send a run a signal, for its `system_Await`
    Signal {
        id: RunId,
        name: String,
        /// Text, @file, or @- for standard input [default: none]
        #[arg(allow_negative_numbers = true)]
        data: Option<OsString>,
        /// Send it only once, however often this is repeated with the same key in 24 hours
        #[arg(long, value_name = "TEXT")]
        key: Option<String>,
    },
    /// Stop runs for good
    Cancel {
        #[arg(value_name = "ID", required = true)]
        ids: Vec<RunId>,
    },
    /// Save a run with its code and its log, for `dandelion replay`
    Export {
        /// The id of the run, or of its trace
        #[arg(value_parser = run_or_trace)]
        id: String,
        /// The file to write
        #[arg(short, long, value_name = "FILE")]
        output: PathBuf,
    },
}

impl Args {
    pub fn execute(self) -> Result {
        let mut client = self.server.client()?;
        match self.command.unwrap_or(Command::List(self.list)) {
            Command::List(list) => list.execute(&client),
            Command::Show { id } => {
                write(client.call(Method::GET, &format!("runs/{id}"), Bytes::new())?.body())
                    .and_then(|()| say(""))
            }
            Command::Wait { id, output } => wait(&client, id, &output),
            Command::Signal { id, name, data, key } => {
                check_name("signal", &name).map_err(Failure::invalid)?;
                client.set_key(key.as_deref())?;
                let path = path(&format!("runs/{id}/signals"), &name, "", &[]);
                client.call(Method::POST, &path, read(&data.unwrap_or_default())?)?;
                answer_quietly(&json!({"id": id.to_string(), "signal": name}))
            }
            Command::Cancel { ids } => answer_each(ids.into_iter().map(|id| {
                match client.send::<RunView>(Method::DELETE, &format!("runs/{id}"))?.state {
                    state @ RunStatus::Cancelled => Ok((
                        json!({"id": id.to_string(), "state": state}),
                        format!("cancelled {id}"),
                    )),
                    state => Err(Failure::failed(format!("the run {id} had {state} already"))),
                }
            })),
            Command::Export { id, output } => {
                let (id, bytes) = recording(&client, &id)?;
                fs::write(&output, &bytes).map_err(Failure::writing(&output))?;
                let file = output.to_string_lossy();
                answer_quietly(&json!({"id": id, "file": file, "size": bytes.len()}))
            }
        }
    }
}

fn run_or_trace(text: &str) -> Result<String, &'static str> {
    TraceKey::parse(text).map(|_| text.into()).ok_or("the id of a run has 32 hexadecimal digits, and that of a trace 16; `dandelion runs` lists runs")
}

/// The id and the recording of the run that has this `id`, or whose trace has.
pub fn recording(client: &Client, id: &str) -> Result<(String, Bytes)> {
    #[derive(Deserialize)]
    struct Trace {
        name: String,
        run: Option<String>,
    }
    let (path, is_run) = (format!("traces/{id}"), id.parse::<RunId>().is_ok());
    let id = match if is_run { client.find(&path)? } else { Some(client.get(&path)?) } {
        None => id.into(),
        Some(Trace { run: Some(run), .. }) => run,
        Some(Trace { name, run: None }) => {
            return Err(Failure::failed(format!(
                "that run of `{name}` was not recorded; give `{name}` the setting `record = \"failures\"`, or if it has that, \
                 pick a failure that `dandelion runs` lists"
            )));
        }
    };
    client
        .call(Method::GET, &format!("runs/{id}/recording"), Bytes::new())
        .map(|it| (id, it.into_body()))
}

impl List {
    fn execute(self, client: &Client) -> Result {
        let (mut all, mut more) = (Vec::new(), Some(String::new()));
        let name = self.name.map(|name| format!("&name={name}")).unwrap_or_default();
        while let Some(before) = more.filter(|_| all.len() < self.limit) {
            let limit = (self.limit - all.len()).min(MAX_PAGE);
            let RunPage { runs, next } = client
                .get(&format!("runs?unfinished={}&limit={limit}{before}{name}", self.unfinished))?;
            all.extend(runs);
            more = next.map(|id| format!("&before={id}"));
        }
        if is_json() {
            return say_json(&all);
        } else if all.is_empty() {
            note("there are no runs; start one with `dandelion invoke --async`");
            return Ok(());
        }
        let mut rows =
            vec![["id", "name", "state", "created", "steps", "trigger"].map(String::from)];
        rows.extend(all.into_iter().map(|run| {
            [
                run.id,
                run.name,
                run.state.to_string(),
                run.created,
                run.steps.to_string(),
                run.trigger.unwrap_or_default(),
            ]
        }));
        say(table(&rows, &[4]))
    }
}

fn wait(client: &Client, id: RunId, flags: &OutputFlags) -> Result {
    let progress = Progress::waiting(format!("waiting for the run {id}"));
    let (run, reply) = loop {
        let reply = client.call(Method::GET, &format!("runs/{id}?wait=20s"), Bytes::new())?;
        match client.json::<RunView>(&reply)? {
            run if run.ended.is_some() => break (run, reply),
            _ => {}
        }
    };
    drop(progress);
    if let Some(problem) = run.error {
        return Err(problem.into());
    } else if run.state != RunStatus::Succeeded {
        return Err(Failure::failed(format!("the run {id} was {}", run.state)));
    }
    let SucceededRun::<Box<RawValue>> { outputs, .. } = client.json(&reply)?;
    let sets = decode_sets(outputs.get().as_bytes())?;
    // The shapes are inferred from the sets, as the declaration may have changed since the run.
    let shape = |count| if count == 1 { Shape::Item } else { Shape::Set };
    let ports: Vec<_> = sets.iter().map(|(name, set)| Port::new(name, shape(set.len()))).collect();
    flags.check(&run.name, &ports)?;
    flags.show(&ports, sets)
}

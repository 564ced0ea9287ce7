//! `dandelion invoke`.

use std::io::{self, IsTerminal};

use dandelion_buffers::Buffers;
use dandelion_data::Budget;
use dandelion_data::wording::{did_you_mean, listed};
use dandelion_dispatcher::Code;
use dandelion_server::wire::{AppView, Compositions, Functions, Raw};

use crate::client::{Client, ServerFlags};
use crate::failure::{Failure, Result};
use crate::sets::{InputFlags, OutputFlags, steps_table};
use crate::terminal::{note, say, say_json};
use crate::values;

/// Piped input beyond this size is kept in a temporary file.
const PIPE_MEMORY: usize = 64 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// The function or composition
    #[arg(value_parser = values::name)]
    name: String,
    #[command(flatten)]
    input: InputFlags,
    /// Start a durable run, and print its id once that is on the worker's disk
    #[arg(long = "async", conflicts_with_all = ["out_dir", "output", "join", "timing"])]
    is_async: bool,
    /// Make it a durable run, and start no second one if one has been started with this key
    #[arg(long, value_name = "TEXT", conflicts_with = "timing")]
    key: Option<String>,
    #[command(flatten)]
    server: ServerFlags,
    #[command(flatten)]
    output: OutputFlags,
}

impl Args {
    pub fn execute(self) -> Result {
        self.input.check()?;
        let (mut client, name) = (self.server.client()?, &self.name);
        let Some(ports) = client.ports(name)? else {
            let fix = advice(&client, name)?;
            let message = format!("the worker has no function or composition `{name}`; {fix}");
            return Err(Failure::failed(message).with_code(Code::NotFound));
        };
        self.output.check(name, &ports.outputs)?;
        // A pipe is read to its end first, since the worker would not wait long for a slow one.
        let buffers = Buffers::new(Budget::new(PIPE_MEMORY), Budget::new(usize::MAX), None);
        let (inputs, timing) =
            (self.input.find(name, &ports.inputs, &buffers)?, self.output.timing);
        client.set_key(self.key.as_deref())?;
        if self.is_async {
            let run = client.start(name, inputs)?;
            return if self.output.json { say_json(&run) } else { say(run.id) };
        }
        let raw = self.output.raw(&ports.outputs).filter(|_| !io::stdout().is_terminal());
        let reply = match raw {
            Some(Raw { index, join }) => {
                client.invoke_printing(name, inputs, timing, (&ports.outputs[index].name, join))?
            }
            None => client.invoke(name, inputs, timing)?,
        };
        if timing {
            note(steps_table(&reply.steps));
        }
        if raw.is_some() { Ok(()) } else { self.output.show(&ports.outputs, reply.outputs) }
    }
}

fn advice(client: &Client, name: &str) -> Result<String> {
    if let Some(app) = client.find::<AppView>(&format!("apps/{name}"))? {
        let parts = listed(app.compositions.iter().chain(&app.functions));
        return Ok(format!("that is an app, so invoke one of its parts: {parts}"));
    }
    let functions = client.get::<Functions>("functions")?.functions.into_iter();
    let compositions = client.get::<Compositions>("compositions")?.compositions.into_iter();
    let names: Vec<_> = functions.map(|f| f.name).chain(compositions.map(|c| c.name)).collect();
    Ok(did_you_mean(name, &names).unwrap_or_else(|| "deploy it, or see `dandelion list`".into()))
}

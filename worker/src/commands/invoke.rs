//! `dandelion invoke`.

use dandelion_server::wire::{AppView, Compositions, Functions};

use crate::app::values;
use crate::client::{Client, ServerFlags};
use crate::failure::{Failure, Result};
use crate::sets::{InputFlags, OutputFlags, steps_table};
use crate::terminal::note;
use crate::wording::{did_you_mean, listed};

#[derive(clap::Args)]
pub struct Args {
    /// The function or composition
    #[arg(value_parser = values::name)]
    name: String,
    #[command(flatten)]
    input: InputFlags,
    #[command(flatten)]
    server: ServerFlags,
    #[command(flatten)]
    output: OutputFlags,
}

impl Args {
    pub fn execute(self) -> Result {
        self.input.check()?;
        let (client, name) = (self.server.client()?, &self.name);
        let Some(ports) = client.ports(name)? else {
            let fix = advice(&client, name)?;
            let message = format!("the worker has no function or composition `{name}`; {fix}");
            return Err(Failure::failed(message));
        };
        self.output.check(name, &ports.outputs)?;
        let inputs = self.input.read(name, &ports.inputs)?;
        let reply = client.invoke(name, &inputs, self.output.timing)?;
        if self.output.timing {
            note(steps_table(&reply.steps));
        }
        self.output.show(&ports.outputs, reply.outputs)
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

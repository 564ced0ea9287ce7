//! `dandelion deploy`.

use std::path::PathBuf;

use dandelion_dispatcher::Registered;
use dandelion_dsl::Signature;
use dandelion_server::wire::{Compositions, Functions, PortView};

use crate::app::{App, EnvironmentFlag, FunctionFlags, Options, Signatures, TargetFlag, notes};
use crate::client::{Client, ServerFlags};
use crate::failure::Result;
use crate::terminal::{answer, note};
use crate::values;

#[derive(clap::Args)]
pub struct Args {
    /// An app's folder, a .flow file, a .c, .cpp, .go, .py, .js or .ts file, a Wasm module, or any Linux program
    #[arg(value_name = "APP|FILE")]
    path: PathBuf,
    /// The name to register it under [default: that of the app or the file]
    #[arg(long, value_parser = values::name)]
    name: Option<String>,
    #[command(flatten)]
    environment: EnvironmentFlag,
    #[command(flatten)]
    targets: TargetFlag,
    #[command(flatten)]
    server: ServerFlags,
    #[command(flatten)]
    function: FunctionFlags,
}

impl Args {
    pub fn execute(self) -> Result {
        let client = self.server.client()?;
        let options = Options {
            environment: self.environment.name(),
            name: self.name.as_deref(),
            entry: None,
            function: Some(&self.function),
            remote_signatures: Some(&|app| remaining(&client, app)),
        };
        let app = App::load(&self.path, &options)?;
        let built = app.build(self.targets.destination())?;
        notes(&built).iter().for_each(note);
        let verb = match client.deploy(&app, built)? {
            Registered::Created => "deployed",
            Registered::Replaced => "replaced",
        };
        let mut json = app.contents();
        json["replaced"] = (verb == "replaced").into();
        json["server"] = client.url().into();
        answer(&json, format!("{verb} {} on {}{}", app.summary(), client.url(), app.routes_text()))
    }
}

/// The signatures of all that the worker has, without the version that `app` replaces.
fn remaining(client: &Client, app: &App) -> Result<Signatures> {
    let (Functions { functions }, Compositions { compositions }) =
        (client.get("functions")?, client.get("compositions")?);
    let names = |ports: Vec<PortView>| ports.into_iter().map(|port| port.name).collect();
    let functions = functions.into_iter().map(|f| (f.app, f.name, f.inputs, f.outputs));
    let compositions =
        compositions.into_iter().map(|c| (c.app, c.name, names(c.inputs), names(c.outputs)));
    Ok((functions.chain(compositions))
        .filter(|(owner, ..)| app.is_standalone || owner.as_ref() != Some(&app.name))
        .map(|(_, name, inputs, outputs)| (name, Some(Signature { inputs, outputs })))
        .collect())
}

//! `dandelion delete`.

use dandelion_dispatcher::Code;
use serde::de::IgnoredAny;
use serde_json::json;

use crate::client::{Client, ServerFlags};
use crate::failure::{Failure, Result};
use crate::terminal::answer;
use crate::values;

/// An app is tried first, as it often shares its name with its main composition.
const KINDS: [&str; 3] = ["app", "composition", "function"];

#[derive(clap::Args)]
pub struct Args {
    /// What to remove; if it is an app's name too, the app is removed
    #[arg(value_parser = values::name)]
    name: String,
    /// Remove the app of this name, with all its parts
    #[arg(long, group = "kind")]
    app: bool,
    /// Remove only the composition of this name
    #[arg(long, group = "kind")]
    composition: bool,
    /// Remove only the function of this name
    #[arg(long, group = "kind")]
    function: bool,
    #[command(flatten)]
    server: ServerFlags,
}

impl Args {
    pub fn execute(self) -> Result {
        let (client, name) = (self.server.client()?, &self.name);
        let chosen = [self.app, self.composition, self.function].iter().position(|&is| is);
        let kind = chosen.map_or_else(|| kind_of(&client, name), |index| Ok(KINDS[index]))?;
        client.delete(&format!("{kind}s/{name}"))?;
        answer(&json!({"deleted": name, "kind": kind}), format!("deleted the {kind} `{name}`"))
    }
}

fn kind_of(client: &Client, name: &str) -> Result<&'static str> {
    for kind in KINDS {
        if client.find::<IgnoredAny>(&format!("{kind}s/{name}"))?.is_some() {
            return Ok(kind);
        }
    }
    let message = format!("the worker has nothing called `{name}`; see `dandelion list`");
    Err(Failure::failed(message).with_code(Code::NotFound))
}

//! `dandelion check`.

use std::path::PathBuf;

use dandelion_data::wording::listed;

use crate::app::{App, EnvironmentFlag, Function, Options};
use crate::engines::BackendFlag;
use crate::failure::{Failure, Result};
use crate::terminal::answer;

#[derive(clap::Args)]
pub struct Args {
    /// The app's folder, or a .flow file
    #[arg(value_name = "APP|FILE", default_value = ".")]
    path: PathBuf,
    #[command(flatten)]
    environment: EnvironmentFlag,
    #[command(flatten)]
    backend: BackendFlag,
}

impl Args {
    pub fn execute(self) -> Result {
        let app = App::load(
            &self.path,
            &Options { environment: self.environment.name(), ..Options::default() },
        )?;
        if app.is_standalone && app.flows.is_empty() {
            return Err(Failure::invalid(format!(
                "{} is not an app or a .flow file; try a function with `dandelion run`",
                self.path.display()
            )));
        }
        for name in app.environments.iter().filter(|_| self.environment.name().is_none()) {
            App::load(&self.path, &Options { environment: Some(name), ..Options::default() })?;
        }
        // With `auto` the app may be meant for another worker, so its targets are not checked.
        if self.backend.backend != "auto" {
            app.jobs(self.backend.destination())?;
        }
        let (mut json, mut text) = (app.contents(), format!("no mistakes in {}", app.summary()));
        for Function { name, config, .. } in
            app.functions.iter().filter(|it| !it.config.calls.is_empty())
        {
            json["calls"][name] = config.calls.clone().into();
            text += &format!("\n`{name}` may call {}", listed(&config.calls));
        }
        answer(&json, text + &app.routes_text())
    }
}

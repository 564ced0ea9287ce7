//! `dandelion build`.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::app::{App, EnvironmentFlag, Options, TargetFlag, notes};
use crate::binaries::Origin;
use crate::failure::{Failure, Result};
use crate::terminal::{answer_each, note};

#[derive(clap::Args)]
pub struct Args {
    /// The app's folder
    #[arg(default_value = ".")]
    app: PathBuf,
    #[command(flatten)]
    environment: EnvironmentFlag,
    #[command(flatten)]
    targets: TargetFlag,
}

impl Args {
    pub fn execute(self) -> Result {
        let app = App::load(
            &self.app,
            &Options { environment: self.environment.name(), ..Options::default() },
        )?;
        if app.is_standalone {
            return Err(Failure::invalid(format!(
                "{} is not an app; build a single file with `dandelion cc FILE.c -o NAME`",
                self.app.display()
            )));
        }
        let all = app.build(self.targets.destination())?;
        notes(&all).iter().for_each(note);
        let each = app.functions.iter().zip(&all).flat_map(|(function, built)| {
            built.implementations().map(|built| Ok(describe(&function.name, &built.origin)))
        });
        answer_each(each)
    }
}

fn describe(name: &str, origin: &Origin) -> (Value, String) {
    let (state, path, text) = match origin {
        Origin::Direct => ("direct", None, "needs no building".into()),
        Origin::UpToDate(path) => {
            ("up_to_date", Some(path), format!("up to date in {}", path.display()))
        }
        Origin::Compiled(Ok(path)) => {
            ("built", Some(path), format!("built into {}", path.display()))
        }
        Origin::Compiled(Err(error)) => {
            ("built", None, format!("built, but cannot be kept: {error}"))
        }
    };
    let path = path.map(|path| path.to_string_lossy());
    (json!({"function": name, "state": state, "path": path}), format!("{name}: {text}"))
}

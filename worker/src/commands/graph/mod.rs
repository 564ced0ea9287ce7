//! `dandelion graph`.

mod drawing;

use std::path::PathBuf;

use self::drawing::{dot, mermaid};
use crate::app::{App, EnvironmentFlag, Options};
use crate::failure::Result;
use crate::terminal::{choose_json, is_json, say, say_json};

#[derive(clap::Args)]
pub struct Args {
    /// The app's folder, or a .flow file
    #[arg(value_name = "APP|FILE", default_value = ".")]
    path: PathBuf,
    /// The composition or function to draw [default: the app's `main`]
    #[arg(long, value_name = "NAME")]
    entry: Option<String>,
    /// Mermaid is for Markdown pages, and DOT for Graphviz
    #[arg(long, value_enum, default_value = "mermaid", conflicts_with = "json")]
    format: Format,
    #[command(flatten)]
    environment: EnvironmentFlag,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Mermaid,
    Dot,
    Json,
}

impl Args {
    pub fn execute(self) -> Result {
        if self.format == Format::Json {
            choose_json();
        }
        let options = Options {
            environment: self.environment.name(),
            entry: self.entry.as_deref(),
            ..Options::default()
        };
        let app = App::load(&self.path, &options)?;
        let name = app.main()?;
        let outline = app.outline(name)?;
        match self.format {
            _ if is_json() => say_json(&outline),
            Format::Dot => say(dot(name, &outline)),
            _ => say(mermaid(&outline)),
        }
    }
}

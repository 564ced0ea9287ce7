//! `dandelion replay`: repeats a recorded run in a local dispatcher, which may reach no host.

use std::fmt::Write;
use std::io;
use std::path::{Path, PathBuf};

use dandelion_data::units::Size;
use dandelion_data::wording::counted;
use dandelion_data::{Bytes, Item, file};
use dandelion_dispatcher::io::HttpOptions;
use dandelion_durable::{Replay, ReplayedStep};
use dandelion_executor::logs::TraceKey;
use dandelion_service::DispatcherExt;
use tokio::runtime::Builder;

use super::runs::recording;
use crate::client::ServerFlags;
use crate::credentials::secrets;
use crate::engines::{BackendFlag, builder};
use crate::failure::{Failure, Result};
use crate::runtime::runtime;
use crate::sets::{OutputFlags, Sets};
use crate::terminal::{note, printable};

/// How many items of a set, and bytes of an item, are shown unless all are asked for.
const ITEMS: usize = 5;
const BYTES: usize = 200;

#[derive(clap::Args)]
pub struct Args {
    /// The id of a run or of its trace on the worker, or a file from `dandelion runs export`
    #[arg(value_name = "RUN")]
    run: String,
    /// Show every item, and all of each
    #[arg(long)]
    full: bool,
    /// A file of secrets as for `serve`, if a function of the run was given the value of one
    #[arg(long, value_name = "FILE")]
    secrets: Option<PathBuf>,
    #[command(flatten)]
    backend: BackendFlag,
    #[command(flatten)]
    server: ServerFlags,
    #[command(flatten)]
    output: OutputFlags,
}

impl Args {
    pub fn execute(self) -> Result {
        let path = Path::new(&self.run);
        let bytes: Bytes = match TraceKey::parse(&self.run) {
            Some(_) if !path.exists() => recording(&self.server.client()?, &self.run)?.1,
            _ => read(path).map_err(Failure::reading(path))?.into(),
        };
        let mut http = HttpOptions::default();
        http.secrets =
            self.secrets.as_deref().map(secrets::read).transpose()?.unwrap_or_default().0;
        let dispatcher = builder(&self.backend, http).build()?;
        let (is_full, runtime) = (self.full, runtime(Builder::new_multi_thread())?);
        let watcher = |step| note(printable(describe(&step, is_full).trim_end()));
        let Replay { ports, result, is_same } =
            runtime.block_on(dispatcher.durable().replay(bytes, &watcher))?;
        match is_same {
            Some(true) => note("the replay ended as the run did"),
            Some(false) => note(
                "the replay did not end as the run did: a function timed out only once, does not repeat itself, or needs --secrets",
            ),
            None => note("the run had not ended, or was cancelled"),
        }
        let outcome = result?;
        self.output.check(&self.run, &ports)?;
        self.output
            .show(&ports, outcome.outputs().map(|(name, set)| (name.into(), set.clone())).collect())
    }
}

/// A recording is as large as its run's data, so the limit is only for a pipe or a device.
fn read(path: &Path) -> io::Result<Vec<u8>> {
    file::read(path, Size(path.metadata()?.len()).max(file::MAX_DATA))
}

fn describe(step: &ReplayedStep, is_full: bool) -> String {
    let place = step.caller.as_ref().map(|(name, line)| format!(", in `{name}` on line {line}"));
    let source = if step.is_recorded { " (recorded)" } else { "" };
    let mut text = format!("{}{}{source}\n", step.function, place.unwrap_or_default());
    list(&mut text, "in ", &step.inputs, is_full);
    text.extend(step.printed.lines().flat_map(|line| ["  |   ", line, "\n"]));
    match &step.result {
        Ok(outputs) => list(&mut text, "out", outputs, is_full),
        Err(error) => {
            let lines =
                error.detail().lines().chain(error.stderr().into_iter().flat_map(str::lines));
            text.extend(lines.flat_map(|line| ["  !   ", line, "\n"]));
        }
    }
    text
}

fn list(text: &mut String, side: &str, sets: &Sets, is_full: bool) {
    let (items, bytes) = if is_full { (usize::MAX, usize::MAX) } else { (ITEMS, BYTES) };
    for (name, set) in sets {
        let mut shown: Vec<_> = set.iter().take(items).map(|item| show(item, bytes)).collect();
        shown.extend((set.len() > items).then(|| format!("and {} more", set.len() - items)));
        shown.extend(set.is_empty().then(|| "nothing".into()));
        // Writing to a string cannot fail.
        let _ = writeln!(text, "  {side} {name} = {}", shown.join(", "));
    }
}

fn show(item: &Item, most: usize) -> String {
    let name = if item.name().is_empty() {
        String::new()
    } else {
        format!("{}: ", item.name().escape_debug())
    };
    let key = if item.key() == 0 { String::new() } else { format!(" (key {})", item.key()) };
    let (start, size) = (&item.data()[..item.data().len().min(most)], counted(item.size(), "byte"));
    let spell = |chunk: std::str::Utf8Chunk<'_>| {
        format!("{}{}", chunk.valid().replace('\n', "\\n"), chunk.invalid().escape_ascii())
    };
    let text: String = start.utf8_chunks().map(spell).collect();
    match item.reference() {
        Some(reference) => format!("{name}{size} of the object {}{key}", reference.object.id()),
        None if start.len() < item.size() => format!("{name}`{text}…` ({size}){key}"),
        None => format!("{name}`{text}`{key}"),
    }
}

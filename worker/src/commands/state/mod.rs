//! `dandelion books`, `dandelion json` and `dandelion queues`.

mod books;
mod json;
mod queues;

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use dandelion_data::Bytes;
use dandelion_data::file::{self, MAX_DATA};
use dandelion_server::wire::{Data, Page};
use serde::de::DeserializeOwned;

use crate::client::{Client, ServerFlags, path};
use crate::failure::{Failure, Result};
use crate::terminal::{is_json, printable};
pub use books::Books;
pub use json::Json;
pub use queues::Queues;

#[derive(clap::Args)]
pub struct Args<C: Command> {
    #[command(subcommand)]
    command: C,
    /// Make a change only once: with the same key, it is answered as it was the first time, for 24 hours
    #[arg(long, global = true, value_name = "TEXT")]
    key: Option<String>,
    #[command(flatten)]
    server: ServerFlags,
}

pub trait Command: clap::Subcommand {
    fn execute(self, client: &Client, json: bool) -> Result;
}

impl<C: Command> Args<C> {
    pub fn execute(self) -> Result {
        let mut client = self.server.client()?;
        client.set_key(self.key.as_deref())?;
        self.command.execute(&client, is_json())
    }
}

/// Reads an argument that is text, `@file`, or `@-` for standard input. `@@` stands for a literal
/// `@`.
pub(super) fn read(argument: &OsStr) -> Result<Bytes> {
    let mut piped = Vec::new();
    Ok(match argument.as_bytes() {
        b"@-" => io::stdin()
            .read_to_end(&mut piped)
            .map(|_| piped)
            .map_err(Failure::reading("-".as_ref()))?
            .into(),
        [b'@', text @ ..] if text.starts_with(b"@") => Bytes::copy_from_slice(text),
        [b'@', name @ ..] => {
            let path = Path::new(OsStr::from_bytes(name));
            file::read(path, MAX_DATA).map_err(Failure::reading(path))?.into()
        }
        text => Bytes::copy_from_slice(text),
    })
}

/// Every page of a collection.
fn all<T: DeserializeOwned>(
    client: &Client,
    collection: &str,
    prefix: Option<String>,
) -> Result<Vec<T>> {
    let (mut all, mut after) = (Vec::new(), None);
    loop {
        let Page { items, next } = client.get(&path(
            collection,
            "",
            "",
            &[("after", after), ("prefix", prefix.clone())],
        ))?;
        all.extend::<Vec<T>>(items);
        after = next;
        if after.is_none() {
            return Ok(all);
        }
    }
}

/// Escapes bytes so that they print on one line.
fn line(data: Data) -> String {
    match data {
        Data::Text(text) => {
            printable(text.strip_suffix('\n').unwrap_or(&text)).replace('\n', "\\n")
        }
        Data::Binary(bytes) => bytes.escape_ascii().to_string(),
    }
}

fn text(value: Option<impl ToString>) -> Option<String> {
    value.map(|value| value.to_string())
}

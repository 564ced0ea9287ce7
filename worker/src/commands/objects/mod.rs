//! `dandelion objects`.

mod transfer;

use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use dandelion_data::ObjectId;
use dandelion_data::units::Span;
use dandelion_data::wording::counted;
use dandelion_server::wire::{CollectedView, ObjectPage, ObjectView, VerifiedView, parse_id};
use hyper::Method;
use indicatif::{HumanBytes, HumanDuration};
use serde_json::json;

use crate::client::{Client, ServerFlags};
use crate::failure::{Failure, Result};
use crate::progress::Progress;
use crate::terminal::{answer, answer_each, is_json, note, say, say_json, table};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    server: ServerFlags,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Store files, and print their ids
    Put {
        /// A file, a folder for each file in it, or - for standard input
        #[arg(value_name = "FILE", required = true)]
        paths: Vec<PathBuf>,
        /// Also pin them
        #[arg(long)]
        pin: bool,
    },
    /// Fetch an object, and check it against its id
    Get {
        #[arg(value_parser = parse_id)]
        id: ObjectId,
        /// Write it to this file, which appears only if all of it is right
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Show every object
    List,
    /// Remove objects that are neither pinned nor in use
    Delete(Ids),
    /// Keep objects from being deleted, and them and all that they link to from being collected
    Pin(Ids),
    /// Take pins away
    Unpin(Ids),
    /// Have the worker check objects against their ids
    Verify {
        /// [default: all]
        #[arg(value_name = "ID", value_parser = parse_id)]
        ids: Vec<ObjectId>,
    },
    /// Remove all objects but the pinned, the recently used, and those that they link to
    Gc {
        /// Keep what was stored or used within this time [default: 1d]
        #[arg(long, value_name = "DURATION")]
        older_than: Option<Span>,
        /// Only say what would be removed
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(clap::Args)]
struct Ids {
    #[arg(value_name = "ID", required = true, value_parser = parse_id)]
    ids: Vec<ObjectId>,
}

impl Args {
    pub fn execute(self) -> Result {
        let client = self.server.client()?;
        let pin = |method: Method| {
            let client = &client;
            move |id| {
                client.send::<ObjectView>(method.clone(), &format!("objects/{id}/pin")).map(drop)
            }
        };
        match self.command {
            Command::Put { paths, pin } => transfer::put(&client, &paths, pin),
            Command::Get { id, output } => transfer::get(&client, id, output.as_deref()),
            Command::List => list(&client),
            Command::Delete(ids) => {
                ids.each("deleted", |id| client.delete(&format!("objects/{id}")))
            }
            Command::Pin(ids) => ids.each("pinned", pin(Method::PUT)),
            Command::Unpin(ids) => ids.each("unpinned", pin(Method::DELETE)),
            Command::Verify { ids } => verify(&client, &ids),
            Command::Gc { older_than, dry_run } => collect(&client, older_than, dry_run),
        }
    }
}

impl Ids {
    fn each(self, done: &str, change: impl Fn(ObjectId) -> Result) -> Result {
        answer_each(self.ids.into_iter().map(|id| {
            change(id).map(|()| (json!({"id": id.to_string(), done: true}), format!("{done} {id}")))
        }))
    }
}

fn list(client: &Client) -> Result {
    let ObjectPage { mut objects, mut next, .. } = client.get("objects")?;
    while let Some(after) = next {
        let page: ObjectPage = client.get(&format!("objects?after={after}"))?;
        objects.extend(page.objects);
        next = page.next;
    }
    if is_json() {
        return say_json(&objects);
    } else if objects.is_empty() {
        note("the worker has no objects; store some with `dandelion objects put`");
        return Ok(());
    }
    let now = UNIX_EPOCH.elapsed().unwrap_or_default();
    let row = |ObjectView { id, size, pinned, used, .. }| {
        let used = HumanDuration(now.saturating_sub(Duration::from_secs(used)));
        [id, size.to_string(), if pinned { "yes" } else { "-" }.into(), format!("{used:#} ago")]
    };
    let heading = ["id", "size", "pinned", "used"].map(String::from);
    say(table(&[heading].into_iter().chain(objects.into_iter().map(row)).collect::<Vec<_>>(), &[1]))
}

fn verify(client: &Client, ids: &[ObjectId]) -> Result {
    let length = if ids.is_empty() { 1 << 16 } else { ids.len() as u64 };
    let bar = Progress::new("verifying {wide_bar} {percent}%", Some(length));
    let (mut checked, mut damaged) = (0, Vec::new());
    let mut ask = |path: &str| {
        let view: VerifiedView = client.send(Method::POST, path)?;
        checked += view.checked;
        damaged.extend(view.damaged);
        Ok::<_, Failure>(view.next)
    };
    for id in ids {
        ask(&format!("objects/{id}/verify"))?;
        bar.inc(1);
    }
    let mut next = if ids.is_empty() { ask("objects/verify")? } else { None };
    while let Some(after) = next {
        // Ids are spread evenly, so the first digits of one say how far it has come.
        bar.set_position(
            after.get(..4).and_then(|it| u64::from_str_radix(it, 16).ok()).unwrap_or(0),
        );
        next = ask(&format!("objects/verify?after={after}"))?;
    }
    drop(bar);
    answer(
        &json!({"checked": checked, "damaged": damaged}),
        format!("checked {}: {} damaged", counted(checked, "object"), damaged.len()),
    )?;
    Failure::all(damaged.into_iter().map(|damage| Failure::failed(damage.detail).in_answer()))
}

fn collect(client: &Client, age: Option<Span>, is_dry: bool) -> Result {
    let age = age.map(|age| format!("&older_than={age}")).unwrap_or_default();
    let bar = Progress::waiting("collecting");
    let CollectedView { removed, bytes, kept, .. } =
        client.send(Method::POST, &format!("objects/gc?dry_run={is_dry}{age}"))?;
    drop(bar);
    let json = json!({"removed": removed, "bytes": bytes, "kept": kept, "dry_run": is_dry});
    let (remove, keep) = if is_dry { ("would remove", "keep") } else { ("removed", "kept") };
    let (removed, bytes) = (counted(removed, "object"), HumanBytes(bytes as u64));
    answer(&json, format!("{remove} {removed} ({bytes}), and {keep} {kept}"))
}

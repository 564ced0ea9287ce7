//! `dandelion cluster`.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use dandelion_data::units::Size;
use dandelion_dispatcher::{Dispatcher, TenantConfig};
use dandelion_server::wire::{ClusterView, WorkerView};
use dandelion_service::{BuilderExt, DispatcherExt};

use crate::client::ServerFlags;
use crate::cluster::{ClusterFlags, announce};
use crate::failure::{Failure, Result};
use crate::progress::Progress;
use crate::terminal::{is_json, note, say, say_json, table};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    server: ServerFlags,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Copy all that a stopped single worker has into a new cluster
    #[command(mut_arg("nats", |flag| flag.required(true).env("DANDELION_NATS")))]
    Import {
        /// That worker's data folder, which keeps its data too
        #[arg(value_name = "DIR")]
        from: PathBuf,
        /// Only this tenant; `-` is the default one
        #[arg(long, value_name = "NAME")]
        tenant: Option<String>,
        #[command(flatten)]
        cluster: Box<ClusterFlags>,
    },
}

impl Args {
    pub fn execute(self) -> Result {
        if let Some(Command::Import { from, tenant, cluster }) = &self.command {
            return import(from, tenant.as_deref(), cluster, is_json());
        }
        let cluster: ClusterView = self.server.client()?.get("cluster")?;
        if is_json() {
            return say_json(&cluster);
        }
        let head = [
            "WORKER",
            "WHERE",
            "STATE",
            "BACKENDS",
            "ENGINES",
            "BUSY",
            "RUNS",
            "FOR OTHERS",
            "IN",
            "OUT",
        ];
        let rows: Vec<_> = [head.map(String::from)]
            .into_iter()
            .chain(cluster.workers.into_iter().map(row))
            .collect();
        say(table(&rows, &[4, 5, 6, 7, 8, 9]))
    }
}

fn row(worker: WorkerView) -> [String; 10] {
    let rounded = |bytes: u64| Size(bytes >> 10 << 10).to_string();
    [
        worker.id,
        worker.name,
        worker.state,
        worker.backends.join(","),
        worker.engines.to_string(),
        format!("{:.0}%", 100.0 * worker.busy),
        worker.runs.to_string(),
        worker.calls_served.to_string(),
        rounded(worker.bytes_in),
        rounded(worker.bytes_out),
    ]
}

fn import(from: &Path, only: Option<&str>, flags: &ClusterFlags, is_json: bool) -> Result {
    let others = fs::read_dir(from.join("tenants")).into_iter().flatten().flatten();
    let others =
        others.filter_map(|folder| Some((folder.file_name().into_string().ok()?, folder.path())));
    let mut tenants: Vec<_> =
        [("-".to_owned(), from.to_owned())].into_iter().chain(others).collect();
    tenants.retain(|(name, folder)| {
        folder.join("code").is_dir() && only.is_none_or(|only| only == name)
    });
    tenants.sort();
    if tenants.is_empty() {
        let whose = only.map_or("a single worker".into(), |name| format!("the tenant `{name}`"));
        return Err(Failure::invalid(format!(
            "{} has no data of {whose}; name the folder that was its --data-dir",
            from.display()
        )));
    }
    let scratch = tempfile::tempdir_in(from).map_err(Failure::writing(from))?;
    let cluster =
        flags.connect(scratch.path(), None)?.ok_or_else(|| Failure::invalid("give --nats"))?;
    let first = Dispatcher::builder()
        .engines(1)
        .cluster(cluster.clone(), cluster.folder().into())
        .build()?;
    cluster.drain();
    announce(&cluster, &first, "(import)")?;
    let mut done = Vec::new();
    let outcome = tenants.into_iter().try_for_each(|(name, folder)| {
        let whose = if name == "-" { "the default tenant".into() } else { format!("the tenant `{name}`") };
        note(format!("importing {whose}"));
        let dispatcher = if name == "-" { first.clone() } else { first.tenant(TenantConfig::new(&name))? };
        let progress = Progress::waiting("copying");
        let (names, objects) = dandelion_cluster::import(dispatcher.executor(), &folder)?;
        drop(progress);
        done.push(serde_json::json!({"tenant": (name != "-").then_some(&name), "names": names, "objects": objects}));
        if is_json { Ok(()) } else { say(format!("{whose}: {names} names, {objects} objects, and its state and runs")) }
    });
    cluster.leave(Duration::ZERO);
    outcome.and_then(|()| if is_json { say_json(&done) } else { Ok(()) })
}

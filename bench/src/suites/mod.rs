//! One module for each kind of work.

mod applications;
pub mod board;
mod builds;
mod calls;
mod cheri;
mod cluster;
mod data;
mod http;
mod peers;
mod product;
mod programs;
mod reference;
mod rewrites;
mod routes;
mod sharing;
mod snapshots;
mod software;
mod stage;
mod state;
mod waits;
mod wasm;
mod web_apps;

use std::cell::OnceCell;
use std::path::PathBuf;

use anyhow::Result;
use dandelion_bench::Programs;
use dandelion_dispatcher::{BackendStatus, FunctionConfig};
use tokio::runtime::Runtime;

use crate::report::Report;
use crate::servers::{Server, build_worker};

/// How many bars the suite `peers` gives if nothing is missing.
pub const PEERS: usize = 7;

const SPAWN: &str = "`vfork`+`exec`+`wait`";

type Suite = fn(&mut Bench) -> Result<()>;

pub const SUITES: [(&str, Suite); 43] = [
    ("chain", calls::chain),
    ("for-each", calls::for_each),
    ("cores", calls::by_cores),
    ("first-call", calls::first_call),
    ("trivial", http::trivial),
    ("peers", peers::all),
    ("routes", routes::among_many),
    ("web-apps", web_apps::all),
    ("observed", http::observed),
    ("logs", http::logs),
    ("product", product::peak),
    ("cold", product::hot_and_cold),
    ("fetch", http::fetch),
    ("idle", http::idle),
    ("programs", programs::tiny),
    ("python", programs::python),
    ("heavy", programs::heavy),
    ("tools", software::tools),
    ("packages", software::packages),
    ("restored", snapshots::first_calls),
    ("many-python", snapshots::many),
    ("run", snapshots::run_script),
    ("waits", waits::all),
    ("clients", waits::clients),
    ("wasm", wasm::per_call),
    ("cheri", cheri::all),
    ("reference", reference::matmul),
    ("slice", sharing::slice),
    ("overload", sharing::overload),
    ("many", sharing::many),
    ("pass", data::pass),
    ("count", data::count),
    ("b-tree", data::b_tree),
    ("social", applications::social::all),
    ("c-build", applications::c_build::all),
    ("bulk", applications::bulk::all),
    ("bursts", applications::bursts::all),
    ("polybench", applications::polybench::all),
    ("books", state::books),
    ("rewrites", rewrites::all),
    ("durable", state::durable),
    ("restart", state::restart),
    ("cluster", cluster::all),
];

pub struct Bench {
    pub report: Report,
    programs: Programs,
    runtime: Runtime,
    worker: OnceCell<PathBuf>,
    /// The one backend to measure, which [`Self::programs`] are built for. Without it, all are.
    only: Option<BackendStatus>,
}

impl Bench {
    pub fn new(programs: Programs, report: Report) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self { report, programs, runtime, worker: OnceCell::new(), only: None })
    }

    /// Starts a worker with `flags`, and registers `increment` and `product`.
    fn worker(&self, flags: &[&str]) -> Result<Server> {
        self.worker_with(&self.programs, flags)
    }

    fn empty_worker(&self, flags: &[&str]) -> Result<Server> {
        Server::worker(self.binary()?, flags)
    }

    fn binary(&self) -> Result<&PathBuf> {
        match self.worker.get() {
            Some(binary) => Ok(binary),
            None => build_worker().map(|binary| self.worker.get_or_init(|| binary)),
        }
    }

    fn worker_with(&self, programs: &Programs, flags: &[&str]) -> Result<Server> {
        let worker = self.empty_worker(flags)?;
        worker.put("/v1/functions/increment", &programs.increment(0))?;
        worker.put("/v1/functions/product", &programs.product)?;
        Ok(worker)
    }

    /// The backends that work on this processor, but for `wasm` and `cheri`, which have suites of their own.
    /// A backend that does not work gets one row that says why.
    fn backends(&mut self) -> Vec<&'static str> {
        if let Some(only) = &self.only {
            return vec![only.name];
        }
        let mut working = Vec::new();
        for BackendStatus { name, problem, is_emulated, .. } in dandelion_dispatcher::backends() {
            match problem {
                _ if name == "wasm" => {}
                None if !is_emulated => working.push(name),
                Some(problem) if name != "cheri" => {
                    self.report.skip(&format!("`{name}`"), &problem)
                }
                _ => {}
            }
        }
        working
    }
}

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Settings with these sets, and room for the largest item of any suite.
fn function_config(inputs: &[&str], outputs: &[&str]) -> FunctionConfig {
    let mut config = FunctionConfig::default();
    [config.inputs, config.outputs] =
        [inputs, outputs].map(|names| names.iter().map(|&name| name.into()).collect());
    config.memory = 1 << 30;
    config
}

/// A data folder beside this executable, since `$TMPDIR` may be in memory.
fn folder_on_disk() -> Result<tempfile::TempDir> {
    Ok(tempfile::tempdir_in(std::env::current_exe()?.with_file_name(""))?)
}

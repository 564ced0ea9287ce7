//! Several workers, on real NATS servers that the tests start on loopback.

mod access;
mod backups;
mod checker;
mod clients;
mod code;
mod faults;
mod folders;
mod formats;
#[cfg(feature = "wasm")]
mod implicit;
mod linearizability;
mod link;
mod nats;
mod operating;
mod partitions;
mod routes;
mod sharing;
mod signals;

// The tests of a single worker's state are run again, on a cluster.
#[expect(clippy::duplicate_mod, reason = "one suite for both stores")]
#[path = "../collection.rs"]
mod collection;
#[expect(clippy::duplicate_mod, reason = "one suite for both stores")]
#[path = "../runs.rs"]
mod runs;
#[path = "../state.rs"]
#[expect(clippy::duplicate_mod, reason = "one suite for both stores")]
mod state;

use serde_json::Value;

use crate::harness::{Scratch, Worker, function, request, wait_until};
use nats::Nats;

/// A scratch folder whose workers are in a cluster.
fn scratch() -> Scratch {
    let mut scratch = Scratch::new();
    if let Some(nats) = Nats::start(3, "") {
        scratch.serve_with(nats.flags(), nats);
    }
    scratch
}

/// NATS servers, and a scratch folder for workers.
struct TestCluster {
    nats: Nats,
    scratch: Scratch,
}

impl TestCluster {
    fn start() -> Option<Self> {
        Some(Self { nats: Nats::start(3, "")?, scratch: Scratch::new() })
    }

    /// With one server, for tests that need no more.
    fn start_small() -> Option<Self> {
        Some(Self { nats: Nats::start(1, "")?, scratch: Scratch::new() })
    }

    /// With servers that can be cut off from each other.
    fn start_linked() -> Option<Self> {
        Some(Self { nats: Nats::start_linked()?, scratch: Scratch::new() })
    }

    /// A worker with its data in the folder `name`.
    fn worker(&self, name: &str, flags: &str) -> Worker {
        self.serve(name, &format!("{} {flags}", self.nats.flags()))
    }

    /// A worker that knows only the server with this `index`.
    fn worker_at(&self, index: usize, flags: &str) -> Worker {
        let nats = self.nats.flags_with(&self.nats.url(index));
        self.serve(&format!("at{index}"), &format!("{nats} {flags}"))
    }

    fn serve(&self, name: &str, flags: &str) -> Worker {
        let line = format!("serve --listen 0 --data-dir {name} --engines 1 --lease 2s {flags}");
        Worker::start(&mut self.scratch.command(&line))
    }

    fn three(&self, flags: &str) -> [Worker; 3] {
        let workers = ["a", "b", "c"].map(|name| self.worker(name, flags));
        wait_until("all know each other", || workers.iter().all(|it| members(it).len() == 3));
        workers
    }

    /// Writes the app `fan`, whose calls are slow and pass large items on.
    fn write_fan(&self) {
        let grow = "int64_t n; dandelion_parse_number(dandelion_input_item(0), &n);
            for (volatile int i = 0; i < 20000000; i++) {}
            dandelion_item item = {.size = 2 << 20}; char *data = dandelion_alloc(item.size);
            for (size_t i = 0; i < item.size; i++) data[i] = (i + n) % 101 + n % 7;
            item.data = data; dandelion_output(0, item)";
        let sum = "dandelion_item item = dandelion_input_item(0); int64_t sum = 0;
            for (size_t i = 0; i < item.size; i++) sum += ((const char *)item.data)[i];
            dandelion_output_number(0, sum)";
        let flow = "input set ns\noutput set stdout\nlarge = for each n in ns : grow(n)\nstdout = for each item in large : sum(item)";
        self.scratch
            .write("fan/dandelion.toml", "[functions.grow]\n[functions.sum]")
            .write("fan/fan.flow", flow);
        self.scratch.write("fan/grow.c", function(grow)).write("fan/sum.c", function(sum));
    }
}

/// The arguments that give `fan` so many numbers.
fn numbers(count: usize) -> String {
    (0..count).map(|n| format!("ns={n} ")).collect::<String>() + "--join lines"
}

fn members(worker: &Worker) -> Vec<Value> {
    request(&worker.url, "GET /v1/cluster", "", "").unwrap().1["workers"]
        .as_array()
        .unwrap()
        .clone()
}

/// A figure from the last heartbeat of `worker`.
fn heartbeat_field(worker: &Worker, name: &str) -> u64 {
    let place = worker.url.strip_prefix("http://").unwrap();
    let own = members(worker).into_iter().find(|it| it["name"].as_str().unwrap().ends_with(place));
    own.unwrap()[name].as_u64().unwrap()
}

//! Runs the real `dandelion` binary, as its users do.
#![cfg(test)]

mod apps;
mod backups;
mod bank;
mod buckets;
mod builds;
mod bundling;
mod callees;
mod cases;
mod clients;
mod cluster;
mod collection;
mod console;
mod count_events;
mod cpython;
mod crashes;
mod damage;
mod demo;
mod disks;
mod failures;
mod full_disk;
mod go;
mod graph;
mod harness;
mod javascript;
mod logs;
mod manual;
mod morello;
mod objects;
mod openapi;
mod programs;
mod python;
mod released;
mod remote;
mod run;
mod runs;
mod rust;
mod scripting;
mod secrets;
mod serve;
mod serve_flags;
mod servers;
mod snapshots;
mod soak;
mod state;
mod telemetry;
mod tenants;
mod tls;
mod trace;
mod versions;
mod wasm;
mod watch;
mod web;

/// For the suites that `cluster` runs again.
fn scratch() -> harness::Scratch {
    harness::Scratch::new()
}

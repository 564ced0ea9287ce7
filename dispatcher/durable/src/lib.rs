//! Durable runs: once one is accepted it finishes, whatever crashes.
//!
//! Only I/O functions have effects, so a run's `journal` logs what they gave, and what its `or else`s caught.
//! To resume a run is to start it over with that log, on the version of the code that it began with. The run
//! `table` says which runs are due, the `runner` makes attempts at them, and `triggers` start further ones.
//! A `recorder` keeps the same log in memory for a plain run, and stores it only if that fails.

#![forbid(unsafe_code)]

mod awaits;
mod backoff;
mod deliveries;
mod durable;
mod history;
mod implicit;
mod info;
mod inheritance;
mod journal;
mod markers;
mod pack;
mod rations;
mod recorder;
mod recording;
mod runner;
mod start;
mod step;
mod table;
mod triggers;
mod watcher;

pub use durable::Durable;
pub use info::{RunInfo, RunState};
pub use recording::Replay;
pub use watcher::ReplayedStep;

//! Runs the real `dandelion` binary, as its users do.
#![cfg(test)]

mod apps;
mod builds;
mod count_events;
mod demo;
mod harness;
mod remote;
mod run;
mod serve;
mod settings;

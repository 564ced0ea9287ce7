//! Runs the example apps, the Rust SDK and `dandelion.h` with the real `dandelion` binary.
#![cfg(test)]

mod access_log;
mod agent;
mod app;
mod b_tree;
mod booking;
mod busybox;
mod fibonacci;
#[allow(dead_code, unused_imports, reason = "the tests of the command line use the rest")]
#[path = "../cli/harness/mod.rs"]
mod harness;
mod incremental;
mod interfaces;
mod links;
mod map_reduce;
mod markdown;
mod report;
mod s3_count;
mod sales_chart;
#[path = "../../../io-functions/tests/functions/seaweed.rs"]
mod seaweed;
mod thumbnail;
mod tours;
mod webhook;
mod workloads;

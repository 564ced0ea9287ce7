//! Ordinary programs as functions, on every backend, with the snapshot and without.
#![cfg(test)]

mod failures;
mod files;
mod implicit;
mod libraries;
mod linux;
mod native;
mod own_files;
mod process;
mod snapshots;
mod support;
mod waits;
mod wasi_suite;
mod wasm;

//! A real server on loopback, with real functions, as a client sees it.

#![cfg(test)]

mod auth;
mod boundaries;
mod client;
mod code;
mod connections;
mod failures;
mod fuzz;
mod harness;
mod idempotency;
mod inputs;
mod large;
mod limits;
mod objects;
mod outputs;
mod programs;
mod reference;
mod registry;
mod representations;
mod runs;
mod state;
mod tenants;
mod tls;

//! The dispatcher through its public API, with real functions on real engines.
#![cfg(test)]

mod cache;
mod choices;
mod deliveries;
mod durable;
mod field_cases;
mod implementations;
mod limits;
mod objects;
mod persistence;
mod random;
mod recursion;
mod reference;
mod registry;
mod retries;
mod schedules;
mod scheduling;
mod sharing;
mod signals;
mod sleeps;
mod state;
mod stored;
mod streaming;
mod support;

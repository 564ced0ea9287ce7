//! Real Python scripts, through the public interface, on every backend.
#![cfg(test)]

mod failures;
mod handlers;
mod implicit;
mod library;
mod programs;
mod support;

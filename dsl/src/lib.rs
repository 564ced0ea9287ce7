//! The composition language: text to a checked graph. No I/O.

#![forbid(unsafe_code)]

pub mod graph;

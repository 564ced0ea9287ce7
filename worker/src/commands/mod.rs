//! A module for each command, with its flags and an `execute`.

pub mod backup;
pub mod build;
pub mod cc;
pub mod check;
pub mod cluster;
pub mod completions;
pub mod delete;
pub mod demo;
pub mod deploy;
pub mod doctor;
pub mod graph;
pub mod invoke;
pub mod list;
pub mod logs;
pub mod new;
pub mod objects;
pub mod replay;
pub mod run;
pub mod runs;
pub mod salvage;
pub mod serve;
pub mod state;
pub mod test;
pub mod usage;
pub mod versions;

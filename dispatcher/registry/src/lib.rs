//! One tenant's registered names: functions, compositions, apps and I/O functions.
//!
//! The registry is a copy-on-write catalog. Readers take the current [`Catalog`], which is
//! immutable. A writer builds the next one from a [`Change`], makes it durable, and swaps it in. So
//! a run sees one version of every name from its start to its end, and a durable run keeps that
//! version across restarts as a [`PinnedVersion`].
//!
//! To follow a registration, start at [`Registry::apply`]. It stages the change (`change`), checks
//! and stores the code (`prepare`), picks a backend (`placement`), adds a version of its app (`history`), checks the
//! quota (`quota`) and commits the records (`record`).

#![forbid(unsafe_code)]

mod app;
mod blobs;
mod catalog;
mod change;
mod checks;
mod code;
mod composition;
mod config;
mod cow_map;
mod deployment;
mod entry;
mod errors;
mod function;
mod history;
mod implementation;
mod info;
mod io;
mod javascript;
mod layers;
mod object_ids;
mod pinned;
mod pinned_table;
mod placement;
mod prepare;
mod purity;
mod python;
mod quota;
mod record;
mod registry;
pub mod routes;
mod schedule;
mod script;
mod secrets;
mod set_options;
pub mod settings;
mod snapshots;
mod version;

pub use app::App;
pub use blobs::{MemoryBlobs, bytes_of};
pub use catalog::Catalog;
pub use change::{Change, Registered, parse_composition};
pub use composition::{CompositionConfig, check_composition};
pub use config::infer_server_sets;
pub use config::{FunctionConfig, Join, Record, Runtime};
pub use entry::{Body, Composition, Entry, Io};
pub use errors::invalid_composition;
pub use function::ComputeFunction;
pub use info::{AppInfo, CompositionInfo, FunctionInfo, ImplementationInfo, VersionInfo};
pub use io::{IoSignature, io_signatures};
pub use pinned::{PinnedVersion, for_each_file};
pub use pinned_table::Versions;
pub use placement::{Backends, ELSEWHERE, Placement};
pub use registry::{Registry, Upload};
pub use schedule::Schedule;
pub use script::infer_sets;
pub use secrets::Secrets;
pub use set_options::SetOptions;

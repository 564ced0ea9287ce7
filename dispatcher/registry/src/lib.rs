//! One tenant's registered names: functions, compositions, apps and I/O functions.
//!
//! Readers take the current [`Catalog`], which is immutable. A writer builds the next one, makes it
//! durable, and swaps it in. So a run sees one version of every name from its start to its end, and a
//! durable run keeps that as a [`PinnedVersion`].

#![forbid(unsafe_code)]
#![expect(missing_docs, reason = "being written")]

mod admit;
mod app;
mod catalog;
mod change;
mod code;
mod composition;
mod config;
mod deployment;
mod entry;
mod ids;
mod info;
mod io;
mod ledger;
mod pinned;
mod placement;
mod purity;
mod python;
mod record;
mod registry;
mod schedule;
mod secrets;
mod set_options;
pub mod settings;
mod shards;
mod versions;

pub use app::App;
pub use catalog::Catalog;
pub use change::{Change, Registered, parse_composition};
pub use composition::{CompositionConfig, check_composition};
pub use config::{FunctionConfig, Join, Runtime};
pub use entry::{Body, Entry, Io, invalid_composition};
pub use info::{AppInfo, CompositionInfo, FunctionInfo, ImplementationInfo};
pub use io::{IoSignature, io_signatures};
pub use pinned::{PinnedVersion, each_file};
pub use placement::{Backends, ELSEWHERE};
pub use registry::Registry;
pub use schedule::Schedule;
pub use set_options::SetOptions;
pub use versions::Versions;

//! Puts the dispatcher's crates together: a [`Dispatcher`] is one tenant's registry, executor and durable runs.
//!
//! `dandelion-dispatcher` re-exports the types of this crate as the embedding API, so their own methods are
//! public API. What only the worker needs is in the extension traits and the modules, which it leaves out.

#![forbid(unsafe_code)]

mod builder;
mod cluster;
mod dispatcher;
pub mod maintenance;
mod objects;
pub mod reference;
mod registration;
mod runs;
mod target;
mod tenant;

pub use builder::{AnySharding, BackendStatus, Builder, BuilderExt, backends};
pub use cluster::{Cluster, Membership, mark_imported};
pub use dispatcher::{Dispatcher, DispatcherExt};
pub use target::{Target, TargetExt};
pub use tenant::TenantConfig;

//! Drives runs. A [`Run`](dandelion_run::Run) says which calls are ready; the executor hands them to the
//! scheduler, to I/O functions or to the cache, and hands their results back.
//!
//! An [`Executor`] is everything that one tenant's runs share. Two traits let the crates above it take part
//! in a run: a [`Journal`] makes it durable, and an [`Offload`] moves its calls to other workers.

#![forbid(unsafe_code)]

mod cache;
mod executor;
mod gc;
mod invocation;
mod lifecycle;
mod load;
pub mod logs;
mod monitoring;
mod outcome;
mod peers;
mod references;
mod spec;
mod statistics;
pub mod trace;
mod usage;

pub use cache::key as cache_key;
pub use executor::{Executor, Settings};
pub use invocation::{Delivery, IoRequest, Journal, Reach, StepLog, Subrun, diverged};
pub use load::{first_inputs, load};
pub use outcome::{Outcome, StepTime};
pub use peers::{Offload, Peers, Placement, Question, Reading, ReadyCall, RemoteCall, Worker};
pub use references::Referenced;
pub use spec::RunSpec;
pub use usage::Usage;

//! Runs compositions of pure, untrusted functions, each call in fresh, hardware-isolated memory.
//!
//! This is the library behind the `dandelion` worker. Build a [`Dispatcher`], register functions
//! and compositions with it, and invoke them by name:
//!
//! ```no_run
//! use dandelion_dispatcher::{Dispatcher, FunctionConfig, Item};
//!
//! # async fn embed() -> Result<(), Box<dyn std::error::Error>> {
//! let dispatcher = Dispatcher::builder().build()?;
//! dispatcher.put_function("shout", std::fs::read("shout")?, FunctionConfig::default())?;
//! dispatcher.put_composition(
//!     "shout-all",
//!     "input set words \n output set loud \n loud = for each word in words : shout(word)",
//! )?;
//!
//! let words = vec![Item::new("fresh"), Item::new("memory")];
//! let outcome = dispatcher.invoke("shout-all", [("words", words.into())]).await?;
//! assert_eq!(outcome.output("loud").map(|set| set.len()), Some(2));
//! # Ok(()) }
//! ```
//!
//! `examples/embed.rs` is a whole program, with an I/O function of its own.
//!
//! Invoking is asynchronous, and dropping the future stops the run. Any executor will do, except
//! that the HTTP functions of [`io::standard`] and `system_Sleep` need Tokio. Registering blocks on
//! the disk. [`Target::start`] begins a durable run instead, which [`Dispatcher::work`] sees to its end.
//!
//! # How a run proceeds
//!
//! A call *waits* until its inputs are written, and is then *ready*. Only when an engine takes it is
//! it *running*, in a context. When it is *done* its outputs make other calls ready, and its inputs
//! are *cleaned up* after their last reader. `run` is that state machine, with no I/O, clock or
//! threads; `invocation` drives it, `scheduler` owns the engines, and `registry` the names. `durable`
//! logs and resumes runs, and `state` has the I/O functions for what they share.

#![forbid(unsafe_code)]

mod builder;
mod cache;
mod composition;
mod config;
mod dispatcher;
mod durable;
mod effects;
mod invocation;
pub mod limits;
mod load;
mod objects;
mod outcome;
#[doc(hidden)]
pub mod reference;
mod registry;
#[doc(hidden)]
pub mod remote;
mod run;
mod scheduler;
mod state;
mod target;
mod tenant;
#[doc(hidden)]
pub mod trace;
#[doc(hidden)]
pub mod upkeep;

pub use builder::{BackendStatus, Builder, backends};
pub use composition::CompositionConfig;
pub use config::{App, FunctionConfig, Join, Runtime};
pub use dandelion_data::{
    Budget, Bytes, Code, Error, Exhausted, InvalidId, Item, ObjectId, Reservation, Set,
};
pub use dandelion_dsl::graph::{Port, Shape};
pub use dandelion_store::objects::{Collected, ObjectInfo};
pub use dandelion_store::state::{InvalidRunId, RunId};
pub use dispatcher::{Dispatcher, Registered};
#[doc(hidden)]
pub use durable::{Replay, ReplayedStep};
pub use durable::{RunInfo, RunState};
pub use outcome::{Outcome, StepTime};
pub use registry::{AppInfo, CompositionInfo, FunctionInfo, ImplementationInfo};
#[doc(hidden)]
pub use registry::{IoSignature, io_signatures};
#[doc(hidden)]
pub use state::{field_path, parse_terms};
pub use target::Target;
pub use tenant::{TenantConfig, Usage};

/// Trusted functions that may wait and have effects: the built-in ones, and the trait for more.
pub use dandelion_io_functions as io;

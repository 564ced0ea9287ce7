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
//! This crate only lists what is public. It is implemented by the crates beside it, which are internal;
//! `docs/internals/architecture.md` describes them.

#![forbid(unsafe_code)]

pub use dandelion_data::{
    Blob, Budget, Bundle, Bytes, Code, Error, Exhausted, InvalidId, Item, NoRoom, ObjectId,
    Reservation, Set, Unloadable, limits,
};
pub use dandelion_dsl::graph::{Port, Shape};
pub use dandelion_durable::{RunInfo, RunState};
pub use dandelion_executor::{Outcome, StepTime, Usage};
pub use dandelion_registry::routes::RouteConfig;
pub use dandelion_registry::{
    App, AppInfo, CompositionConfig, CompositionInfo, FunctionConfig, FunctionInfo,
    ImplementationInfo, Join, Record, Registered, Runtime, VersionInfo,
};
pub use dandelion_service::{BackendStatus, Builder, Dispatcher, Target, TenantConfig, backends};
pub use dandelion_store::objects::{Collected, ObjectInfo};
pub use dandelion_store::state::{InvalidRunId, RunId};

/// Trusted functions that may wait and have effects. [`standard`](io::standard) gives those for HTTP, S3, time and
/// randomness, and an embedder adds its own by implementing [`IoFunction`](io::IoFunction).
pub mod io {
    pub use dandelion_io_functions::{
        AllowedHost, Bucket, HttpOptions, InvalidBucket, InvalidHost, InvalidSecret, IoCall,
        IoError, IoFunction, IoFuture, Properties, Secret, SecretHost, standard,
    };
}

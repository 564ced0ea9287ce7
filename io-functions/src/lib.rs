//! The trusted functions through which a composition reaches the outside world.
//!
//! [`standard`] gives the built-in ones; an embedder adds its own by implementing [`IoFunction`].
//!
//! ```
//! use dandelion_io_functions::{HttpOptions, standard};
//!
//! let mut options = HttpOptions::default();
//! options.allow.push("*.example.com:443".parse()?);
//! let functions = standard(options);
//! assert!(functions.iter().any(|function| function.name() == "system_HTTPGet"));
//! # Ok::<(), dandelion_io_functions::InvalidHost>(())
//! ```

#![forbid(unsafe_code)]

mod allow;
mod bucket;
mod cache;
mod causes;
mod client;
mod clock;
pub mod coding;
pub mod disk;
pub mod effects;
mod fetch;
mod function;
mod handle;
mod objects;
mod options;
mod random;
mod range;
mod request;
mod s3;
mod secrets;
pub mod state;

use std::sync::Arc;

use dandelion_store::objects::Objects;

pub use allow::{AllowedHost, InvalidHost};
pub use bucket::{Bucket, InvalidBucket};
pub use client::retry_after;
pub use fetch::split_request_line;
pub use function::{Environment, IoCall, IoError, IoFunction, IoFuture, Properties};
pub use handle::{Callee, Committed, RunHandle};
pub use objects::STORE;
pub use options::HttpOptions;
pub use secrets::{InvalidSecret, Secret, SecretHost};

/// `system_HTTPGet`, `system_HTTP`, `system_Time`, `system_Random`, `system_HTTPEach`, and
/// `system_S3Get`, `system_S3Put`, `system_S3List` and `system_S3Delete`.
///
/// This starts nothing and needs no runtime. Calls must be polled inside a Tokio runtime.
pub fn standard(options: HttpOptions) -> Vec<Arc<dyn IoFunction>> {
    let s3 = s3::functions(&options);
    let client = Arc::new(client::Client::new(options));
    let others: [Arc<dyn IoFunction>; _] = [
        Arc::new(fetch::Fetch::Get(client.clone())),
        Arc::new(fetch::Fetch::Any(client.clone())),
        Arc::new(clock::Clock),
        Arc::new(random::Random),
        Arc::new(fetch::Fetch::Reference(client)),
    ];
    others.into_iter().chain(s3).collect()
}

/// `functions`, and those for shared state, sleeps, signals and `objects` that every dispatcher has. One of
/// `functions` replaces a built-in one of the same name.
pub fn with_built_in(
    functions: Vec<Arc<dyn IoFunction>>,
    objects: &Objects,
) -> Vec<Arc<dyn IoFunction>> {
    let is_kept =
        |it: &Arc<dyn IoFunction>| functions.iter().all(|other| other.name() != it.name());
    let (state, objects) = (state::functions(), objects::functions(objects).into_iter());
    state.filter(is_kept).chain(functions.iter().cloned()).chain(objects.filter(is_kept)).collect()
}

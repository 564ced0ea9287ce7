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
mod cache;
mod client;
mod clock;
#[doc(hidden)]
pub mod coding;
#[doc(hidden)]
pub mod disk;
mod fetch;
mod function;
mod options;
mod random;
mod range;
mod request_text;
mod s3;
mod secrets;

use std::sync::Arc;

pub use allow::{AllowedHost, InvalidHost};
pub use function::{IoCall, IoError, IoFunction, IoFuture};
pub use options::HttpOptions;
#[doc(hidden)]
pub use request_text::split_request_line;
pub use s3::{Bucket, InvalidBucket};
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

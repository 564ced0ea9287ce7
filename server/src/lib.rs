//! The worker's HTTP interface: HTTP/1.1 and HTTP/2 on one port, over a [`Dispatcher`].
//!
//! ```no_run
//! use dandelion_dispatcher::Dispatcher;
//! use dandelion_server::{Options, Server};
//!
//! # async fn serve() -> Result<(), Box<dyn std::error::Error>> {
//! let dispatcher = Dispatcher::builder().build()?;
//! let server = Server::bind("127.0.0.1:8080".parse()?, dispatcher, Options::default())?;
//! server.run(async { tokio::signal::ctrl_c().await.unwrap_or_default() }).await;
//! # Ok(()) }
//! ```
//!
//! `docs/reference/http.md` describes the routes, and [`wire`] has their formats for clients.
//!
//! `net` keeps the connections, `guard` decides who is heard and as which `tenant`, and `routes` hands
//! a request to `invoke`, `runs`, `registry`, `objects`, `state`, `insight` or `reference`.
//! Whatever a request makes the worker hold is on its
//! `share` of the tenant's data budget, and whatever takes long runs in one of the tenant's `lane`s, off
//! the threads that serve connections.
//!
//! [`Dispatcher`]: dandelion_dispatcher::Dispatcher

#![forbid(unsafe_code)]

mod backstage;
mod body;
mod console;
mod guard;
mod idempotency;
mod insight;
mod invoke;
mod lane;
mod net;
mod objects;
mod openapi;
mod options;
mod query;
mod reference;
mod registry;
mod reply;
mod routes;
mod runs;
mod server;
mod share;
mod state;
mod tenant;
mod tls;
mod upkeep;
pub mod wire;
// Public so that the command line gives its advice in the same words.
#[doc(hidden)]
pub mod wording;

#[doc(hidden)]
pub use guard::is_token;
pub use options::Options;
#[doc(hidden)]
pub use reference::preload;
pub use server::{BindError, Server};
pub use tenant::{Role, Tenant};
#[doc(hidden)]
pub use tls::read_certificates;
pub use tls::{Tls, TlsError};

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
//! # The path of a request
//!
//! 1. `net` accepts the connection and parses HTTP, on one of its threads.
//! 2. `router` has `auth` find the tenant and the `role` of the bearer token, and picks a handler
//!    from `routes`. For `POST /v1/invoke/{name}` that is `routes::invoke`.
//! 3. The handler reads the query and the body with `request`, and calls the tenant's dispatcher.
//! 4. It encodes the outputs as a `reply`, which `net` writes to the socket.
//!
//! A second listener, if there is one, passes its requests to `web`, which serves the routes of apps.
//!
//! Two rules hold throughout. All memory that a request holds is on its `charge` against the
//! tenant's data budget, until the last byte of the reply is written. And work that blocks or takes
//! long runs in one of the tenant's `blocking_pool`s, never on a connection's thread.
//!
//! [`Dispatcher`]: dandelion_dispatcher::Dispatcher

#![forbid(unsafe_code)]

mod auth;
mod blocking_pool;
mod charge;
mod connection_slot;
mod console;
mod durable_runtime;
mod error;
mod hosts;
mod net;
mod openapi;
mod options;
pub mod reference;
mod reply;
mod request;
mod role;
mod router;
mod routes;
mod server;
mod tenant;
mod tls;
mod web;
pub mod wire;

pub use dandelion_registry::routes::HostPattern;
pub use ipnet::IpNet;
pub use options::{Options, Tenant, WebOptions, is_token};
pub use role::Role;
pub use server::{BindError, Server};
pub use tls::{Tls, TlsError, read_certificates};

//! The settings of a server.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use dandelion_dispatcher::Dispatcher;
use dandelion_registry::routes::HostPattern;
use ipnet::IpNet;

use crate::role::Role;
use crate::tls::Tls;

/// The settings of a [`Server`](crate::Server). Start from [`Options::default`].
// Not `Debug`, which would put the token in a log sooner or later.
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// The bearer token of the default tenant, whose dispatcher the server is bound with. With no
    /// token and no other tenant, every request is allowed, and only loopback can be served.
    pub token: Option<String>,
    /// The other tenants. By default, none.
    pub tenants: Vec<Tenant>,
    /// With this, the server accepts only TLS. By default, it serves plain HTTP.
    pub tls: Option<Tls>,
    /// With this, a second listener serves the routes of apps. By default, there is none.
    pub web: Option<WebOptions>,
    /// The largest request body, in bytes. By default, 256 MiB.
    pub max_body: usize,
    /// How many connections are served at once. Further ones get a 503, unless their tenant has
    /// less than an equal share of this. By default, 8192.
    pub max_connections: usize,
    /// How long requests in flight may go on after shutdown begins. By default, 30 s.
    pub drain_timeout: Duration,
    /// How long a new connection has to send the headers of its first request. By default, 30 s.
    pub header_timeout: Duration,
    /// How long a request's body or a reply may stall. By default, 30 s.
    pub stall_timeout: Duration,
    /// How long after a reply the next request's headers must be complete. By default, 2 min,
    /// which is longer than most clients keep a connection, so that they are the ones to close it.
    pub idle_timeout: Duration,
    /// The folder beneath which `/register/function` may read a `local_path`, for the default
    /// tenant only. By default, none.
    pub local_path_root: Option<PathBuf>,
    /// The `timeout` of a function that `/register/function` registers. By default, 60 s.
    pub bson_timeout: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            token: None,
            tenants: Vec::new(),
            tls: None,
            web: None,
            max_body: 256 << 20,
            max_connections: 8192,
            drain_timeout: Duration::from_secs(30),
            header_timeout: Duration::from_secs(30),
            stall_timeout: Duration::from_secs(30),
            idle_timeout: Duration::from_secs(120),
            local_path_root: None,
            bson_timeout: Duration::from_secs(60),
        }
    }
}

/// The settings of the listener that serves routes. It has the limits and time-outs of [`Options`], and
/// counts its connections apart.
#[derive(Clone)]
#[non_exhaustive]
pub struct WebOptions {
    /// Where it listens.
    pub address: SocketAddr,
    /// With this, it accepts only TLS. By default, it serves plain HTTP.
    pub tls: Option<Tls>,
    /// The proxies whose `X-Forwarded-*` headers are believed. By default, none.
    pub trusted_proxies: Vec<IpNet>,
}

impl WebOptions {
    /// The default settings.
    pub fn new(address: SocketAddr) -> Self {
        Self { address, tls: None, trusted_proxies: Vec::new() }
    }
}

/// A tenant of a [`Server`](crate::Server), other than the default one.
// Not `Debug`, which would put the tokens in a log sooner or later.
#[derive(Clone)]
#[non_exhaustive]
pub struct Tenant {
    /// Its name.
    pub name: String,
    /// The dispatcher for its requests, from [`Dispatcher::tenant`].
    pub dispatcher: Dispatcher,
    /// Its bearer tokens. No two tokens of a server may be the same.
    pub tokens: Vec<(String, Role)>,
    /// The hosts whose web requests go to its routes. No other tenant may have the same.
    pub web_hosts: Vec<HostPattern>,
}

impl Tenant {
    /// A tenant with no tokens yet.
    pub fn new(name: &str, dispatcher: Dispatcher) -> Self {
        Self { name: name.into(), dispatcher, tokens: Vec::new(), web_hosts: Vec::new() }
    }
}

/// Whether a client could send `text` as a bearer token.
pub fn is_token(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic())
}

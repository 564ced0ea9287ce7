//! The life cycle of a server: bind, serve, drain.

use std::collections::HashSet;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use dandelion_dispatcher::{Dispatcher, Error, RouteConfig};
use dandelion_service::DispatcherExt;
use futures_util::FutureExt;
use futures_util::future::join_all;

use crate::durable_runtime::DurableRuntime;
use crate::hosts::Hosts;
use crate::net::{Connections, Listener, Threads};
use crate::options::{Options, WebOptions, is_token};
use crate::reference;
use crate::router::Router;

/// Why a [`Server`] cannot start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BindError {
    /// The address can be reached from other machines, and there is no token.
    #[error(
        "anyone who can reach {0} could run code here; set a token with --token or \
         DANDELION_TOKEN, or listen on 127.0.0.1"
    )]
    NeedsToken(SocketAddr),
    /// No client could send the token.
    #[error("the token in --token or DANDELION_TOKEN must be visible ASCII, and not empty")]
    BadToken,
    /// A tenant has a token that no client could send, or that is already in use.
    #[error("each token of the tenant `{0}` must be visible ASCII, and differ from all the others")]
    BadTenantToken(String),
    /// A host has been given to two tenants.
    #[error("the host `{0}` is in the `web_hosts` of two tenants; give it to one")]
    SharedHost(String),
    /// No connection would ever be served.
    #[error("--max-connections must be at least 1")]
    NoConnections,
    /// Its threads could not be started.
    #[error("cannot start the server's threads ({0}); check `ulimit -n` and `ulimit -u`")]
    Threads(io::Error),
    /// The operating system refused.
    #[error("cannot listen on {address} ({source}); choose another address with --listen")]
    Io {
        /// The address that was asked for.
        address: SocketAddr,
        /// The operating system's error.
        source: io::Error,
    },
    /// The same, for the web listener.
    #[error("cannot listen on {address} ({source}); choose another address with --web-listen")]
    WebIo {
        /// The address that was asked for.
        address: SocketAddr,
        /// The operating system's error.
        source: io::Error,
    },
}

/// A bound socket, ready to serve a [`Dispatcher`].
pub struct Server {
    /// The API's, unless it serves only routes.
    listener: Option<Listener>,
    web_listener: Option<Listener>,
    address: SocketAddr,
    hosts: Arc<Hosts>,
    threads: Threads,
    durable_runtime: DurableRuntime,
    router: Router,
}

impl Server {
    /// Starts listening. Connections wait until [`run`](Self::run) is called.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    pub fn bind(
        address: SocketAddr,
        dispatcher: Dispatcher,
        options: Options,
    ) -> Result<Self, BindError> {
        check(address, &options)?;
        let listener =
            Listener::bind(address).map_err(|source| BindError::Io { address, source })?;
        let web_listener = options.web.as_ref().map(bind_web).transpose()?;
        Self::new(listener.address(), Some(listener), web_listener, dispatcher, options)
    }

    /// Like [`Self::bind`], for a server that has routes and no API.
    pub fn bind_routes(
        web: WebOptions,
        dispatcher: Dispatcher,
        options: Options,
    ) -> Result<Self, BindError> {
        check((Ipv4Addr::LOCALHOST, 0).into(), &options)?;
        let listener = bind_web(&web)?;
        let options = Options { web: Some(web), ..options };
        Self::new(listener.address(), None, Some(listener), dispatcher, options)
    }

    fn new(
        address: SocketAddr,
        listener: Option<Listener>,
        web_listener: Option<Listener>,
        dispatcher: Dispatcher,
        options: Options,
    ) -> Result<Self, BindError> {
        let hosts = Arc::new(Hosts::new(&options.tenants).map_err(BindError::SharedHost)?);
        Ok(Self {
            listener,
            web_listener,
            address,
            threads: Threads::start().map_err(BindError::Threads)?,
            durable_runtime: DurableRuntime::start().map_err(BindError::Threads)?,
            router: Router::new(dispatcher, options, hosts.clone(), Box::new(reference::Routes)),
            hosts,
        })
    }

    /// The address that it listens on, with the port that was chosen if 0 was asked for.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// The same for the listener that serves routes, if there is one.
    pub fn web_addr(&self) -> Option<SocketAddr> {
        self.web_listener.as_ref().map(Listener::address)
    }

    /// Fails if one of these routes of the default tenant has a host that is another tenant's.
    pub fn check_hosts(&self, routes: &[RouteConfig]) -> Result<(), Error> {
        self.hosts.check(0, routes)
    }

    /// Serves requests and drives durable runs until `shutdown` completes. Then it stops listening,
    /// gives the requests in flight [`Options::drain_timeout`] to finish, and stops the rest.
    pub async fn run(self, shutdown: impl Future<Output = ()>) {
        let Self { listener, web_listener, threads, durable_runtime, router, .. } = self;
        router.dispatchers().for_each(|dispatcher| durable_runtime.spawn(dispatcher));
        let (router, threads, shutdown) = (Arc::new(router), Arc::new(threads), shutdown.shared());
        let listeners = [(listener, false), (web_listener, true)].into_iter();
        let serving = listeners.filter_map(|(listener, is_web)| {
            let connections = Connections::new(router.clone(), threads.clone(), is_web);
            Some(connections.serve(listener?, shutdown.clone()))
        });
        join_all(serving).await;
        let dispatchers = Vec::from_iter(router.dispatchers());
        drop((router, threads));
        durable_runtime.stop().await;
        // The process may end while something still holds a dispatcher.
        let save = |dispatcher: Dispatcher| {
            dispatcher.executor().tracer.logs.flush();
            dispatcher.executor().save_usage();
        };
        blocking::unblock(move || dispatchers.into_iter().for_each(save)).await;
    }
}

fn bind_web(&WebOptions { address, .. }: &WebOptions) -> Result<Listener, BindError> {
    Listener::bind(address).map_err(|source| BindError::WebIo { address, source })
}

fn check(address: SocketAddr, options: &Options) -> Result<(), BindError> {
    let mut seen: HashSet<&str> = options.token.as_deref().into_iter().collect();
    for tenant in &options.tenants {
        if !tenant.tokens.iter().all(|(token, _)| is_token(token) && seen.insert(token)) {
            return Err(BindError::BadTenantToken(tenant.name.clone()));
        }
    }
    match &options.token {
        None if options.tenants.is_empty() && !address.ip().to_canonical().is_loopback() => {
            Err(BindError::NeedsToken(address))
        }
        Some(token) if !is_token(token) => Err(BindError::BadToken),
        _ if options.max_connections == 0 => Err(BindError::NoConnections),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn checked(address: &str, token: Option<&str>) -> Result<(), BindError> {
        let options = Options { token: token.map(String::from), ..Options::default() };
        check(address.parse().unwrap(), &options)
    }

    #[test]
    fn only_loopback_goes_without_a_token() {
        for address in ["127.0.0.1:80", "127.9.9.9:80", "[::1]:80", "[::ffff:127.0.0.1]:80"] {
            checked(address, None).unwrap();
        }
        for address in ["0.0.0.0:80", "[::]:80", "192.0.2.1:80", "[::ffff:192.0.2.1]:80"] {
            let message = checked(address, None).unwrap_err().to_string();
            assert!(message.contains("--token") && message.contains("DANDELION_TOKEN"));
            checked(address, Some("s3cret")).unwrap();
        }
    }

    #[test]
    fn a_token_that_cannot_be_sent_is_refused() {
        for token in ["", "two words", "newline\n", "é"] {
            assert!(matches!(checked("0.0.0.0:80", Some(token)), Err(BindError::BadToken)));
        }
    }
}

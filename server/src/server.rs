//! The life cycle of a server: bind, serve, drain.

use std::collections::HashSet;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;

use dandelion_dispatcher::Dispatcher;

use crate::durable_runtime::DurableRuntime;
use crate::net::{Connections, Listener, Threads};
use crate::options::{Options, is_token};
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
}

/// A bound socket, ready to serve a [`Dispatcher`].
pub struct Server {
    listener: Listener,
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
        Ok(Self {
            listener,
            threads: Threads::start().map_err(BindError::Threads)?,
            durable_runtime: DurableRuntime::start().map_err(BindError::Threads)?,
            router: Router::new(dispatcher, options, Box::new(reference::Routes)),
        })
    }

    /// The address that it listens on, with the port that was chosen if 0 was asked for.
    pub fn local_addr(&self) -> SocketAddr {
        self.listener.address()
    }

    /// Serves requests and drives durable runs until `shutdown` completes. Then it stops listening,
    /// gives the requests in flight [`Options::drain_timeout`] to finish, and stops the rest.
    pub async fn run(self, shutdown: impl Future<Output = ()>) {
        let Self { mut listener, threads, durable_runtime, router } = self;
        router.dispatchers().for_each(|dispatcher| durable_runtime.spawn(dispatcher));
        let mut connections = Connections::new(router, threads);
        let mut shutdown = pin!(shutdown);
        loop {
            tokio::select! {
                biased;
                () = &mut shutdown => break,
                () = connections.maintain() => {}
                stream = listener.accept(), if connections.has_room() => connections.open(stream),
            }
        }
        drop(listener);
        connections.drain().await;
        durable_runtime.stop().await;
    }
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

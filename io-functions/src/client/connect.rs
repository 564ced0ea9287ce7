//! Opens connections. Every socket is created here, and only to addresses that have just passed the
//! allow-list.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::vec;

use dandelion_data::units::Span;
use futures_util::future::BoxFuture;
use http::Uri;
use http::uri::Scheme;
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::client::legacy::connect::dns::Name;
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use tower_service::Service;
use url::Host;

use super::failure::{Failure, Retry, root_cause};
use super::resolve::Resolver;
use super::tls::{HTTP2, Tls};
use crate::HttpOptions;
use crate::allow::{check_addresses, check_host};

/// A [`Connector`] already has as many connections as it may.
#[derive(Debug, thiserror::Error)]
#[error("the connection pool is full")]
pub(super) struct PoolFull;

#[derive(Clone)]
pub(super) struct Connector {
    dialer: Arc<Dialer>,
    permits: Option<Arc<Semaphore>>,
}

struct Dialer {
    options: Arc<HttpOptions>,
    resolver: Resolver,
    tls: Tls,
}

impl Connector {
    pub(super) fn new(options: Arc<HttpOptions>) -> Self {
        let dialer = Dialer { options, resolver: Resolver::new(), tls: Tls::default() };
        Self { dialer: Arc::new(dialer), permits: None }
    }

    /// A connector that, together with its clones, holds at most `limit` connections, and then
    /// fails with [`PoolFull`].
    pub(super) fn limited(&self, limit: usize) -> Self {
        let permits = Semaphore::new(limit.min(Semaphore::MAX_PERMITS));
        Self { dialer: self.dialer.clone(), permits: Some(Arc::new(permits)) }
    }
}

impl Service<Uri> for Connector {
    type Response = Stream;
    type Error = Box<dyn std::error::Error + Send + Sync>;
    type Future = BoxFuture<'static, Result<Stream, Self::Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let Self { dialer, permits } = self.clone();
        Box::pin(async move {
            let permit =
                permits.map(Semaphore::try_acquire_owned).transpose().map_err(|_| PoolFull)?;
            let limit = dialer.options.connect_timeout;
            let (io, http2) = timeout(limit, dialer.dial(uri)).await.map_err(|_| {
                Failure::timed_out(format!("no connection within {}", Span(limit)))
                    .retry(Retry::Unsent)
            })??;
            Ok(Stream { io: TokioIo::new(io), http2, _permit: permit })
        })
    }
}

impl Dialer {
    /// A connection, and whether it speaks HTTP/2.
    async fn dial(&self, uri: Uri) -> Result<(Box<dyn Io>, bool), Failure> {
        let cannot = |why: String| Failure::failed(format!("cannot connect: {why}"));
        let secure = uri.scheme() == Some(&Scheme::HTTPS);
        let port = uri.port_u16().unwrap_or(if secure { 443 } else { 80 });
        let host = Host::parse(uri.host().unwrap_or_default());
        let host = host.map_err(|error| cannot(error.to_string()))?;

        // The host is checked again as hyper sees it, so that a disagreement between URL parsers
        // cannot bypass the allow-list.
        check_host(&self.options.allow, &host, port)?;
        let found = self.resolver.resolve(&host).await?;
        let allowed = check_addresses(&self.options.allow, &host, port, &found)?;

        // hyper's connector races the address families (RFC 6555).
        let mut connector = HttpConnector::new_with_resolver(Checked(allowed));
        connector.enforce_http(false);
        connector.set_nodelay(true);
        // hyper divides this timeout among the addresses, so a dead one leaves time for the next.
        connector.set_connect_timeout(Some(self.options.connect_timeout));
        let tcp = connector.call(uri).await;
        let tcp =
            tcp.map_err(|error| cannot(root_cause(&error)).retry(Retry::Unsent))?.into_inner();
        if !secure {
            return Ok((Box::new(tcp), false));
        }
        let tls = self.tls.handshake(&host, tcp).await?;
        let http2 = tls.get_ref().1.alpn_protocol() == Some(HTTP2);
        Ok((Box::new(tls), http2))
    }
}

/// Replaces hyper's resolver with the checked addresses, which prevents DNS rebinding.
#[derive(Clone)]
struct Checked(Vec<SocketAddr>);

impl Service<Name> for Checked {
    type Response = vec::IntoIter<SocketAddr>;
    type Error = Infallible;
    type Future = Ready<Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Name) -> Self::Future {
        ready(Ok(self.0.clone().into_iter()))
    }
}

trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

/// An open connection, with or without TLS.
pub(super) struct Stream {
    io: TokioIo<Box<dyn Io>>,
    http2: bool,
    _permit: Option<OwnedSemaphorePermit>,
}

impl Connection for Stream {
    fn connected(&self) -> Connected {
        if self.http2 { Connected::new().negotiated_h2() } else { Connected::new() }
    }
}

impl Read for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(cx, buffer)
    }
}

impl Write for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}

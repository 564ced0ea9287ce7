//! Serves HTTP/1.1 or HTTP/2 on one connection.

use std::convert::Infallible;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use http::header::{CONNECTION, CONTENT_LENGTH};
use http::{HeaderValue, Method, Request, Response, Version};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::oneshot;

use super::activity::{Connection, Exchange};
use super::handshake::handshake;
use super::reply_body::ReplyBody;
use crate::request::body::Body;

/// How far HTTP/1 reads ahead, and so the limit on a request's line and headers. hyper may exceed
/// it by its buffer's spare capacity.
const MAX_READ_BUFFER: usize = 64 << 10;

/// The limit on a request's headers in HTTP/2, where every stream may hold that much.
const MAX_HEADER_LIST: u32 = 16 << 10;

/// The most requests at once on one HTTP/2 connection.
const MAX_STREAMS: u32 = 256;

/// Serves requests until the client leaves or, after `close`, until those begun are answered.
pub(super) async fn serve(
    stream: TcpStream,
    connection: Arc<Connection>,
    mut close: oneshot::Receiver<()>,
) {
    let tls = connection.web().map_or(&connection.router.options.tls, |(web, _)| &web.options.tls);
    let Some(tls) = tls.clone() else {
        return serve_http(stream, connection, close).await;
    };
    // Boxed, so that the TLS state does not enlarge the task of a plain connection.
    Box::pin(async move {
        tokio::select! {
            stream = handshake(&tls, stream) => if let Some(stream) = stream {
                serve_http(stream, connection, close).await;
            },
            _ = &mut close => {}
        }
    })
    .await;
}

async fn serve_http(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    connection: Arc<Connection>,
    close: oneshot::Receiver<()>,
) {
    let mut http = Builder::new(TokioExecutor::new());
    // The watchdog handles time-outs. With `writev`, hyper keeps each `Outgoing` until it is
    // written, instead of copying its bytes and releasing its charge early.
    http.http1().header_read_timeout(None).writev(true).max_buf_size(MAX_READ_BUFFER);
    http.http2().max_concurrent_streams(MAX_STREAMS).max_header_list_size(MAX_HEADER_LIST);
    let socket = Socket { stream, connection: connection.clone(), is_shut: false };
    let service = service_fn(move |request| handle(Exchange::begin(&connection), request));
    let mut serving = pin!(http.serve_connection(TokioIo::new(socket), service));
    let result = tokio::select! {
        biased;
        result = &mut serving => result,
        _ = close => {
            serving.as_mut().graceful_shutdown();
            serving.await
        }
    };
    if let Err(error) = result {
        tracing::debug!("a connection ended early: {error}");
    }
}

/// The request is taken apart first, since an `async fn` would keep room for it beside its parts.
fn handle(
    exchange: Exchange,
    request: Request<Incoming>,
) -> impl Future<Output = Result<Response<ReplyBody>, Infallible>> {
    let (mut head, incoming) = request.into_parts();
    let mut body = Body::new(incoming);
    async move {
        let connection = exchange.connection();
        let mut reply = if let Some((web, peer)) = connection.web() {
            web.handle(&head, &mut body, &connection.slot, peer).await
        } else {
            connection.router.handle(&mut head, &mut body, &connection.slot).await
        };
        let is_read = body.skip();
        if head.version == Version::HTTP_2 {
            // The client sends window updates for as long as it reads.
            connection.should_linger.store(true, Relaxed);
            if !is_read {
                // Dropping the body resets the stream, and then curl throws the reply away. The stream
                // stays open meanwhile, so `MAX_STREAMS` bounds these tasks.
                tokio::spawn(body.discard(connection.router.options.stall_timeout));
            }
        } else if !is_read || connection.slot.is_over_limit() {
            connection.should_linger.store(true, Relaxed);
            reply.headers_mut().insert(CONNECTION, const { HeaderValue::from_static("close") });
        }
        // hyper strips the body of a reply to `HEAD` only in HTTP/1. `web` has framed its own replies.
        if head.method == Method::HEAD && connection.web().is_none() {
            let size = std::mem::take(reply.body_mut()).size();
            reply.headers_mut().entry(CONTENT_LENGTH).or_insert(size.into());
        }
        Ok(reply.map(|content| ReplyBody::new(exchange.send(content))))
    }
}

/// A socket with a lingering close: if need be, it waits for the client to close first.
///
/// Closing with input unread resets the connection, and a reset destroys the reply that explains
/// why the input was not wanted (RFC 9112, section 9.6). The watchdog bounds the wait.
struct Socket<S> {
    stream: S,
    connection: Arc<Connection>,
    is_shut: bool,
}

impl<S: AsyncRead + Unpin> AsyncRead for Socket<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for Socket<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.is_shut {
            ready!(Pin::new(&mut self.stream).poll_shutdown(context))?;
            self.is_shut = true;
        }
        if self.connection.should_linger.load(Relaxed) {
            let mut waste = [0; 16 << 10];
            // Tokio's cooperative budget makes this yield, however fast the client sends.
            loop {
                let mut buffer = ReadBuf::new(&mut waste);
                ready!(self.as_mut().poll_read(context, &mut buffer))?;
                if buffer.filled().is_empty() {
                    break;
                }
            }
        }
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The future is moved a few times for each request, so rare paths must be boxed.
    #[test]
    fn the_future_of_a_request_stays_small() {
        fn size<F>(_: fn(Exchange, Request<Incoming>) -> F) -> usize {
            size_of::<F>()
        }
        assert!(size(handle) <= 3584, "{} bytes", size(handle));
    }
}

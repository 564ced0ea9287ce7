//! The TLS handshake.

use std::io;
use std::time::Duration;

use dandelion_dispatcher::{Code, Error};
use tokio::io::{AsyncWriteExt, copy, sink};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::server::TlsStream;

use crate::tls::Tls;
use crate::wire::Problem;

/// The watchdog may end it sooner, as it does any connection that has sent no request.
const MAX_HANDSHAKE: Duration = Duration::from_secs(10);

pub(super) async fn handshake(tls: &Tls, stream: TcpStream) -> Option<TlsStream<TcpStream>> {
    let shake = async {
        let mut first = [0];
        stream.peek(&mut first).await?;
        // An HTTP method starts with a letter, and no TLS record does.
        if first[0].is_ascii_alphabetic() {
            refuse_plain(stream).await?;
            return Err(io::Error::other("the client sent plain HTTP"));
        }
        tls.0.accept(stream).await
    };
    let result = timeout(MAX_HANDSHAKE, shake).await.unwrap_or_else(|late| Err(late.into()));
    result.inspect_err(|error| tracing::debug!("a TLS handshake failed: {error}")).ok()
}

async fn refuse_plain(mut stream: TcpStream) -> io::Result<()> {
    let detail = "this worker speaks TLS; use https:// in its address";
    let body = serde_json::to_string(&Problem::from(&Error::new(Code::InvalidRequest, detail)))?;
    let reply = format!(
        "HTTP/1.1 400 Bad Request\r\ncontent-type: application/problem+json\r\n\
         x-content-type-options: nosniff\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    );
    stream.write_all(reply.as_bytes()).await?;
    stream.shutdown().await?;
    // Closing with input unread would reset the connection, and the reply would be lost.
    copy(&mut stream, &mut sink()).await.map(drop)
}

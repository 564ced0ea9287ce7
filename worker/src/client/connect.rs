//! Opens a connection to a worker, with or without TLS.

use std::io;
use std::sync::Arc;

use hyper::Uri;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::ClientConfig;
use tokio_rustls::rustls::pki_types::ServerName;

use super::transport::Upload;

type Sender = SendRequest<Upload>;

pub async fn connect(uri: &Uri, tls: Option<Arc<ClientConfig>>) -> io::Result<Sender> {
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    let port = uri.port_u16().unwrap_or(if tls.is_some() { 443 } else { 80 });
    let tcp = TcpStream::connect((host, port)).await?;
    tcp.set_nodelay(true)?;
    let Some(tls) = tls else { return http_handshake(tcp).await };
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    http_handshake(TlsConnector::from(tls).connect(name, tcp).await?).await
}

async fn http_handshake(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) -> io::Result<Sender> {
    let (sender, connection) = handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
    tokio::spawn(connection);
    Ok(sender)
}

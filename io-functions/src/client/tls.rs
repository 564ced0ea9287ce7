//! TLS, set up on first use so that a worker that needs none never loads the trusted roots.

use std::sync::Arc;
use std::{env, io};

use tokio::net::TcpStream;
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::rustls::{self, ClientConfig, RootCertStore};
use url::Host;

use super::failure::{Failure, Retry, root_cause};

pub(super) const HTTP2: &[u8] = b"h2";

#[derive(Default)]
pub(super) struct Tls(OnceCell<TlsConnector>);

impl Tls {
    pub(super) async fn handshake(
        &self,
        host: &Host,
        tcp: TcpStream,
    ) -> Result<TlsStream<TcpStream>, Failure> {
        let load = || async { spawn_blocking(configure).await.map_err(unusable)? };
        let connector = self.0.get_or_try_init(load).await?;
        let name = match host {
            Host::Domain(name) => ServerName::try_from(name.clone()).map_err(unusable)?,
            Host::Ipv4(address) => (*address).into(),
            Host::Ipv6(address) => (*address).into(),
        };
        connector.connect(name, tcp).await.map_err(|error| explain(&error))
    }
}

/// Reads files, so it must run off the async threads.
fn configure() -> Result<TlsConnector, Failure> {
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but needs only a C compiler"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let mut config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(unusable)?
        .with_root_certificates(roots()?)
        .with_no_client_auth();
    config.alpn_protocols = vec![HTTP2.into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

fn roots() -> Result<RootCertStore, Failure> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if roots.is_empty() {
        // Falling back would trust more than the operator chose to.
        let is_set = |name: &&str| env::var_os(name).is_some_and(|value| !value.is_empty());
        if let Some(variable) = ["SSL_CERT_FILE", "SSL_CERT_DIR"].into_iter().find(is_set) {
            return Err(unusable(format!("{variable} leads to no PEM certificate")));
        }
        roots.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned());
    }
    Ok(roots)
}

fn unusable(why: impl ToString) -> Failure {
    Failure::permanent(format!("cannot set up TLS: {}", why.to_string()))
}

fn explain(error: &io::Error) -> Failure {
    use rustls::CertificateError::UnknownIssuer;
    use rustls::Error::{AlertReceived, InvalidCertificate, InvalidMessage};
    let text = |why: &str| format!("the TLS handshake failed: {why}");
    let failed = |why: &str| Failure::permanent(text(why));
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(InvalidCertificate(UnknownIssuer)) => failed(
            "the server's certificate is not from a trusted authority; \
             to trust a private one, name it in SSL_CERT_FILE",
        ),
        Some(InvalidMessage(_)) => failed("the server does not speak TLS on this port"),
        Some(AlertReceived(rustls::AlertDescription::InternalError)) | None => {
            Failure::failed(text(&root_cause(error))).retry(Retry::Unsent)
        }
        Some(error) => failed(&error.to_string()),
    }
}

//! The certificate and key of a server that speaks TLS.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use dandelion_data::decode_lines;
use dandelion_data::file::{self, MAX_TEXT};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::crypto::CryptoProvider;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::server::{ClientHello, ParsedCertificate, ResolvesServerCert};
use tokio_rustls::rustls::sign::CertifiedKey;
use tokio_rustls::rustls::{self, ServerConfig};

/// What a [`Server`](crate::Server) needs to speak TLS 1.2 and 1.3.
#[derive(Clone)]
pub struct Tls(pub(crate) TlsAcceptor);

/// Why a certificate or key cannot be used. It never quotes a file.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the messages say it")]
pub enum TlsError {
    #[error("cannot read {}: {source}", .path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("{} {problem}", .path.display())]
    Unusable { path: PathBuf, problem: String },
}

impl Tls {
    /// From two PEM files, which may be one: the server's certificate followed by those of its
    /// issuers, and its private key.
    pub fn from_pem_files(certificates: &Path, key: &Path) -> Result<Self, TlsError> {
        Self::from_pem_pairs((certificates, key), [])
    }

    /// From several such pairs. A client gets the first certificate that is valid for the name that it
    /// asks for (SNI), or else the `first`.
    pub fn from_pem_pairs<'a>(
        first: (&'a Path, &'a Path),
        others: impl IntoIterator<Item = (&'a Path, &'a Path)>,
    ) -> Result<Self, TlsError> {
        #[allow(deprecated, reason = "ring needs only a C compiler, and the client uses it too")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let pairs = [first].into_iter().chain(others);
        let pairs = pairs.map(|(chain, key)| read_pair(chain, key, &provider).map(Arc::new));
        let resolver = Arc::new(ByName(pairs.collect::<Result<_, _>>()?));
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| unusable(first.0, format!("cannot be used ({error})")))?;
        let mut config = config.with_no_client_auth().with_cert_resolver(resolver);
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(Self(Arc::new(config).into()))
    }
}

#[derive(Debug)]
struct ByName(Vec<Arc<CertifiedKey>>);

impl ResolvesServerCert for ByName {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let name = hello.server_name().filter(|_| self.0.len() > 1);
        let named = name.and_then(|name| ServerName::try_from(name).ok()).and_then(|name| {
            self.0.iter().find(|pair| {
                let parsed = pair.end_entity_cert().and_then(ParsedCertificate::try_from);
                parsed.and_then(|it| rustls::client::verify_server_name(&it, &name)).is_ok()
            })
        });
        named.or(self.0.first()).cloned()
    }
}

fn read_pair(
    certificates: &Path,
    key: &Path,
    provider: &CryptoProvider,
) -> Result<CertifiedKey, TlsError> {
    let (chain, private) = (read_certificates(certificates)?, read_key(key)?);
    CertifiedKey::from_der(chain, private, provider).map_err(|error| match error {
        rustls::Error::InconsistentKeys(_) => unusable(
            key,
            format!(
                "is not the key of the first certificate in {}; give a pair, with the \
                     server's certificate before its issuers'",
                certificates.display()
            ),
        ),
        rustls::Error::InvalidCertificate(why) => {
            unusable(certificates, format!("is no X.509 version 3 certificate ({why})"))
        }
        _ => unusable(
            key,
            "is damaged or of another kind; use RSA of 2048 to 4096 bits, ECDSA on P-256 or \
                 P-384, or Ed25519",
        ),
    })
}

/// The certificates in a PEM file, of which there is at least one.
pub fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let text = read(path)?;
    let problem =
        match CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>() {
            Ok(chain) if !chain.is_empty() => return Ok(chain),
            Ok(_) if text.contains("PRIVATE KEY-----") => {
                "holds a key and no certificate; are the two files swapped?"
            }
            Ok(_) => "holds no certificate; give a PEM file with `-----BEGIN CERTIFICATE-----`",
            Err(_) => "is damaged or cut short; copy it again",
        };
    Err(unusable(path, problem))
}

fn read_key(path: &Path) -> Result<PrivateKeyDer<'static>, TlsError> {
    let text = read(path)?;
    let problem = match PrivateKeyDer::from_pem_slice(text.as_bytes()) {
        Ok(key) => return Ok(key),
        Err(_) if text.contains("ENCRYPTED") => {
            "is encrypted; write a plain copy with `openssl pkey -in FILE -out COPY`"
        }
        Err(_) if text.contains("PRIVATE KEY-----") => "is damaged or cut short; copy it again",
        Err(_) => "holds no private key; give a PEM file with `-----BEGIN PRIVATE KEY-----`",
    };
    Err(unusable(path, problem))
}

/// Reads a PEM file and trims its lines, as text pasted from a web page or from YAML is often
/// indented.
fn read(path: &Path) -> Result<String, TlsError> {
    let bytes =
        file::read(path, MAX_TEXT).map_err(|source| TlsError::Io { path: path.into(), source })?;
    let text = decode_lines(&bytes)
        .map_err(|_| unusable(path, "is not PEM text; if it is DER, convert it with `openssl`"))?;
    Ok(text.lines().flat_map(|line| [line.trim(), "\n"]).collect())
}

fn unusable(path: &Path, problem: impl Into<String>) -> TlsError {
    TlsError::Unusable { path: path.into(), problem: problem.into() }
}

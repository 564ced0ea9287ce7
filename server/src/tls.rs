//! The certificate and key of a server that speaks TLS.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use dandelion_data::decode_lines;
use dandelion_data::file::{self, MAX_TEXT};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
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
        let (chain, private) = (read_certificates(certificates)?, read_key(key)?);
        #[allow(deprecated, reason = "ring needs only a C compiler, and the client uses it too")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .and_then(|config| config.with_no_client_auth().with_single_cert(chain, private));
        let mut config = config.map_err(|error| match error {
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
        })?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(Self(Arc::new(config).into()))
    }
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

//! Verifies a worker's TLS certificate.

use std::path::Path;
use std::sync::Arc;

use dandelion_server::read_certificates;
use tokio_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use tokio_rustls::rustls::client::{WebPkiServerVerifier, verify_server_name};
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::{
    self, CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore,
    SignatureScheme,
};

use crate::failure::{Failure, Result};

/// Trusts the certificates in the file `authority`, or else the system's.
pub fn config(authority: Option<&Path>) -> Result<ClientConfig> {
    let given = authority.map(read_certificates).transpose().map_err(Failure::invalid)?;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(
        given.clone().unwrap_or_else(|| rustls_native_certs::load_native_certs().certs),
    );
    #[allow(deprecated, reason = "ring needs only a C compiler, and the server uses it too")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let standard =
        WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).build();
    let standard = standard.map_err(|_| {
        Failure::invalid("no authority is trusted; give --ca-cert a PEM file with its certificate")
    })?;
    let verifier = Arc::new(Verifier { standard, given: given.unwrap_or_default() });
    let builder = ClientConfig::builder_with_provider(provider);
    let builder = builder.with_safe_default_protocol_versions().map_err(Failure::failed)?;
    Ok(builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth())
}

/// The standard verifier refuses a server whose own certificate is marked as an authority, as those
/// of `openssl req -x509` are. This one accepts it if it is, byte for byte, in `--ca-cert`.
#[derive(Debug)]
struct Verifier {
    standard: Arc<WebPkiServerVerifier>,
    given: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.standard.verify_server_cert(own, issuers, name, ocsp, now) {
            // Its dates are checked first, and have errors of their own.
            Err(Error::InvalidCertificate(CertificateError::Other(_)))
                if self.given.contains(own) =>
            {
                verify_server_name(&own.try_into()?, name).map(|()| ServerCertVerified::assertion())
            }
            result => result,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.standard.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.standard.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.standard.supported_verify_schemes()
    }
}

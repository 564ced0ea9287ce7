//! A server that speaks TLS, with a certificate made for the test.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use dandelion_server::{Options, Tls};
use http::Request;
use http_body_util::Full;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, crypto};

use crate::client::{Reply, echo_head, rest};
use crate::harness::{Worker, with_timeout};

fn pair() -> (CertificateDer<'static>, String, String) {
    let made = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    (made.cert.der().clone(), made.cert.pem(), made.signing_key.serialize_pem())
}

fn load(certificate: impl AsRef<[u8]>, key: &str) -> Result<Tls, String> {
    let folder = tempfile::tempdir().unwrap();
    let paths = ["cert.pem", "key.pem"].map(|name| folder.path().join(name));
    fs::write(&paths[0], certificate).unwrap();
    fs::write(&paths[1], key).unwrap();
    Tls::from_pem_files(&paths[0], &paths[1]).map_err(|error| error.to_string())
}

struct Secure(Worker, CertificateDer<'static>);

impl Secure {
    fn with(change: impl FnOnce(&mut Options)) -> Self {
        let (root, certificate, key) = pair();
        let worker = Worker::with(|options| {
            options.tls = Some(load(certificate, &key).unwrap());
            change(options);
        });
        Self(worker, root)
    }

    async fn echo(&self, protocol: &str, body: &[u8]) -> Reply {
        let mut roots = RootCertStore::empty();
        roots.add(self.1.clone()).unwrap();
        #[allow(deprecated, reason = "the provider that the server uses")]
        let config = ClientConfig::builder_with_provider(crypto::ring::default_provider().into());
        let config = config.with_safe_default_protocol_versions().unwrap();
        let mut config = config.with_root_certificates(roots).with_no_client_auth();
        config.alpn_protocols = vec![protocol.into()];
        let tcp = TcpStream::connect(self.0.address).await.unwrap();
        let tls = TlsConnector::from(Arc::new(config));
        let stream = with_timeout(tls.connect("localhost".try_into().unwrap(), tcp)).await.unwrap();
        assert_eq!(stream.get_ref().1.alpn_protocol(), Some(protocol.as_bytes()));

        let (stream, body) = (TokioIo::new(stream), Full::new(Bytes::copy_from_slice(body)));
        let request = Request::post("https://localhost/v1/invoke/echo").body(body).unwrap();
        Reply::of(if protocol == "h2" {
            let (mut sender, task) = http2::handshake(TokioExecutor::new(), stream).await.unwrap();
            tokio::spawn(task);
            tokio::spawn(async move { sender.send_request(request).await })
        } else {
            let (mut sender, task) = http1::handshake(stream).await.unwrap();
            tokio::spawn(task);
            tokio::spawn(async move { sender.send_request(request).await })
        })
        .await
    }
}

#[tokio::test]
async fn both_protocols_carry_large_bodies_and_refusals() {
    let secure = Secure::with(|options| options.max_body = 2 << 20);
    let body: Vec<u8> = (0..=255).cycle().take(4 << 20).collect();
    for protocol in ["http/1.1", "h2"] {
        assert!(secure.echo(protocol, &body[..2 << 20]).await.bytes(200) == &body[..2 << 20]);
        secure.echo(protocol, &body).await.problem(413, "too_large", "--max-body");
    }
}

#[tokio::test]
async fn plain_http_is_told_to_use_https() {
    let secure = Secure::with(|_| {});
    let reply = rest(secure.0.raw(echo_head("Content-Length: 1") + "x").await).await;
    assert!(reply.starts_with("HTTP/1.1 400") && reply.contains("use https://"), "{reply}");
}

#[tokio::test]
async fn a_handshake_takes_a_connection_and_is_not_waited_for_long() {
    let secure = Secure::with(|options| {
        (options.max_connections, options.header_timeout) = (1, Duration::from_secs(2));
    });
    let stalled = secure.0.raw(b"\x16\x03\x01").await;
    secure.echo("http/1.1", b"x").await.problem(503, "overloaded", "--max-connections");
    assert_eq!(rest(stalled).await, "");
    with_timeout(async { while secure.echo("http/1.1", b"x").await.status != 200 {} }).await;
}

#[test]
fn each_wrong_file_is_named_and_never_quoted() {
    let ((der, certificate, key), (_, _, other_key)) = (pair(), pair());
    let encrypted = key.replace("PRIVATE", "ENCRYPTED PRIVATE");
    let not_x509 = key.replace("PRIVATE KEY", "CERTIFICATE");
    let not_a_key = certificate.replace("CERTIFICATE", "PRIVATE KEY");
    for (first, second, expected) in [
        (key.as_bytes(), &*certificate, "cert.pem holds a key and no certificate"),
        (certificate.as_bytes(), &certificate, "key.pem holds no private key"),
        (certificate.as_bytes(), &other_key, "key.pem is not the key of"),
        (certificate.as_bytes(), &encrypted, "key.pem is encrypted"),
        (certificate.as_bytes(), &key[..100], "key.pem is damaged"),
        (certificate.as_bytes(), &not_a_key, "key.pem is damaged or of another kind"),
        (&certificate.as_bytes()[..100], &key, "cert.pem is damaged"),
        (not_x509.as_bytes(), &key, "cert.pem is no X.509"),
        (b"", &key, "cert.pem holds no certificate"),
        (&der, &key, "cert.pem is not PEM"),
    ] {
        let error = load(first, second).err().unwrap();
        assert!(error.contains(expected) && !error.contains(&key[30..50]), "{error}");
    }
    let both = format!("\u{feff}{key}{certificate}").replace('\n', " \r\n  ");
    assert_eq!(load(&both, &both).err(), None);
}

//! HTTPS, with a certificate made for the test.

use std::convert::Infallible;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::{env, fs};

use dandelion_data::Bytes;
use http_body_util::Full;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use rcgen::{CertificateParams, DnType, KeyPair};
use tokio::io::AsyncBufReadExt;
use tokio::sync::Barrier;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::PrivatePkcs8KeyDer;
use tokio_rustls::rustls::{ServerConfig, crypto};

use crate::caller::{Caller, assert_fails};
use crate::server::Server;

/// Set in a child process to the file that its `SSL_CERT_*` variable leads to.
const ROOTS: &str = "DANDELION_TEST_ROOTS";

struct Secure {
    url: String,
    certificate: String,
}

/// TLS for `localhost`, and its certificate, whose `name` must be no other's.
pub fn acceptor(protocol: &str, name: &str) -> (TlsAcceptor, String) {
    let key = KeyPair::generate().unwrap();
    let mut params = CertificateParams::new(["localhost".into()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    let certificate = params.self_signed(&key).unwrap();
    #[allow(deprecated, reason = "the provider that the client uses")]
    let mut config = ServerConfig::builder_with_provider(crypto::ring::default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(
            vec![certificate.der().clone()],
            PrivatePkcs8KeyDer::from(key.serialize_der()).into(),
        )
        .unwrap();
    config.alpn_protocols = vec![protocol.into()];
    (Arc::new(config).into(), certificate.pem())
}

/// A server that allows 100 streams, and answers when `together` requests wait.
fn secure(protocol: &str, together: usize) -> Secure {
    let (acceptor, certificate) = acceptor(protocol, &format!("{protocol} {together}"));
    let together = Arc::new(Barrier::new(together));
    let server = Server::scripted(move |peer| {
        let (acceptor, together) = (acceptor.clone(), together.clone());
        async move {
            let Ok(stream) = acceptor.accept(peer.stream).await else { return };
            let answer = service_fn(|_| {
                let together = together.clone();
                async move {
                    together.wait().await;
                    Ok::<_, Infallible>(http::Response::new(Full::new(Bytes::from("secure"))))
                }
            });
            let mut builder = Builder::new(TokioExecutor::new());
            builder.http2().max_concurrent_streams(100);
            let _ = builder.serve_connection(TokioIo::new(stream), answer).await;
        }
    });
    Secure { url: format!("https://localhost:{}", server.port), certificate }
}

/// The environment belongs to the process, so `test` runs again in a child for each variable.
/// In the child, this gives the file to put the trusted certificates in.
pub fn roots_file(test: &str) -> Option<String> {
    if let Ok(file) = env::var(ROOTS) {
        return Some(file);
    }
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("roots.pem");
    let variables: [(_, &Path); 2] = [("SSL_CERT_FILE", &file), ("SSL_CERT_DIR", directory.path())];
    for (variable, path) in variables {
        let child = Command::new(env::current_exe().unwrap())
            .args(["--exact", test])
            .env_remove("SSL_CERT_FILE")
            .env_remove("SSL_CERT_DIR")
            .envs([(variable, path), (ROOTS, &file)])
            .output()
            .unwrap();
        let report = String::from_utf8_lossy(&child.stdout);
        assert!(report.contains("ok. 1 passed"), "{variable}: {report}");
    }
    None
}

#[tokio::test]
async fn the_environment_chooses_whom_to_trust() {
    let Some(file) = roots_file("tls::the_environment_chooses_whom_to_trust") else { return };
    let (one, two, wide) = (secure("http/1.1", 1), secure("h2", 1), secure("h2", 120));
    let caller = Caller::with(|options| options.allow.push("localhost".parse().unwrap()));

    fs::write(&file, "").unwrap();
    assert_fails!(caller.get(&one.url).await, Permanent, "leads to no PEM certificate");

    fs::write(&file, [&*one.certificate, &two.certificate, &wide.certificate].concat()).unwrap();
    for (server, status) in [(&one, "HTTP/1.1 200 OK\n"), (&two, "HTTP/2.0 200 OK\n")] {
        let reply = caller.http(format!("POST {}\n\nbody", server.url)).await.unwrap();
        assert!(reply.head.starts_with(status.as_bytes()) && reply.body == b"secure", "{reply:?}");
    }
    let misnamed = one.url.replace("localhost", "127.0.0.1");
    assert_fails!(caller.get(misnamed).await, Permanent, "not valid for name");

    // More streams than one HTTP/2 connection may carry, on new connections and then on pooled ones.
    for _ in 0..2 {
        assert_eq!(caller.get_many(&wide.url, 120).await.unwrap().len(), 120);
    }
}

#[tokio::test]
async fn an_unknown_authority_is_refused() {
    let result = Caller::allowing("localhost").get(secure("h2", 1).url).await;
    assert_fails!(result, Permanent, "not from a trusted authority");
}

#[tokio::test]
async fn a_server_without_tls_is_reported_as_such() {
    let server = Server::scripted(|mut peer| async move {
        peer.stream.fill_buf().await.unwrap();
        peer.send("HTTP/1.1 400 Bad Request\r\n\r\n").await;
    });
    let result = Caller::new().get(server.url.replace("http", "https")).await;
    assert_fails!(result, Permanent, "does not speak TLS");
}

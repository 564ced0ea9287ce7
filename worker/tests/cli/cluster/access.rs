//! Authenticating to NATS, and the errors for a server that is misconfigured.

use std::net::TcpStream;
use std::process::{self, Child, Stdio};

use dandelion_test_support::{Requirement, has};
use rcgen::KeyPair;

use super::nats::{Nats, SHIPPED, program};
use crate::harness::{Scratch, saved_forms, wait_until};
use crate::tls::{authority, params};

const SERVE: &str = "serve --listen 0 --data-dir data";

/// A key pair that was made for this test.
const SEED: &str = "SUAH4B6NX3S2HB5RLDOC5BFFVGDL7NVNID2UXUNKBTSGSIWHAYFCLXCSDU";
const USER: &str = "UBWDKUMLT4ZNC6KPJGPSGTR5AIMW45BHAQQLLSJFCX2PSRAP5YEEZJD7";

#[test]
fn passwords_keys_and_certificates_are_used() {
    let (scratch, ours, key) = (Scratch::new(), authority("ours"), KeyPair::generate().unwrap());
    scratch.write("cert", params("127.0.0.1", false).signed_by(&key, &ours).unwrap().pem());
    scratch
        .write("key", key.serialize_pem())
        .write("ours", ours.pem())
        .write("theirs", authority("theirs").pem());
    let [cert, key, ours] = ["cert", "key", "ours"].map(|name| scratch.path(name));
    let config = format!(
        "tls {{ cert_file: {cert:?}, key_file: {key:?}, ca_file: {ours:?}, verify: true }}
         authorization {{ users: [{{ user: me, password: \"p@ss/word\" }}, {{ nkey: {USER} }}] }}"
    );
    let Some(nats) = Nats::start(1, &config) else { return };
    let (url, tls) = (nats.url(0), "--nats-cert cert --nats-key key --nats-ca-cert");
    let login =
        |password: &str| nats.flags_with(&url.replace("://", &format!("://me:{password}@")));
    let url = nats.flags();
    let said = scratch
        .run(&format!("{SERVE} {} {tls} ours", login("wrong")))
        .failure(1, &["--nats-credentials"]);
    assert!(!said.contains("wrong"), "{said}");
    scratch.run(&format!("{SERVE} {url} {tls} theirs")).failure(1, &["--nats-ca-cert"]);
    scratch
        .run(&format!("{SERVE} {url} {tls} ours --nats-credentials cert"))
        .failure(1, &["holds no credentials"]);
    scratch
        .ask(&scratch.serve(&format!("{} {tls} ours", login("p%40ss%2Fword"))), "json set n 1")
        .success();
    for form in saved_forms(&format!("{SEED}\n")) {
        let worker =
            scratch.write("seed", form).serve(&format!("{url} {tls} ours --nats-credentials seed"));
        assert_eq!(scratch.ask(&worker, "json get n").json(), 1);
    }
}

#[test]
fn a_worker_starts_only_on_servers_that_are_seen_to_sync() {
    let Some(safe) = Nats::start(3, "") else { return };
    let (scratch, lazy) = (Scratch::new(), Nats::start_with(1, "jetstream {}").unwrap());
    scratch.write("single/code/file", "");
    for command in [SERVE, "cluster import single"] {
        let refused = scratch.run(&format!("{command} {}", lazy.flags()));
        refused
            .failure(1, &["n0 does not sync", "sync_interval: always", "--nats-skip-sync-check"]);
    }
    assert_eq!(lazy.ask("$JS.API.STREAM.NAMES", b"")["total"], 0);
    // The monitoring port of a different server is not enough, and nor are those of only some.
    for (url, unseen) in [(lazy.url(0), "n0"), (safe.url(0), "n2")] {
        let monitors = format!("{},{}", safe.monitor(0), safe.monitor(1));
        let refused = scratch.run(&format!("{SERVE} --nats {url} --nats-monitor {monitors}"));
        refused.failure(1, &[&format!("whether the NATS server {unseen} syncs"), "--nats-monitor"]);
    }
    let worker = scratch.serve(&format!("{} --nats-skip-sync-check", lazy.flags()));
    scratch.ask(&worker, "json set n 1").success();
    assert!(!scratch.serve(&safe.flags()).log().contains("WARN"));
}

#[test]
fn the_shipped_configuration_passes_the_sync_check_with_no_flag() {
    struct Server(Child);
    impl Drop for Server {
        fn drop(&mut self) {
            let _ = (self.0.kill(), self.0.wait());
        }
    }
    if !has(Requirement::Program("nats-server"), program().arg("--version").output().is_ok()) {
        return;
    }
    // On a loopback address of its own, the usual ports are free.
    let ([_, high, middle, low], scratch) = (process::id().to_be_bytes(), Scratch::new());
    let host = format!("127.{}.{middle}.{low}", high + 1);
    let mut command = program();
    command.args(["-c", "nats.conf", "-a", &host, "-sd", "nats"]).stderr(Stdio::null());
    let _server =
        Server(command.current_dir(scratch.write("nats.conf", SHIPPED).path("")).spawn().unwrap());
    wait_until("NATS listens", || TcpStream::connect((&*host, 4222)).is_ok());
    scratch.ask(&scratch.serve(&format!("--nats {host}")), "json set n 1").success();
}

#[test]
fn a_server_that_cannot_serve_is_refused() {
    let (Some(mut safe), scratch) = (Nats::start(1, ""), Scratch::new()) else { return };
    for (config, fix) in
        [(String::new(), "`-js`"), (format!("{SHIPPED}\nmax_payload: 64KB"), "`max_payload`")]
    {
        let nats = Nats::start_with(1, &config).unwrap();
        scratch.run(&format!("{SERVE} {}", nats.flags())).failure(1, &[fix]);
    }
    safe.kill(0);
    scratch
        .run(&format!("{SERVE} {}", safe.flags()))
        .failure(1, &["cannot connect to NATS", "nats-server"]);
}

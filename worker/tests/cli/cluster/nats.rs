//! NATS servers, with the configuration that is shipped.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::time::Duration;
use std::{env, fs, process};

use dandelion_test_support::{Requirement, has};
use serde_json::Value;
use tempfile::TempDir;

use super::link::{Cut, Link};
use crate::harness::{request, wait_until};

pub const SHIPPED: &str = include_str!("../../../../deploy/nats.conf");

/// A cluster of NATS servers, which are killed when it is dropped.
pub struct Nats {
    /// Each server's ports: for clients, for routes, for monitoring, and one that stays closed.
    ports: Vec<[u16; 4]>,
    _claims: Vec<[UdpSocket; 4]>,
    /// If it can be partitioned, the link by which each server reaches each other one.
    links: BTreeMap<(usize, usize), Link>,
    servers: Vec<Option<Child>>,
    folder: TempDir,
}

pub fn program() -> Command {
    Command::new(env::var_os("DANDELION_NATS_SERVER").unwrap_or("nats-server".into()))
}

/// Claims a port below the ephemeral range, so that it stays free while its server is down. The UDP
/// socket of the same number is the claim, which other processes see too.
fn claim_port() -> UdpSocket {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let start = 10_000 + u16::try_from(process::id() % 100).unwrap() * 200;
    std::iter::repeat_with(|| ("127.0.0.1", start + NEXT.fetch_add(1, Relaxed)))
        .filter_map(|address| UdpSocket::bind(address).ok())
        .find(|claim| TcpListener::bind(claim.local_addr().unwrap()).is_ok())
        .unwrap()
}

impl Nats {
    /// With `more` added to the configuration.
    pub fn start(count: usize, more: &str) -> Option<Self> {
        Self::start_with(count, &format!("{SHIPPED}\n{more}"))
    }

    pub fn start_with(count: usize, config: &str) -> Option<Self> {
        Self::create(count, config, false)
    }

    /// Three servers whose routes can be cut. They tell their clients of no other server.
    pub fn start_linked() -> Option<Self> {
        Self::create(3, SHIPPED, true)
    }

    fn create(count: usize, config: &str, has_links: bool) -> Option<Self> {
        let is_there = program().arg("--version").output().is_ok();
        has(Requirement::Program("nats-server"), is_there).then_some(())?;
        let claims: Vec<_> = (0..count).map(|_| [(); 4].map(|()| claim_port())).collect();
        let port = |claim: &UdpSocket| claim.local_addr().unwrap().port();
        let mut nats = Self {
            ports: claims.iter().map(|it| it.each_ref().map(port)).collect(),
            _claims: claims,
            links: BTreeMap::new(),
            servers: (0..count).map(|_| None).collect(),
            folder: tempfile::tempdir().unwrap(),
        };
        let pairs = (0..count).flat_map(|from| (0..count).map(move |to| (from, to)));
        for (from, to) in pairs.filter(|(from, to)| has_links && from != to) {
            nats.links.insert((from, to), Link::to(nats.ports[to][1]));
        }
        fs::write(nats.folder.path().join("nats.conf"), config).unwrap();
        (0..count).for_each(|index| nats.launch(index));
        nats.wait_for_health();
        Some(nats)
    }

    /// The flags that join a worker to all of them.
    pub fn flags(&self) -> String {
        self.flags_with(&(0..self.ports.len()).map(|it| self.url(it)).collect::<Vec<_>>().join(","))
    }

    /// Like [`Self::flags`], with these `urls`.
    pub fn flags_with(&self, urls: &str) -> String {
        let monitors: Vec<_> = (0..self.ports.len()).map(|it| self.monitor(it)).collect();
        format!("--nats {urls} --nats-monitor {}", monitors.join(","))
    }

    pub fn url(&self, index: usize) -> String {
        format!("nats://127.0.0.1:{}", self.ports[index][0])
    }

    /// Cuts the routes between two servers, or with `None` heals them.
    pub fn cut(&self, one: usize, other: usize, how: Option<Cut>) {
        [(one, other), (other, one)].iter().for_each(|pair| self.links[pair].set(how));
    }

    /// Cuts or heals the routes between one server and both others.
    pub fn isolate(&self, index: usize, how: Option<Cut>) {
        (1..3).for_each(|step| self.cut(index, (index + step) % 3, how));
    }

    /// Sends a request to the first server, and gives JetStream's reply, which must be no error.
    pub fn ask(&self, subject: &str, payload: &[u8]) -> Value {
        let mut stream = TcpStream::connect(("127.0.0.1", self.ports[0][0])).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let head =
            format!("CONNECT {{}}\r\nSUB reply 1\r\nPUB {subject} reply {}\r\n", payload.len());
        stream.write_all(&[head.as_bytes(), payload, b"\r\n"].concat()).unwrap();
        let mut reader = BufReader::new(stream);
        let head = reader.by_ref().lines().map(Result::unwrap).find(|it| it.starts_with("MSG"));
        let size = head.unwrap().rsplit(' ').next().unwrap().parse().unwrap();
        let reply: Value = serde_json::from_reader(reader.take(size)).unwrap();
        assert!(reply["error"].is_null(), "{subject}: {reply}");
        reply
    }

    pub fn monitor(&self, index: usize) -> String {
        format!("http://127.0.0.1:{}", self.ports[index][2])
    }

    /// What the monitoring port says of a stream.
    pub fn stream(&self, name: &str) -> Value {
        let index = self.servers.iter().position(Option::is_some).unwrap();
        let all = request(&self.monitor(index), "GET /jsz?streams=true", "", "").unwrap().1;
        let streams = all["account_details"][0]["stream_detail"].as_array().unwrap();
        streams.iter().find(|it| it["name"] == name).unwrap().clone()
    }

    /// The index of the server that leads a stream.
    pub fn leader(&self, stream: &str) -> usize {
        let mut leader = Value::Null;
        wait_until("the stream has a leader", || {
            leader = self.stream(stream)["cluster"]["leader"].take();
            leader.is_string()
        });
        leader.as_str().unwrap()[1..].parse().unwrap()
    }

    pub fn kill(&mut self, index: usize) {
        if let Some(mut server) = self.servers[index].take() {
            let _ = (server.kill(), server.wait());
        }
    }

    /// The folder of a server's data.
    pub fn store(&self, index: usize) -> PathBuf {
        self.folder.path().join(index.to_string())
    }

    pub fn launch(&mut self, index: usize) {
        let ([client, route, monitor, closed], mut command) = (self.ports[index], program());
        let flags =
            format!("-c nats.conf -a 127.0.0.1 -p {client} -m {monitor} -n n{index} -sd {index}");
        command.args(flags.split(' ')).current_dir(self.folder.path()).stderr(Stdio::null());
        if self.ports.len() > 1 {
            let port = |to| self.links.get(&(index, to)).map_or(self.ports[to][1], |it| it.port);
            let routes: Vec<_> =
                (0..self.ports.len()).map(|to| format!("nats://127.0.0.1:{}", port(to))).collect();
            if !self.links.is_empty() {
                // Servers tell each other where they are, and would then go around the links.
                command.args([
                    "--no_advertise",
                    "--cluster_advertise",
                    &format!("127.0.0.1:{closed}"),
                ]);
            }
            command.args(["--cluster_name", "test", "--routes", &routes.join(","), "--cluster"]);
            command.arg(format!("nats://127.0.0.1:{route}"));
        }
        self.servers[index] = Some(command.spawn().unwrap());
        wait_until("NATS listens", || TcpStream::connect(("127.0.0.1", client)).is_ok());
    }

    pub fn wait_for_health(&self) {
        for index in 0..self.ports.len() {
            wait_until("NATS is well", || {
                request(&self.monitor(index), "GET /healthz", "", "").is_some_and(|it| it.0 == 200)
            });
        }
    }
}

impl Drop for Nats {
    fn drop(&mut self) {
        (0..self.servers.len()).for_each(|index| self.kill(index));
    }
}

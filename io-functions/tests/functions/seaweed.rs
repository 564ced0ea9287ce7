//! A real S3 server for one test: SeaweedFS, on loopback only, which checks signatures.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use dandelion_test_support::{Requirement, skip};
use tempfile::TempDir;

pub const KEY_ID: &str = "test-key-id";
pub const SECRET_KEY: &str = "test/secret+key";
/// A bucket that exists and is empty.
pub const BUCKET: &str = "data";

const START_TIMEOUT: Duration = Duration::from_secs(120);

/// Killed when dropped.
pub struct Seaweed {
    pub endpoint: String,
    child: Child,
    folder: TempDir,
    /// SeaweedFS creates these sockets in /tmp, whatever its settings.
    sockets: Vec<String>,
}

impl Seaweed {
    /// `None`, with the test reported as skipped, if it is not installed.
    pub fn start() -> Option<Self> {
        let named = env::var_os("DANDELION_SEAWEEDFS").filter(|path| !path.is_empty());
        let mut command = Command::new(named.as_deref().unwrap_or("weed".as_ref()));
        let folder = tempfile::tempdir().unwrap();
        let identities = format!(
            r#"{{"identities": [{{"name": "test", "actions": ["Admin", "Read", "Write", "List"],
                "credentials": [{{"accessKey": "{KEY_ID}", "secretKey": "{SECRET_KEY}"}}]}}]}}"#
        );
        fs::write(folder.path().join("s3.json"), identities).unwrap();
        command.args(
            "server -ip=127.0.0.1 -ip.bind=127.0.0.1 -dir=. -master.telemetry=false -master.peers=none \
             -master.volumeSizeLimitMB=256 -volume.max=64 -volume.minFreeSpace=64MiB -filer \
             -filer.localSocket=filer.sock -s3 -s3.config=s3.json -s3.localSocket=s3.sock \
             -s3.port.iceberg=0 -s3.iam=false"
                .split_whitespace(),
        );
        let mut sockets = Vec::new();
        let listeners = ["master", "volume", "filer", "s3"].map(|service| {
            let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
            let [http, grpc] = listeners.each_ref().map(|it| it.local_addr().unwrap().port());
            command
                .args([format!("-{service}.port={http}"), format!("-{service}.port.grpc={grpc}")]);
            sockets.push(format!("/tmp/seaweedfs-{service}-grpc-{grpc}.sock"));
            listeners
        });
        let [_, _, filer, s3] = listeners.map(|[http, _]| http.local_addr().unwrap().to_string());
        // The user's own settings and keys must not reach the server.
        command.env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path)));
        command.env("HOME", folder.path()).env("TMPDIR", folder.path()).current_dir(&folder);
        let log = fs::File::create(folder.path().join("log")).unwrap();
        let child = match command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log).spawn() {
            Err(error) if error.kind() == io::ErrorKind::NotFound && named.is_none() => {
                skip(
                    Requirement::Program("weed"),
                    "put SeaweedFS on PATH or in DANDELION_SEAWEEDFS",
                );
                return None;
            }
            child => child.expect("SeaweedFS should start"),
        };
        let mut server = Self { endpoint: format!("http://{s3}"), child, folder, sockets };
        server.wait_for(&filer, &format!("POST /buckets/{BUCKET}/"), "", "201");
        // The first write makes the bucket's volumes, and writes beside it fail meanwhile.
        server.wait_for(&filer, &format!("PUT /buckets/{BUCKET}/first"), "first", "201");
        server.wait_for(&filer, &format!("DELETE /buckets/{BUCKET}/first"), "", "204");
        server.wait_for(&s3, "GET /", "", "403");
        Some(server)
    }

    fn wait_for(&mut self, address: &str, request: &str, body: &str, status: &str) {
        let ask = || -> io::Result<String> {
            let (mut stream, mut reply) = (TcpStream::connect(address)?, String::new());
            stream.set_read_timeout(Some(START_TIMEOUT / 20))?;
            let headers = format!("Host: {address}\r\nContent-Length: {}", body.len());
            write!(stream, "{request} HTTP/1.0\r\n{headers}\r\n\r\n{body}")?;
            BufReader::new(stream).read_line(&mut reply).map(|_| reply)
        };
        let start = Instant::now();
        while !ask().is_ok_and(|reply| reply.split(' ').nth(1) == Some(status)) {
            if start.elapsed() > START_TIMEOUT || self.child.try_wait().unwrap().is_some() {
                let log = fs::read_to_string(self.folder.path().join("log")).unwrap();
                panic!("SeaweedFS answers `{request}` with {:?}:\n{log}", ask());
            }
            thread::sleep(Duration::from_millis(100));
        }
    }
}

impl Drop for Seaweed {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        self.sockets.iter().for_each(|socket| _ = fs::remove_file(socket));
    }
}

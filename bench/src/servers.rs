//! The servers under test, each a process of its own on loopback.

use std::convert::Infallible;
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tempfile::TempDir;

use crate::load::{Arrivals, Client, Exchange};

/// The first argument with which this program is the echo server.
pub const ECHO_ROLE: &str = "--echo-after";

/// A running server, killed when dropped.
pub struct Server {
    pub address: SocketAddr,
    /// Where a worker with `--web-listen` serves routes.
    pub web_address: Option<SocketAddr>,
    child: Child,
    _data: Option<TempDir>,
}

/// Builds the `dandelion` binary as users do, and gives its path.
pub fn build_worker() -> Result<PathBuf> {
    let cargo = std::env::var_os("CARGO").unwrap_or("cargo".into());
    let mut build = Command::new(cargo);
    // Some build scripts watch the variables that `cargo run` has set for this program, and would run again.
    let is_own =
        |name: &String| ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|it| name.starts_with(it));
    std::env::vars_os()
        .filter_map(|(name, _)| name.into_string().ok())
        .filter(is_own)
        .for_each(|name| _ = build.env_remove(name));
    let status = build
        .args(["build", "--release", "--quiet", "-p", "dandelion-worker"])
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .status()?;
    ensure!(status.success(), "the worker did not build");
    Ok(std::env::current_exe()?.with_file_name("dandelion"))
}

impl Server {
    pub fn worker(binary: &Path, flags: &[&str]) -> Result<Self> {
        let data = tempfile::tempdir()?;
        let mut worker = Self::worker_in(binary, data.path(), flags)?;
        worker._data = Some(data);
        Ok(worker)
    }

    pub fn worker_in(binary: &Path, data: &Path, flags: &[&str]) -> Result<Self> {
        let mut command = Command::new(binary);
        command
            .env_clear()
            // The worker finds Python and the emulator through these.
            .envs(std::env::vars_os().filter(|(name, _)| {
                ["PATH", "HOME", "DANDELION_PYTHON_PREFIX", "DANDELION_MORELLO_QEMU"]
                    .iter()
                    .any(|kept| name == kept)
            }))
            .args(["serve", "--listen", "127.0.0.1:0", "--data-dir"])
            .arg(data)
            .args(flags);
        Self::start(command.stderr(Stdio::null()))
    }

    /// A bare hyper server that sends each request's body back, after `delay`.
    pub fn echo(delay: Duration) -> Result<Self> {
        Self::start(
            Command::new(std::env::current_exe()?)
                .args([ECHO_ROLE, &delay.as_millis().to_string()]),
        )
    }

    /// A NATS server with the configuration that is shipped.
    pub fn nats() -> Result<Self> {
        let (data, config) =
            (tempfile::tempdir()?, concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/nats.conf"));
        let mut command =
            Command::new(std::env::var_os("DANDELION_NATS_SERVER").unwrap_or("nats-server".into()));
        command
            .args(["-c", config, "-a", "127.0.0.1", "-p", "-1", "-m", "-1", "-sd"])
            .arg(data.path());
        let child = command.stderr(Stdio::piped()).spawn();
        let mut child =
            child.context("it needs `nats-server`, on PATH or in DANDELION_NATS_SERVER")?;
        let mut log =
            BufReader::new(child.stderr.take().context("no pipe")?).lines().map_while(Result::ok);
        let mut server = Self {
            address: ([127, 0, 0, 1], 0).into(),
            web_address: None,
            child,
            _data: Some(data),
        };
        let address =
            log.find_map(|line| line.split_once("client connections on ")?.1.parse().ok());
        server.address = address.context("NATS did not start")?;
        std::thread::spawn(|| log.count());
        Ok(server)
    }

    /// A server that takes its port from the variable `PORT`.
    pub fn on_port(command: &mut Command) -> Result<Self> {
        let address = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let child = command.env("PORT", address.port().to_string()).spawn()?;
        let server = Self::at(address, child);
        let is_up = |_| {
            std::thread::sleep(Duration::from_millis(100));
            std::net::TcpStream::connect(address).is_ok()
        };
        ensure!((0..300).any(is_up), "{command:?} does not listen");
        Ok(server)
    }

    pub fn at(address: SocketAddr, child: Child) -> Self {
        Self { address, web_address: None, child, _data: None }
    }

    /// A server that prints its address.
    pub fn start(command: &mut Command) -> Result<Self> {
        let mut child = command.stdout(Stdio::piped()).spawn()?;
        let stdout = child.stdout.take().context("no pipe")?;
        let mut server = Self::at(([127, 0, 0, 1], 0).into(), child);
        let mut lines = BufReader::new(stdout).lines();
        let mut next_address = || {
            let line = lines.next().context("a server did not start")??;
            anyhow::Ok(
                line.rsplit_once("http://")
                    .context("a server gave no address")?
                    .1
                    .trim()
                    .parse()?,
            )
        };
        server.address = next_address()?;
        let has_routes = command.get_args().any(|argument| argument == "--web-listen");
        server.web_address = has_routes.then(next_address).transpose()?;
        Ok(server)
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn client(&self, connections: usize) -> Result<Client> {
        Client::connect(self.address, connections)
    }

    pub fn put(&self, path: &str, body: &[u8]) -> Result<()> {
        self.ask(&Exchange::new("PUT", path, "application/octet-stream", body, None)).map(drop)
    }

    /// Makes one request, and gives the seconds that it took.
    pub fn ask(&self, exchange: &Exchange) -> Result<f64> {
        Ok(self.client(1)?.run(Arrivals::Burst, |_| exchange)?.seconds)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Runs the echo server until the process is killed.
pub fn echo(delay_ms: u64) -> Result<()> {
    serve(move |request: Request<Incoming>| async move {
        let body =
            request.into_body().collect().await.map(|body| body.to_bytes()).unwrap_or_default();
        if delay_ms > 0 {
            tokio::time::sleep(Duration::from_millis(delay_ms)).await;
        }
        Ok::<_, Infallible>(Response::new(Full::new(body)))
    })
}

/// Serves HTTP/1.1 with hyper on Tokio's default runtime, and prints its address.
pub fn serve<F>(answer: impl Fn(Request<Incoming>) -> F + Clone + Send + 'static) -> Result<()>
where
    F: Future<Output = Result<Response<Full<Bytes>>, Infallible>> + Send + 'static,
{
    tokio::runtime::Runtime::new()?.block_on(async {
        let socket = tokio::net::TcpSocket::new_v4()?;
        socket.bind(([127, 0, 0, 1], 0).into())?;
        let listener = socket.listen(4096)?;
        println!("listening on http://{}", listener.local_addr()?);
        loop {
            let (stream, _) = listener.accept().await?;
            stream.set_nodelay(true)?;
            tokio::spawn(
                http1::Builder::new()
                    .serve_connection(TokioIo::new(stream), service_fn(answer.clone())),
            );
        }
    })
}

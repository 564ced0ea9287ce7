//! Deploys software with the command line, and runs a Python handler without a worker for comparison.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, ensure};
use tempfile::{NamedTempFile, TempDir};

use super::programs::file_with;
use super::{Bench, builds, folder_on_disk};
use crate::load::{Arrivals, Exchange};
use crate::measure::ROUND;
use crate::servers::Server;

/// A worker, and the folder of the app that is deployed to it.
pub struct Stage {
    pub worker: Server,
    binary: PathBuf,
    pub app: TempDir,
}

impl Stage {
    pub fn new(bench: &Bench, flags: &[&str]) -> Result<Self> {
        Self::on(bench, bench.empty_worker(&[&["--code-budget", "4GiB"], flags].concat())?)
    }

    pub fn on(bench: &Bench, worker: Server) -> Result<Self> {
        Ok(Self { worker, binary: bench.binary()?.clone(), app: folder_on_disk()? })
    }

    /// Deploys an app with one function, `name`, that has these `settings`.
    pub fn deploy(&self, name: &str, settings: &str) -> Result<()> {
        let manifest =
            format!("name = \"{name}\"\n[functions.{name}]\ntimeout = \"60s\"\n{settings}");
        fs::write(self.app.path().join("dandelion.toml"), manifest)?;
        output_of(self.command("deploy").arg(self.app.path())).map(drop)
    }

    /// A command of the command line, for its worker.
    pub fn command(&self, name: &str) -> Command {
        let mut command = Command::new(&self.binary);
        command.arg(name).env("DANDELION_SERVER", format!("http://{}", self.worker.address));
        command
    }

    pub fn deploy_source(&self, name: &str, file: &str) -> Result<()> {
        fs::copy(builds::source(file), self.app.path().join(file))?;
        self.deploy(name, &format!("source = \"{file}\""))
    }

    /// Makes the first calls of `name`. The result measures the seconds of one, and checks each reply.
    pub fn timer(
        &self,
        name: &str,
        input: &[u8],
        reply: &[u8],
    ) -> Result<impl FnMut() -> Result<f64> + use<>> {
        let exchange = Exchange::post(&format!("/v1/invoke/{name}"), input, reply);
        let mut client = self.worker.client(1)?;
        let mut time = move || Ok(1.0 / client.run(Arrivals::Closed(ROUND), |_| &exchange)?.rate());
        (0..3).try_for_each(|_| time().map(drop)).map(|()| time)
    }
}

/// What a command prints. If it fails, its standard error is the error.
pub fn output_of(command: &mut Command) -> Result<Vec<u8>> {
    let output =
        command.output().with_context(|| format!("{:?} does not start", command.get_program()))?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim_end());
    Ok(output.stdout)
}

/// A Python process that has imported a handler, as `baseline.py` describes.
pub struct Baseline {
    pub child: Child,
    replies: BufReader<ChildStdout>,
    pub reply: String,
    _request: NamedTempFile,
}

impl Baseline {
    pub fn start(python: &Path, packages: &Path, module: &str, request: &[u8]) -> Result<Self> {
        let (file, mut command) = (file_with(request)?, Command::new(python));
        command.arg("-B").arg(builds::source("baseline.py")).arg(module).arg(file.path());
        command.env("PYTHONPATH", packages).env("OPENBLAS_NUM_THREADS", "1");
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (mut replies, mut reply) =
            (BufReader::new(child.stdout.take().context("no pipe")?), String::new());
        ensure!(replies.read_line(&mut reply)? > 0, "the baseline of `{module}` failed");
        Ok(Self { child, replies, reply, _request: file })
    }

    pub fn ask(&mut self, order: &str) -> Result<()> {
        let mut reply = String::new();
        self.child.stdin.as_ref().context("no pipe")?.write_all(format!("{order}\n").as_bytes())?;
        self.replies.read_line(&mut reply)?;
        ensure!(reply == self.reply, "a baseline gave a wrong result: {reply}");
        Ok(())
    }
}

impl Drop for Baseline {
    fn drop(&mut self) {
        drop(self.child.stdin.take());
        let _ = self.child.wait();
    }
}

/// The Python that apps get, and a folder with `packages` for it.
pub fn install(packages: &[&str]) -> Result<(PathBuf, PathBuf)> {
    let python = dandelion_libc::python::executable().context("there is no Python")?;
    let folder = builds::folder(&packages.join("+").replace("==", "-"))?;
    if fs::read_dir(&folder)?.next().is_none() {
        let mut pip = Command::new(&python);
        pip.args(["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--target"]);
        ensure!(
            pip.arg(&folder).args(packages).status()?.success(),
            "pip cannot install {packages:?}"
        );
    }
    Ok((python, folder))
}

//! A temporary folder in which commands and workers run.

use std::any::Any;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{env, fs};

use dandelion_test_support::{Requirement, has};
use rustix::process::geteuid;
use tempfile::TempDir;

use super::{Finished, Run, Worker};

/// The current, home and temporary folder of the commands that it makes.
pub struct Scratch {
    folder: TempDir,
    program: PathBuf,
    user: Option<u32>,
    /// Flags for all its workers, and the servers that those name.
    cluster: (String, Option<Box<dyn Any + Sync>>),
}

impl Scratch {
    pub fn new() -> Self {
        let program = env!("CARGO_BIN_EXE_dandelion").into();
        Self {
            folder: tempfile::tempdir().unwrap(),
            program,
            user: None,
            cluster: Default::default(),
        }
    }

    /// A scratch folder whose commands have no privileges, even if the tests do.
    pub fn unprivileged() -> Self {
        let mut scratch = Self::new();
        if geteuid().is_root() {
            scratch.set_mode("", 0o777);
            // If this process wrote the copy, a child of another test could hold it open (ETXTBSY).
            let copy = scratch.path("dandelion");
            Command::new("cp").arg(&scratch.program).arg(&copy).run().success();
            scratch.set_mode("dandelion", 0o755);
            (scratch.program, scratch.user) = (copy, Some(65534));
        }
        scratch
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
        self
    }

    pub fn set_mode(&self, name: &str, mode: u32) {
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(mode)).unwrap();
    }

    /// The names in a folder, sorted.
    pub fn list(&self, name: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(name)).unwrap().map(|entry| entry.unwrap());
        let mut names: Vec<_> = entries.map(|e| e.file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// `dandelion`, with the words of `line` as its first arguments.
    pub fn command(&self, line: &str) -> Command {
        let mut command = self.other(&self.program);
        command.args(line.split_whitespace());
        command
    }

    /// Runs `program` in place of `dandelion` from now on.
    pub fn use_program(&mut self, program: PathBuf) {
        self.program = program;
    }

    /// Any program, run as `dandelion` is.
    pub fn other(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.path("")).env_clear();
        command.envs(env::vars_os().filter(|(name, _)| {
            let name = name.to_string_lossy();
            ["PATH", "CC", "CXX", "DANDELION_PYTHON_PREFIX"].contains(&&*name)
                || name.starts_with("DANDELION_MORELLO_")
        }));
        command.env("HOME", self.path("")).env("TMPDIR", self.path(""));
        command.env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR"));
        // Go is to download nothing, and to keep no telemetry.
        command.env("GOTOOLCHAIN", "local").env("GOPROXY", "off");
        command.env(
            "TEST_TELEMETRY_DIR",
            concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/go/telemetry"),
        );
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        command
    }

    /// Gives `command` the user's environment, which Cargo, pip and npm need to find their registries.
    pub fn with_registries(&self, mut command: Command) -> Command {
        let is_ours = |name: &str| name.starts_with("DANDELION_");
        command.envs(env::vars_os().filter(|(name, _)| !name.to_str().is_some_and(is_ours)));
        command
    }

    /// Builds an app, without the harness's deadline, which a first build may pass.
    pub fn build(&self, app: &str) {
        let output = self.with_registries(self.command(&format!("build {app}"))).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    pub fn run(&self, line: &str) -> Finished {
        self.command(line).run()
    }

    /// A worker on a free port, with its data in `data`.
    pub fn serve(&self, flags: &str) -> Worker {
        Worker::start(
            &mut self
                .command(&format!("serve --listen 0 --data-dir data {flags} {}", self.cluster.0)),
        )
    }

    /// Another worker, if its workers are in a cluster.
    pub fn serve_beside(&self, flags: &str) -> Option<Worker> {
        let line = format!("serve --listen 0 --data-dir beside {flags} {}", self.cluster.0);
        self.cluster.1.as_ref().map(|_| Worker::start(&mut self.command(&line)))
    }

    pub fn serve_with(&mut self, flags: String, servers: impl Any + Sync) {
        self.cluster = (flags, Some(Box::new(servers)));
    }

    /// A worker whose `data` is a file system of this `size`, which only it sees; and the path by which
    /// others can reach that.
    pub fn serve_on_disk(&self, size: &str) -> Option<(Worker, String)> {
        let on_disk = |arguments: &str| {
            let mut command = Command::new("unshare");
            let script = format!("mount -t tmpfs -o size={size} none data && exec {arguments}");
            command.args(["-Urm", "sh", "-c", &script]).arg(&self.program);
            command.current_dir(self.path("")).stdout(Stdio::piped());
            command
        };
        fs::create_dir(self.path("data")).unwrap();
        let can_mount = on_disk("true").output().is_ok_and(|output| output.status.success());
        has(Requirement::Tmpfs, can_mount).then(|| {
            let worker = Worker::start(&mut on_disk("\"$0\" serve --listen 0 --data-dir data"));
            let data = format!("/proc/{}/cwd/data", worker.child.id());
            (worker, data)
        })
    }

    /// Runs a command that talks to `worker`.
    pub fn ask(&self, worker: &Worker, line: &str) -> Finished {
        self.command(line).args(["--server", &worker.url]).run()
    }
}

//! A scratch folder to run commands in, workers, and a web server. Every wait is bounded.

use std::any::Any;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use dandelion_test_support::{Requirement, has};
use rustix::process::{Pid, Signal, WaitOptions, geteuid, kill_process, waitpid};
use tempfile::TempDir;

const TIMEOUT: Duration = Duration::from_secs(120);

/// Copies each input set to the output set with the same index.
pub const ECHO: &str = "#include <dandelion.h>
int dandelion_main(void) {
    for (size_t set = 0; set < dandelion_input_count(); set++) {
        dandelion_set input = dandelion_input(set);
        for (size_t i = 0; i < input.count; i++) dandelion_output(set, input.items[i]);
    }
    return 0;
}";

/// A function with this body.
pub fn function(body: &str) -> String {
    format!("#include <dandelion.h>\nint dandelion_main(void) {{ {body}; return 0; }}\n")
}

pub fn every_byte() -> Vec<u8> {
    (0..=255).collect()
}

/// The ways in which editors save `text`.
pub fn saved_forms(text: &str) -> [Vec<u8>; 5] {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    [
        text.into(),
        text.trim_end().into(),
        text.replace('\n', " \t\n").into(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.into(),
    ]
}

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
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        command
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

pub trait Run {
    fn run(&mut self) -> Finished;
    fn feed(&mut self, input: &[u8]) -> Finished;
}

impl Run for Command {
    fn run(&mut self) -> Finished {
        finish(self.spawn().unwrap())
    }

    fn feed(&mut self, input: &[u8]) -> Finished {
        let mut child = self.stdin(Stdio::piped()).spawn().unwrap();
        let (mut stdin, input) = (child.stdin.take().unwrap(), input.to_vec());
        thread::spawn(move || stdin.write_all(&input));
        finish(child)
    }
}

pub fn finish(child: Child) -> Finished {
    let id = Pid::from_child(&child);
    let Some(output) = with_timeout(|| child.wait_with_output().unwrap()) else {
        kill_process(id, Signal::KILL).unwrap();
        panic!("the command did not end");
    };
    let stderr = String::from_utf8_lossy(&output.stderr).into();
    Finished { code: output.status.code(), stdout: output.stdout, stderr }
}

#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn success(self) -> Self {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self
    }

    /// Its standard output, given that it succeeded.
    #[track_caller]
    pub fn text(self) -> String {
        String::from_utf8(self.success().stdout).unwrap()
    }

    #[track_caller]
    pub fn json(self) -> serde_json::Value {
        serde_json::from_str(&self.text()).unwrap()
    }

    /// Its standard error, given that it failed with `code` and said each of the `parts`.
    #[track_caller]
    pub fn failure(self, code: i32, parts: &[&str]) -> String {
        assert_eq!(self.code, Some(code), "{}", self.stderr);
        assert_has(&self.stderr, &["error: "]);
        assert_has(&self.stderr, parts);
        self.stderr
    }
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

/// A running `dandelion serve`, killed when dropped.
pub struct Worker {
    pub url: String,
    pub child: Child,
    log: tempfile::NamedTempFile,
}

impl Worker {
    pub fn start(command: &mut Command) -> Self {
        let log = tempfile::NamedTempFile::new().unwrap();
        let child = command.stderr(log.reopen().unwrap()).spawn().unwrap();
        let mut worker = Self { url: String::new(), child, log };
        let stdout = BufReader::new(worker.child.stdout.take().unwrap());
        let line = with_timeout(|| stdout.lines().next()?.ok()).flatten().unwrap_or_default();
        let url = line.strip_prefix("listening on ");
        worker.url = url.unwrap_or_else(|| panic!("no worker: {}", worker.log())).into();
        worker
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.log.path()).unwrap()
    }

    pub fn wait_for_log(&self, part: &str) {
        wait_until(part, || self.log().contains(part));
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Stops it until `Signal::CONT`. Its threads run on for a moment after the signal, so that is waited out.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
        let changed = waitpid(Some(Pid::from_child(&self.child)), WaitOptions::UNTRACED).unwrap();
        assert!(changed.is_some_and(|(_, status)| status.stopped()));
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        wait_until("the worker ends", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap().code()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_so() {
        assert!(start.elapsed() < TIMEOUT, "gave up waiting for: {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

fn with_timeout<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || sender.send(work()).ok());
    receiver.recv_timeout(TIMEOUT).ok()
}

/// A web server that answers when the test says so.
pub struct Upstream {
    pub address: String,
    requests: mpsc::Receiver<Request>,
}

pub struct Request {
    pub line: String,
    stream: TcpStream,
}

impl Upstream {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let (sender, requests) = mpsc::channel();
        thread::spawn(move || {
            for stream in listener.incoming().map(Result::unwrap) {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let _ = sender.send(Request { line: head.concat(), stream });
            }
        });
        Self { address, requests }
    }

    /// Starts a server that answers every request at once, with what `body` makes of it. Returns
    /// its address.
    pub fn answering(body: impl Fn(&str) -> String + Send + 'static) -> String {
        Self::answering_with("", body)
    }

    /// Like [`Self::answering`], with more `headers`, each ended by CRLF.
    pub fn answering_with(
        headers: &'static str,
        body: impl Fn(&str) -> String + Send + 'static,
    ) -> String {
        let Self { address, requests } = Self::start();
        thread::spawn(move || {
            for request in requests {
                request.answer_with(headers, &body(&request.line));
            }
        });
        address
    }

    pub fn next(&self) -> Request {
        self.requests.recv_timeout(TIMEOUT).unwrap()
    }
}

impl Request {
    pub fn answer(&self, body: &str) {
        self.answer_with("", body);
    }

    fn answer_with(&self, headers: &str, body: &str) {
        let head = format!(
            "HTTP/1.1 200 OK\r\n{headers}connection: close\r\ncontent-length: {}",
            body.len()
        );
        let _ = (&self.stream).write_all(format!("{head}\r\n\r\n{body}").as_bytes());
    }
}

/// All that can be read before an end or an error.
pub fn drain(mut reader: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    let _ = reader.read_to_end(&mut bytes);
    bytes
}

/// The status and the JSON of the reply to one request, unless the connection breaks first. `line` is a
/// method and a path, and each of the `headers` ends in CRLF.
pub fn request(
    url: &str,
    line: &str,
    headers: &str,
    body: &str,
) -> Option<(u16, serde_json::Value)> {
    let host = url.strip_prefix("http://")?;
    let mut stream = TcpStream::connect(host).ok()?;
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    // In HTTP/1.0, no reply is chunked.
    let head = format!("{line} HTTP/1.0\r\nhost: {host}\r\nconnection: close\r\n{headers}");
    stream
        .write_all(format!("{head}content-length: {}\r\n\r\n{body}", body.len()).as_bytes())
        .ok()?;
    let reply = String::from_utf8(drain(stream)).ok()?;
    let (head, body) = reply.split_once("\r\n\r\n")?;
    let status = head.get(9..12)?.parse().ok()?;
    Some((status, if status == 204 { ().into() } else { serde_json::from_str(body).ok()? }))
}

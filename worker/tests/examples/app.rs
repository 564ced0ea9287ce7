//! A built copy of an app, and the tools and backends to run it with.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use dandelion_dispatcher::BackendStatus;
use dandelion_libc::{Compiler, Target};
use dandelion_test_support::{Requirement, has, skip};

use crate::harness::{Finished, Run, Scratch, assert_has};

/// Outlives the tests, so that the dependencies of Rust apps are built once.
const RUST_TARGET: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/examples");

/// The app is the folder `app` of the scratch folder.
pub struct App(pub Scratch);

impl App {
    pub fn example(name: &str) -> Self {
        Self::build(&format!("../compositions/{name}"))
    }

    /// Copies and builds the app in `folder`, which is relative to this crate.
    pub fn build(folder: &str) -> Self {
        let app = Self(Scratch::new());
        copy(&Path::new(env!("CARGO_MANIFEST_DIR")).join(folder), &app.0.path("app"));
        // Without the harness's deadline, which a first build of a Rust app may pass.
        let output = app.command("build app").output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        app
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = self.0.with_registries(self.0.command(line));
        command.env("CARGO_TARGET_DIR", RUST_TARGET);
        command
    }

    pub fn run(&self, backend: &str, line: &str) -> Finished {
        self.command(&format!("run app --backend {backend} {line}")).run()
    }

    /// The binary of a C or C++ function, as a process.
    pub fn native(&self, function: &str) -> Command {
        let binary = format!("app/.dandelion/bin/{function}");
        self.0.set_mode(&binary, 0o755);
        process(self.0.path(&binary))
    }

    /// Starts the Python `script` that stands in for a service, and points the manifest at it.
    /// Returns it, and the flag that allows it.
    pub fn start_service(&self, script: &str) -> (Server, String) {
        let server = Server::start(self.0.other("python3").args([&format!("app/{script}"), "0"]));
        let manifest = fs::read_to_string(self.0.path("app/dandelion.toml")).unwrap();
        self.0.write("app/dandelion.toml", manifest.replace("9000", &server.port));
        let flag = format!("--allow-host 127.0.0.1:{}", server.port);
        (server, flag)
    }

    /// Checks that its C or C++ sources draw no warnings.
    pub fn check_warnings(&self) {
        let mut command = self.command("cc -fsyntax-only -Wall -Wextra -Werror");
        let is_source = |name: &&String| name.ends_with(".c") || name.ends_with(".cpp");
        let names = self.0.list("app");
        command.args(names.iter().filter(is_source).map(|name| format!("app/{name}")));
        command.run().success();
    }
}

/// A server that prints its port first. It is killed when dropped.
pub struct Server {
    child: Child,
    pub port: String,
}

impl Server {
    pub fn start(command: &mut Command) -> Self {
        let child = command.stderr(Stdio::null()).spawn().unwrap();
        let mut server = Self { child, port: String::new() };
        let mut lines = BufReader::new(server.child.stdout.take().unwrap()).lines();
        server.port = lines.next().unwrap().unwrap();
        server
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The binary of a Rust function, as a process.
pub fn native_rust(name: &str) -> Command {
    process(Path::new(RUST_TARGET).join(Target::default().rust_triple()).join("release").join(name))
}

pub fn process(program: impl Into<PathBuf>) -> Command {
    let mut command = Command::new(program.into());
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// Leaves out what earlier builds have made.
fn copy(from: &Path, to: &Path) {
    fs::create_dir(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let name = entry.file_name();
        if entry.path().is_file() {
            fs::copy(entry.path(), to.join(name)).unwrap();
        } else if !name.as_encoded_bytes().starts_with(b".") && name != "target" {
            copy(&entry.path(), &to.join(name));
        }
    }
}

/// The backends that work here, and that there is a C and a C++ compiler for.
pub fn backends() -> Vec<&'static str> {
    working(|| {
        let compiler = Compiler::for_target(Target::Morello).unwrap();
        let probe =
            |language| compiler.compile(&["-x", language, "-E", "/dev/null"].map(Into::into), None);
        let probed = probe("c").and(probe("c++"));
        probed.inspect_err(|error| skip(Requirement::MorelloCompiler, error)).is_ok()
    })
}

/// The backends for the examples in Rust, which take too long to build for a second processor.
pub fn native_backends() -> Vec<&'static str> {
    working(|| has(Requirement::MorelloHost, Target::Morello.is_native()))
}

/// The backends for native code that work here. `cheri` also needs `can_build_for_morello`.
fn working(can_build_for_morello: impl Fn() -> bool) -> Vec<&'static str> {
    let native = dandelion_dispatcher::backends().into_iter().filter(|it| it.name != "wasm");
    let usable = native.filter(|it| works(it) && (it.name != "cheri" || can_build_for_morello()));
    usable.map(|it| it.name).collect()
}

fn works(backend: &BackendStatus) -> bool {
    let skip = |problem: &&String| skip(Requirement::Backend(backend.name), problem);
    backend.problem.as_ref().inspect(skip).is_none()
}

/// The same as [`backends`], and `wasm`, for the examples in plain C.
pub fn c_backends() -> Vec<&'static str> {
    let built = Compiler::for_target(Target::Wasm).unwrap().build("int main() {}", &[]);
    let status = dandelion_dispatcher::backends().into_iter().find(|it| it.name == "wasm").unwrap();
    let has_wasm =
        works(&status) && built.inspect_err(|error| skip(Requirement::WasmCompiler, error)).is_ok();
    backends().into_iter().chain(has_wasm.then_some("wasm")).collect()
}

/// Whether `python3 -m` can run this module. If not, the test is reported as skipped.
pub fn has_python_module(name: &str) -> bool {
    let output = process("python3").args(["-m", name, "--version"]).output();
    has(Requirement::PythonModule(name), output.is_ok_and(|output| output.status.success()))
}

#[track_caller]
pub fn assert_same(function: &Finished, process: &Finished) {
    assert_eq!(function.stdout, process.stdout, "{}", function.stderr);
    match process.code.unwrap() {
        0 => assert_eq!(function.code, Some(0), "{}", function.stderr),
        code => assert_has(&function.stderr, &[&format!("code {code}"), process.stderr.trim()]),
    }
}

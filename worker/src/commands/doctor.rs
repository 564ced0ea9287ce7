//! `dandelion doctor`.

use std::ffi::OsString;
use std::process::Command;
use std::{env, fs};

use dandelion_compute_drivers::host;
use dandelion_data::units::Size;
use dandelion_libc::{BuildError, Compiler, Target, javascript, python};
use serde::Serialize;

use crate::binaries::go;
use crate::binaries::rust::no_cargo;
use crate::failure::{Failure, Result};
use crate::resource_limits::{harmful_limits, raise_descriptor_limit};
use crate::terminal::{answer, table};

/// With fewer file descriptors, a worker at its default limits can run out.
const ENOUGH_DESCRIPTORS: u64 = 16_384;

const BARE: &str = "int dandelion_main(void) { return 0; }";
const PROGRAM: &str = "#include <stdio.h>\nint main(void) { return getchar(); }";
const CXX_PROGRAM: &str = "int main() { throw 0; }";

#[derive(clap::Args)]
pub struct Args {}

#[derive(Serialize)]
struct Report {
    version: &'static str,
    kernel: String,
    backends: Vec<Backend>,
    compiler: Check,
    static_libc: Check,
    cxx_compiler: Check,
    morello_compiler: Check,
    wasm_compiler: Check,
    cargo: Check,
    go: Check,
    python: Check,
    node: Check,
    /// `None` if there is no limit.
    descriptor_limit: Option<u64>,
    /// The memory of the machine or the worker's cgroups, in bytes. `None` if the system does not
    /// say.
    memory_limit: Option<usize>,
    /// The other resource limits that are set, each with its consequence.
    other_limits: Vec<String>,
}

#[derive(Serialize)]
struct Check {
    name: String,
    works: bool,
    problem: Option<String>,
}

#[derive(Serialize)]
struct Backend {
    #[serde(flatten)]
    check: Check,
    emulated: bool,
}

impl Args {
    pub fn execute(self) -> Result {
        let report = Report::gather();
        answer(&report, report.table())?;
        if report.backends.iter().any(|backend| backend.check.works) {
            return Ok(());
        }
        let message = "no backend works here, so no function can run; see the reasons above";
        Err(Failure::failed(message).in_answer())
    }
}

impl Report {
    fn gather() -> Self {
        let system = rustix::system::uname();
        let kernel = [system.sysname(), system.release(), system.machine()];
        let backends = dandelion_dispatcher::backends().into_iter().map(|each| Backend {
            check: Check::new(each.name.into(), each.problem),
            emulated: each.is_emulated,
        });
        let own = Target::default();
        Self {
            version: env!("CARGO_PKG_VERSION"),
            kernel: kernel.map(|part| part.to_string_lossy()).join(" "),
            backends: backends.collect(),
            compiler: Check::tried("cc", try_compiler(own, "bare.c", BARE)),
            static_libc: Check::tried(
                "libc",
                try_compiler(own, "f.c", PROGRAM).map(|_| "libc".into()),
            ),
            cxx_compiler: Check::tried("c++", try_compiler(own, "f.cpp", CXX_PROGRAM)),
            morello_compiler: Check::tried("cc", try_compiler(Target::Morello, "bare.c", BARE)),
            wasm_compiler: Check::tried("clang", try_compiler(Target::Wasm, "f.c", PROGRAM)),
            cargo: Check::tried("cargo", try_cargo()),
            go: Check::tried("go", go::version()),
            python: Check::tried("python", python::status()),
            node: Check::tried("node", javascript::status()),
            descriptor_limit: raise_descriptor_limit(),
            memory_limit: host::memory_limit(),
            other_limits: harmful_limits(),
        }
    }

    fn table(&self) -> String {
        let state = |check: &Check, fine: &str| match &check.problem {
            Some(problem) => format!("off: {}", problem.trim_end()),
            None => fine.into(),
        };
        let descriptors = match self.descriptor_limit {
            Some(limit @ ..ENOUGH_DESCRIPTORS) => {
                format!("{limit}, which a busy worker may use up; raise `ulimit -Hn`")
            }
            Some(limit) => limit.to_string(),
            None => "unlimited".into(),
        };
        let mut rows =
            vec![["dandelion".into(), self.version.into()], ["kernel".into(), self.kernel.clone()]];
        let backend = |Backend { check, emulated }: &Backend| {
            let fine = if *emulated { "works, on an emulated processor" } else { "works" };
            [format!("backend {}", check.name), state(check, fine)]
        };
        rows.extend(self.backends.iter().map(backend));
        rows.push(["C compiler".into(), state(&self.compiler, &self.compiler.name)]);
        rows.push(["static libc".into(), state(&self.static_libc, "works")]);
        let tools = [
            ("C++ compiler", &self.cxx_compiler),
            ("C for Morello", &self.morello_compiler),
            ("C for Wasm", &self.wasm_compiler),
            ("Rust", &self.cargo),
            ("Go", &self.go),
            ("Python", &self.python),
            ("JavaScript", &self.node),
        ];
        rows.extend(tools.map(|(label, check)| [label.into(), state(check, &check.name)]));
        rows.push(["open files".into(), descriptors]);
        let memory = self.memory_limit.map(|bytes| Size::of(bytes >> 20 << 20).to_string());
        rows.extend(memory.map(|memory| ["memory".into(), memory]));
        rows.extend(self.other_limits.iter().map(|limit| ["limit".into(), limit.clone()]));
        table(&rows, &[])
    }
}

impl Check {
    fn new(name: String, problem: Option<String>) -> Self {
        Self { name, works: problem.is_none(), problem }
    }

    /// The check of a tool, which is named by its `version` if it works.
    fn tried(name: &str, version: Result<String, impl ToString>) -> Self {
        match version {
            Ok(version) => Self::new(version, None),
            Err(error) => Self::new(name.into(), Some(error.to_string())),
        }
    }
}

/// Builds a function, as a compiler may start and yet be unable to link. Returns the compiler's
/// version.
fn try_compiler(target: Target, file: &str, source: &str) -> Result<String, BuildError> {
    let (compiler, folder) = (Compiler::for_target(target)?, tempfile::tempdir()?);
    fs::write(folder.path().join(file), source)?;
    let compile = |arguments: [&str; 3]| {
        compiler.compile(&arguments.map(OsString::from), Some(folder.path()))
    };
    compile([file, "-o", "function"])?;
    Ok(first_line(&compile([file, "-E", "--version"])?.stdout))
}

fn try_cargo() -> Result<String, String> {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    // Otherwise rustup may download a toolchain just to answer.
    let output =
        cargo.env("RUSTUP_AUTO_INSTALL", "0").arg("--version").output().map_err(no_cargo)?;
    match output.status.success() {
        true => Ok(first_line(&output.stdout)),
        false => Err(no_cargo(first_line(&output.stderr))),
    }
}

fn first_line(text: &[u8]) -> String {
    String::from_utf8_lossy(text).lines().next().unwrap_or_default().into()
}

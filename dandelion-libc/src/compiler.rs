//! The system's C and C++ compilers, set up to build functions.

mod arguments;
mod messages;
mod runtime;
mod tools;

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, OnceLock, PoisonError};

use tempfile::TempDir;

use arguments::{Arguments, Contents};
use runtime::{BARE, PROGRAM, Runtime, SOURCES, WASM};
pub use tools::Tool;
use tools::{AR, Choice, Driver};

use crate::Target;

/// The flags for all native code, so that an object suits either kind of function. A bare function has no
/// runtime for stack protectors or fortified calls. Stack probes keep a large frame from skipping the guard.
const CODE_FLAGS: [&str; 6] = [
    "-O2",
    "-fPIE",
    "-fno-stack-protector",
    "-U_FORTIFY_SOURCE",
    "-fstack-clash-protection",
    "-ffunction-sections",
];

/// Data is kept out of executable pages, where chance bytes could bar the function from `mpk`.
const LINK_FLAGS: &str =
    "-Wl,--gc-sections,--build-id=none,-z,norelro,-z,separate-code,-z,noexecstack";

/// Why a function could not be built.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BuildError {
    /// A compiler, or the archiver, could not be started.
    #[error("cannot run the {} `{}` ({source}); install {}, or name one in {}", .tool.role, .compiler.display(), .tool.packages, .tool.variable)]
    #[non_exhaustive]
    NoCompiler {
        /// What was needed.
        tool: &'static Tool,
        /// What was tried.
        compiler: OsString,
        /// Why that failed.
        source: io::Error,
    },
    /// A program needs a static library that is not installed.
    #[error("cannot link a program without {file}; install {packages}")]
    #[non_exhaustive]
    NoLibrary {
        /// The library.
        file: &'static str,
        /// Where it comes from.
        packages: &'static str,
    },
    /// The compiler refused, with this output.
    #[error("the compiler failed:\n{0}")]
    Refused(String),
    /// Its temporary files could not be written or read.
    #[error("cannot use a temporary folder ({0}); check TMPDIR")]
    Io(#[from] io::Error),
}

/// What a compiler printed on its way to success.
#[derive(Debug)]
#[non_exhaustive]
pub struct Compiled {
    /// Its standard output, as of `-E` or `-MF -`.
    pub stdout: Vec<u8>,
    /// Its standard error.
    pub warnings: String,
}

/// The system's compilers for one [`Target`], with `dandelion.h` and its runtimes.
#[derive(Debug)]
pub struct Compiler {
    target: Target,
    /// The compilers for C, and for C++.
    choices: [Choice; 2],
    /// Whether the SDK's compiler for each links a program, and a bare function.
    sdk_links: [[OnceLock<bool>; 2]; 2],
    /// Holds the sources, and the archive of each runtime that has been needed.
    folder: TempDir,
    archiving: Mutex<()>,
}

impl Compiler {
    /// Builds for this machine, with `CC` or `cc`, and `CXX` or `c++`.
    pub fn new() -> Result<Self, BuildError> {
        Self::for_target(Target::default())
    }

    /// Builds for `target`. A compiler that is missing is reported when it is first needed.
    ///
    /// For Morello it takes the first of: `DANDELION_MORELLO_CC` and `DANDELION_MORELLO_CXX`; on
    /// AArch64 Linux, the native compilers; the CheriBSD SDK's clang, for what it can link;
    /// `aarch64-linux-gnu-gcc` and `aarch64-linux-gnu-g++`; clang with lld.
    ///
    /// For Wasm: `DANDELION_WASM_CC` and `DANDELION_WASM_CXX`; the clang in `WASI_SDK_PATH`; the system's.
    pub fn for_target(target: Target) -> Result<Self, BuildError> {
        let folder = tempfile::Builder::new().prefix("dandelion-cc").tempdir()?;
        for (name, text) in SOURCES {
            let path = folder.path().join(name);
            path.parent().map(fs::create_dir_all).transpose()?;
            fs::write(path, text)?;
        }
        let (choices, sdk_links) = (Choice::both(target), Default::default());
        Ok(Self { target, choices, sdk_links, folder, archiving: Mutex::default() })
    }

    /// A text that changes whenever the runtimes or the flags do, for deciding what to rebuild.
    pub fn fingerprint(target: Target) -> String {
        let own = (target, target.code_flags(), target.link_flags(), Choice::both(target));
        format!("{SOURCES:?}{BARE:?}{PROGRAM:?}{CODE_FLAGS:?}{LINK_FLAGS}{own:?}")
    }

    /// Does what `cc` would with these `arguments`, in `folder`, except that what it links is a
    /// function. The arguments override the defaults; with `-no-pie` it has a fixed address.
    ///
    /// The function is bare if an input file mentions `dandelion_main` or `__dandelion_system_data`,
    /// none defines `main`, and it neither needs nor names a C library. Otherwise it is a program.
    pub fn compile(
        &self,
        arguments: &[OsString],
        folder: Option<&Path>,
    ) -> Result<Compiled, BuildError> {
        let folder = folder.unwrap_or(Path::new("."));
        let arguments = Arguments::parse(arguments, folder);
        // Standard input is saved, since there may be two attempts.
        let stdin = tempfile::NamedTempFile::new_in(&self.folder)?;
        if arguments.reads_stdin() {
            io::copy(&mut io::stdin(), &mut stdin.as_file())?;
        }
        let Contents { is_cxx, may_be_bare, mentions_entry } =
            arguments.contents(folder, stdin.path());

        let attempt = |runtime: Option<&Runtime>, adds_main: bool| {
            let driver = self.driver(is_cxx, runtime.unwrap_or(&PROGRAM));
            let mut command = self.start(driver, runtime);
            command.args(arguments.for_driver(is_cxx));
            if let Some(runtime) = runtime {
                self.prepare(runtime)?;
                self.link(&mut command, runtime, adds_main);
            }
            driver.run(command.current_dir(folder).stdin(File::open(&stdin)?))
        };
        if !arguments.links() {
            return attempt(None, false);
        }
        let is_wasm = self.target == Target::Wasm;
        if may_be_bare || is_wasm && mentions_entry {
            match attempt(Some(self.runtime(&BARE)), true) {
                // It may only need the C library. Any real mistake shows again in the attempt at a program.
                Err(BuildError::Refused(_)) => {}
                result => return result,
            }
        }
        attempt(Some(self.runtime(&PROGRAM)), false).map_err(|error| match error {
            BuildError::Refused(output) => {
                messages::explain(self.target, self.driver(is_cxx, &PROGRAM), output)
            }
            other => other,
        })
    }

    /// [Compiles](Self::compile) the text of one C file, with further `flags`, and returns the binary.
    pub fn build(&self, source: &str, flags: &[&str]) -> Result<Vec<u8>, BuildError> {
        let folder = tempfile::tempdir()?;
        fs::write(folder.path().join("function.c"), source)?;
        let arguments = ["function.c", "-o", "function"].iter().chain(flags);
        self.compile(&arguments.map(OsString::from).collect::<Vec<_>>(), Some(folder.path()))?;
        Ok(fs::read(folder.path().join("function"))?)
    }

    /// The C compiler with these `arguments`, to which more may be added. What it links is always a
    /// bare function. It works for as long as `self` lives.
    pub fn command(&self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
        let runtime = self.runtime(&BARE);
        let mut command = self.start(self.driver(false, runtime), Some(runtime));
        if !command.args(arguments).get_args().any(arguments::stops_before_linking) {
            // A compiler that cannot build the runtime fails again in the command, where it is seen.
            let _ = self.prepare(runtime);
            self.link(&mut command, runtime, true);
        }
        command
    }

    /// Runs a [command](Self::command), and returns its warnings.
    pub fn run(&self, command: &mut Command) -> Result<String, BuildError> {
        Ok(self.driver(false, &BARE).run(command)?.warnings)
    }

    /// The C compiler that links programs, with the arguments that it always takes.
    pub(crate) fn linker(&self) -> Command {
        self.driver(false, &PROGRAM).command()
    }

    /// Wasm has one runtime for both kinds of function.
    fn runtime(&self, native: &'static Runtime) -> &'static Runtime {
        if self.target == Target::Wasm { &WASM } else { native }
    }

    fn driver(&self, is_cxx: bool, runtime: &Runtime) -> &Driver {
        let Choice { sdk, stock } = &self.choices[usize::from(is_cxx)];
        let known =
            &self.sdk_links[usize::from(is_cxx)][usize::from(runtime.archive == BARE.archive)];
        sdk.as_ref().filter(|sdk| *known.get_or_init(|| self.links(sdk, runtime))).unwrap_or(stock)
    }

    /// Whether `driver` has the headers and libraries that `runtime` needs.
    fn links(&self, driver: &Driver, runtime: &Runtime) -> bool {
        let Ok(scratch) = tempfile::tempdir_in(&self.folder) else { return false };
        let mut command = self.start(driver, Some(runtime));
        command.args(["-static-pie", "probe.c"]).args(runtime.libraries).current_dir(&scratch);
        fs::write(scratch.path().join("probe.c"), runtime.probe).is_ok()
            && driver.run(&mut command).is_ok()
    }

    /// A command with everything that comes before the caller's arguments.
    fn start(&self, driver: &Driver, runtime: Option<&Runtime>) -> Command {
        let mut command = driver.command();
        match self.target {
            // Here they are defaults, which the caller's arguments override.
            Target::Wasm => command.args(self.target.link_flags()),
            _ => command.args(CODE_FLAGS),
        };
        command.args(self.target.code_flags());
        command.args(runtime.iter().flat_map(|runtime| runtime.code_flags));
        command.arg("-isystem").arg(self.folder.path().join("include"));
        command
    }

    /// Adds what follows the caller's arguments.
    fn link(&self, command: &mut Command, runtime: &Runtime, adds_main: bool) {
        if self.target == Target::Wasm {
            let objects = runtime.objects().skip(usize::from(!adds_main));
            command
                .args(["-x", "none"])
                .args(objects.map(|object| self.folder.path().join(object)));
            return;
        }
        let is_fixed = command.get_args().any(|argument| argument == "-no-pie");
        command.args([if is_fixed { "-static" } else { "-static-pie" }, LINK_FLAGS, "-x", "none"]);
        command.args(self.target.link_flags()).arg(self.archive(runtime)).args(runtime.libraries);
        command.args(runtime.checks.map(|script| self.folder.path().join(script)));
    }

    fn archive(&self, runtime: &Runtime) -> PathBuf {
        self.folder.path().join(runtime.archive)
    }

    /// Builds a runtime's archive once, in a command of its own, since the function's flags are not meant for it.
    fn prepare(&self, runtime: &Runtime) -> Result<(), BuildError> {
        let _guard = self.archiving.lock().unwrap_or_else(PoisonError::into_inner);
        if self.archive(runtime).exists() {
            return Ok(());
        }
        let (c, ar) = (self.driver(false, runtime), AR.driver());
        let mut compile = self.start(c, Some(runtime));
        compile.args(["-c", "-fdata-sections"]).args(runtime.own_flags).args(runtime.sources);
        let compiled = c.run(compile.current_dir(&self.folder));
        if self.target == Target::Wasm {
            // That file marks all of the objects as built, so it must not outlive a failure.
            let _ = compiled.is_err().then(|| fs::remove_file(self.archive(runtime)));
            return compiled.map(drop);
        }
        compiled?;
        let mut archive = ar.command();
        archive.args(["rcs", runtime.archive]).args(runtime.objects());
        ar.run(archive.current_dir(&self.folder)).map(drop)
    }
}

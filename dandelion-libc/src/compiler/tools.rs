//! Which of the system's programs build for a target.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

use super::{BuildError, Compiled, messages};
use crate::Target;

/// A program of the system's toolchain.
#[derive(Debug)]
pub struct Tool {
    pub(super) role: &'static str,
    pub(super) variable: &'static str,
    default: &'static str,
    pub(super) packages: &'static str,
}

const C: Tool =
    Tool { role: "C compiler", variable: "CC", default: "cc", packages: "gcc or clang" };
const CXX: Tool =
    Tool { role: "C++ compiler", variable: "CXX", default: "c++", packages: "g++ or clang" };
pub const AR: Tool = Tool { role: "archiver", variable: "AR", default: "ar", packages: "binutils" };

const NATIVE: [Tool; 2] = [C, CXX];
const AARCH64: [Tool; 2] = [
    Tool {
        role: "C compiler for AArch64",
        variable: "DANDELION_MORELLO_CC",
        default: "aarch64-linux-gnu-gcc",
        packages: "gcc-aarch64-linux-gnu",
    },
    Tool {
        role: "C++ compiler for AArch64",
        variable: "DANDELION_MORELLO_CXX",
        default: "aarch64-linux-gnu-g++",
        packages: "g++-aarch64-linux-gnu",
    },
];
const X86_64: [Tool; 2] = [
    Tool {
        role: "C compiler for x86-64",
        variable: "DANDELION_X86_64_CC",
        default: "x86_64-linux-gnu-gcc",
        packages: "gcc-x86-64-linux-gnu",
    },
    Tool {
        role: "C++ compiler for x86-64",
        variable: "DANDELION_X86_64_CXX",
        default: "x86_64-linux-gnu-g++",
        packages: "g++-x86-64-linux-gnu",
    },
];
const WASM: [Tool; 2] = [
    Tool {
        role: "C compiler for Wasm",
        variable: "DANDELION_WASM_CC",
        default: "clang",
        packages: "clang and lld, or the WASI SDK (in WASI_SDK_PATH)",
    },
    Tool {
        role: "C++ compiler for Wasm",
        variable: "DANDELION_WASM_CXX",
        default: "clang++",
        packages: "clang and lld, or the WASI SDK (in WASI_SDK_PATH)",
    },
];
const CLANG: [&str; 2] = ["clang", "clang++"];

/// Hybrid code, whose pointers are integers.
const SDK_FLAGS: [&str; 2] = ["-march=morello", "-mabi=aapcs"];

impl Tool {
    /// The one that its variable names, or else the usual one.
    pub(crate) fn driver(&'static self) -> Driver {
        self.named().unwrap_or_else(|| Driver::new(self, self.default))
    }

    /// Its variable may hold arguments too.
    fn named(&'static self) -> Option<Driver> {
        let line = env::var(self.variable).ok()?;
        let mut words = line.split_whitespace();
        Some(Driver::new(self, words.next()?).with(words))
    }
}

/// The program chosen for a [`Tool`], and its first arguments.
#[derive(Clone, Debug)]
pub struct Driver {
    tool: &'static Tool,
    program: OsString,
    arguments: Vec<String>,
}

impl Driver {
    fn new(tool: &'static Tool, program: impl Into<OsString>) -> Self {
        Self { tool, program: program.into(), arguments: Vec::new() }
    }

    fn with<'a>(mut self, arguments: impl IntoIterator<Item = &'a str>) -> Self {
        self.arguments.extend(arguments.into_iter().map(String::from));
        self
    }

    /// Any clang builds for any target, given a linker that does.
    fn clang(tool: &'static Tool, program: impl Into<OsString>, target: Target) -> Self {
        let triple = format!("--target={}-linux-gnu", target.machine());
        Self::new(tool, program).with([&triple, "-fuse-ld=lld", "-Qunused-arguments"])
    }

    /// The WASI SDK's clang, which knows its target and libraries, or else the system's.
    fn wasi(tool: &'static Tool) -> Self {
        let sdk = env::var_os("WASI_SDK_PATH").and_then(|folder| std::path::absolute(folder).ok());
        let driver = match sdk {
            Some(sdk) => Self::new(tool, sdk.join("bin").join(tool.default)),
            None => Self::new(tool, tool.default).with(["--target=wasm32-wasi"]),
        };
        driver.with(["-Qunused-arguments", "-fno-exceptions"])
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments);
        command
    }

    /// Runs one of its [commands](Self::command).
    pub fn run(&self, command: &mut Command) -> Result<Compiled, BuildError> {
        let output = command.output().map_err(|source| BuildError::NoCompiler {
            tool: self.tool,
            compiler: command.get_program().into(),
            source,
        })?;
        let messages = messages::for_user(&String::from_utf8_lossy(&output.stderr));
        if output.status.success() {
            Ok(Compiled { stdout: output.stdout, warnings: messages })
        } else if messages.is_empty() {
            let name = command.get_program().display();
            Err(BuildError::Refused(format!("`{name}` ended with {}\n", output.status)))
        } else {
            Err(BuildError::Refused(messages))
        }
    }
}

/// The compilers of one language for one target.
#[derive(Debug)]
pub struct Choice {
    /// The CheriBSD SDK's, which comes first for whatever it can link. It has no Linux C library.
    pub sdk: Option<Driver>,
    pub stock: Driver,
}

impl Choice {
    /// For C, and for C++.
    pub fn both(target: Target) -> [Self; 2] {
        [0, 1].map(|language| Self::find(target, language))
    }

    fn find(target: Target, language: usize) -> Self {
        let tool = match target {
            Target::X86_64 => &X86_64[language],
            Target::Aarch64 | Target::Morello => &AARCH64[language],
            Target::Wasm => {
                let tool = &WASM[language];
                return Self {
                    sdk: None,
                    stock: tool.named().unwrap_or_else(|| Driver::wasi(tool)),
                };
            }
        };
        let native = || target.is_native().then(|| NATIVE[language].driver());
        if let Some(stock) = tool.named().or_else(native) {
            return Self { sdk: None, stock };
        }
        let clang = CLANG[language];
        let stock = match !is_on_path(tool.default) && is_on_path(clang) && is_on_path("ld.lld") {
            true => Driver::clang(tool, clang, target),
            false => Driver::new(tool, tool.default),
        };
        let sdk = sdk_program(clang).filter(|_| target == Target::Morello);
        Self { sdk: sdk.map(|path| Driver::clang(tool, path, target).with(SDK_FLAGS)), stock }
    }
}

fn is_on_path(program: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).any(|folder| folder.join(program).is_file())
}

/// Looks where `CHERI_SDK` says, and then where cheribuild installs.
fn sdk_program(name: &str) -> Option<PathBuf> {
    let named = env::var_os("CHERI_SDK").and_then(|folder| std::path::absolute(folder).ok());
    let usual = env::home_dir().map(|home| home.join("cheri/output/morello-sdk"));
    named.into_iter().chain(usual).map(|sdk| sdk.join("bin").join(name)).find(|path| path.is_file())
}

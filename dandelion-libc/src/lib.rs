//! The function's side of Dandelion: `include/dandelion.h`, the runtime behind it in `bare/`, and the
//! way to build a function with them.
//!
//! The sources are embedded, so a worker can build functions wherever there is a C compiler.

#![forbid(unsafe_code)]

mod files;

use std::ffi::{OsStr, OsString};
use std::process::Command;
use std::{env, fs, io};

use tempfile::TempDir;

pub use files::{BadPath, Files};

/// The executable that stands under a program's C library, built from `layer/`.
#[doc(hidden)]
pub const LAYER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/layer"));

macro_rules! embed {
    ($($path:literal),*) => { [$(($path, include_str!(concat!("../", $path)))),*] };
}

const HEADERS: [(&str, &str); 4] =
    embed!("include/dandelion.h", "common/digits.h", "common/items.h", "common/platform.h");
const RUNTIME: [(&str, &str); 4] =
    embed!("bare/runtime.c", "common/items.c", "common/platform.c", "common/string.c");

/// For all code in a function. Without a C library there is nothing behind stack protectors and
/// fortified calls; and probing keeps a large frame from leaping over the stack's guard.
const CODE_FLAGS: [&str; 7] = [
    "-O2",
    "-fPIE",
    "-fno-stack-protector",
    "-U_FORTIFY_SOURCE",
    "-fstack-clash-protection",
    "-ffunction-sections",
    "-fno-asynchronous-unwind-tables",
];

/// Data is kept out of executable pages, where chance bytes could bar the function from `mpk`.
const LINK_FLAGS: [&str; 2] =
    ["-nostdlib", "-Wl,--gc-sections,--build-id=none,-z,norelro,-z,separate-code,-z,noexecstack"];

/// Why a function could not be built.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BuildError {
    /// The compiler could not be started.
    #[error("cannot run the C compiler `{}` ({source}); install gcc or clang, or name one in CC", .compiler.display())]
    NoCompiler {
        /// What was tried.
        compiler: OsString,
        /// Why that failed.
        source: io::Error,
    },
    /// The compiler refused, with this output.
    #[error("the C compiler failed:\n{0}")]
    Refused(String),
    /// Its temporary files could not be written or read.
    #[error("cannot use a temporary folder ({0}); check TMPDIR")]
    Io(#[from] io::Error),
}

/// The system's C compiler (`CC`, or else `cc`), set up to build bare functions.
#[derive(Debug)]
pub struct Compiler {
    /// The program, and any arguments that `CC` gives it.
    words: Vec<OsString>,
    /// Holds the header and the compiled runtime.
    folder: TempDir,
}

impl Compiler {
    /// Unpacks the header and compiles the runtime.
    pub fn new() -> Result<Self, BuildError> {
        let named = env::var("CC").unwrap_or_default();
        let words = named.split_whitespace().map(OsString::from).collect::<Vec<_>>();
        let words = if words.is_empty() { vec!["cc".into()] } else { words };
        let compiler =
            Self { words, folder: tempfile::Builder::new().prefix("dandelion-cc").tempdir()? };
        for (name, text) in RUNTIME.iter().chain(&HEADERS) {
            let path = compiler.folder.path().join(name);
            path.parent().map(fs::create_dir_all).transpose()?;
            fs::write(path, text)?;
        }
        // Apart from the function, whose flags are not meant for it. Freestanding, or the loops in
        // `memcpy` would become calls of `memcpy`.
        let mut command = compiler.command(["-c", "-ffreestanding", "-fdata-sections"]);
        compiler
            .run(command.args(RUNTIME.map(|(name, _)| name)).current_dir(compiler.folder.path()))?;
        Ok(compiler)
    }

    /// Text that changes whenever the runtime or the flags do, for deciding what to rebuild.
    pub fn fingerprint() -> String {
        let sources = RUNTIME.iter().chain(&HEADERS).map(|&(_, text)| text);
        sources
            .chain(CODE_FLAGS)
            .chain(LINK_FLAGS)
            .chain([env::var("CC").unwrap_or_default().as_str()])
            .collect()
    }

    /// The command that takes the usual `arguments` of `cc`, which override the defaults, and links
    /// a function unless they say not to link. With `-no-pie` it has a fixed address.
    ///
    /// It works for as long as `self` lives.
    pub fn command(&self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
        let mut command = Command::new(&self.words[0]);
        command
            .args(&self.words[1..])
            .args(CODE_FLAGS)
            .arg("-isystem")
            .arg(self.folder.path().join("include"))
            .args(arguments);
        let has = |flags: &[&str]| {
            command.get_args().any(|argument| flags.iter().any(|&flag| argument == flag))
        };
        if !has(&["-c", "-S", "-E", "-M", "-MM", "-fsyntax-only"]) {
            let placement = if has(&["-no-pie"]) { "-static" } else { "-static-pie" };
            let objects = RUNTIME.map(|(name, _)| {
                self.folder.path().join(name.rsplit('/').next().unwrap_or(name)).with_extension("o")
            });
            command.arg(placement).args(LINK_FLAGS).args(["-x", "none"]).args(objects).arg("-lgcc");
        }
        command
    }

    /// Builds a function from the text of one C file, with further `flags`, and gives the binary.
    pub fn build(&self, source: &str, flags: &[&str]) -> Result<Vec<u8>, BuildError> {
        let folder = tempfile::tempdir()?;
        fs::write(folder.path().join("function.c"), source)?;
        let mut command = self.command(["function.c", "-o", "function"].iter().chain(flags));
        self.run(command.current_dir(folder.path()))?;
        Ok(fs::read(folder.path().join("function"))?)
    }

    /// Runs a [command](Self::command), and gives its warnings.
    pub fn run(&self, command: &mut Command) -> Result<String, BuildError> {
        let output = command
            .output()
            .map_err(|source| BuildError::NoCompiler { compiler: self.words[0].clone(), source })?;
        let messages = String::from_utf8_lossy(&output.stderr).into_owned();
        if output.status.success() { Ok(messages) } else { Err(BuildError::Refused(messages)) }
    }
}

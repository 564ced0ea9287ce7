//! `dandelion cc`.

use std::ffi::OsString;
use std::process::ExitCode;

use dandelion_libc::{BuildError, Compiled, Compiler, Target};

use crate::failure::{Failure, Result};
use crate::terminal::{note, write};

#[derive(clap::Args)]
#[command(disable_help_flag = true, arg_required_else_help = true)]
pub struct Args {
    /// Passed to the compiler (CC or cc; for C++, CXX or c++), as in `dandelion cc hello.c -o hello`.
    /// `--target aarch64` builds for Arm servers and the backend cheri, and `--target wasm` a WASI command
    #[arg(value_name = "ARG", trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

impl Args {
    pub fn execute(self) -> Result<ExitCode> {
        let (target, arguments) = take_target(self.arguments)?;
        let outcome =
            Compiler::for_target(target).and_then(|compiler| compiler.compile(&arguments, None));
        let (stdout, messages, code) = match outcome {
            Ok(Compiled { stdout, warnings, .. }) => (stdout, warnings, ExitCode::SUCCESS),
            // The messages are passed on unchanged, for editors and build tools to read.
            Err(BuildError::Refused(messages)) => (Vec::new(), messages, ExitCode::FAILURE),
            Err(other) => return Err(Failure::failed(other)),
        };
        if !messages.is_empty() {
            note(messages.trim_end());
        }
        write(&stdout).map(|()| code)
    }
}

/// Splits off the last `--target` that names one of our targets. A triple is for clang, and stays
/// among the arguments.
fn take_target(arguments: Vec<OsString>) -> Result<(Target, Vec<OsString>)> {
    let (mut target, mut rest) = (Target::default(), Vec::new());
    let mut words = arguments.into_iter();
    while let Some(word) = words.next() {
        let value = (word == "--target").then(|| words.next().unwrap_or_default());
        let text = word.to_string_lossy();
        let apart = value.as_ref().map(|value| value.to_string_lossy());
        match apart.as_deref().or(text.strip_prefix("--target=")) {
            Some("") => {
                return Err(Failure::invalid(
                    "--target needs a value; write wasm, aarch64, x86-64 or morello",
                ));
            }
            Some(name) if !is_triple(name) => target = name.parse().map_err(Failure::invalid)?,
            _ => rest.extend([word.clone()].into_iter().chain(value.clone())),
        }
    }
    Ok((target, rest))
}

/// A triple starts with a processor, which clang never calls `x86` or `morello`.
fn is_triple(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name.split_once('-').is_some_and(|(first, _)| !matches!(first, "x86" | "morello"))
}

//! `dandelion cc`.

use std::ffi::OsString;
use std::process::ExitCode;

use dandelion_libc::{BuildError, Compiled, Compiler};

use crate::failure::{Failure, Result};
use crate::terminal::{note, write};

#[derive(clap::Args)]
#[command(disable_help_flag = true, arg_required_else_help = true)]
pub struct Args {
    /// Passed to the compiler (CC or cc; for C++, CXX or c++), as in `dandelion cc hello.c -o hello`
    #[arg(value_name = "ARG", trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

impl Args {
    pub fn execute(self) -> Result<ExitCode> {
        let outcome = Compiler::new().and_then(|compiler| compiler.compile(&self.arguments, None));
        let (stdout, messages, code) = match outcome {
            Ok(Compiled { stdout, warnings, .. }) => (stdout, warnings, ExitCode::SUCCESS),
            // As the compiler said it, for editors and build tools to read.
            Err(BuildError::Refused(messages)) => (Vec::new(), messages, ExitCode::FAILURE),
            Err(other) => return Err(Failure::failed(other)),
        };
        if !messages.is_empty() {
            note(messages.trim_end());
        }
        write(&stdout).map(|()| code)
    }
}

//! `dandelion cc`.

use std::ffi::OsString;
use std::process::ExitCode;

use dandelion_libc::Compiler;

use crate::failure::{Failure, Result};

#[derive(clap::Args)]
#[command(disable_help_flag = true, arg_required_else_help = true)]
pub struct Args {
    /// Passed to the compiler (CC, or else cc), as in `dandelion cc hello.c -o hello`
    #[arg(value_name = "ARG", trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

impl Args {
    /// Gives the compiler's exit code.
    pub fn execute(self) -> Result<ExitCode> {
        let compiler = Compiler::new().map_err(Failure::failed)?;
        let status = compiler.command(self.arguments).status();
        let status = status.map_err(|error| Failure::failed(format!("cannot run cc: {error}")))?;
        let code = status.code().and_then(|code| u8::try_from(code).ok());
        code.map(ExitCode::from)
            .ok_or_else(|| Failure::failed(format!("the C compiler was stopped by {status}")))
    }
}

//! Why a command did not succeed: what to print, and how to exit.

use std::path::Path;
use std::process::ExitCode;
use std::{fmt, io};

use dandelion_dispatcher::Code;
use dandelion_server::BindError;

use crate::terminal::{note, printable};

pub type Result<T = (), E = Failure> = std::result::Result<T, E>;

/// The exit codes that scripts can rely on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Status {
    Failed = 1,
    Invalid = 2,
    Unreachable = 3,
}

/// One or more errors, laid out for standard error.
#[derive(Debug, PartialEq)]
pub struct Failure {
    status: Status,
    text: String,
}

impl Failure {
    /// The run or the request failed.
    pub fn failed(message: impl fmt::Display) -> Self {
        Self::new(Status::Failed, message)
    }

    /// The command line, or a file that it names, is wrong.
    pub fn invalid(message: impl fmt::Display) -> Self {
        Self::new(Status::Invalid, message)
    }

    /// No worker answers.
    pub fn unreachable(message: impl fmt::Display) -> Self {
        Self::new(Status::Unreachable, message)
    }

    /// For `map_err`, on a file that the user named.
    pub fn reading(path: &Path) -> impl Fn(io::Error) -> Self {
        move |error| Self::invalid(format!("cannot read {}: {error}", path.display()))
    }

    /// For `map_err`, on a file that we make.
    pub fn writing(path: &Path) -> impl Fn(io::Error) -> Self {
        move |error| Self::failed(format!("cannot write {}: {error}", path.display()))
    }

    /// What a dispatcher said, whether in this process or behind HTTP.
    pub fn reported(code: &str, detail: &str, stderr: Option<&str>) -> Self {
        let invalid = [Code::InvalidRequest, Code::InvalidFunction, Code::InvalidComposition];
        let is_invalid = invalid.map(Code::as_str).contains(&code);
        let mut failure = if is_invalid { Self::invalid(detail) } else { Self::failed(detail) };
        if let Some(stderr) = stderr {
            failure.text += "\nits standard error:";
            failure.text.extend(stderr.lines().flat_map(|line| ["\n  ", line]));
        }
        failure
    }

    /// Succeeds if there are no `failures`, and otherwise has them all, with the first one's status.
    pub fn all(failures: impl IntoIterator<Item = Self>) -> Result {
        let joined = failures.into_iter().reduce(|mut first, next| {
            first.text = format!("{}\n\n{}", first.text, next.text);
            first
        });
        joined.map_or(Ok(()), Err)
    }

    /// Prints it, and gives the process's exit code.
    pub fn report(self) -> ExitCode {
        note(printable(&self.text));
        ExitCode::from(self.status as u8)
    }

    /// Diagnostics that quote a file come with their heading already.
    fn new(status: Status, message: impl fmt::Display) -> Self {
        let message = message.to_string();
        let message = message.strip_prefix("error: ").unwrap_or(&message).trim_end();
        Self { status, text: format!("error: {message}") }
    }
}

impl From<dandelion_dispatcher::Error> for Failure {
    fn from(error: dandelion_dispatcher::Error) -> Self {
        Self::reported(error.code().as_str(), error.detail(), error.stderr())
    }
}

impl From<BindError> for Failure {
    fn from(error: BindError) -> Self {
        match error {
            BindError::Io { .. } => Self::failed(error),
            _ => Self::invalid(error),
        }
    }
}

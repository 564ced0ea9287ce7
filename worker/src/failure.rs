//! Why a command did not succeed: what to print, and how to exit.

use std::path::Path;
use std::process::ExitCode;
use std::{fmt, io};

use dandelion_dispatcher::Code;
use dandelion_server::BindError;
use dandelion_server::wire::Problem;
use serde::Serialize;
use serde_json::{Value, json};

pub type Result<T = (), E = Failure> = std::result::Result<T, E>;

/// The exit codes that scripts can rely on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Status {
    Failed = 1,
    Invalid = 2,
    Unreachable = 3,
}

/// One or more errors.
#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    status: Status,
    errors: Vec<ErrorReport>,
    /// Whether the command has printed JSON that describes it already.
    is_in_answer: bool,
}

/// One error as `--json` shows it: the fields of a worker's [`Problem`] that apply here, and the
/// file.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
struct ErrorReport {
    code: String,
    detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    function: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    column: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    exit_code: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stderr: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    trace: Option<String>,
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

    /// Adds the position of the mistake, for `--json`.
    pub fn at(mut self, file: &Path, line: usize, column: usize) -> Self {
        for error in &mut self.errors {
            error.file = Some(file.to_string_lossy().into());
            (error.line, error.column) = (Some(line), Some(column));
        }
        self
    }

    /// Sets the error code that a worker would give.
    pub fn with_code(mut self, code: Code) -> Self {
        self.errors.iter_mut().for_each(|error| error.code = code.as_str().into());
        self
    }

    /// For a command that has printed its answer, and fails because of what that says.
    pub fn in_answer(self) -> Self {
        Self { is_in_answer: true, ..self }
    }

    /// Succeeds if there are no `failures`, and otherwise joins them, with the first one's status.
    pub fn all(failures: impl IntoIterator<Item = Self>) -> Result {
        let joined = failures.into_iter().reduce(|mut first, next| {
            first.errors.extend(next.errors);
            first
        });
        joined.map_or(Ok(()), Err)
    }

    pub fn is_unreachable(&self) -> bool {
        self.status == Status::Unreachable
    }

    pub fn exit_code(&self) -> ExitCode {
        ExitCode::from(self.status as u8)
    }

    /// What `--json` prints in place of the answer, unless an answer has been printed already.
    pub fn json(&self) -> Option<Value> {
        let (error, further) = self.errors.split_first().filter(|_| !self.is_in_answer)?;
        Some(json!({"error": error, "further_errors": further}))
    }

    /// Strips the `error: ` that a rendered diagnostic starts with, as printing adds it again.
    fn new(status: Status, message: impl fmt::Display) -> Self {
        let message = message.to_string();
        let detail = message.strip_prefix("error: ").unwrap_or(&message).trim_end().into();
        let code = match status {
            Status::Failed => "failed",
            Status::Invalid => "invalid",
            Status::Unreachable => "unreachable",
        };
        let error = ErrorReport { code: code.into(), detail, ..ErrorReport::default() };
        Self { status, errors: vec![error], is_in_answer: false }
    }
}

/// The text for standard error.
impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, ErrorReport { detail, stderr, trace, .. }) in self.errors.iter().enumerate() {
            write!(f, "{}error: {detail}", if index == 0 { "" } else { "\n\n" })?;
            // The refusal of a script quotes its traceback already.
            if let Some(stderr) = stderr.as_ref().filter(|it| !detail.ends_with(it.trim_end())) {
                write!(f, "\nits standard error:")?;
                stderr.lines().try_for_each(|line| write!(f, "\n  {line}"))?;
            }
            trace.iter().try_for_each(|id| write!(f, "\ntrace: {id}"))?;
        }
        Ok(())
    }
}

/// An error of a dispatcher, whether in this process or behind HTTP.
impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        let Problem { code, detail, function, line, column, exit_code, stderr, trace, .. } =
            problem;
        let invalid = [Code::InvalidRequest, Code::InvalidFunction, Code::InvalidComposition];
        let is_invalid = invalid.map(Code::as_str).contains(&&*code);
        let mut failure = if is_invalid { Self::invalid(detail) } else { Self::failed(detail) };
        let detail = failure.errors.pop().unwrap_or_default().detail;
        let error = ErrorReport {
            code,
            detail,
            function,
            file: None,
            line,
            column,
            exit_code,
            stderr,
            trace,
        };
        Self { errors: vec![error], ..failure }
    }
}

impl From<dandelion_dispatcher::Error> for Failure {
    fn from(error: dandelion_dispatcher::Error) -> Self {
        // The trace ends with this process.
        Problem::from(&error.with_trace(None)).into()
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

//! One error type for everything that a user can be told.

use std::fmt;
use std::time::Duration;

use crate::{Exhausted, NoRoom, Unloadable};

/// The kind of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Code {
    /// The inputs or the settings make no sense.
    InvalidRequest,
    /// The binary cannot be a function, or not with these settings.
    InvalidFunction,
    /// The composition has a mistake.
    InvalidComposition,
    /// The caller has not shown that it may do this.
    Unauthorized,
    /// An I/O function was asked to reach a host that is not on the allow-list.
    HostNotAllowed,
    /// Nothing has that name.
    NotFound,
    /// The change would break something that is registered.
    Conflict,
    /// Something is over a size limit.
    TooLarge,
    /// A function ended with an exit code that is not a success.
    FunctionExit,
    /// A function broke a rule of its sandbox.
    FunctionFault,
    /// A function needed more than its memory.
    OutOfMemory,
    /// A run went over a limit on its calls, depth or data.
    LimitExceeded,
    /// An I/O function failed.
    IoFailed,
    /// There is no room for this now; it may work later.
    Overloaded,
    /// A call ran past its deadline.
    Timeout,
    /// The worker's own disk, memory or engines failed.
    Internal,
    /// The run was cancelled, or its caller went away. Only traces and metrics have it.
    Cancelled,
}

impl Code {
    /// Every code, in the order of declaration.
    pub const ALL: [Self; 17] = [
        Self::InvalidRequest,
        Self::InvalidFunction,
        Self::InvalidComposition,
        Self::Unauthorized,
        Self::HostNotAllowed,
        Self::NotFound,
        Self::Conflict,
        Self::TooLarge,
        Self::FunctionExit,
        Self::FunctionFault,
        Self::OutOfMemory,
        Self::LimitExceeded,
        Self::IoFailed,
        Self::Overloaded,
        Self::Timeout,
        Self::Internal,
        Self::Cancelled,
    ];

    /// The code with this [name](Self::as_str).
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|code| code.as_str() == name)
    }

    /// Whether an `or else` catches it: it is a failure of what was tried, and not of the run or the worker.
    pub fn is_caught(self) -> bool {
        match self {
            Self::FunctionExit
            | Self::FunctionFault
            | Self::OutOfMemory
            | Self::Timeout
            | Self::IoFailed
            | Self::HostNotAllowed
            | Self::TooLarge
            | Self::NotFound
            | Self::InvalidRequest
            | Self::InvalidComposition => true,
            Self::Overloaded
            | Self::LimitExceeded
            | Self::Internal
            | Self::InvalidFunction
            | Self::Unauthorized
            | Self::Cancelled
            | Self::Conflict => false,
        }
    }

    /// Its stable name, such as `invalid_request`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::InvalidRequest => "invalid_request",
            Self::InvalidFunction => "invalid_function",
            Self::InvalidComposition => "invalid_composition",
            Self::Unauthorized => "unauthorized",
            Self::HostNotAllowed => "host_not_allowed",
            Self::NotFound => "not_found",
            Self::Conflict => "conflict",
            Self::TooLarge => "too_large",
            Self::FunctionExit => "function_exit",
            Self::FunctionFault => "function_fault",
            Self::OutOfMemory => "out_of_memory",
            Self::LimitExceeded => "limit_exceeded",
            Self::IoFailed => "io_failed",
            Self::Overloaded => "overloaded",
            Self::Timeout => "timeout",
            Self::Internal => "internal",
            Self::Cancelled => "cancelled",
        }
    }
}

/// What went wrong, where, and what to do about it. It displays as its [detail](Error::detail).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<Fields>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Fields {
    code: Code,
    detail: String,
    function: Option<String>,
    /// The line and the column.
    position: Option<(usize, usize)>,
    exit_code: Option<i32>,
    stderr: Option<String>,
    /// Not stored in a run's log, which holds only a step's final failure.
    retry: Retry,
    trace: Option<u64>,
}

/// What the server of a failed I/O call has said about retrying it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Retry {
    #[default]
    Unspecified,
    After(Duration),
    Never,
}

impl Error {
    /// An error that is about no function or line in particular.
    pub fn new(code: Code, detail: impl Into<String>) -> Self {
        let detail = detail.into();
        Self(Box::new(Fields {
            code,
            detail,
            function: None,
            position: None,
            exit_code: None,
            stderr: None,
            retry: Retry::Unspecified,
            trace: None,
        }))
    }

    /// Its kind.
    pub fn code(&self) -> Code {
        self.0.code
    }

    /// The cause and the fix, in words. It may have several lines.
    pub fn detail(&self) -> &str {
        &self.0.detail
    }

    /// The function that failed or was refused.
    pub fn function(&self) -> Option<&str> {
        self.0.function.as_deref()
    }

    /// The line of the mistake or of the failed call in its composition, from 1.
    pub fn line(&self) -> Option<usize> {
        self.0.position.map(|(line, _)| line)
    }

    /// The column on that line, from 1.
    pub fn column(&self) -> Option<usize> {
        self.0.position.map(|(_, column)| column)
    }

    /// The exit code of the function that failed.
    pub fn exit_code(&self) -> Option<i32> {
        self.0.exit_code
    }

    /// The end of its standard error, unless that is empty.
    pub fn stderr(&self) -> Option<&str> {
        self.0.stderr.as_deref()
    }

    /// The id of the trace that the failed run left, if it left one.
    pub fn trace(&self) -> Option<u64> {
        self.0.trace
    }

    /// The least wait before the I/O call that failed is retried, or `None` if a retry cannot help.
    pub fn retry_after(&self) -> Option<Duration> {
        match self.0.retry {
            Retry::After(wait) => Some(wait),
            Retry::Never => None,
            Retry::Unspecified => {
                matches!(self.code(), Code::IoFailed | Code::Timeout).then_some(Duration::ZERO)
            }
        }
    }

    /// Sets the id of the run's trace.
    #[must_use]
    pub fn with_trace(mut self, trace: Option<u64>) -> Self {
        self.0.trace = trace;
        self
    }

    /// Sets [`Self::retry_after`].
    #[must_use]
    pub fn with_retry_after(mut self, wait: Option<Duration>) -> Self {
        self.0.retry = wait.map_or(Retry::Never, Retry::After);
        self
    }

    /// Sets the function that failed.
    #[must_use]
    pub fn of_function(mut self, name: &str) -> Self {
        self.0.function = Some(name.into());
        self
    }

    /// Sets the function that failed, unless one is set already.
    #[must_use]
    pub fn or_of_function(mut self, name: &str) -> Self {
        self.0.function.get_or_insert_with(|| name.into());
        self
    }

    /// Sets the function's exit code.
    #[must_use]
    pub fn with_exit_code(mut self, exit_code: Option<i32>) -> Self {
        self.0.exit_code = exit_code;
        self
    }

    /// Sets the end of the function's standard error.
    #[must_use]
    pub fn with_stderr(mut self, stderr: String) -> Self {
        self.0.stderr = Some(stderr).filter(|text| !text.is_empty());
        self
    }

    /// Sets the place in the composition.
    #[must_use]
    pub fn at(mut self, line: usize, column: usize) -> Self {
        self.0.position = Some((line, column));
        self
    }

    /// Prefixes the detail with where it happened.
    #[must_use]
    pub fn within(mut self, place: impl fmt::Display) -> Self {
        self.0.detail = format!("{place}: {}", self.0.detail);
        self
    }

    /// Turns `overloaded` into `limit_exceeded` if the run has had effects, since `overloaded` invites
    /// the caller to run it again and so to repeat them.
    #[must_use]
    pub fn after_effects(mut self, has_effects: bool) -> Self {
        if has_effects && self.code() == Code::Overloaded {
            self.0.code = Code::LimitExceeded;
            self.0.detail += "; but the run has had effects, which another would repeat. With an \
                              `Idempotency-Key`, a run waits for room instead";
        }
        self
    }
}

impl From<Exhausted> for Error {
    fn from(exhausted: Exhausted) -> Self {
        let (code, fix) = match exhausted.is_final() {
            true => (
                Code::LimitExceeded,
                "; work on less at once, or raise --data-budget or the tenant's `memory`",
            ),
            false => (Code::Overloaded, " beside other requests; try again shortly"),
        };
        Self::new(code, format!("{exhausted}{fix}"))
    }
}

impl From<NoRoom> for Error {
    fn from(error: NoRoom) -> Self {
        match error {
            NoRoom::Memory(exhausted) => exhausted.into(),
            NoRoom::Ever(detail) => Self::new(Code::LimitExceeded, detail),
            error => Self::new(Code::Overloaded, error.to_string()),
        }
    }
}

impl From<Unloadable> for Error {
    fn from(error: Unloadable) -> Self {
        match error {
            Unloadable::Missing(detail) => Self::new(Code::NotFound, detail),
            Unloadable::Damaged(detail) => Self::new(Code::Internal, detail),
            Unloadable::NoRoom(error) => error.into(),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.detail())
    }
}

impl std::error::Error for Error {}

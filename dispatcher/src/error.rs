//! One error type for everything that a user can be told.

use std::fmt;
use std::time::Duration;

use dandelion_compute_drivers::{Failure, FailureKind};
pub(crate) use dandelion_data::text::{listed, quoted};
use dandelion_data::{Exhausted, NoRoom, Unloadable};
use dandelion_dsl::graph::Position;
use dandelion_io_functions::IoError;
use dandelion_store::StoreError;
use dandelion_store::state::Fault;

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
}

impl Code {
    pub(crate) const ALL: [Self; 16] = [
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
    ];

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
    position: Option<Position>,
    exit_code: Option<i32>,
    stderr: Option<String>,
    /// It is not stored, since only the last failure of a step is.
    retry: Retry,
    trace: Option<u64>,
}

/// What the other side of an I/O call has said about trying again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Retry {
    #[default]
    Unsaid,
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
            retry: Retry::Unsaid,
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
        self.0.position.map(|position| position.line)
    }

    /// The column on that line, from 1.
    pub fn column(&self) -> Option<usize> {
        self.0.position.map(|position| position.column)
    }

    /// The exit code of the function that failed.
    pub fn exit_code(&self) -> Option<i32> {
        self.0.exit_code
    }

    /// The end of its standard error, unless that is empty.
    pub fn stderr(&self) -> Option<&str> {
        self.0.stderr.as_deref()
    }

    /// The id of the trace of the run that has failed with it.
    #[doc(hidden)]
    pub fn trace(&self) -> Option<u64> {
        self.0.trace
    }

    #[doc(hidden)]
    #[must_use]
    pub fn with_trace(mut self, trace: Option<u64>) -> Self {
        self.0.trace = trace;
        self
    }

    /// The same for a run that may have had effects: `overloaded` would invite its caller to repeat them.
    pub(crate) fn after(mut self, has_effects: bool) -> Self {
        if has_effects && self.code() == Code::Overloaded {
            self.0.code = Code::LimitExceeded;
            self.0.detail += "; but the run has had effects, which another would repeat. With an \
                              `Idempotency-Key`, a run waits for room instead";
        }
        self
    }

    /// The least wait before an I/O call that failed like this is made again, or `None` if it is final.
    pub(crate) fn retry_after(&self) -> Option<Duration> {
        match self.0.retry {
            Retry::After(wait) => Some(wait),
            Retry::Never => None,
            Retry::Unsaid => {
                matches!(self.code(), Code::IoFailed | Code::Timeout).then_some(Duration::ZERO)
            }
        }
    }

    pub(crate) fn of_function(mut self, name: &str) -> Self {
        self.0.function = Some(name.into());
        self
    }

    /// The same, unless it is another function's already.
    pub(crate) fn or_of_function(mut self, name: &str) -> Self {
        self.0.function.get_or_insert_with(|| name.into());
        self
    }

    pub(crate) fn with_stderr(mut self, stderr: String) -> Self {
        self.0.stderr = Some(stderr).filter(|text| !text.is_empty());
        self
    }

    pub(crate) fn at(mut self, position: Position) -> Self {
        self.0.position = Some(position);
        self
    }

    /// Says before the detail where it happened.
    pub(crate) fn within(mut self, place: impl fmt::Display) -> Self {
        self.0.detail = format!("{place}: {}", self.0.detail);
        self
    }

    pub(crate) fn from_failure(
        function: &str,
        Failure { kind, detail, stderr, .. }: Failure,
    ) -> Self {
        let (code, exit_code) = match kind {
            FailureKind::Exit(exit_code) => (Code::FunctionExit, Some(exit_code)),
            FailureKind::Fault(_) | FailureKind::Lost => (Code::FunctionFault, None),
            FailureKind::BadInput => (Code::InvalidRequest, None),
            FailureKind::OutOfMemory | FailureKind::HostFull { is_final: true } => {
                (Code::OutOfMemory, None)
            }
            FailureKind::Overloaded | FailureKind::HostFull { is_final: false } => {
                (Code::Overloaded, None)
            }
            FailureKind::TooMuch => (Code::LimitExceeded, None),
            FailureKind::Timeout => (Code::Timeout, None),
            FailureKind::Cancelled | FailureKind::Host => (Code::Internal, None),
        };
        let mut error = Self::new(code, format!("`{function}` {detail}")).of_function(function);
        error.0.exit_code = exit_code;
        error.with_stderr(stderr)
    }

    pub(crate) fn from_io(function: &str, error: IoError) -> Self {
        let code = match error {
            IoError::Exhausted(exhausted) => {
                return Self::from_exhausted(exhausted).of_function(function);
            }
            IoError::NoRoom(error) => return Self::from(error).of_function(function),
            IoError::Object(ref error) => Self::from(error.clone()).code(),
            IoError::Invalid(_) => Code::InvalidRequest,
            IoError::NotAllowed(_) => Code::HostNotAllowed,
            IoError::TimedOut(_) => Code::Timeout,
            IoError::TooLarge(_) => Code::TooLarge,
            _ => Code::IoFailed,
        };
        let mut failure = Self::new(code, format!("`{function}` failed: {error}"));
        failure.0.retry = match error {
            IoError::Busy(_, wait) => Retry::After(wait),
            IoError::Permanent(_) => Retry::Never,
            _ => Retry::Unsaid,
        };
        failure.of_function(function)
    }

    pub(crate) fn from_exhausted(exhausted: Exhausted) -> Self {
        let (code, fix) = match exhausted.is_final() {
            true => (
                Code::LimitExceeded,
                "; work on less at once, or raise --data-budget or the tenant's `memory`",
            ),
            false => (Code::Overloaded, " beside other requests; try again shortly"),
        };
        Self::new(code, format!("{exhausted}{fix}"))
    }

    pub(crate) fn from_store(error: StoreError) -> Self {
        let is_full = matches!(error, StoreError::DiskFull { .. });
        Self::new(if is_full { Code::Overloaded } else { Code::Internal }, error.to_string())
    }
}

#[doc(hidden)]
impl From<NoRoom> for Error {
    fn from(error: NoRoom) -> Self {
        match error {
            NoRoom::Memory(exhausted) => Self::from_exhausted(exhausted),
            NoRoom::Ever(detail) => Self::new(Code::LimitExceeded, detail),
            error => Self::new(Code::Overloaded, error.to_string()),
        }
    }
}

#[doc(hidden)]
impl From<Unloadable> for Error {
    fn from(error: Unloadable) -> Self {
        match error {
            Unloadable::Missing(detail) => Self::new(Code::NotFound, detail),
            Unloadable::Damaged(detail) => Self::new(Code::Internal, detail),
            Unloadable::NoRoom(error) => error.into(),
        }
    }
}

#[doc(hidden)]
impl From<&Error> for Fault {
    fn from(error: &Error) -> Self {
        let Fields { code, detail, function, position, exit_code, stderr, .. } = *error.0.clone();
        let (code, position) = (code.as_str().into(), position.map(|it| (it.line, it.column)));
        Self { code, detail, function, position, exit_code, stderr }
    }
}

#[doc(hidden)]
impl From<Fault> for Error {
    fn from(Fault { code, detail, function, position, exit_code, stderr }: Fault) -> Self {
        let code = Code::ALL.into_iter().find(|it| it.as_str() == code).unwrap_or(Code::Internal);
        let position = position.map(|(line, column)| Position { line, column });
        let (retry, trace) = Default::default();
        Self(Box::new(Fields { code, detail, function, position, exit_code, stderr, retry, trace }))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.detail())
    }
}

impl std::error::Error for Error {}

/// `; did you mean …?` if one of `names` is close to `name`, and nothing otherwise.
pub(crate) fn suggestion<'a>(name: &str, names: impl Iterator<Item = &'a str>) -> String {
    if name.len() > dandelion_data::MAX_NAME {
        return String::new();
    }
    // Bounded, since anybody can ask for a name that does not exist.
    let near = names.filter(|other| other.len().abs_diff(name.len()) <= 2).take(256);
    let distances = near
        .map(|other| (strsim::osa_distance(&name.to_lowercase(), &other.to_lowercase()), other));
    let closest =
        distances.min().filter(|&(distance, _)| distance <= name.len().div_ceil(3).min(3));
    closest.map(|(_, other)| format!("; did you mean `{other}`?")).unwrap_or_default()
}

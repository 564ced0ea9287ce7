//! What goes wrong with sets, items and calls.

use std::fmt;

/// A result whose error is this crate's, unless it is given another.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A call has failed, or a set or an item is not what the function needs. The message says which, and why.
#[derive(Clone, PartialEq, Eq)]
pub struct Error {
    message: String,
    code: Option<String>,
    stderr: String,
}

impl Error {
    pub(crate) fn new(message: String) -> Self {
        Self { message, code: None, stderr: String::new() }
    }

    pub(crate) fn of_call(code: &str, message: String, stderr: String) -> Self {
        Self { message, code: Some(code.into()), stderr }
    }

    /// The code of a call that has failed, such as `not_found`. Other errors have none.
    pub fn code(&self) -> Option<&str> {
        self.code.as_deref()
    }

    /// The standard error of a callee that has failed, or else nothing.
    pub fn stderr(&self) -> &str {
        &self.stderr
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

/// The message and the callee's standard error, since this is what is printed when `main` returns an error.
impl fmt::Debug for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)?;
        if self.stderr.is_empty() {
            Ok(())
        } else {
            write!(formatter, "\n{}", self.stderr.trim_end())
        }
    }
}

impl std::error::Error for Error {}

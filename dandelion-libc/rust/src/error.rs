//! What goes wrong with sets and items.

use std::fmt;

/// A result whose error is this crate's, unless it is given another.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A set or an item is not what the function needs. The message says which, and why.
#[derive(Clone, PartialEq, Eq)]
pub struct Error(pub(crate) String);

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// The message too, since this is what is printed when `main` returns an error.
impl fmt::Debug for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl std::error::Error for Error {}

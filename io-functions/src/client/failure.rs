//! Why an attempt failed, and whether it may be retried.

use std::error::Error;
use std::time::Duration;
use std::{fmt, io};

use dandelion_data::units::Size;
use dandelion_data::{Exhausted, NoRoom, Set};
use hyper_util::client::legacy;

use crate::IoError;
use crate::allow::Refusal;
use crate::causes::{cause, chain};
use crate::request::{MAX_HEAD, MAX_HEADERS};
use crate::secrets::{Redactor, SubstitutionError};

/// Whether the client may retry at once. The failure's kind separately decides whether a durable
/// run retries later.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Retry {
    Never,
    /// The request was never sent, or the server says that it did not process it, so any method may
    /// be retried.
    Unsent,
    /// The connection broke before an answer, as when a server closes an idle one just as it is
    /// reused. The server may have acted.
    Dropped,
    /// The server got the request, and the failure may be transient.
    Later,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{text}")]
pub(crate) struct Failure {
    kind: Kind,
    text: String,
    pub(crate) retry: Retry,
}

#[derive(Clone, Debug)]
enum Kind {
    Text(fn(String) -> IoError),
    Busy(Duration),
    NoRoom(NoRoom),
}

impl Failure {
    fn new(kind: fn(String) -> IoError, text: impl Into<String>) -> Self {
        Self { kind: Kind::Text(kind), text: text.into(), retry: Retry::Never }
    }

    pub(crate) fn failed(text: impl Into<String>) -> Self {
        Self::new(IoError::Failed, text)
    }

    pub(crate) fn permanent(text: impl Into<String>) -> Self {
        Self::new(IoError::Permanent, text)
    }

    pub(super) fn busy(text: String, wait: Duration) -> Self {
        Self { kind: Kind::Busy(wait), text, retry: Retry::Never }
    }

    /// The wait that the server has asked for, if any.
    pub(crate) fn wait(&self) -> Option<Duration> {
        if let Kind::Busy(wait) = self.kind { Some(wait) } else { None }
    }

    pub(super) fn not_allowed(text: String) -> Self {
        Self::new(IoError::NotAllowed, text)
    }

    pub(crate) fn timed_out(text: String) -> Self {
        Self::new(IoError::TimedOut, text)
    }

    pub(crate) fn too_large(text: String) -> Self {
        Self::new(IoError::TooLarge, text)
    }

    pub(super) fn head_too_large() -> Self {
        let limit = Size::of(MAX_HEAD);
        Self::too_large(format!(
            "the head of the response is over {limit} or {MAX_HEADERS} headers"
        ))
    }

    /// A body that broke off after `received` bytes.
    pub(super) fn in_body(error: &hyper::Error, received: usize) -> Self {
        let text = format!("the body broke off after {received} bytes: {}", root_cause(error));
        Self::failed(text).retry(Retry::Later)
    }

    pub(crate) fn retry(self, retry: Retry) -> Self {
        Self { retry, ..self }
    }

    pub(super) fn with_note(self, note: &str) -> Self {
        Self { text: format!("{}; {note}", self.text), ..self }
    }

    pub(super) fn redacted(self, redactor: &Redactor<'_>) -> Self {
        Self { text: redactor.redact_text(self.text), ..self }
    }

    pub(crate) fn into_error(self, request: impl fmt::Display) -> IoError {
        match self.kind {
            Kind::Text(kind) => kind(format!("{request}: {}", self.text)),
            Kind::Busy(wait) => IoError::Busy(format!("{request}: {}", self.text), wait),
            Kind::NoRoom(error) => error.into(),
        }
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::not_allowed(refusal.to_string())
    }
}

impl From<SubstitutionError> for IoError {
    fn from(error: SubstitutionError) -> Self {
        match error {
            SubstitutionError::Invalid(text) => Self::Invalid(text),
            SubstitutionError::NotAllowed(text) => Self::NotAllowed(text),
            SubstitutionError::TooLarge(text) => Self::TooLarge(text),
        }
    }
}

impl From<Exhausted> for Failure {
    fn from(exhausted: Exhausted) -> Self {
        NoRoom::from(exhausted).into()
    }
}

impl From<NoRoom> for Failure {
    fn from(error: NoRoom) -> Self {
        Self { text: error.to_string(), kind: Kind::NoRoom(error), retry: Retry::Never }
    }
}

impl From<legacy::Error> for Failure {
    fn from(error: legacy::Error) -> Self {
        if let Some(from_connector) = cause::<Self>(&error) {
            return from_connector.clone();
        }
        let text = root_cause(&error);
        match cause::<hyper::Error>(&error) {
            _ if is_unprocessed(&error) => {
                Self::failed(format!("the server turned the request away: {text}"))
                    .retry(Retry::Unsent)
            }
            _ if error.is_connect() => Self::failed(text).retry(Retry::Unsent),
            Some(error) if error.is_parse_too_large() => Self::head_too_large(),
            Some(error) if error.is_parse() => {
                Self::permanent(format!("the response is not valid HTTP: {text}"))
            }
            _ => Self::failed(format!("no response: {text}")).retry(Retry::Dropped),
        }
    }
}

/// Whether the request had a connection, and yet is known to have had no effect (RFC 9113, 8.7).
///
/// h2 gives the error of a GOAWAY only to streams past the last one that it names, and to later ones.
/// hyper cancels only requests that it has not begun to write.
pub(super) fn is_unprocessed(error: &legacy::Error) -> bool {
    let is_refusal = |error: &h2::Error| {
        error.is_remote()
            && (error.is_go_away() || error.reason() == Some(h2::Reason::REFUSED_STREAM))
    };
    cause(error).is_some_and(is_refusal) || cause(error).is_some_and(hyper::Error::is_canceled)
}

/// The message of the innermost error. The outer ones only name the layers that it passed through.
pub(crate) fn root_cause(error: &(dyn Error + 'static)) -> String {
    let closed = cause(error).is_some_and(hyper::Error::is_incomplete_message)
        || cause::<io::Error>(error).is_some_and(|io| io.kind() == io::ErrorKind::UnexpectedEof);
    if closed {
        return "the server closed the connection".into();
    }
    chain(error).last().unwrap_or(error).to_string()
}

/// Adds the request's position to an error, if the call has several requests.
pub(crate) fn locate(mut error: IoError, position: usize, items: &Set) -> IoError {
    use IoError::{Busy, Failed, Invalid, NotAllowed, Permanent, TimedOut, TooLarge};
    if let Invalid(text)
    | NotAllowed(text)
    | Failed(text)
    | Busy(text, _)
    | Permanent(text)
    | TimedOut(text)
    | TooLarge(text) = &mut error
        && items.len() > 1
    {
        *text = format!("request {} of {}: {text}", position + 1, items.len());
    }
    error
}

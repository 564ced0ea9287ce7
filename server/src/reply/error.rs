//! Turns an error into an `application/problem+json` reply.

use dandelion_dispatcher::{Code, Error};
use http::header::{ALLOW, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderValue, StatusCode};

use super::{Content, Reply, add_trace};
use crate::role::Role;
use crate::wire::{Problem, status_of};

/// An error with its HTTP status and headers.
pub(crate) struct HttpError {
    error: Error,
    status: StatusCode,
    allow: Option<&'static str>,
    /// The caller's role, which decides how much of the error it is shown.
    role: Role,
}

impl From<Error> for HttpError {
    fn from(error: Error) -> Self {
        // Only `auth` answers 401. Any later refusal is of a known caller, and so is a 403.
        let is_forbidden = error.code() == Code::Unauthorized;
        let status = if is_forbidden { StatusCode::FORBIDDEN } else { status_of(error.code()) };
        Self { status, error, allow: None, role: Role::Deploy }
    }
}

impl HttpError {
    /// An error whose status is not the usual one for its code.
    pub fn new(status: StatusCode, code: Code, detail: impl Into<String>) -> Self {
        Self { error: Error::new(code, detail), status, allow: None, role: Role::Deploy }
    }

    pub fn with_status(status: StatusCode, error: Error) -> Self {
        Self { status, ..error.into() }
    }

    pub fn into_parts(self) -> (StatusCode, Error) {
        (self.status, self.error)
    }

    pub fn wrong_method(allow: &'static str) -> Self {
        let detail = format!("this route does not take that method; use {allow}");
        let error = Self::new(StatusCode::METHOD_NOT_ALLOWED, Code::InvalidRequest, detail);
        Self { allow: Some(allow), ..error }
    }

    pub fn shown_to(self, role: Role) -> Self {
        Self { role, ..self }
    }

    pub fn reply(self) -> Reply {
        let Self { error, status, allow, role } = self;
        if status_of(error.code()) == StatusCode::INTERNAL_SERVER_ERROR {
            tracing::error!(function = error.function(), "a request failed: {error}");
        }
        let error = role.redact(error);
        let problem = Problem { status: status.as_u16(), ..Problem::from(&error) };
        // Strings and numbers always serialize.
        let bytes = serde_json::to_vec(&problem).unwrap_or_default();
        let mut reply = Content::uncharged(bytes).reply(status, "application/problem+json");
        add_trace(reply.headers_mut(), error.trace());
        let header = match status {
            StatusCode::UNAUTHORIZED => Some((WWW_AUTHENTICATE, "Bearer realm=\"dandelion\"")),
            StatusCode::SERVICE_UNAVAILABLE => Some((RETRY_AFTER, "1")),
            _ => allow.map(|methods| (ALLOW, methods)),
        };
        if let Some((name, value)) = header {
            reply.headers_mut().insert(name, HeaderValue::from_static(value));
        }
        reply
    }
}

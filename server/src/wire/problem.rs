//! Errors as `application/problem+json` (RFC 9457).

use dandelion_dispatcher::{Code, Error};
use http::StatusCode;
use serde::{Deserialize, Serialize};

/// The body of every error.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem {
    /// Its stable name, such as `invalid_request`.
    pub code: String,
    /// The cause and the fix, in words. It may have several lines.
    pub detail: String,
    /// The reply's HTTP status.
    pub status: u16,
    /// The function that failed or was refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function: Option<String>,
    /// The line of the mistake or of the failed call in its composition, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<usize>,
    /// The column on that line, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub column: Option<usize>,
    /// The exit code of the function that failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// The end of its standard error.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stderr: Option<String>,
    /// The id of the failed run's trace, for `/v1/traces/ID`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace: Option<String>,
}

impl From<&Error> for Problem {
    fn from(error: &Error) -> Self {
        Self {
            code: error.code().as_str().into(),
            detail: error.detail().into(),
            status: status_of(error.code()).as_u16(),
            function: error.function().map(String::from),
            line: error.line(),
            column: error.column(),
            exit_code: error.exit_code(),
            stderr: error.stderr().map(String::from),
            trace: error.trace().map(|id| format!("{id:016x}")),
        }
    }
}

pub(crate) fn status_of(code: Code) -> StatusCode {
    match code {
        Code::InvalidRequest | Code::InvalidFunction | Code::InvalidComposition => {
            StatusCode::BAD_REQUEST
        }
        Code::Unauthorized => StatusCode::UNAUTHORIZED,
        Code::HostNotAllowed => StatusCode::FORBIDDEN,
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::Conflict | Code::Cancelled => StatusCode::CONFLICT,
        Code::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        Code::FunctionExit | Code::FunctionFault | Code::OutOfMemory | Code::LimitExceeded => {
            StatusCode::UNPROCESSABLE_ENTITY
        }
        Code::IoFailed => StatusCode::BAD_GATEWAY,
        Code::Overloaded => StatusCode::SERVICE_UNAVAILABLE,
        Code::Timeout => StatusCode::GATEWAY_TIMEOUT,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

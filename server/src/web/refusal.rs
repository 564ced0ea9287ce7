//! The replies that the worker makes itself when a request cannot be served.

use std::borrow::Cow;

use dandelion_dispatcher::{Code, Error};
use dandelion_service::DispatcherExt;
use http::header::{CACHE_CONTROL, RETRY_AFTER, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderName, HeaderValue, StatusCode};

use super::Visit;
use crate::reply::{Content, HttpError, Reply, add_trace};

/// It is boxed, so that results stay small.
pub(super) struct Refusal(Box<Parts>);

struct Parts {
    status: StatusCode,
    /// Anyone may read this.
    text: Cow<'static, str>,
    header: Option<(HeaderName, HeaderValue)>,
    /// Only a caller with a token may read this.
    cause: Option<Error>,
}

impl Refusal {
    pub fn new(status: StatusCode, text: impl Into<Cow<'static, str>>) -> Self {
        Self(Box::new(Parts { status, text: text.into(), header: None, cause: None }))
    }

    /// One whose status says it all.
    pub fn of(status: StatusCode) -> Self {
        Self::new(status, "")
    }

    pub fn busy() -> Self {
        Self::of(StatusCode::SERVICE_UNAVAILABLE)
    }

    pub fn with(mut self, name: HeaderName, value: &str) -> Self {
        self.0.header = HeaderValue::from_str(value).ok().map(|value| (name, value));
        self
    }

    fn caused(status: StatusCode, cause: Error) -> Self {
        let mut refusal = Self::of(status);
        refusal.0.cause = Some(cause);
        refusal
    }

    /// The reply on a route. A failure of the app's or the worker's gets a trace, if its run left none.
    pub fn reply_to(mut self, visit: &Visit<'_>) -> Reply {
        let (status, route) = (self.0.status, visit.found.route);
        let Some(mut cause) = self.0.cause.take() else { return self.reply() };
        if cause.trace().is_none() && status.is_server_error() && cause.code() != Code::Overloaded {
            let name = route.config.to.as_ref().unwrap_or(&route.app);
            let id = visit.tenant.dispatcher.executor().tracer.record_failure(name, cause.clone());
            cause = cause.with_trace(Some(id));
        }
        match visit.role {
            Some(role) => HttpError::with_status(status, cause).shown_to(role).reply(),
            None => Self::caused(status, cause).reply(),
        }
    }

    /// The reply to a stranger.
    pub fn reply(self) -> Reply {
        let Parts { status, text, header, cause } = *self.0;
        let trace = cause.and_then(|cause| cause.trace());
        let lines = [
            Some(status.to_string()),
            Some(text.into()),
            trace.map(|it| format!("Trace: {it:016x}")),
        ];
        let lines = lines.into_iter().flatten().filter(|line| !line.is_empty());
        let body: String = lines.map(|line| line + "\n").collect();
        let mut reply = Content::uncharged(body).reply(status, "text/plain; charset=utf-8");
        let headers = reply.headers_mut();
        headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        if status == StatusCode::SERVICE_UNAVAILABLE {
            headers.insert(RETRY_AFTER, HeaderValue::from_static("1"));
        }
        headers.extend(header);
        add_trace(headers, trace);
        reply
    }
}

/// A failure of a run. Whatever its code, it is not the caller's mistake.
impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match error.code() {
            Code::Overloaded => StatusCode::SERVICE_UNAVAILABLE,
            Code::Timeout => StatusCode::GATEWAY_TIMEOUT,
            Code::IoFailed => StatusCode::BAD_GATEWAY,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::caused(status, error)
    }
}

/// A failure to read a request.
impl From<HttpError> for Refusal {
    fn from(error: HttpError) -> Self {
        let (status, cause) = error.into_parts();
        Self::caused(status, cause)
    }
}

//! The headers that the worker and its clients use beside the standard ones of `http`.

use http::HeaderName;

/// In the reply to an invocation: the backends that ran its calls, separated by commas.
pub const BACKEND: HeaderName = HeaderName::from_static("dandelion-backend");

/// In the reply to an invocation of something that is memoized: `hit` or `miss`.
pub const CACHE: HeaderName = HeaderName::from_static("dandelion-cache");

/// In a reply: the id of the run's trace.
pub const TRACE: HeaderName = HeaderName::from_static("dandelion-trace");

/// In the reply to a timed invocation: a list of [`StepTiming`](super::StepTiming)s.
pub const SERVER_TIMING: HeaderName = HeaderName::from_static("server-timing");

/// In a request: makes it safe to repeat, as it takes effect only once.
pub const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

/// In a request: its preferences (RFC 7240).
pub const PREFER: HeaderName = HeaderName::from_static("prefer");

/// The preference that starts a durable run and does not wait for it.
pub const RESPOND_ASYNC: &str = "respond-async";

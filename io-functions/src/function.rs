//! What the dispatcher knows of an I/O function.

use std::collections::BTreeSet;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use dandelion_data::{Budget, Code, Error, Exhausted, NoRoom, Set};
use dandelion_memory_domains::Buffers;

/// A trusted function that may wait and have effects. It runs as a future, on no engine.
pub trait IoFunction: Send + Sync {
    /// The name that compositions call it by. Built-in ones start with `system_`.
    fn name(&self) -> &str;

    /// The names of its inputs, in order.
    fn inputs(&self) -> &[&str];

    /// The names of its outputs, in order.
    fn outputs(&self) -> &[&str];

    /// Makes one call, which gives a set for each output. Dropping the future abandons the call.
    fn call(&self, call: IoCall) -> IoFuture<'_>;

    /// The secrets that it fills in. A function's `env` may name those.
    #[doc(hidden)]
    fn secrets(&self) -> &[crate::Secret] {
        &[]
    }

    /// Whether it is given references to objects as they are, rather than their bytes.
    #[doc(hidden)]
    fn takes_references(&self) -> bool {
        false
    }

    /// Whether it has no effect, and the same inputs always give the same outputs.
    #[doc(hidden)]
    fn is_pure(&self) -> bool {
        false
    }
}

/// The pending outputs of an [`IoFunction`].
pub type IoFuture<'a> = Pin<Box<dyn Future<Output = Result<Vec<Set>, IoError>> + Send + 'a>>;

/// One call of an [`IoFunction`].
#[derive(Debug)]
#[non_exhaustive]
pub struct IoCall {
    /// A set for each input.
    pub inputs: Vec<Set>,
    /// To be charged for bytes as they arrive, until the call returns them.
    pub budget: Budget,
    /// In a durable run: text that is the same each time that this call is tried, and is no other's.
    pub idempotency_key: Option<String>,
    /// The `traceparent` header for the requests that it sends.
    pub traceparent: Option<String>,
    /// The stand-ins for secrets that functions have been given. No other text counts as one.
    #[doc(hidden)]
    pub stand_ins: Vec<Arc<BTreeSet<String>>>,
    /// Where large results go.
    #[doc(hidden)]
    pub buffers: Arc<Buffers>,
}

impl IoCall {
    /// A call with these inputs.
    pub fn new(inputs: Vec<Set>, budget: Budget) -> Self {
        Self::with_buffers(inputs, Buffers::in_memory(budget))
    }

    #[doc(hidden)]
    pub fn with_buffers(inputs: Vec<Set>, buffers: Arc<Buffers>) -> Self {
        Self {
            inputs,
            budget: buffers.memory().clone(),
            idempotency_key: None,
            traceparent: None,
            stand_ins: Vec::new(),
            buffers,
        }
    }
}

/// Why an I/O function failed. Each text names the cause and, where there is one, the fix.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum IoError {
    /// The inputs make no sense to this function.
    #[error("{0}")]
    Invalid(String),
    /// The destination is not on the allow-list.
    #[error("{0}")]
    NotAllowed(String),
    /// The other side could not be reached, or failed. A durable run tries again.
    #[error("{0}")]
    Failed(String),
    /// The same, but a durable run first waits for as long as the other side asks, up to an hour.
    #[error("{0}")]
    Busy(String, Duration),
    /// The other side refused, and would do so again. A durable run does not retry.
    #[error("{0}")]
    Permanent(String),
    /// The other side took too long.
    #[error("{0}")]
    TimedOut(String),
    /// The result is over a size limit.
    #[error("{0}")]
    TooLarge(String),
    /// The worker has no room for the result.
    #[error(transparent)]
    Exhausted(#[from] Exhausted),
    /// Nor has its disk.
    #[doc(hidden)]
    #[error(transparent)]
    NoRoom(NoRoom),
    /// An object could not be found, read or stored.
    #[doc(hidden)]
    #[error(transparent)]
    Object(dandelion_data::Unloadable),
}

impl IoError {
    /// The error that users see for this failure of `function`.
    pub fn into_error(self, function: &str) -> Error {
        let code = match self {
            Self::Exhausted(exhausted) => return Error::from(exhausted).of_function(function),
            Self::NoRoom(error) => return Error::from(error).of_function(function),
            Self::Object(ref error) => Error::from(error.clone()).code(),
            Self::Invalid(_) => Code::InvalidRequest,
            Self::NotAllowed(_) => Code::HostNotAllowed,
            Self::TimedOut(_) => Code::Timeout,
            Self::TooLarge(_) => Code::TooLarge,
            Self::Failed(_) | Self::Busy(..) | Self::Permanent(_) => Code::IoFailed,
        };
        let error = Error::new(code, format!("`{function}` failed: {self}")).of_function(function);
        match self {
            Self::Busy(_, wait) => error.with_retry_after(Some(wait)),
            Self::Permanent(_) => error.with_retry_after(None),
            _ => error,
        }
    }
}

impl From<NoRoom> for IoError {
    fn from(error: NoRoom) -> Self {
        match error {
            NoRoom::Memory(exhausted) => Self::Exhausted(exhausted),
            error => Self::NoRoom(error),
        }
    }
}

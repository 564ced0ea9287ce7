//! What the dispatcher knows of an I/O function.

use std::collections::BTreeSet;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use dandelion_buffers::Buffers;
use dandelion_data::{Budget, Code, Error, Exhausted, NoRoom, Set};

use crate::handle::RunHandle;
use crate::secrets::Secret;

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

    /// What the dispatcher may assume of it. By default, nothing.
    fn properties(&self) -> Properties {
        Properties::default()
    }

    /// The secrets that it fills in. A function's `env` may name those.
    fn secrets(&self) -> &[Secret] {
        &[]
    }

    /// For a [timer](Properties::is_timer): the time until which these outputs are held back from the run.
    /// A durable run logs them first, so it wakes at the same time after a restart.
    fn wake_at(&self, _outputs: &[Set]) -> Option<SystemTime> {
        None
    }
}

/// What the dispatcher may assume of an [`IoFunction`]. Start from [`Properties::default`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Properties {
    /// It has no effect, and the same inputs always give the same outputs.
    pub is_pure: bool,
    /// It is given references to objects as they are, and not their bytes.
    pub takes_references: bool,
    /// Its calls may wait for days, and do no work meanwhile: until [`IoFunction::wake_at`], or for a signal.
    pub is_timer: bool,
    pub(crate) uses_state: bool,
    pub(crate) calls_by_name: bool,
}

impl Properties {
    /// Whether it works on the tenant's shared state, as only built-in functions do.
    pub fn uses_state(&self) -> bool {
        self.uses_state
    }

    /// Whether it may call anything that is registered, as `system_Transact` does.
    pub fn calls_by_name(&self) -> bool {
        self.calls_by_name
    }
}

/// The pending outputs of an [`IoFunction`].
pub type IoFuture<'a> = Pin<Box<dyn Future<Output = Result<Vec<Set>, IoError>> + Send + 'a>>;

/// One call of an [`IoFunction`].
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
    /// The `tracestate` header that goes with that.
    pub tracestate: Option<String>,
    pub(crate) stand_ins: Vec<Arc<BTreeSet<String>>>,
    pub(crate) buffers: Arc<Buffers>,
    pub(crate) run: Option<Box<dyn RunHandle>>,
}

/// What the dispatcher gives the built-in functions with each call, beside its inputs.
pub struct Environment {
    /// Where large results go.
    pub buffers: Arc<Buffers>,
    /// The stand-ins for secrets that functions have been given. No other text counts as one.
    pub stand_ins: Vec<Arc<BTreeSet<String>>>,
    /// For a function that [uses the state](Properties::uses_state).
    pub run: Option<Box<dyn RunHandle>>,
}

impl Environment {
    /// One with nothing but `buffers`.
    pub fn new(buffers: Arc<Buffers>) -> Self {
        Self { buffers, stand_ins: Vec::new(), run: None }
    }

    /// A call with these inputs.
    pub fn call(self, inputs: Vec<Set>) -> IoCall {
        let Self { buffers, stand_ins, run } = self;
        let budget = buffers.memory().clone();
        let (idempotency_key, traceparent, tracestate) = Default::default();
        IoCall { inputs, budget, idempotency_key, traceparent, tracestate, stand_ins, buffers, run }
    }
}

impl IoCall {
    /// A call with these inputs.
    pub fn new(inputs: Vec<Set>, budget: Budget) -> Self {
        Environment::new(Buffers::in_memory(budget)).call(inputs)
    }
}

impl fmt::Debug for IoCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IoCall")
            .field("inputs", &self.inputs)
            .field("budget", &self.budget)
            .field("idempotency_key", &self.idempotency_key)
            .field("traceparent", &self.traceparent)
            .finish_non_exhaustive()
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
    /// The disk has no room for the result.
    #[error(transparent)]
    NoRoom(NoRoom),
    /// An object could not be found, read or stored.
    #[error(transparent)]
    Object(dandelion_data::Unloadable),
    /// A failure that has its own [`Code`], such as one of the shared state.
    #[error(transparent)]
    Coded(Error),
}

impl IoError {
    /// The error that users see for this failure of `function`.
    pub fn into_error(self, function: &str) -> Error {
        let code = match self {
            Self::Exhausted(exhausted) => return Error::from(exhausted).of_function(function),
            Self::NoRoom(error) => return Error::from(error).of_function(function),
            Self::Coded(error) => {
                return error.within(format_args!("`{function}` failed")).or_of_function(function);
            }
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

//! The I/O functions for log books, JSON objects and queues, `system_Sleep` and `system_Await`.

mod arguments;
mod books;
mod json;
mod queues;
mod signals;
mod sleep;
mod stored;
mod transact;

use std::sync::Arc;

use dandelion_data::{Budget, Code, Error, Set};
use dandelion_store::state::{Effect, Reply};
use futures_util::future::BoxFuture;

use crate::function::{IoCall, IoError, IoFunction, IoFuture, Properties};
use crate::handle::RunHandle;
pub use arguments::{field_path, parse_pop_options};
pub use signals::AWAIT;
pub use sleep::{SLEEP, sleep_until};
pub use stored::{open_stored, unpack};
pub use transact::TRANSACT;

/// A function that is no more than its signature and its body.
struct Operation {
    name: &'static str,
    inputs: &'static [&'static str],
    outputs: &'static [&'static str],
    call: for<'a> fn(Call<'a>) -> BoxFuture<'a, Result<Vec<Set>, Error>>,
}

/// One call of any of these functions.
struct Call<'a> {
    /// The names of the inputs, for errors.
    names: &'a [&'a str],
    inputs: &'a [Set],
    budget: &'a Budget,
    run: &'a dyn RunHandle,
}

/// All of them, for one tenant.
pub(crate) fn functions() -> impl Iterator<Item = Arc<dyn IoFunction>> {
    let plain = books::OPERATIONS.iter().chain(&json::OPERATIONS).chain(&queues::OPERATIONS);
    let others: [Arc<dyn IoFunction>; _] =
        [Arc::new(transact::Transact::default()), Arc::new(sleep::Sleep), Arc::new(signals::Await)];
    plain.map(|operation| Arc::new(operation) as _).chain(others)
}

impl IoFunction for &'static Operation {
    fn name(&self) -> &str {
        self.name
    }

    fn inputs(&self) -> &[&str] {
        self.inputs
    }

    fn outputs(&self) -> &[&str] {
        self.outputs
    }

    fn properties(&self) -> Properties {
        Properties { uses_state: true, ..Properties::default() }
    }

    fn call(&self, call: IoCall) -> IoFuture<'_> {
        Box::pin(async move { (self.call)(Call::new(self, &call)?).await.map_err(IoError::Coded) })
    }
}

impl<'a> Call<'a> {
    fn new(function: &'a dyn IoFunction, call: &'a IoCall) -> Result<Self, IoError> {
        let no_run = || IoError::Coded(Error::new(Code::Internal, "only a run can call it"));
        let run = call.run.as_deref().ok_or_else(no_run)?;
        Ok(Self { names: function.inputs(), inputs: &call.inputs, budget: &call.budget, run })
    }

    /// Makes a change whose reply is the call's outputs.
    async fn change(&self, effect: Effect) -> Result<Vec<Set>, Error> {
        self.outputs(self.run.commit(effect, None).await??).await
    }

    async fn outputs(&self, reply: Reply) -> Result<Vec<Set>, Error> {
        let outputs = match reply {
            Reply::Repeated(step) => step.result?,
            reply => reply.outputs(),
        };
        unpack(self.run.objects(), outputs).await
    }
}

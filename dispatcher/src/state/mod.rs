//! The I/O functions that need the dispatcher itself: those for shared state, and `system_Sleep`.

mod arguments;
mod books;
mod json;
mod queues;
mod sleep;
mod transact;

use std::pin::Pin;

use dandelion_data::Set;
use dandelion_store::state::{Effect, Reply, State};

use crate::dispatcher::Shared;
use crate::durable::{Entry, unpack};
use crate::registry::Catalog;
use crate::{Dispatcher, Error};
pub use arguments::{field_path, parse_terms};
pub(crate) use sleep::{SLEEP, sleep_until, waking_time};
pub(crate) use transact::{TRANSACT, Turnstiles};

type Outputs<'a> = Pin<Box<dyn Future<Output = Result<Vec<Set>, Error>> + Send + 'a>>;

/// One such function.
pub(crate) struct Verb {
    pub name: &'static str,
    pub inputs: &'static [&'static str],
    pub outputs: &'static [&'static str],
    pub call: for<'a> fn(Call<'a>) -> Outputs<'a>,
}

/// One call of it.
pub(crate) struct Call<'a> {
    pub verb: &'static Verb,
    pub inputs: &'a [Set],
    pub shared: &'a Shared,
    /// What the run may call.
    pub catalog: &'a Catalog,
    /// Where it is logged, in a durable run.
    pub entry: Option<&'a Entry<'a>>,
}

pub(crate) fn verbs() -> impl Iterator<Item = &'static Verb> {
    books::VERBS.iter().chain(&json::VERBS).chain(&queues::VERBS).chain([&TRANSACT, &SLEEP])
}

impl Call<'_> {
    /// Makes a change whose reply is the call's outputs.
    async fn change(&self, effect: Effect) -> Result<Vec<Set>, Error> {
        let reply = match self.entry {
            Some(entry) => entry.log(effect, None).await?,
            None => self.shared.state.change(effect).await?,
        };
        match reply {
            Reply::Repeated(step) => unpack(self.shared, step.result?).await,
            reply => unpack(self.shared, reply.outputs()).await,
        }
    }
}

impl Dispatcher {
    /// Its log books, JSON objects and queues.
    #[doc(hidden)]
    pub fn state(&self) -> &State {
        &self.0.state
    }
}

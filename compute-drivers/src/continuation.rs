//! What is left of a call that waits, and what it is resumed with.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use dandelion_data::{Bytes, Item, Outputs};
use dandelion_memory_domains::Image;

use crate::function::Function;

/// How a call has stopped, if it has neither outputs nor a failure.
#[derive(Debug)]
pub enum Interruption {
    /// It waits for what this [`Wait`](dandelion_abi::wait::Wait) says, which is untrusted.
    Waits(Bytes, Continuation),
    /// It was to be resumed, but its continuation is of no more use. It must be made again from its inputs, on the
    /// [latest](Function::latest) version of its function.
    StartsOver,
}

/// The state of a call that waits. It holds no engine and no context.
#[derive(Clone, Debug)]
pub struct Continuation {
    /// The version of the function that can resume it.
    pub(crate) function: Arc<Function>,
    /// A native call's changes to its image. An engine trusts them no more than the function.
    pub changes: Item,
    /// That image, which must keep its addresses, or else a Wasm call's suspended instance.
    #[allow(dead_code, reason = "a build without Wasm only holds it")]
    pub(crate) kept: Arc<dyn Any + Send + Sync>,
    pub(crate) weight: usize,
}

/// The inputs of a call that goes on after a wait.
#[derive(Clone, Debug)]
pub struct Resumed {
    pub(crate) continuation: Continuation,
    /// Its [`Resumption`](dandelion_abi::wait::Resumption).
    pub(crate) resumption: Bytes,
    /// For how long it has run so far.
    pub(crate) used: Duration,
}

impl Continuation {
    /// What it takes of the data budget.
    pub fn weight(&self) -> usize {
        self.weight
    }
}

impl Interruption {
    /// Takes the two sets that follow the `outputs` of a native call that waits.
    #[inline]
    pub(crate) fn take(
        outputs: &mut Outputs,
        function: &Arc<Function>,
        image: &Arc<Image>,
    ) -> Option<Box<Self>> {
        let count = function.interface().outputs.len();
        (function.interface().may_wait && outputs.len() == count + 2).then_some(())?;
        let [changes, wait] = [(); 2]
            .map(|()| outputs.pop().and_then(|set| set.first().cloned()).unwrap_or_default());
        let (function, kept, weight) = (function.clone(), image.clone(), changes.weight());
        Some(Box::new(Self::Waits(
            wait.data().clone(),
            Continuation { function, changes, kept, weight },
        )))
    }
}

impl Resumed {
    /// Its continuation and its resumption, for a native engine.
    pub(crate) fn parts(&self) -> [&[u8]; 2] {
        [self.continuation.changes.data(), &self.resumption]
    }
}

//! What a run needs to know of the things that it calls. The registry implements these traits.

use std::time::Duration;

use dandelion_data::{Error, Set};
use dandelion_dsl::graph::Port;

use crate::plan::Plan;

/// The names that a run may call.
pub trait Callees<C>: Sync {
    /// The callee with this name.
    fn get(&self, name: &str) -> Option<&C>;

    /// The error for a name that [`Self::get`] does not know.
    fn not_found(&self, name: &str) -> Error;
}

/// The kind of a callee, which decides who makes its calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A compute function, which an engine runs.
    Function,
    /// A composition, which the run calls itself by opening a frame.
    Composition,
    /// An I/O function, which the executor awaits.
    Io,
}

/// A function, a composition or an I/O function. A run treats it as an opaque handle, and gives it
/// back with each call that is ready.
pub trait Callable: Sync {
    /// Its name.
    fn name(&self) -> &str;

    /// Its kind.
    fn kind(&self) -> Kind;

    /// Its inputs, in order.
    fn inputs(&self) -> &[Port];

    /// Its outputs, in order.
    fn outputs(&self) -> &[Port];

    /// Fails if it cannot run on this worker.
    fn check_runnable(&self) -> Result<(), Error>;

    /// The plan of a composition.
    fn plan(&self) -> Result<&Plan, Error>;

    /// Whether its calls are looked up in the cache before they are made.
    fn is_memoized(&self) -> bool;

    /// Whether it is an I/O function whose calls only sleep.
    fn is_timer(&self) -> bool;

    /// Whether it is a function that may make [requests](crate::Request) from its own code.
    fn may_wait(&self) -> bool;

    /// The index of a function's backend, or `None` for any other callee. All calls of a chain have
    /// the same backend.
    fn backend(&self) -> Option<usize>;

    /// How long a call of a function is likely to take, once that is known.
    fn estimate(&self) -> Option<Duration>;

    /// A function's bound inputs and shard sizes, if it has any.
    fn bindings(&self) -> Option<&Bindings>;
}

/// Settings for a function's inputs. Each list has one element for each input.
#[derive(Clone, Debug, Default)]
pub struct Bindings {
    /// The set that an input always has, whatever a caller passes (partial application).
    pub sets: Vec<Option<Set>>,
    /// The fewest bytes of an input that one call should get when a loop merges its iterations.
    pub min_bytes: Vec<Option<usize>>,
}

impl Kind {
    /// The word for this kind in error messages.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Function => "function",
            Self::Composition => "composition",
            Self::Io => "built-in function",
        }
    }
}

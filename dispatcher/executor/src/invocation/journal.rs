//! What the executor needs of a durable run's log. The `durable` crate implements these traits.

use std::collections::HashSet;
use std::time::Duration;

use dandelion_compute_drivers::Preset;
use dandelion_data::{Code, Error, Set};
use dandelion_io_functions::Committed;
use dandelion_registry::Entry;
use dandelion_run::Site;
use dandelion_store::state::{Effect, RunId};
use futures_util::future::BoxFuture;

use super::request::IoRequest;
use crate::peers::Reading;

/// How one wait of a function has ended.
#[derive(Clone)]
pub struct Delivery {
    /// When the function was resumed, in nanoseconds since 1970.
    pub time: u64,
    /// For how many nanoseconds it had waited in all by then.
    pub waited: u64,
    /// The numbers of the requests whose replies it was given.
    pub replies: Vec<usize>,
}

/// The error for a run that is made again and goes another way, as `how` says.
pub fn diverged(how: std::fmt::Arguments<'_>) -> Error {
    let detail = format!(
        "{how}, so the run does not repeat itself and cannot be resumed; take time and randomness from the system, and \
         not from the processor or from addresses"
    );
    Error::new(Code::Conflict, detail)
}

/// The log of one attempt at a durable run, or of a plain run that is recorded. A call is known by an `id` that is the same
/// in every attempt. The provided methods are those of a log that starts empty, and is never resumed.
pub trait Journal: Sync {
    /// The run's id, if it is durable.
    fn durable_run(&self) -> Option<&RunId>;

    /// Stores a plain run that has failed, and returns the id under which it can be replayed.
    fn keep_failure<'a>(&'a self, error: &'a Error) -> BoxFuture<'a, Option<RunId>>;

    /// The [`max_shards`](crate::Executor::max_shards) that the run began with.
    fn shards(&self) -> usize;

    /// The ids of the `or else`s that caught a failure in earlier attempts.
    fn caught(&self) -> HashSet<u128> {
        HashSet::new()
    }

    /// The result of an I/O call: the logged one, or else that of making `request`, once that is logged.
    /// `caller` is the composition whose `retries` apply.
    fn call<'a>(
        &'a self,
        id: u128,
        request: IoRequest<'a>,
        caller: Option<&'a Entry>,
    ) -> BoxFuture<'a, Result<Vec<Set>, Error>>;

    /// Logs that an `or else` has caught `error`.
    fn log_catch(&self, id: u128, error: Error) -> BoxFuture<'_, Result<(), Error>>;

    /// The failure that an earlier attempt has logged as caught under this `id`.
    fn caught_error(&self, _id: u128) -> Result<Option<Error>, Error> {
        Ok(None)
    }

    /// Whether the log has an I/O call with this `id` that this attempt has not made.
    fn has_step(&self, _id: u128) -> bool {
        false
    }

    /// Whether an earlier attempt is known to have started the I/O call with this `id`.
    fn has_started(&self, _id: u128) -> bool {
        false
    }

    /// Whether there is an I/O call that an earlier attempt has started, and this one has not.
    fn has_steps_ahead(&self) -> bool {
        false
    }

    /// How the wait with this `id` ended in an earlier attempt, if that is logged. Ask once for each wait.
    fn delivery(&self, _id: u128) -> Option<Delivery> {
        None
    }

    /// Notes how a wait has ended. That is logged before the next I/O call.
    fn note_delivery(&self, id: u128, delivery: &Delivery);

    /// Says that the run will never use the result of the I/O call `id`, so that a signal which it has taken is put
    /// back. Unless this `is_repeatable`, an earlier attempt may have used it, so a result from that stands.
    fn abandon(&self, _id: u128, _is_repeatable: bool) {}

    /// The implicit inputs of a call.
    fn preset(&self, id: u128) -> Preset;

    /// Notes that a call has read its implicit inputs. That is logged before the next I/O call.
    fn note_reading(&self, id: u128, reading: Reading);

    /// Logs those notes now, if so many are waiting that they fill a log record.
    fn flush_readings_if_full(&self) -> Option<BoxFuture<'_, Result<(), Error>>>;

    /// Says whether the run has only one step on its way to the log, which then need not wait for a group
    /// commit.
    fn set_has_one_step(&self, _has_one_step: bool) {}

    /// Whether a function's time-out should end the attempt, even under an `or else`.
    fn retries_timeouts(&self) -> bool {
        false
    }

    /// Says that the run waits for nothing but this many I/O `calls`. An error ends the attempt, which is
    /// then [suspended](Self::is_suspended).
    fn on_idle(&self, _calls: usize) -> Result<(), Error> {
        Ok(())
    }

    /// Whether the attempt has ended only because the run has nothing to do but sleep.
    fn is_suspended(&self) -> bool {
        false
    }

    /// Whether this is the replay of a recording, which is to be [shown](Self::show) every call.
    fn is_replay(&self) -> bool {
        false
    }

    /// Reports a call of a replay that has ended.
    fn show(
        &self,
        _site: &Site<'_, Entry>,
        _inputs: Vec<Set>,
        _result: Result<Vec<Set>, Error>,
        _printed: &str,
    ) {
    }
}

/// The log record of one I/O call, before it is written.
pub trait StepLog: Send + Sync {
    /// Text that is the same for every attempt at this call, and for no other call.
    fn idempotency_key(&self) -> String;

    /// Changes the state and writes the record, both or neither. The record holds `outputs`, or else the
    /// state's reply.
    fn commit<'a>(&'a self, effect: Effect, outputs: Option<&'a [Set]>)
    -> BoxFuture<'a, Committed>;

    /// Waits for a signal, and takes it and writes the record, both or neither. After `timeout`, counted
    /// from the first attempt at this call, it takes none.
    fn take_signal<'a>(&'a self, name: &'a str, timeout: Duration) -> BoxFuture<'a, Committed>;
}

//! What the functions for shared state need of the run that calls them. The executor implements it.

use std::time::Duration;

use dandelion_data::{Error, Set};
use dandelion_store::objects::Objects;
use dandelion_store::state::{Effect, Reply, State, StateError};
use futures_util::future::BoxFuture;

/// The state's answer to a change. The outer error means that the change was never submitted.
pub type Committed = Result<Result<Reply, StateError>, Error>;

/// One call's view of its run and its tenant.
pub trait RunHandle: Send + Sync {
    /// The tenant's shared state, for reading.
    fn state(&self) -> &State;

    /// The tenant's objects.
    fn objects(&self) -> &Objects;

    /// Whether the run is durable.
    fn is_durable(&self) -> bool;

    /// Changes the state. In a durable run, the call's log record is written in the same transaction, which
    /// makes the change happen exactly once. The record holds `outputs`, or else the state's reply.
    fn commit<'a>(&'a self, effect: Effect, outputs: Option<&'a [Set]>)
    -> BoxFuture<'a, Committed>;

    /// Waits for a signal, and takes it in the transaction that writes the call's log record. `None` unless
    /// the run is durable.
    fn take_signal<'a>(
        &'a self,
        name: &'a str,
        timeout: Duration,
    ) -> Option<BoxFuture<'a, Committed>>;

    /// Describes the function or composition `name`, as this run sees it.
    fn find(&self, name: &str) -> Option<Callee<'_>>;

    /// Calls the function or composition `name`, which must do no I/O. Inputs that it does not take are left out.
    fn call<'a>(
        &'a self,
        name: &'a str,
        inputs: Vec<Set>,
    ) -> BoxFuture<'a, Result<Vec<Set>, Error>>;
}

/// A function or composition that an I/O function might call.
pub struct Callee<'a> {
    /// How many inputs it has.
    pub inputs: usize,
    /// How many outputs it has.
    pub outputs: usize,
    /// Something with effects that it calls, directly or not.
    pub effect: Option<&'a str>,
}

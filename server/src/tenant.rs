//! Whom a server serves: each tenant's tokens, and what its requests share with no other's.

use std::num::NonZero;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use dandelion_data::{Budget, Reservation};
use dandelion_dispatcher::io::coding::Decoder;
use dandelion_dispatcher::{Code, Dispatcher, Error, Target};

use crate::Options;
use crate::lane::Lane;
use crate::share::Share;
use crate::wording::tamed;

/// How many of a tenant's registrations and removals may be under way or waiting.
const MAX_CHANGES: usize = 256;

/// How many of its large bodies and replies may be being parsed or encoded, or waiting for that.
const MAX_CODINGS: usize = 4096;

/// How many threads may read and write its objects, and how many pieces of them may wait for those.
const DISK_THREADS: usize = 16;
const MAX_PIECES: usize = 4096;

/// A tenant of a [`Server`](crate::Server), other than the default one.
// Not `Debug`, which would put the tokens in a log sooner or later.
#[derive(Clone)]
#[non_exhaustive]
pub struct Tenant {
    /// Its name.
    pub name: String,
    /// What its requests go to, from [`Dispatcher::tenant`].
    pub dispatcher: Dispatcher,
    /// The bearer tokens that stand for it. No two tokens of a server may be the same.
    pub tokens: Vec<(String, Role)>,
}

/// What a token may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// Invoke the functions and compositions that its tenant has registered, and use the objects
    /// and runs whose ids it knows.
    Invoke,
    /// All that its tenant can do.
    Deploy,
}

/// What one tenant's requests share.
pub(crate) struct Tenancy {
    /// `None` for the default tenant.
    pub name: Option<String>,
    pub dispatcher: Dispatcher,
    pub options: Options,
    /// One at a time, so that the reply to a change describes that change.
    pub changes: Lane,
    pub codings: Lane,
    /// For its compressed bodies.
    pub decoder: Decoder,
    pub disk: Arc<Lane>,
    /// For what may read all that it stores.
    pub upkeep: Arc<Lane>,
    /// Counts connections, not bytes.
    connections: Budget,
}

/// A connection's standing under `--max-connections`.
pub(crate) struct Seat {
    /// Whether it came when the server was full, and has not been let in since.
    is_surplus: AtomicBool,
    /// It counts for the first tenant that is served on it.
    place: OnceLock<Reservation>,
}

impl Tenant {
    /// One with no tokens yet.
    pub fn new(name: &str, dispatcher: Dispatcher) -> Self {
        Self { name: name.into(), dispatcher, tokens: Vec::new() }
    }
}

impl Role {
    /// Fails unless it may do more than invoke.
    pub(crate) fn check_deploy(self) -> Result<(), Error> {
        let detail = "this token may only invoke registered functions and compositions, and read \
                      objects and runs by their ids; use one with the role `deploy`";
        (self == Self::Deploy).then_some(()).ok_or_else(|| Error::new(Code::Unauthorized, detail))
    }

    /// What it is told of a failure. One that may not deploy learns of its own mistakes in full, but of
    /// a run's only the code: the rest can quote source, standard error, URLs and other callers' data.
    pub(crate) fn redact(self, error: Error) -> Error {
        let is_of_a_run =
            error.trace().is_some() || error.function().is_some() || error.line().is_some();
        if self == Self::Deploy || !is_of_a_run && error.code() != Code::Internal {
            return error;
        }
        let detail = match (error.code(), error.trace()) {
            (Code::Overloaded, _) => "there is no room for this just now; try again shortly".into(),
            (_, Some(id)) => format!("the run failed; a token with the role `deploy` finds the cause at /v1/traces/{id:016x}"),
            (_, None) => "this failed; the cause is shown only to those who run the worker or may deploy to it".into(),
        };
        Error::new(error.code(), detail).with_trace(error.trace())
    }

    /// What it gets of the look-up of `name`. One that may not list names is suggested none, and
    /// one that may not deploy cannot have requests of its own sent with the tenant's secrets.
    pub(crate) fn target(self, name: &str, found: Result<Target, Error>) -> Result<Target, Error> {
        match found {
            Ok(target) if target.is_built_in() => self.check_deploy().map(|()| target),
            Err(_) if self == Self::Invoke => {
                let detail =
                    format!("there is no function or composition called `{}`", tamed(name));
                Err(Error::new(Code::NotFound, detail))
            }
            found => found,
        }
    }
}

impl Tenancy {
    pub fn new(name: Option<String>, dispatcher: Dispatcher, mut options: Options) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        // The worker's own files are the operator's.
        options.local_path_root.take_if(|_| name.is_some());
        Self {
            changes: Lane::new("registrations", 1, MAX_CHANGES),
            codings: Lane::new("large bodies and replies", cores, MAX_CODINGS),
            decoder: Decoder::default(),
            disk: Lane::new("requests for objects", DISK_THREADS, MAX_PIECES).into(),
            upkeep: Lane::new("checks, collections and backups", 2, MAX_CHANGES).into(),
            connections: Budget::new(usize::MAX),
            name,
            dispatcher,
            options,
        }
    }

    pub fn share(&self) -> Share {
        Share::new(self.dispatcher.data_budget())
    }
}

impl Seat {
    pub fn new(is_surplus: bool) -> Self {
        Self { is_surplus: is_surplus.into(), place: OnceLock::new() }
    }

    pub fn is_surplus(&self) -> bool {
        self.is_surplus.load(Relaxed)
    }

    /// Whether `tenant` is served here. Even a full server lets each have `assured` connections, so
    /// that none can shut the others out by taking them all first.
    pub fn admits(&self, tenant: &Tenancy, assured: usize) -> bool {
        if self.place.get().is_none() {
            let mut place = tenant.connections.reservation();
            if place.grow(1).is_err() || (self.is_surplus() && tenant.connections.used() > assured)
            {
                return false;
            }
            self.place.get_or_init(|| place);
            self.is_surplus.store(false, Relaxed);
        }
        true
    }
}

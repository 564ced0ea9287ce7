//! How to reach a cluster, and how to behave in it.

use std::path::PathBuf;
use std::time::Duration;

/// See the flags of `dandelion serve`.
pub struct Options {
    /// Some of the NATS servers. A URL may have a user and a password, or a token.
    pub urls: Vec<String>,
    /// A `.creds` file, or one with the seed of an NKey.
    pub credentials: Option<PathBuf>,
    /// The issuers to trust, in place of the system's.
    pub ca_cert: Option<PathBuf>,
    /// This worker's certificate and key.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// How many copies a new stream has, if not 3 on a cluster of servers and 1 on a single one.
    pub replicas: Option<usize>,
    /// How long this worker may be silent before it loses its runs.
    pub lease: Duration,
    /// Whether the worker goes on serving from its local copy of the names and objects once its
    /// lease has lapsed.
    pub serves_stale: bool,
    /// The bytes of each tenant's objects that it keeps on its own disk.
    pub object_cache: u64,
    /// The bytes of cached results that NATS keeps, if this worker is the first.
    pub cache_budget: u64,
    /// The size at which a log is replaced by a snapshot.
    pub compact_at: u64,
    /// Whether calls are placed at random, as a baseline for benchmarks.
    pub places_at_random: bool,
}

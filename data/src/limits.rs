//! The fixed limits. Those that can be changed are settings of a dispatcher.

use std::time::Duration;

/// The most calls that one run may make, iterations of loops included.
pub const MAX_CALLS: usize = 10_000_000;

/// How deeply compositions may call compositions. Tail calls do not count.
pub const MAX_DEPTH: usize = 10_000;

/// The most I/O calls that one run has under way at once. Further ones wait.
pub const MAX_IO_CALLS: usize = 4096;

/// The most sleeps that one run has under way at once, beside its other I/O calls. Further ones wait.
pub const MAX_SLEEPS: usize = 100_000;

/// The longest `timeout` that a function may have.
pub const MAX_TIMEOUT: Duration = Duration::from_secs(60 * 60);

/// The most functions and compositions that may be registered.
pub const MAX_NAMES: usize = 100_000;

/// The most routes that a tenant's apps may have together.
pub const MAX_ROUTES: usize = 10_000;

/// The largest binary, and the largest layer of files, in bytes.
pub const MAX_BLOB: usize = 4 << 30;

/// The most engines.
pub const MAX_ENGINES: usize = 1024;

/// The longest that a durable run may sleep at once. For any other it is [`MAX_TIMEOUT`].
pub const MAX_SLEEP: Duration = Duration::from_secs(366 * 24 * 60 * 60);

/// The most compositions that may have a `schedule` or a `queue`.
pub const MAX_TRIGGERS: usize = 1000;

/// How many times in all the functions of one run may wait.
pub const MAX_WAITS: usize = 1_000_000;

/// The most versions of one app that are kept, the present one included.
pub const MAX_VERSIONS: usize = 20;

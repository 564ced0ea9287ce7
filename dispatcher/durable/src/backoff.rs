//! Exponential backoff, with jitter.

use std::time::Duration;

/// How long to wait after this many `failures` in a row.
pub(crate) fn backoff(first: Duration, failures: u32, most: Duration) -> Duration {
    let wait = first.saturating_mul(1 << failures.saturating_sub(1).min(24)).min(most);
    wait.mul_f64(0.75 + fastrand::f64() / 4.0)
}

/// The same, for a worker that is overloaded or whose disk fails.
pub(crate) fn overload_backoff(failures: u32) -> Duration {
    backoff(Duration::from_millis(50), failures, Duration::from_secs(5))
}

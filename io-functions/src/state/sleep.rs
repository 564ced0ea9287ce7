//! `system_Sleep`. Its call only works out when to wake. That is what a durable run logs, and the wait
//! comes afterwards.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use dandelion_data::limits::{MAX_SLEEP, MAX_TIMEOUT};
use dandelion_data::units::Span;
use dandelion_data::{Error, Item, Set};
use dandelion_store::state::now;

use super::Call;
use crate::function::{IoCall, IoError, IoFunction, IoFuture, Properties};

/// A long sleep reads the wall clock again after this many milliseconds, since Tokio's timers miss the time
/// that a machine was suspended, and changes to the clock.
const RECHECK: u64 = 10_000;

/// Its name.
pub const SLEEP: &str = "system_Sleep";

pub(super) struct Sleep;

impl IoFunction for Sleep {
    fn name(&self) -> &str {
        SLEEP
    }

    fn inputs(&self) -> &[&str] {
        &["duration"]
    }

    fn outputs(&self) -> &[&str] {
        &["time"]
    }

    fn properties(&self) -> Properties {
        Properties { is_timer: true, uses_state: true, ..Properties::default() }
    }

    fn call(&self, call: IoCall) -> IoFuture<'_> {
        Box::pin(async move { end_of_sleep(&Call::new(self, &call)?).map_err(IoError::Coded) })
    }

    fn wake_at(&self, outputs: &[Set]) -> Option<SystemTime> {
        humantime::parse_rfc3339(str::from_utf8(outputs.first()?.first()?.data()).ok()?).ok()
    }
}

fn end_of_sleep(call: &Call<'_>) -> Result<Vec<Set>, Error> {
    let now = SystemTime::now();
    let duration = call.duration(0, now)?;
    if duration > if call.run.is_durable() { MAX_SLEEP } else { MAX_TIMEOUT } {
        let (plain, durable) = (Span(MAX_TIMEOUT), Span(MAX_SLEEP));
        return Err(call.invalid(
            0,
            format!("can be {plain}, or {durable} in a run that is invoked with --async"),
        ));
    }
    // Rounded up. `humantime` panics before 1970.
    let time = now.max(UNIX_EPOCH) + duration + Duration::from_nanos(999_999);
    Ok(vec![Item::new(humantime::format_rfc3339_millis(time).to_string()).into()])
}

/// Waits until the wall clock shows `time`, in milliseconds since 1970.
pub async fn sleep_until(time: u64) {
    while let left @ 1.. = time.saturating_sub(now()) {
        tokio::time::sleep(Duration::from_millis(left.min(RECHECK))).await;
    }
}

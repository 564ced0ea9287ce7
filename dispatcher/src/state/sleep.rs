//! `system_Sleep`. Its call only works out when to wake. That is what a durable run logs, and the wait
//! comes afterwards.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use dandelion_data::units::Span;
use dandelion_data::{Item, Set};
use dandelion_store::state::{millis, now};

use super::{Call, Verb};
use crate::Error;
use crate::limits::{MAX_SLEEP, MAX_TIMEOUT};
use dandelion_data::wording::quoted;

/// A timer knows nothing of a machine that was suspended, or of a clock that was set.
const LOOK_AGAIN: u64 = 10_000;

pub(crate) static SLEEP: Verb = Verb {
    name: "system_Sleep",
    inputs: &["duration"],
    outputs: &["time"],
    call: |call| Box::pin(async move { plan(&call) }),
};

fn plan(call: &Call<'_>) -> Result<Vec<Set>, Error> {
    let (text, now) = (call.text(0)?, SystemTime::now());
    let until =
        || Some(humantime::parse_rfc3339(&text).ok()?.duration_since(now).unwrap_or_default());
    let duration =
        text.parse().ok().map(|Span(duration)| duration).or_else(until).ok_or_else(|| {
            call.invalid(
                0,
                format!(
                    "is {}; write one like `90s`, or a time like `2030-01-31T09:00:00Z`",
                    quoted(&text)
                ),
            )
        })?;
    if duration > if call.entry.is_some() { MAX_SLEEP } else { MAX_TIMEOUT } {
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

/// If these are the `outputs` of a sleep, the time at which it ends.
pub(crate) fn waking_time(function: &str, outputs: &[Set]) -> Option<u64> {
    let text = outputs.first().filter(|_| function == SLEEP.name)?.first()?.data();
    Some(millis(
        humantime::parse_rfc3339(str::from_utf8(text).ok()?)
            .ok()?
            .duration_since(UNIX_EPOCH)
            .ok()?,
    ))
}

pub(crate) async fn sleep_until(time: u64) {
    while let left @ 1.. = time.saturating_sub(now()) {
        tokio::time::sleep(Duration::from_millis(left.min(LOOK_AGAIN))).await;
    }
}

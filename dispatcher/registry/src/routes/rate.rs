//! Rate limits, by the generic cell rate algorithm: a token bucket whose state is one number.

use std::str::FromStr;
use std::time::Duration;

use dandelion_data::units::Span;
use dandelion_data::wording::quoted;

const MAX_COUNT: u64 = 1_000_000_000;
const MAX_PERIOD: Duration = Duration::from_secs(366 * 24 * 60 * 60);

/// So many requests in a period, all of which may come at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    count: u64,
    /// The nanoseconds in which one request is earned.
    interval: u64,
}

impl Rate {
    /// Takes one request at the time `now` from a bucket that is `full_at` some time, in nanoseconds.
    /// Returns when it is full after that, or else how long the request must wait.
    pub fn take(self, full_at: u64, now: u64) -> Result<u64, Duration> {
        let next = full_at.max(now) + self.interval;
        match (next - now).saturating_sub(self.count * self.interval) {
            0 => Ok(next),
            wait => Err(Duration::from_nanos(wait)),
        }
    }
}

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let read = || {
            let (count, period) = text.split_once('/')?;
            let count = count.trim().parse().ok().filter(|it| (1..=MAX_COUNT).contains(it))?;
            let period = match period.trim() {
                "s" | "sec" | "second" => "1s",
                "m" | "min" | "minute" => "60s",
                "h" | "hour" => "1h",
                "d" | "day" => "24h",
                period => period,
            };
            let Span(period) = period.parse().ok()?;
            let period = Some(period).filter(|it| !it.is_zero() && *it <= MAX_PERIOD)?;
            Some(Self { count, interval: (u64::try_from(period.as_nanos()).ok()? / count).max(1) })
        };
        read().ok_or_else(|| {
            format!("{} is not a rate; write one like `100/s`, `30/min` or `5/10s`", quoted(text))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_passes_and_then_one_request_for_each_interval() {
        const SECOND: u64 = 1_000_000_000;
        let rate: Rate = "3/min".parse().unwrap();
        let full_at = (0..3).fold(0, |full_at, _| rate.take(full_at, SECOND).unwrap());
        assert_eq!(rate.take(full_at, 6 * SECOND), Err(Duration::from_secs(15)));
        let full_at = rate.take(full_at, 21 * SECOND).unwrap();
        assert!(rate.take(full_at, 21 * SECOND).is_err());
        for text in ["", "10", "0/s", "-1/s", "1/0s", "1/fortnight", "1/1000d"] {
            assert!(text.parse::<Rate>().is_err(), "{text}");
        }
    }
}

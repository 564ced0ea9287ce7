//! Cron expressions. Times are in milliseconds since 1970, in UTC.

use std::str::FromStr;

use chrono::DateTime;
use croner::Cron;
use croner::parser::CronParser;
use dandelion_data::wording::quoted;
use dandelion_store::state::now;

/// A composition's `schedule`.
pub struct Schedule(Cron);

impl FromStr for Schedule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let advice =
            "write minute, hour, day, month and weekday, like `*/15 9-17 * * MON-FRI`, or `@daily`";
        let refuse =
            |cause: String| format!("{} is not a schedule ({cause}); {advice}", quoted(text));
        if text.len() > 256 || !text.is_ascii() {
            return Err(refuse("it must be ASCII, and at most 256 characters".into()));
        }
        // Quartz, AWS and Kubernetes all read `0/15` as `0-59/15`.
        let cron = CronParser::builder().sloppy_ranges(true).build().parse(text.trim());
        let schedule = Self(cron.map_err(|error| refuse(format!("{error}")))?);
        schedule.after(0).map(|_| schedule).ok_or_else(|| refuse("its time never comes".into()))
    }
}

impl Schedule {
    /// Fails if the last time of a schedule has passed.
    pub(crate) fn check_not_over(text: &str) -> Result<(), String> {
        text.parse::<Self>()?.after(now()).map(drop).ok_or_else(|| {
            format!(
                "the schedule {} has no time left; give a later year, or remove it",
                quoted(text)
            )
        })
    }

    /// Its first time after `time`.
    pub fn after(&self, time: u64) -> Option<u64> {
        let time = DateTime::from_timestamp((time / 1000).try_into().ok()?, 0)?;
        self.0.find_next_occurrence(&time, false).ok()?.timestamp_millis().try_into().ok()
    }

    /// Its last time at or before `time`.
    pub fn latest(&self, time: u64) -> Option<u64> {
        let time = DateTime::from_timestamp((time / 1000).try_into().ok()?, 0)?;
        self.0.find_previous_occurrence(&time, true).ok()?.timestamp_millis().try_into().ok()
    }
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use super::*;

    #[test]
    fn schedules_are_read_as_cron_does() {
        let time = |text| {
            dandelion_store::state::millis(
                humantime::parse_rfc3339(text).unwrap().duration_since(UNIX_EPOCH).unwrap(),
            )
        };
        let friday = time("2026-12-25T17:50:00.500Z");
        for (text, latest, next) in [
            ("*/15 9-17 * * MON-FRI", "2026-12-25T17:45:00Z", "2026-12-28T09:00:00Z"),
            ("0/15 * * * *", "2026-12-25T17:45:00Z", "2026-12-25T18:00:00Z"),
            ("5/20 3/7 * * *", "2026-12-25T17:45:00Z", "2026-12-26T03:05:00Z"),
            (" @daily\n", "2026-12-25T00:00:00Z", "2026-12-26T00:00:00Z"),
            ("0 0 29 2 *", "2024-02-29T00:00:00Z", "2028-02-29T00:00:00Z"),
            ("* * * * * *", "2026-12-25T17:50:00Z", "2026-12-25T17:50:01Z"),
        ] {
            let schedule: Schedule = text.parse().unwrap();
            assert_eq!(
                (schedule.latest(friday), schedule.after(friday)),
                (Some(time(latest)), Some(time(next)))
            );
        }
        for text in ["", "daily", "60 * * * *", "0 0 30 2 *", "*/0 * * * *", "é * * * *"] {
            assert!(text.parse::<Schedule>().is_err(), "{text}");
        }
    }
}

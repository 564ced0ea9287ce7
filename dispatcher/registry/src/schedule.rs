//! Cron expressions in a time zone. Times are in milliseconds since 1970.

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule};
use dandelion_data::wording::{quoted, suggestion};
use dandelion_store::state::now;
use jiff::tz::{self, TimeZone};
use jiff::{Timestamp, ZonedDateTime};

/// A composition's `schedule`, in its `timezone`.
pub struct Schedule {
    cron: Cron,
    zone: Option<TimeZone>,
}

impl Schedule {
    /// Without a `zone`, it is in UTC.
    pub fn new(text: &str, zone: Option<&str>) -> Result<Self, String> {
        let advice =
            "write minute, hour, day, month and weekday, like `*/15 9-17 * * MON-FRI`, or `@daily`";
        let refuse =
            |cause: String| format!("{} is not a schedule ({cause}); {advice}", quoted(text));
        if text.len() > 256 || !text.is_ascii() {
            return Err(refuse("it must be ASCII, and at most 256 characters".into()));
        }
        // Quartz, AWS and Kubernetes all read `0/15` as `0-59/15`. Daylight saving is treated as Vixie cron does.
        let parser =
            CronParser::builder().sloppy_ranges(true).fixed_time_rule(FixedTimeRule::NoWildcard);
        let cron = parser.build().parse(text.trim()).map_err(|error| refuse(format!("{error}")))?;
        let schedule = Self { cron, zone: zone.map(time_zone).transpose()? };
        schedule.after(0).map(|_| schedule).ok_or_else(|| refuse("its time never comes".into()))
    }

    /// Fails if the last time of a schedule has passed.
    pub(crate) fn check_not_over(text: &str, zone: Option<&str>) -> Result<(), String> {
        Self::new(text, zone)?.after(now()).map(drop).ok_or_else(|| {
            format!(
                "the schedule {} has no time left; give a later year, or remove it",
                quoted(text)
            )
        })
    }

    /// Its first time after `time`.
    pub fn after(&self, time: u64) -> Option<u64> {
        millis(&self.cron.find_next_occurrence(&self.zoned(time)?, false).ok()?)
    }

    /// Its last time at or before `time`.
    pub fn latest(&self, time: u64) -> Option<u64> {
        millis(&self.cron.find_previous_occurrence(&self.zoned(time)?, true).ok()?)
    }

    /// `time` as in RFC 3339, with the offset that its zone has then.
    pub fn spell(&self, time: u64) -> Option<String> {
        let time = self.zoned(time)?;
        let with_offset = |_| time.timestamp().display_with_offset(time.offset()).to_string();
        Some(self.zone.as_ref().map_or_else(|| time.timestamp().to_string(), with_offset))
    }

    fn zoned(&self, time: u64) -> Option<ZonedDateTime> {
        let time = Timestamp::from_second((time / 1000).try_into().ok()?).ok()?;
        Some(time.to_zoned_datetime(self.zone.clone().unwrap_or(TimeZone::UTC)))
    }
}

/// The zone with this name in the IANA's database.
pub(crate) fn time_zone(name: &str) -> Result<TimeZone, String> {
    let found = tz::db().get(name).or_else(|_| tz::TimeZoneDatabase::bundled().get(name));
    found.ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| {
        let all =
            Vec::from_iter(tz::TimeZoneDatabase::bundled().available().map(|it| it.to_string()));
        let hint = suggestion(name, all.iter().map(String::as_str));
        format!("{} is not a time zone; write one like `Europe/Lisbon`{hint}", quoted(name))
    })
}

fn millis(time: &ZonedDateTime) -> Option<u64> {
    time.timestamp().as_millisecond().try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn time(text: &str) -> u64 {
        text.parse::<Timestamp>().unwrap().as_millisecond().try_into().unwrap()
    }

    #[test]
    fn schedules_are_read_as_cron_does() {
        let friday = time("2026-12-25T17:50:00.500Z");
        for (text, latest, next) in [
            ("*/15 9-17 * * MON-FRI", "2026-12-25T17:45:00Z", "2026-12-28T09:00:00Z"),
            ("0/15 * * * *", "2026-12-25T17:45:00Z", "2026-12-25T18:00:00Z"),
            ("5/20 3/7 * * *", "2026-12-25T17:45:00Z", "2026-12-26T03:05:00Z"),
            (" @daily\n", "2026-12-25T00:00:00Z", "2026-12-26T00:00:00Z"),
            ("0 0 29 2 *", "2024-02-29T00:00:00Z", "2028-02-29T00:00:00Z"),
            ("* * * * * *", "2026-12-25T17:50:00Z", "2026-12-25T17:50:01Z"),
        ] {
            let schedule = Schedule::new(text, None).unwrap();
            let times = [schedule.latest(friday), schedule.after(friday)];
            assert_eq!(times.map(|it| schedule.spell(it.unwrap()).unwrap()), [latest, next]);
        }
        for text in ["", "daily", "60 * * * *", "0 0 30 2 *", "*/0 * * * *", "é * * * *"] {
            assert!(Schedule::new(text, None).is_err(), "{text}");
        }
    }

    /// In 2027, Lisbon goes from 01:00 to 02:00 on 28 March, and from 02:00 to 01:00 on 31 October.
    #[test]
    fn a_fixed_time_comes_once_a_day_and_an_interval_keeps_its_pace() {
        for (text, times) in [
            ("30 1 * * *", ["03-27T01:30:00+00", "03-28T02:00:00+01", "03-29T01:30:00+01"]),
            ("30 1 * * *", ["10-30T01:30:00+01", "10-31T01:30:00+01", "11-01T01:30:00+00"]),
            ("30 1,13 * * *", ["10-30T13:30:00+01", "10-31T01:30:00+01", "10-31T13:30:00+00"]),
            ("0 6 * * *", ["03-27T06:00:00+00", "03-28T06:00:00+01", "03-29T06:00:00+01"]),
            ("30 * * * *", ["03-27T23:30:00+00", "03-28T00:30:00+00", "03-28T02:30:00+01"]),
            ("30 * * * *", ["10-31T01:30:00+01", "10-31T01:30:00+00", "10-31T02:30:00+00"]),
        ] {
            let schedule = Schedule::new(text, Some("Europe/Lisbon")).unwrap();
            for [one, next] in times.map(|it| format!("2027-{it}:00")).array_windows() {
                assert_eq!(schedule.spell(schedule.after(time(one)).unwrap()).as_ref(), Some(next));
                // A worker that is late, by however much, starts the run of the same time.
                for late in (time(one)..time(next)).step_by(599_000) {
                    assert_eq!(
                        (schedule.latest(late), schedule.after(late)),
                        (Some(time(one)), Some(time(next))),
                        "{one} {late}"
                    );
                }
            }
        }
        assert!(time_zone("Europe/Lisboa").unwrap_err().contains("did you mean `Europe/Lisbon`"));
        assert!(["", "../etc/passwd", "Etc/Unknown"].iter().all(|name| time_zone(name).is_err()));
    }
}

//! Starts the runs of compositions that have a `schedule` or a `queue`.

use std::collections::HashMap;
use std::convert::Infallible;
use std::str::FromStr;
use std::time::{Duration, UNIX_EPOCH};

use chrono::DateTime;
use croner::Cron;
use croner::parser::CronParser;
use dandelion_compute_drivers::Outputs;
use dandelion_data::Item;
use dandelion_store::state::{Origin, now};
use futures_util::future::try_join_all;

use crate::state::sleep_until;
use crate::{CompositionConfig, Dispatcher, Error, Target};
use dandelion_data::wording::quoted;

/// The most runs that one trigger starts before the others have their turn.
const BURST: usize = 256;

/// The milliseconds after which a trigger that failed is tried again.
const AFTER_FAILURE: u64 = 5000;

pub(crate) struct Schedule(Cron);

/// The next time of each schedule, by its name and when it was registered.
type Timetable = HashMap<(String, Option<u64>), u64>;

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
    pub fn check_not_over(text: &str) -> Result<(), String> {
        text.parse::<Self>()?.after(now()).map(drop).ok_or_else(|| {
            format!(
                "the schedule {} has no time left; give a later year, or remove it",
                quoted(text)
            )
        })
    }

    fn after(&self, time: u64) -> Option<u64> {
        let time = DateTime::from_timestamp((time / 1000).try_into().ok()?, 0)?;
        self.0.find_next_occurrence(&time, false).ok()?.timestamp_millis().try_into().ok()
    }

    fn latest(&self, time: u64) -> Option<u64> {
        let time = DateTime::from_timestamp((time / 1000).try_into().ok()?, 0)?;
        self.0.find_previous_occurrence(&time, true).ok()?.timestamp_millis().try_into().ok()
    }
}

pub(super) async fn watch(dispatcher: &Dispatcher) -> Infallible {
    let (shared, mut timetable) = (&*dispatcher.0, Timetable::new());
    loop {
        let (catalog, mut wake) = (shared.registry.catalog(), u64::MAX);
        let mut earlier = std::mem::take(&mut timetable);
        for entry in catalog.triggered() {
            let Some(config) = entry.composition().map(|it| &it.config) else { continue };
            let target = Target::of(dispatcher.clone(), catalog.clone(), entry.clone());
            let times = [
                follow_schedule(&target, config, &mut earlier, &mut timetable).await,
                follow_queue(&target, config).await,
            ];
            for time in times {
                wake = wake.min(time.unwrap_or_else(|error| {
                    tracing::warn!("cannot start a run of `{}`: {error}", entry.name);
                    now() + AFTER_FAILURE
                }));
            }
        }
        drop(catalog);
        tokio::select! {
            () = shared.registry.changed.notified() => {}
            () = shared.durable.board.queues_changed.notified() => {}
            () = sleep_until(wake), if wake < u64::MAX => {}
        }
    }
}

/// Starts a run if one is due, and gives the next time. Of the times that have been missed, only the
/// last is made up for, and none from before the schedule was registered.
async fn follow_schedule(
    target: &Target,
    config: &CompositionConfig,
    earlier: &mut Timetable,
    timetable: &mut Timetable,
) -> Result<u64, Error> {
    let Some(text) = &config.schedule else { return Ok(u64::MAX) };
    let (name, schedule) = (format!("{} {text}", target.name()), || text.parse::<Schedule>().ok());
    let after = |time| schedule().and_then(|it| it.after(time)).unwrap_or(u64::MAX);
    let key = (name.clone(), config.since);
    let due = match earlier.remove(&key) {
        Some(due) => due,
        None => {
            let fired = target.dispatcher.0.state.read_now(|view| view.last_fired(&name))?;
            after(fired.max(config.since).unwrap_or_else(now))
        }
    };
    let (next, now) = (timetable.entry(key).or_insert(due), now());
    if due <= now {
        let time = schedule().and_then(|it| it.latest(now)).unwrap_or(due);
        let text = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(time));
        let inputs = target.inputs().iter().map(|_| Item::new(text.to_string()).into()).collect();
        target.start_for(Origin::Schedule(name, time), inputs).await?;
        *next = after(now);
    }
    Ok(*next)
}

/// Starts runs for the messages that are due, and gives the time of the next. The end of a run is news too.
async fn follow_queue(target: &Target, config: &CompositionConfig) -> Result<u64, Error> {
    let Some(queue) = &config.queue else { return Ok(u64::MAX) };
    let (deliveries, most) = (config.deliveries, u64::from(config.concurrency));
    let times = target.dispatcher.0.state.read_now(|view| {
        let room = usize::try_from(most.saturating_sub(view.queue_runs(queue)?)).unwrap_or(BURST);
        view.due_times(queue, room.min(BURST))
    })?;
    let (due, later) = times.split_at(times.partition_point(|&time| time <= now()));
    let origin = || Origin::queue(queue, deliveries, most);
    try_join_all(due.iter().map(|_| target.start_for(origin(), Outputs::new()))).await?;
    Ok(later.first().copied().unwrap_or(u64::MAX))
}

#[cfg(test)]
mod tests {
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

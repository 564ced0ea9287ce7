//! Starts the runs of compositions that have a `schedule` or a `queue`.

use std::collections::HashMap;
use std::convert::Infallible;

use dandelion_data::{Error, Item, Outputs};
use dandelion_executor::RunSpec;
use dandelion_io_functions::state::sleep_until;
use dandelion_registry::{CompositionConfig, Schedule};
use dandelion_store::state::{Origin, now};
use futures_util::future::try_join_all;

use crate::durable::Durable;

/// The most runs that one trigger starts before the others are looked at.
const BURST: usize = 256;

/// The milliseconds after which a trigger that failed is tried again.
const AFTER_FAILURE: u64 = 5000;

/// The next time of each schedule, by its name and when it was registered.
type Timetable = HashMap<(String, Option<u64>), u64>;

pub(crate) async fn watch(durable: &Durable) -> Infallible {
    let (executor, mut timetable) = (&*durable.executor, Timetable::new());
    loop {
        let (catalog, mut wake) = (executor.registry.catalog(), u64::MAX);
        let mut earlier = std::mem::take(&mut timetable);
        for entry in catalog.triggered() {
            let Some(config) = entry.composition().map(|it| &it.config) else { continue };
            let spec = RunSpec::new(catalog.clone(), entry.clone());
            let times = [
                follow_schedule(durable, &spec, config, &mut earlier, &mut timetable).await,
                follow_queue(durable, &spec, config).await,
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
            () = executor.registry.changed.notified() => {}
            () = durable.table.queues_changed.notified() => {}
            () = sleep_until(wake), if wake < u64::MAX => {}
        }
    }
}

/// Starts a run if one is due, and gives the next time. Of the times that have been missed, only the
/// last is made up for, and none from before the schedule was registered.
async fn follow_schedule(
    durable: &Durable,
    spec: &RunSpec,
    config: &CompositionConfig,
    earlier: &mut Timetable,
    timetable: &mut Timetable,
) -> Result<u64, Error> {
    let Some(text) = &config.schedule else { return Ok(u64::MAX) };
    let (name, schedule) = (format!("{} {text}", spec.entry.name), || {
        Schedule::new(text, config.timezone.as_deref()).ok()
    });
    let after = |time| schedule().and_then(|it| it.after(time)).unwrap_or(u64::MAX);
    let key = (name.clone(), spec.entry.scheduled_since());
    let due = match earlier.remove(&key) {
        Some(due) => due,
        None => {
            let fired = durable.executor.state.read_local(|view| view.last_fired(&name))?;
            after(fired.max(spec.entry.scheduled_since()).unwrap_or_else(now))
        }
    };
    let (next, now) = (timetable.entry(key).or_insert(due), now());
    if due <= now {
        let time = schedule().and_then(|it| it.latest(now)).unwrap_or(due);
        let text = schedule().and_then(|it| it.spell(time)).unwrap_or_default();
        let inputs = spec.entry.inputs.iter().map(|_| Item::new(text.clone()).into()).collect();
        durable.start_for(spec, Origin::Schedule(name, time), inputs).await?;
        *next = after(now);
    }
    Ok(*next)
}

/// Starts runs for the messages that are due, and returns the time of the next. The end of a run
/// also wakes the triggers.
async fn follow_queue(
    durable: &Durable,
    spec: &RunSpec,
    config: &CompositionConfig,
) -> Result<u64, Error> {
    let Some(queue) = &config.queue else { return Ok(u64::MAX) };
    let (deliveries, most) = (config.deliveries, u64::from(config.concurrency));
    let times = durable.executor.state.read_local(|view| {
        let room = usize::try_from(most.saturating_sub(view.queue_runs(queue)?)).unwrap_or(BURST);
        view.due_times(queue, room.min(BURST))
    })?;
    let (due, later) = times.split_at(times.partition_point(|&time| time <= now()));
    let origin = || Origin::queue(queue, deliveries, most);
    try_join_all(due.iter().map(|_| durable.start_for(spec, origin(), Outputs::new()))).await?;
    Ok(later.first().copied().unwrap_or(u64::MAX))
}

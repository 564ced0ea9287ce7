//! The `cheri` backend, on a board or under the emulator.

use anyhow::{Context, Result, anyhow};
use dandelion_bench::{Programs, count_up};
use dandelion_dispatcher::{Dispatcher, FunctionConfig, backends};
use dandelion_libc::Target;

use super::{Bench, http, product};
use crate::measure::{ROUND, medians, seconds_each};
use crate::report::Goal;
use crate::unit::Unit;

pub fn all(bench: &mut Bench) -> Result<()> {
    let status =
        backends().into_iter().find(|backend| backend.name == "cheri").context("no `cheri`")?;
    let programs = status
        .problem
        .map_or_else(|| Programs::build_for(Target::Morello), |problem| Err(anyhow!(problem)));
    let Some(programs) = bench.report.unless_missing("`cheri`", programs) else { return Ok(()) };
    let label = if status.is_emulated { "`cheri` (emulated)" } else { "`cheri`" };

    let dispatcher = Dispatcher::builder().backend("cheri").build()?;
    for (name, memory) in [("small", 1 << 20), ("large", 128 << 20)] {
        let mut config = FunctionConfig::default();
        config.memory = memory;
        dispatcher.put_function(name, programs.increment(0), config)?;
    }
    let (small, large) = (dispatcher.target("small")?, dispatcher.target("large")?);
    let chain = programs.chain(&dispatcher, 500, 1)?;
    let time =
        |target, steps| seconds_each(ROUND, || bench.runtime.block_on(count_up(target, 1, steps)));
    let [small, large, step] =
        medians(11, || Ok([time(&small, 1)?, time(&large, 1)?, time(&chain, 500)? / 500.0]))?;
    let work = format!("Hot trivial call with 128 MiB of `memory`, {label}");
    bench.report.compare(
        &work,
        Unit::Seconds,
        large,
        (small, "with 1 MiB"),
        Goal::Times(Some(2.0)),
    );
    let work = format!("Chain of 500 increments, {label}, per step");
    bench.report.compare(
        &work,
        Unit::Seconds,
        step,
        (small, "a call of its own"),
        Goal::Times(None),
    );
    drop(dispatcher);

    // On Morello hardware, the suites `cold` and `idle` already measure these.
    if status.is_emulated {
        let worker = bench.worker_with(&programs, &["--backend", "cheri"])?;
        product::hot_and_cold_on(bench, &worker, "cheri", true)?;
        http::watch_idle(bench, &worker, "Idle worker and emulators")?;
    }
    Ok(())
}

//! What a call costs inside the worker, compared with starting a process.

use std::time::Instant;

use anyhow::{Result, anyhow};
use dandelion_bench::count_up;
use dandelion_dispatcher::{App, Dispatcher, FunctionConfig, Target};

use super::{Bench, SPAWN, cores};
use crate::measure::{ROUND, median, medians, seconds, seconds_each};
use crate::report::Goal;
use crate::unit::Unit;

pub fn chain(bench: &mut Bench) -> Result<()> {
    const STEPS: usize = 500;
    for backend in bench.backends() {
        for distinct in [1, 8, 32] {
            let dispatcher = Dispatcher::builder().backend(backend).build()?;
            let chain = bench.programs.chain(&dispatcher, STEPS, distinct)?;
            let [step, spawn] = medians(7, || {
                let run =
                    seconds_each(ROUND, || bench.runtime.block_on(count_up(&chain, 1, STEPS)))?;
                Ok([run / STEPS as f64, bench.programs.spawn_time(ROUND)?])
            })?;
            let (what, limit) = match (distinct, backend) {
                (1, "mpk") => ("one function".into(), Some(800.0)),
                (32, "mpk") => ("32 functions".into(), Some(150.0)),
                (1, _) => ("one function".into(), Some(25.0)),
                _ => (format!("{distinct} functions"), None),
            };
            let work = format!("Chain of {STEPS} increments, {what}, `{backend}`, per step");
            bench.report.compare(&work, Unit::Seconds, step, (spawn, SPAWN), Goal::OneIn(limit));
        }
    }
    if bench.backends() != ["mpk", "mmu"] {
        return Ok(());
    }
    let mut random = fastrand::Rng::with_seed(6);
    let order = [(); STEPS].map(|()| random.usize(..32));
    let [mpk, mmu] = ["mpk", "mmu"].map(|backend| {
        bench.programs.chain_of(&Dispatcher::builder().backend(backend).build()?, &order)
    });
    let time = |chain: &Target| {
        let run = seconds_each(ROUND, || bench.runtime.block_on(count_up(chain, 1, STEPS)));
        run.map(|it| it / STEPS as f64)
    };
    let (mpk, mmu) = (mpk?, mmu?);
    let [mpk, mmu] = medians(7, || Ok([time(&mpk)?, time(&mmu)?]))?;
    let work =
        format!("Chain of {STEPS} increments, 32 functions in random order, `mpk`, per step");
    bench.report.compare(&work, Unit::Seconds, mpk, (mmu, "on `mmu`"), Goal::Times(Some(1.0)));
    Ok(())
}

pub fn for_each(bench: &mut Bench) -> Result<()> {
    for (rank, backend) in bench.backends().into_iter().enumerate() {
        let dispatcher = Dispatcher::builder().backend(backend).build()?;
        let each = bench.programs.for_each(&dispatcher)?;
        let time = |items| {
            seconds(|| bench.runtime.block_on(count_up(&each, items, 1)))
                .map(|it| it / items as f64)
        };
        time(1000)?;
        let [call, among_more, spawn] = medians(3, || {
            Ok([time(100_000)?, time(1_000_000)?, bench.programs.spawn_time(ROUND)?])
        })?;
        let (report, goal) = (&mut bench.report, Goal::OneIn((rank == 0).then_some(300.0)));
        let work = format!("A `for each` over 100,000 tiny items, `{backend}`, per call");
        report.compare(&work, Unit::Seconds, call, (spawn, SPAWN), goal);
        let (work, goal) = ("The same over 1,000,000", Goal::Times(Some(1.2)));
        report.compare(work, Unit::Seconds, among_more, (call, "over 100,000"), goal);
    }
    Ok(())
}

/// Single calls from as many threads as there are engines, for one, two, four and so on, up to all cores.
pub fn by_cores(bench: &mut Bench) -> Result<()> {
    let doublings = std::iter::successors(Some(2), |it| Some(2 * it));
    let rate = |threads: usize| {
        let dispatcher = Dispatcher::builder().engines(threads).build()?;
        let target = bench.programs.chain(&dispatcher, 1, 1)?;
        let caller = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let call = || runtime.block_on(count_up(&target, 1, 1));
            seconds_each(ROUND, call).and_then(|_| Ok(1.0 / seconds_each(2 * ROUND, call)?))
        };
        std::thread::scope(|scope| {
            let callers = Vec::from_iter((0..threads).map(|_| scope.spawn(caller)));
            let rates = callers
                .into_iter()
                .map(|it| it.join().map_err(|_| anyhow!("a caller has panicked"))?);
            rates.sum::<Result<f64>>()
        })
    };
    for threads in doublings.take_while(|&it| it < cores()).chain([cores()]) {
        let [all, one] = medians(5, || Ok([rate(threads)?, rate(1)?]))?;
        let work = format!("Single calls of the increment on {threads} cores");
        bench.report.compare(&work, Unit::PerSecond, all, (one, "on one"), Goal::Times(None));
    }
    Ok(())
}

/// Each function is a different file, which the dispatcher has never read.
pub fn first_call(bench: &mut Bench) -> Result<()> {
    const ROUNDS: usize = 7;
    const CALLS: usize = 30;
    let (folder, mut app) = (tempfile::tempdir()?, App::default());
    for variant in 0..=ROUNDS * CALLS {
        app.add_function(
            &format!("f{variant}"),
            bench.programs.increment(variant),
            FunctionConfig::default(),
        );
    }
    Dispatcher::builder().data_dir(folder.path()).build()?.put_app("many", app)?;

    for backend in bench.backends() {
        let dispatcher = Dispatcher::builder().backend(backend).data_dir(folder.path()).build()?;
        let mut variants = 0..;
        let mut call = || {
            let started = Instant::now();
            let target = dispatcher.target(&format!("f{}", variants.next().unwrap_or_default()))?;
            bench.runtime.block_on(count_up(&target, 1, 1))?;
            Ok(started.elapsed().as_secs_f64())
        };
        // The first call starts the engine, and is not measured.
        call()?;
        let [first, spawn] = medians(ROUNDS, || {
            let times = (0..CALLS).map(|_| call()).collect::<Result<Vec<_>>>()?;
            Ok([median(&times), bench.programs.spawn_time(ROUND)?])
        })?;
        let work = format!("First call of a function that is on disk only, `{backend}`");
        bench.report.compare(
            &work,
            Unit::Seconds,
            first,
            (spawn, SPAWN),
            Goal::Times((backend == "mpk").then_some(0.15)),
        );
    }
    Ok(())
}

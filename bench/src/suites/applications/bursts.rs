//! 100 Python functions that are called in bursts or rarely, against a warm process for each.
//!
//! The shares are those of Azure's public trace (Shahrad et al., ATC 2020): 19% of the apps get 99.6% of the calls.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::load::{Arrivals, Exchange};
use crate::measure::quantile;
use crate::report::Goal;
use crate::servers::Server;
use crate::suites::{Bench, builds, folder_on_disk, peers};
use crate::unit::Unit;
use crate::usage::proportional_bytes;

const FUNCTIONS: usize = 100;
const BUSY: usize = 19;
const SECONDS: f64 = 40.0;

/// The time and the function of each call. A busy function has a burst of 2 s in each 10, with 50 calls a second.
fn schedule() -> Vec<(f64, usize)> {
    let (mut random, mut calls) = (fastrand::Rng::with_seed(11), Vec::new());
    for (function, start) in (0..BUSY).flat_map(|it| [0.0, 10.0, 20.0, 30.0].map(|at| (it, at))) {
        let start = start + 8.0 * random.f64();
        calls.extend((0..100).map(|_| (start + 2.0 * random.f64(), function)));
    }
    let rare = calls.len() * 4 / 1000;
    calls.extend((0..rare).map(|_| (SECONDS * random.f64(), random.usize(BUSY..FUNCTIONS))));
    calls.sort_by(|a, b| a.0.total_cmp(&b.0));
    calls
}

pub fn all(bench: &mut Bench) -> Result<()> {
    let work = "100 Python functions, called in bursts or rarely: mean memory";
    let Some(mut uvicorn) = bench.report.unless_missing(work, peers::uvicorn()) else {
        return Ok(());
    };
    let data = folder_on_disk()?;
    let worker = Server::worker_in(bench.binary()?, data.path(), &["--code-budget", "16MiB"])?;
    let (script, mut calls) = (fs::read_to_string(builds::source("increment.py"))?, Vec::new());
    for number in 0..FUNCTIONS {
        let script = format!("{script}# {number}\n");
        worker.put(&format!("/v1/functions/f{number}?runtime=python"), script.as_bytes())?;
        calls.push(Exchange::post(&format!("/v1/invoke/f{number}"), b"41", b"42"));
        worker.ask(&calls[number])?;
    }
    if bench.report.unless_missing(work, proportional_bytes(worker.id())).is_none() {
        return Ok(());
    }
    let processes =
        (0..FUNCTIONS).map(|_| Server::on_port(&mut uvicorn)).collect::<Result<Vec<_>>>()?;
    processes.iter().try_for_each(|process| process.ask(&calls[0]).map(drop))?;
    let mut clients = processes.iter().map(|it| it.client(1)).collect::<Result<Vec<_>>>()?;

    let (mut client, started) = (worker.client(1)?, Instant::now());
    let (mut latencies, mut memory) = ([Vec::new(), Vec::new()], Vec::new());
    for (number, (time, function)) in schedule().into_iter().enumerate() {
        std::thread::sleep(Duration::from_secs_f64(time).saturating_sub(started.elapsed()));
        // The side that goes first finds the machine asleep.
        for side in [number % 2, 1 - number % 2] {
            let client = if side == 0 { &mut client } else { &mut clients[function] };
            latencies[side].extend(client.run(Arrivals::Burst, |_| &calls[function])?.latencies);
        }
        if time > memory.len() as f64 {
            memory.push(proportional_bytes(worker.id())?);
        }
    }
    let theirs = processes.iter().map(|it| proportional_bytes(it.id())).sum::<Result<f64>>()?;
    let (ours, of) = (memory.iter().sum::<f64>() / memory.len() as f64, "a warm process for each");
    bench.report.compare(work, Unit::Bytes, ours, (theirs, of), Goal::OneIn(Some(25.0)));
    for (work, share, limit) in [("The same, p50", 0.5, None), ("The same, p99", 0.99, Some(1.0))] {
        let [ours, theirs] = latencies.each_ref().map(|it| quantile(it, share));
        bench.report.compare(work, Unit::Seconds, ours, (theirs, of), Goal::Times(limit));
    }
    Ok(())
}

//! What stored snapshots save: a first call after a restart or an eviction, and many Python functions at once.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};

use super::programs::{REQUEST, file_with, process};
use super::software::PACKAGES;
use super::stage::{Baseline, Stage, install, output_of};
use super::{Bench, SPAWN, builds, folder_on_disk};
use crate::cgroup::Cgroup;
use crate::load::{Arrivals, Exchange};
use crate::measure::{ROUND, median, medians, seconds, seconds_each};
use crate::report::Goal;
use crate::servers::Server;
use crate::unit::Unit;

/// Registers `handler.py` with `number` in its reply, and gives a request for it.
fn register(worker: &Server, number: usize) -> Result<Exchange> {
    let script = fs::read_to_string(builds::source("handler.py"))?;
    let script = script.replace("len(words), ", &format!("len(words) + {number}, "));
    worker.put(&format!("/v1/functions/f{number}?runtime=python"), script.as_bytes())?;
    let reply = format!(r#"{{"user": "ada", "words": {}, "longest": "algebraic"}}"#, 10 + number);
    Ok(Exchange::post(&format!("/v1/invoke/f{number}"), REQUEST.as_bytes(), reply.as_bytes()))
}

fn python(bench: &mut Bench, work: &str) -> Option<std::path::PathBuf> {
    let found = dandelion_libc::python::executable().context("there is no Python");
    bench.report.unless_missing(work, found)
}

/// The first of `calls` on a worker that has just started, and the median of calls that each evict another function.
fn restored(bench: &Bench, data: &Path, calls: &[Exchange; 3]) -> Result<[f64; 2]> {
    let worker = Server::worker_in(bench.binary()?, data, &["--code-budget", "1KiB"])?;
    let times = calls.iter().cycle().take(9).map(|call| worker.ask(call));
    let times = times.collect::<Result<Vec<_>>>()?;
    Ok([times[0], median(&times[3..])])
}

pub fn first_calls(bench: &mut Bench) -> Result<()> {
    let work = "First call of a small Python handler after a restart";
    if python(bench, work).is_none() {
        return Ok(());
    }
    let data = folder_on_disk()?;
    let worker = Server::worker_in(bench.binary()?, data.path(), &[])?;
    let calls = [register(&worker, 0)?, register(&worker, 1)?, register(&worker, 2)?];
    calls.iter().try_for_each(|call| worker.ask(call).map(drop))?;
    drop(worker);
    let [restart, eviction, spawn] = medians(7, || {
        let [restart, eviction] = restored(bench, data.path(), &calls)?;
        Ok([restart, eviction, bench.programs.spawn_time(ROUND)?])
    })?;
    for (work, time) in [(work, restart), ("The same after an eviction", eviction)] {
        bench.report.compare(work, Unit::Seconds, time, (spawn, SPAWN), Goal::Times(Some(15.0)));
    }

    let work = "First call of a pandas handler after a restart";
    let Some((python, packages)) = bench.report.unless_missing(work, install(&PACKAGES)) else {
        return Ok(());
    };
    let sales = b"region,product,units,price\nnorth,tea,3,2.50\n";
    let reply = Baseline::start(&python, &packages, "pandas_handler", sales)?.reply.clone();
    let stage = Stage::on(bench, Server::worker_in(bench.binary()?, data.path(), &[])?)?;
    fs::write(stage.app.path().join("requirements.txt"), PACKAGES.join("\n"))?;
    let deploy = |name: &str| {
        stage.deploy_source(name, "pandas_handler.py")?;
        let call =
            Exchange::post(&format!("/v1/invoke/{name}"), sales, reply.trim_end().as_bytes());
        stage.worker.ask(&call).map(|_| call)
    };
    let calls = [deploy("a")?, deploy("b")?, deploy("c")?];
    drop(stage);
    let mut import = Command::new(python);
    import.args(["-c", "import sys; sys.path += sys.argv[1:]; import pandas"]).arg(packages);
    let nothing = file_with(b"")?;
    let [restart, eviction, imports] = medians(5, || {
        let [restart, eviction] = restored(bench, data.path(), &calls)?;
        Ok([restart, eviction, seconds(|| process(&mut import, &nothing))?])
    })?;
    for (work, time) in [(work, restart), ("The same after an eviction", eviction)] {
        let (baseline, goal) = ((imports, "its imports"), Goal::OneIn(Some(15.0)));
        bench.report.compare(work, Unit::Seconds, time, baseline, goal);
    }
    Ok(())
}

pub fn many(bench: &mut Bench) -> Result<()> {
    const FUNCTIONS: usize = 1000;
    let work = "1,000 distinct Python functions in turn, over HTTP, in 2 GiB";
    if python(bench, work).is_none() {
        return Ok(());
    }
    let Some(cgroup) = bench.report.unless_missing(work, Cgroup::with_memory(2 << 30)) else {
        return Ok(());
    };
    let data = folder_on_disk()?;
    let worker = Server::worker_in(bench.binary()?, data.path(), &["--code-budget", "2GiB"])?;
    cgroup.add(worker.id())?;
    let calls = (0..FUNCTIONS).map(|it| register(&worker, it)).collect::<Result<Vec<_>>>()?;
    calls.iter().try_for_each(|call| worker.ask(call).map(drop))?;
    let mut client = worker.client(1)?;
    let mut time = |count: usize| {
        let next = |number: usize| &calls[number % count];
        anyhow::Ok(1.0 / client.run(Arrivals::Closed(Duration::from_secs(2)), next)?.rate())
    };
    (0..2).try_for_each(|_| time(FUNCTIONS).map(drop))?;
    let [each, hot] = medians(5, || Ok([time(FUNCTIONS)?, time(1)?]))?;
    let baseline = (hot, "one hot function");
    bench.report.compare(work, Unit::Seconds, each, baseline, Goal::Times(Some(3.0)));
    Ok(())
}

pub fn run_script(bench: &mut Bench) -> Result<()> {
    let work = "`dandelion run` of an unchanged Python script";
    let Some(python) = python(bench, work) else { return Ok(()) };
    let (script, request) = (builds::source("script.py"), file_with(REQUEST.as_bytes())?);
    let (mut run, mut plain) = (Command::new(bench.binary()?), Command::new(python));
    run.arg("run").arg(&script);
    let reply = output_of(plain.arg(&script).stdin(fs::File::open(&request)?))?;
    // It keeps its environment, which names its cache and its Python.
    let time = |command: &mut Command| {
        seconds_each(ROUND, || {
            let output = output_of(command.stdin(fs::File::open(&request)?))?;
            anyhow::ensure!(output == reply, "a script gave a wrong result");
            Ok(())
        })
    };
    time(&mut run)?;
    let [ours, theirs] = medians(7, || Ok([time(&mut run)?, time(&mut plain)?]))?;
    bench.report.compare(work, Unit::Seconds, ours, (theirs, "`python3`"), Goal::Times(Some(3.0)));
    Ok(())
}

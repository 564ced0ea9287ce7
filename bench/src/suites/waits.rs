//! Functions with `calls`: what a wait costs in time and in memory.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use dandelion_dispatcher::io::{IoCall, IoFunction, IoFuture};
use dandelion_dispatcher::{Builder, Dispatcher, FunctionConfig, Item, RunState, Runtime, Target};
use futures_util::future::try_join_all;

use super::stage::{Baseline, Stage, install};
use super::{Bench, SPAWN, builds, folder_on_disk};
use crate::load::{Arrivals, Exchange};
use crate::measure::{ROUND, medians, seconds, seconds_each};
use crate::report::Goal;
use crate::servers::Server;
use crate::unit::Unit;
use crate::usage;

const REQUESTS: &str = "requests==2.34.2";

/// An I/O function that takes no time.
struct Echo;

impl IoFunction for Echo {
    fn name(&self) -> &str {
        "echo"
    }

    fn inputs(&self) -> &[&str] {
        &["x"]
    }

    fn outputs(&self) -> &[&str] {
        &["y"]
    }

    fn call(&self, call: IoCall) -> IoFuture<'_> {
        Box::pin(async { Ok(call.inputs.into_iter().collect()) })
    }
}

fn builder() -> Builder {
    Dispatcher::builder().io_functions([Arc::new(Echo) as _])
}

/// Registers a function that may call `callee`.
fn put(dispatcher: &Dispatcher, file: &str, callee: &str) -> Result<Target> {
    let (mut config, name) = (FunctionConfig::default(), file.replace('.', "_"));
    (config.calls, config.timeout) = (vec![callee.into()], Duration::from_secs(60));
    config.runtime = file.ends_with(".py").then_some(Runtime::Python);
    let path =
        if config.runtime.is_some() { builds::source(file) } else { builds::dandelion_cc(file)? };
    dispatcher.put_function(&name, fs::read(path)?, config)?;
    Ok(dispatcher.target(&name)?)
}

/// Makes a durable run, with `input` as the one input.
async fn run_durably(dispatcher: &Dispatcher, target: &Target, input: String) -> Result<()> {
    let inputs = [(&target.inputs()[0].name, Item::new(input).into())];
    let run = dispatcher.wait_for_run(target.start(inputs, None).await?).await?;
    ensure!(run.state == RunState::Succeeded, "{run:?}");
    Ok(())
}

pub fn all(bench: &mut Bench) -> Result<()> {
    let has_python = bench
        .report
        .unless_missing("Waits in Python", dandelion_libc::python::status().map_err(Into::into));
    for backend in bench.backends() {
        one_wait(bench, backend, has_python.is_some())?;
    }
    let folder = folder_on_disk()?;
    let dispatcher = builder().data_dir(folder.path()).build()?;
    let worker = dispatcher.clone();
    let work = bench.runtime.spawn(async move { worker.work().await });
    in_a_row(bench, &dispatcher)?;
    has_python.map(|_| effects(bench, &dispatcher)).transpose()?;
    work.abort();
    Ok(())
}

/// The seconds of a call that waits `count` times.
fn time(bench: &Bench, target: &Target, count: u32) -> Result<f64> {
    let count = count.to_string();
    seconds_each(ROUND, || bench.expect(target, &[count.clone().into()], count.as_bytes()))
}

fn one_wait(bench: &mut Bench, backend: &str, has_python: bool) -> Result<()> {
    const COUNT: u32 = 200;
    let dispatcher = builder().backend(backend).build()?;
    let each = |bench: &Bench, target| {
        let plain = time(bench, target, 0)?;
        anyhow::Ok([(time(bench, target, COUNT)? - plain) / f64::from(COUNT), plain])
    };
    let program = put(&dispatcher, "waits.c", "echo")?;
    let [wait, spawn] =
        medians(7, || Ok([each(bench, &program)?[0], bench.programs.spawn_time(ROUND)?]))?;
    let (work, goal) =
        (format!("One wait and resume in C, `{backend}`"), (backend == "mpk").then_some(40.0));
    bench.report.compare(&work, Unit::Seconds, wait, (spawn, SPAWN), Goal::OneIn(goal));
    if has_python {
        let script = put(&dispatcher, "waits.py", "echo")?;
        let [wait, plain] = medians(7, || each(bench, &script))?;
        let work = format!("One wait and resume in Python, `{backend}`");
        bench.report.compare(
            &work,
            Unit::Seconds,
            wait,
            (plain, "a call with no wait"),
            Goal::Times(Some(3.0)),
        );
    }
    Ok(())
}

fn in_a_row(bench: &mut Bench, dispatcher: &Dispatcher) -> Result<()> {
    let program = put(dispatcher, "waits.c", "echo")?;
    for kind in ["plain", "durable"] {
        let each = |count: u32| {
            let durably =
                || bench.runtime.block_on(run_durably(dispatcher, &program, count.to_string()));
            let all = if kind == "plain" { time(bench, &program, count) } else { seconds(durably) };
            all.map(|it| it / f64::from(count))
        };
        let [many, few] = medians(3, || Ok([each(10_000)?, each(1000)?]))?;
        let work = format!("10,000 waits in a row, {kind}, per wait");
        bench.report.compare(&work, Unit::Seconds, many, (few, "of 1,000"), Goal::Times(Some(1.2)));
    }
    Ok(())
}

fn effects(bench: &mut Bench, dispatcher: &Dispatcher) -> Result<()> {
    let steps =
        (0..10).map(|it| format!("v{} = system_JSONIncrement(v0, \"\", 1) after v{it}\n", it + 1));
    dispatcher.put_composition(
        "steps",
        format!("input item v0\noutput item v10\n{}", String::from_iter(steps)),
    )?;
    let (function, composition) =
        (put(dispatcher, "effects.py", "system_JSONIncrement")?, dispatcher.target("steps")?);
    for (callers, how) in [(1, "one at a time"), (32, "from 32 callers")] {
        let rate = |target| {
            let runs = || {
                (0..callers)
                    .map(|caller| run_durably(dispatcher, target, format!("counter{caller}")))
            };
            Ok::<_, anyhow::Error>(
                f64::from(callers)
                    / seconds_each(2 * ROUND, || bench.runtime.block_on(try_join_all(runs())))?,
            )
        };
        let [plain, composed] = medians(7, || Ok([rate(&function)?, rate(&composition)?]))?;
        let work = format!("A durable Python function with 10 effects, {how}");
        bench.report.compare(
            &work,
            Unit::PerSecond,
            plain,
            (composed, "as a composition"),
            Goal::Percent(Some(50.0)),
        );
    }
    Ok(())
}

pub fn clients(bench: &mut Bench) -> Result<()> {
    let work = "`requests.get` to a loopback server";
    let Some((python, packages)) = bench.report.unless_missing(work, install(&[REQUESTS])) else {
        return Ok(());
    };
    let (quick, slow) = (Server::echo(Duration::ZERO)?, Server::echo(Duration::from_secs(15))?);
    let hosts = [&quick, &slow].map(|it| it.address.to_string());
    let flags = [
        "--allow-host",
        &hosts[0],
        "--allow-host",
        &hosts[1],
        "--http-timeout",
        "10m",
        "--data-budget",
        "16GiB",
        "--max-runs",
        "20000",
        "--max-connections",
        "20000",
        "--max-wait",
        "10m",
    ];
    let stage = Stage::new(bench, &flags)?;
    fs::write(stage.app.path().join("requirements.txt"), REQUESTS)?;
    fs::copy(builds::source("requests_handler.py"), stage.app.path().join("get.py"))?;
    stage.deploy("get", "calls = [\"system_HTTP\"]")?;

    let url = format!("http://{}/", hosts[0]);
    let mut baseline = Baseline::start(&python, &packages, "requests_handler", url.as_bytes())?;
    let mut call = stage.timer("get", url.as_bytes(), b"200")?;
    let [call, native] = medians(7, || Ok([call()?, seconds(|| baseline.ask("100"))? / 100.0]))?;
    bench.report.compare(
        work,
        Unit::Seconds,
        call,
        (native, "in a plain process"),
        Goal::Times(Some(1.5)),
    );
    waiting(bench, &stage.worker, &format!("http://{}/", hosts[1]))
}

/// All the calls have begun before the slow server gives its first answer.
fn waiting(bench: &mut Bench, worker: &Server, url: &str) -> Result<()> {
    const CALLS: usize = 10_000;
    let (exchange, mut client) =
        (Exchange::post("/v1/invoke/get", url.as_bytes(), b"200"), worker.client(CALLS)?);
    let (before, mut peak) = (usage::resident_mib(worker.id())?, 0.0_f64);
    std::thread::scope(|scope| {
        let run = scope.spawn(|| client.run(Arrivals::Burst, |_| &exchange));
        while !run.is_finished() {
            peak = peak.max(usage::resident_mib(worker.id())?);
            std::thread::sleep(Duration::from_millis(200));
        }
        run.join().ok().context("the client failed")?
    })?;
    let each = (peak - before) * f64::from(1 << 20) / CALLS as f64;
    let work = "10,000 Python calls that wait in `requests.get`, memory for each";
    bench.report.absolute(work, Unit::Bytes.show(each), "≤ 256 KiB", each <= f64::from(256 << 10));
    Ok(())
}

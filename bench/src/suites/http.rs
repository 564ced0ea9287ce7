//! The worker as a server, compared with a bare hyper one.

use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use dandelion_dispatcher::Dispatcher;
use dandelion_service::{DispatcherExt, TargetExt};

use super::{Bench, folder_on_disk};
use crate::load::{Arrivals, Exchange};
use crate::measure::{median, medians, seconds_each};
use crate::report::Goal;
use crate::servers::Server;
use crate::unit::Unit;
use crate::usage::{cpu_seconds, resident_mib};

const ECHO: &str = "hyper echo";
pub(super) const ROUND: Arrivals = Arrivals::Closed(Duration::from_millis(300));

pub(super) fn increment() -> Exchange {
    Exchange::post("/v1/invoke/increment", &41u64.to_le_bytes(), &42u64.to_le_bytes())
}

pub fn trivial(bench: &mut Bench) -> Result<()> {
    let (echo, echoed) =
        (Server::echo(Duration::ZERO)?, Exchange::post("/v1/invoke/increment", &[7; 8], &[7; 8]));
    for (rank, backend) in bench.backends().into_iter().enumerate() {
        let (worker, call) = (bench.worker(&["--backend", backend])?, increment());
        let measure = |server: &Server, exchange: &Exchange| -> Result<[f64; 3]> {
            let (mut client, before) = (server.client(32)?, cpu_seconds(server.id())?);
            let many = client.run(ROUND, |_| exchange)?;
            let cpu = (cpu_seconds(server.id())? - before) / many.latencies.len() as f64;
            Ok([many.rate(), cpu, median(&server.client(1)?.run(ROUND, |_| exchange)?.latencies)])
        };
        let [rate, cpu, latency, echo_rate, echo_cpu, echo_latency] = medians(11, || {
            let ([a, b, c], [d, e, f]) = (measure(&worker, &call)?, measure(&echo, &echoed)?);
            Ok([a, b, c, d, e, f])
        })?;
        let (work, target) = (format!("Trivial function over HTTP, `{backend}`"), |limit| {
            (rank == 0).then_some(limit)
        });
        let report = &mut bench.report;
        report.compare(
            &format!("{work}, 32 connections"),
            Unit::PerSecond,
            rate,
            (echo_rate, ECHO),
            Goal::Percent(target(85.0)),
        );
        report.compare(
            "The same, CPU time per request, engines included",
            Unit::Seconds,
            cpu,
            (echo_cpu, ECHO),
            Goal::Times(None),
        );
        report.compare(
            "The same, one connection, median",
            Unit::Seconds,
            latency,
            (echo_latency, ECHO),
            Goal::Times(target(1.5)),
        );
    }
    Ok(())
}

/// The cost of observability. Counters and timelines cannot be turned off, so they are timed separately.
pub fn observed(bench: &mut Bench) -> Result<()> {
    let (collector, call) = (Server::echo(Duration::ZERO)?, increment());
    let flags = [
        "--log",
        "debug",
        "--log-format",
        "json",
        "--otlp-endpoint",
        &collector.address.to_string(),
    ];
    let (loud, quiet) = (bench.worker(&flags)?, bench.worker(&["--log", "off"])?);
    let scrape = Exchange::new("GET", "/metrics", "text/plain", b"", None);
    let rate = |worker: &Server| anyhow::Ok(worker.client(32)?.run(ROUND, |_| &call)?.rate());
    let [loud, quiet] =
        medians(21, || Ok([loud.ask(&scrape).and_then(|_| rate(&loud))?, rate(&quiet)?]))?;

    let dispatcher = Dispatcher::builder().build()?;
    let target = bench.programs.chain(&dispatcher, 1, 1)?;
    let counting = seconds_each(Duration::from_millis(300), || {
        (0..100).for_each(|_| dispatcher.executor().observe_empty_run(&target.spec().entry));
        Ok(())
    })? / 100.0;
    let work = "Trivial function over HTTP, with metrics, timelines, a debug log in JSON and OTLP";
    let without = 1.0 / (1.0 / quiet - counting);
    bench.report.compare(
        work,
        Unit::PerSecond,
        loud,
        (without, "with none"),
        Goal::Percent(Some(95.0)),
    );
    bench.report.plain("Of that, counting and sampling, per run", Unit::Seconds.show(counting));
    Ok(())
}

/// The cost of a printed line, with the log on disk. The suite fails if a line is dropped.
pub fn logs(bench: &mut Bench) -> Result<()> {
    let data = folder_on_disk()?;
    let worker = Server::worker_in(bench.binary()?, data.path(), &[])?;
    worker.put("/v1/functions/increment", &bench.programs.increment(0))?;
    worker.put("/v1/functions/printing", &bench.programs.logging)?;
    let (number, next) = (41u64.to_le_bytes(), 42u64.to_le_bytes());
    let (printing, silent) = (Exchange::post("/v1/invoke/printing", &number, &next), increment());
    let rate = |call: &Exchange| anyhow::Ok(worker.client(32)?.run(ROUND, |_| call)?.rate());
    let [printing, silent] = medians(21, || Ok([rate(&printing)?, rate(&silent)?]))?;
    let mut search = Command::new(bench.binary()?);
    search.args(["logs", "--text", "dropped", "--server", &worker.address.to_string()]);
    let found = search.env_clear().output()?;
    ensure!(found.status.success() && found.stdout.is_empty(), "lines were dropped: {found:?}");
    bench.report.compare(
        "Trivial function that prints a line, over HTTP, 32 connections",
        Unit::PerSecond,
        printing,
        (silent, "if it is silent"),
        Goal::Percent(Some(90.0)),
    );
    Ok(())
}

/// Every round has a new worker, so that no connection to the slow server is pooled yet.
pub fn fetch(bench: &mut Bench) -> Result<()> {
    const CALLS: usize = 1024;
    let slow = Server::echo(Duration::from_millis(150))?;
    let request = format!("POST http://{}/\n\n1234567a", slow.address);
    let one = Exchange::post("/v1/invoke/one", request.as_bytes(), b"2234567a");
    let requests = format!("{{\"requests\": [{}]}}", vec![format!("{request:?}"); CALLS].join(","));
    let replies = b"2234567a".repeat(CALLS);
    let all = Exchange::new(
        "POST",
        "/v1/invoke/all",
        "application/vnd.dandelion.sets+json",
        requests.as_bytes(),
        Some(&replies),
    );

    let measure = |connections: usize, exchange: &Exchange| {
        let worker = bench.worker(&["--allow-host", &slow.address.to_string()])?;
        worker.put(
            "/v1/compositions/one",
            b"input item request\noutput item next\nnext = increment(system_HTTP(request))",
        )?;
        worker.put("/v1/compositions/all", b"input set requests\noutput set stdout\nstdout = for each request in requests : one(request)")?;
        anyhow::Ok(worker.client(connections)?.run(Arrivals::Burst, |_| exchange)?.seconds)
    };
    let times = medians(5, || Ok([measure(CALLS, &one)?, measure(1, &all)?]))?;
    for (how, time) in ["as separate requests", "in one `for each`"].into_iter().zip(times) {
        let work = format!("1,024 calls that each first wait 150 ms for a server, {how}");
        bench.report.absolute(&work, Unit::Seconds.show(time), "≤ 400 ms", time <= 0.4);
    }
    Ok(())
}

/// Measures the CPU use of an idle worker. It gets some load first, so that its engines are running.
pub fn watch_idle(bench: &mut Bench, worker: &Server, work: &str) -> Result<()> {
    const WATCHED: Duration = Duration::from_secs(5);
    let call = increment();
    worker.client(32)?.run(ROUND, |_| &call)?;
    let before = cpu_seconds(worker.id())?;
    std::thread::sleep(WATCHED);
    let percent = 100.0 * (cpu_seconds(worker.id())? - before) / WATCHED.as_secs_f64();
    bench.report.absolute(
        &format!("{work}, share of a core"),
        format!("{percent:.2}%"),
        "< 1%",
        percent < 1.0,
    );
    Ok(())
}

pub fn idle(bench: &mut Bench) -> Result<()> {
    let worker = bench.worker(&[])?;
    watch_idle(bench, &worker, "Idle worker and engines")?;
    let mib = resident_mib(worker.id())?;
    bench.report.absolute(
        "The same, resident memory",
        format!("{mib:.1} MiB"),
        "≤ 25 MiB",
        mib <= 25.0,
    );
    Ok(())
}

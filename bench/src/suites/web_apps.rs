//! Web apps with a fresh copy for each request, against the same apps as one shared process.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use anyhow::{Context, Result};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::stage::Stage;
use super::{Bench, builds};
use crate::load::{Arrivals, Client, Exchange};
use crate::measure::{ROUND, medians};
use crate::report::Goal;
use crate::servers::Server;
use crate::unit::Unit;

const FASTAPI: (&str, &str) = ("requirements.txt", "fastapi==0.170.8\nuvicorn==0.58.0");
const FLASK: (&str, &str) = ("requirements.txt", "Flask==3.1.3\nwaitress==3.0.2");
const EXPRESS: (&str, &str) = ("package.json", r#"{"dependencies": {"express": "5.3.0"}}"#);

/// Each app's name, its source, the file with its packages, and its target.
const APPS: [(&str, &str, (&str, &str), f64); 4] = [
    ("FastAPI on uvicorn", "fastapi_server.py", FASTAPI, 50.0),
    ("Flask on waitress", "flask_server.py", FLASK, 50.0),
    ("Express", "express_server.js", EXPRESS, 33.3),
    ("Go's `net/http`", "go_server.go", ("go.mod", "module web\ngo 1.22\n"), 33.3),
];

/// Starts the processes of `start` on the last core, and then moves this thread to the first.
fn on_one_core<T>(all: &CpuSet, start: impl FnOnce() -> Result<T>) -> Result<T> {
    let mut cores = (0..CpuSet::MAX_CPU).filter(|&core| all.is_set(core));
    let (first, last) = cores.next().zip(cores.next_back()).context("it needs two cores")?;
    let move_to = |core| {
        let mut one = CpuSet::new();
        one.set(core);
        sched_setaffinity(None, &one)
    };
    move_to(last)?;
    let started = start();
    move_to(first)?;
    started
}

/// Deploys an app, and starts it as a process too.
fn start(bench: &Bench, source: &str, (list, packages): (&str, &str)) -> Result<(Stage, Server)> {
    let stage = Stage::new(bench, &["--web-listen", "127.0.0.1:0"])?;
    fs::write(stage.app.path().join(list), packages)?;
    fs::copy(builds::source(source), stage.app.path().join(source))?;
    // Only Node compiles code as it runs.
    let rounds = if source.ends_with(".js") { 10_000 } else { 100 };
    let settings = format!(
        "source = '{source}'\nserver = true\nwarmup = ['/hello/you']\nwarmup_rounds = {rounds}"
    );
    stage.deploy(
        "web",
        &(settings + "\n[[routes]]\npath = '/{*path}'\nto = 'web'\npublic = true"),
    )?;
    let built = stage.app.path().join(".dandelion");
    let mut command = Command::new(match source.rsplit('.').next() {
        Some("py") => dandelion_libc::python::executable().context("there is no Python")?,
        Some("js") => "node".into(),
        _ => built.join("go/x86-64/web"),
    });
    command.arg(stage.app.path().join(source));
    command
        .env("PYTHONPATH", built.join("site-packages"))
        .env("NODE_PATH", built.join("npm/node_modules"));
    Ok((stage, Server::on_port(&mut command)?))
}

pub fn all(bench: &mut Bench) -> Result<()> {
    let (cores, exchange) = (
        sched_getaffinity(None)?,
        Exchange::new("GET", "/hello/Ada", "text/plain", b"", Some(br#"{"hello":"Ada"}"#)),
    );
    bench.binary()?;
    for (name, source, packages, target) in APPS {
        let started = on_one_core(&cores, || start(bench, source, packages));
        if let Some((stage, process)) = bench.report.unless_missing(name, started) {
            let addresses =
                [stage.worker.web_address.context("it serves no routes")?, process.address];
            let rate = |address: SocketAddr, rounds| {
                anyhow::Ok(
                    Client::connect(address, 16)?
                        .run(Arrivals::Closed(rounds * ROUND), |_| &exchange)?
                        .rate(),
                )
            };
            // The first request waits for the start-up.
            Client::connect(addresses[0], 1)?.run(Arrivals::Burst, |_| &exchange)?;
            addresses.into_iter().try_for_each(|it| rate(it, 15).map(drop))?;
            let [own, shared] =
                medians(7, || Ok([rate(addresses[0], 2)?, rate(addresses[1], 2)?]))?;
            let work = format!("{name} behind a route, on one core");
            bench.report.compare(
                &work,
                Unit::PerSecond,
                own,
                (shared, "as one process"),
                Goal::Percent(Some(target)),
            );
        }
        sched_setaffinity(None, &cores)?;
    }
    Ok(())
}

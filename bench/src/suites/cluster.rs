//! Workers on one NATS server, compared with a single worker.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use dandelion_libc::Compiler;

use super::Bench;
use super::builds::example_function;
use super::http::{ROUND, increment};
use crate::load::Exchange;
use crate::measure::medians;
use crate::report::Goal;
use crate::servers::Server;
use crate::unit::Unit;

/// A short lease, since the traffic counters travel in heartbeats, of which there are ten for each lease.
const LEASE: [&str; 2] = ["--lease", "2s"];

struct Cluster {
    workers: Vec<Server>,
    _nats: Server,
}

impl Cluster {
    fn start(bench: &Bench, count: usize, flags: &[&str]) -> Result<Self> {
        let nats = Server::nats()?;
        let url = format!("nats://{}", nats.address);
        let worker = |_| {
            bench.worker(&[&["--nats", &url, "--nats-skip-sync-check"], &LEASE[..], flags].concat())
        };
        Ok(Self { workers: (0..count).map(worker).collect::<Result<_>>()?, _nats: nats })
    }

    /// The totals over all workers of messages and bytes received from NATS, and of calls run for other workers.
    fn traffic(&self, bench: &Bench) -> Result<[f64; 3]> {
        std::thread::sleep(Duration::from_millis(450));
        let view: serde_json::Value =
            serde_json::from_str(&command(bench, &self.workers[0], &["cluster", "--json"])?)?;
        let workers = view["workers"].as_array().context("there are no workers")?;
        Ok(["messages_in", "bytes_in", "calls_served"]
            .map(|name| workers.iter().filter_map(|it| it[name].as_f64()).sum()))
    }

    /// How much `work` adds to [`Self::traffic`]. Heartbeats are included.
    fn cost(&self, bench: &Bench, work: impl FnOnce(&Server) -> Result<f64>) -> Result<[f64; 3]> {
        let before = self.traffic(bench)?;
        work(&self.workers[0])?;
        let after = self.traffic(bench)?;
        Ok(std::array::from_fn(|index| after[index] - before[index]))
    }
}

fn command(bench: &Bench, worker: &Server, arguments: &[&str]) -> Result<String> {
    let output = Command::new(bench.binary()?)
        .args(arguments)
        .arg("--server")
        .arg(worker.address.to_string())
        .output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

fn sets(name: &str, body: &serde_json::Value, reply: &str) -> Exchange {
    let (path, kind) = (format!("/v1/invoke/{name}"), "application/vnd.dandelion.sets+json");
    Exchange::new("POST", &path, kind, body.to_string().as_bytes(), Some(reply.as_bytes()))
}

pub fn all(bench: &mut Bench) -> Result<()> {
    if bench.report.unless_missing("A cluster", Server::nats()).is_some() {
        small_call(bench).and_then(|()| fan_out(bench)).and_then(|()| shards(bench))?;
    }
    Ok(())
}

fn small_call(bench: &mut Bench) -> Result<()> {
    let (cluster, single, call) = (Cluster::start(bench, 2, &[])?, bench.worker(&[])?, increment());
    let rate = |worker: &Server| anyhow::Ok(worker.client(32)?.run(ROUND, |_| &call)?.rate());
    let [within, alone] = medians(15, || Ok([rate(&cluster.workers[0])?, rate(&single)?]))?;
    let work = "Trivial function over HTTP, on one of a cluster of two";
    bench.report.compare(
        work,
        Unit::PerSecond,
        within,
        (alone, "single worker"),
        Goal::Percent(Some(90.0)),
    );
    Ok(())
}

fn fan_out(bench: &mut Bench) -> Result<()> {
    const CALLS: usize = 200;
    let flags = ["--engines", "1"];
    let (cluster, single) = (Cluster::start(bench, 2, &flags)?, bench.worker(&flags)?);
    let spin = Compiler::new()?.build(include_str!("../../programs/spin.c"), &["-O2"])?;
    for worker in [&cluster.workers[0], &single] {
        worker.put("/v1/functions/spin", &spin)?;
        worker.put(
            "/v1/compositions/fan",
            b"input set ns\noutput set stdout\nstdout = for each n in ns : spin(n)",
        )?;
    }
    let fan =
        |calls, iterations| sets("fan", &serde_json::json!({"ns": vec![iterations; calls]}), "");
    let heavy = fan(CALLS, "20000000");
    let [two, one] = medians(7, || Ok([cluster.workers[0].ask(&heavy)?, single.ask(&heavy)?]))?;
    let work = format!("A `for each` of {CALLS} heavy calls, on two workers with one engine each");
    let [two, one] = [two, one].map(|seconds| CALLS as f64 / seconds);
    bench.report.compare(&work, Unit::PerSecond, two, (one, "one of them"), Goal::Speedup(1.7));

    let [messages, bytes, calls] =
        cluster.cost(bench, |worker| worker.ask(&fan(10 * CALLS, "4000000")))?;
    let figure = format!("{:.1} messages, {:.0} bytes", messages / calls, bytes / calls);
    bench.report.plain("A call that is made by another worker", figure);
    let [messages, bytes, _] = cluster.cost(bench, |_| Ok(0.0))?;
    bench.report.plain("A heartbeat", format!("{:.0} bytes", bytes / messages));
    Ok(())
}

fn shards(bench: &mut Bench) -> Result<()> {
    const SHARDS: usize = 48;
    const LINES: usize = 1 << 18;
    const LINE: &str = "ERROR something\n";
    let moved = |placement: &str| {
        let cluster = Cluster::start(bench, 3, &["--engines", "1", "--placement", placement])?;
        let (first, file, mut ids) =
            (&cluster.workers[0], tempfile::NamedTempFile::new()?, String::new());
        first.put(
            "/v1/functions/count?inputs=shard,pattern",
            &example_function("s3-count/countInShard.c")?,
        )?;
        first.put("/v1/functions/add?inputs=a,b", &example_function("s3-count/addCounts.c")?)?;
        let text = "input item ids\noutput item total\ntotal = reduce add over counts\n\
                    counts = for each shard in system_Load(ids) : count(shard, \"ERROR\")";
        first.put("/v1/compositions/total", text.as_bytes())?;
        for (number, worker) in (0..SHARDS).zip(cluster.workers.iter().cycle()) {
            std::fs::write(&file, format!("{number}\n{}", LINE.repeat(LINES)))?;
            ids += &command(bench, worker, &["objects", "put", &file.path().to_string_lossy()])?;
        }
        let total = sets("total", &serde_json::json!({"ids": ids}), &(SHARDS * LINES).to_string());
        anyhow::Ok(cluster.cost(bench, |worker| worker.ask(&total))?[1])
    };
    let [nearest, random] = medians(3, || Ok([moved("nearest")?, moved("random")?]))?;
    let work = "Counting in 48 shards of 4 MiB that lie on three workers, bytes moved";
    let all = (SHARDS * LINES * LINE.len()) as f64;
    bench.report.compare(
        work,
        Unit::Bytes,
        nearest,
        (all, "in the shards"),
        Goal::OneIn(Some(20.0)),
    );
    bench.report.compare(
        "The same",
        Unit::Bytes,
        nearest,
        (random, "random placement"),
        Goal::OneIn(Some(20.0)),
    );
    Ok(())
}

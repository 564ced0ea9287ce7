//! Adds one to a number over HTTP, on the worker and on the runtimes that people would otherwise use.

use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use super::stage::{Stage, install};
use super::{Bench, builds};
use crate::bars::Bar;
use crate::load::Exchange;
use crate::measure::median;
use crate::report::Goal;
use crate::servers::Server;
use crate::unit::Unit;

/// `increment.py` on uvicorn, with its parts in C.
pub fn uvicorn() -> Result<Command> {
    let (python, packages) = install(&["uvicorn==0.58.0", "httptools", "uvloop"])?;
    let mut command = Command::new(python);
    command.arg("-B").arg(builds::source("increment.py")).env("PYTHONPATH", packages);
    Ok(command)
}

fn workerd() -> Result<Server> {
    let mut command = Command::new("sh");
    command.args(["-c", r#"exec workerd serve "$0" --experimental -s "http=127.0.0.1:$PORT""#]);
    Command::new("workerd").arg("--version").output().context("`workerd` is not on PATH")?;
    Server::on_port(command.arg(builds::source("increment.capnp")).stdout(Stdio::null()))
}

pub fn all(bench: &mut Bench) -> Result<()> {
    let (stage, report) = (Stage::new(bench, &[])?, &mut bench.report);
    let node = Server::on_port(Command::new("node").arg(builds::source("increment.js")));
    let node = report.unless_missing("Node", node);
    let uvicorn = uvicorn().and_then(|mut it| Server::on_port(&mut it));
    let uvicorn = report.unless_missing("uvicorn", uvicorn);
    let workerd = report.unless_missing("workerd", workerd());
    let mut ours = |name: &str, file| {
        let deployed = report.unless_missing(file, stage.deploy_source(name, file));
        deployed.map(|()| &stage.worker)
    };
    let sides: [_; super::PEERS] = [
        ("Dandelion, C", true, "/v1/invoke/c", ours("c", "increment-text.c")),
        ("Dandelion, Python", true, "/v1/invoke/python", ours("python", "increment.py")),
        ("Dandelion, Node", true, "/v1/invoke/node", ours("node", "increment.js")),
        ("workerd, a new isolate each", true, "/fresh", workerd.as_ref()),
        ("Node, one process", false, "/", node.as_ref()),
        ("uvicorn, one process", false, "/", uvicorn.as_ref()),
        ("workerd, one isolate", false, "/", workerd.as_ref()),
    ];
    let mut rates = sides.map(|_| Vec::new());
    for _ in 0..9 {
        for (&(_, _, path, server), rates) in sides.iter().zip(&mut rates) {
            let Some(server) = server else { continue };
            let exchange = Exchange::post(path, b"41", b"42");
            rates.push(server.client(32)?.run(super::http::ROUND, |_| &exchange)?.rate());
        }
    }
    // The first rounds warm the compilers up.
    let rates = rates.map(|rates| rates.get(2..).map(median));
    for (own, peer) in [(0, 3), (2, 3), (2, 6), (2, 4), (1, 5)] {
        if let Some((rate, theirs)) = rates[own].zip(rates[peer]) {
            let work =
                format!("Adding one over HTTP, {}", sides[own].0.replace("Dandelion,", "in"));
            report.compare(
                &work,
                Unit::PerSecond,
                rate,
                (theirs, sides[peer].0),
                Goal::Times(None),
            );
        }
    }
    let bar = |((name, is_fresh, ..), rate): ((_, _, _, _), Option<f64>)| {
        Some(Bar { name, is_fresh, rate: rate? })
    };
    report.peers = sides.into_iter().zip(rates).filter_map(bar).collect();
    Ok(())
}

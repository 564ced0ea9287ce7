//! Measures the worker beside its baselines, in one run, and prints the tables as Markdown.
//!
//! `cargo run --release -p dandelion-bench [SUITE… | page | board]`. With `page` it runs every suite, and writes
//! the results into `docs/performance.md`. With `board` it writes a page of its own, of `cheri` beside `mmu`. All
//! traffic goes to servers that this starts on loopback, and every reply is checked.

#![forbid(unsafe_code)]

mod bars;
mod cgroup;
mod curves;
mod gateway;
mod load;
mod measure;
mod page;
mod report;
mod servers;
mod suites;
mod unit;
mod usage;

use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use dandelion_bench::Programs;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use report::Report;
use suites::{Bench, SUITES};

fn main() -> Result<()> {
    let mut wanted: Vec<String> = std::env::args().skip(1).collect();
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?;
    if let [role, delay] = &wanted[..]
        && role == servers::ECHO_ROLE
    {
        return servers::echo(delay.parse()?);
    } else if let [role, worker, folder, services @ ..] = &wanted[..]
        && role == gateway::ROLE
    {
        return gateway::run(worker, folder.as_ref(), services);
    }
    ensure!(!cfg!(debug_assertions), "figures from a debug build mean nothing; add --release");
    if wanted == ["board"] {
        return board();
    }
    let writes_page = wanted.pop_if(|last| last == "page").is_some();
    ensure!(!writes_page || wanted.is_empty(), "`page` runs every suite; name none beside it");
    if let Some(unknown) =
        wanted.iter().find(|wanted| SUITES.iter().all(|(name, _)| name != wanted))
    {
        bail!(
            "there is no suite `{unknown}`; there are: {}",
            SUITES.map(|(name, _)| name).join(", ")
        );
    }

    let (mut bench, started) = (Bench::new(Programs::build()?, Report::default())?, Instant::now());
    let outcome = SUITES
        .iter()
        .filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|wanted| wanted == name))
        .try_for_each(|(name, suite)| {
            eprintln!("{:4} s: measuring {name}…", started.elapsed().as_secs());
            suite(&mut bench).with_context(|| format!("the suite `{name}` failed"))
        });
    print!("{}", bench.report);
    bench.report.curves.iter().for_each(|curves| print!("\n{curves}"));
    outcome?;
    page::write_peers(&bench.report)?;
    if writes_page {
        page::write(&bench.report, started.elapsed())?;
    }
    Ok(())
}

fn board() -> Result<()> {
    let (mut bench, started) = (Bench::new(Programs::build()?, Report::default())?, Instant::now());
    let outcome = suites::board::measure(&mut bench);
    print!("{}", bench.report);
    let page = page::write_board(&bench.report, started.elapsed(), outcome?)?;
    eprintln!("wrote {}", page.display());
    Ok(())
}

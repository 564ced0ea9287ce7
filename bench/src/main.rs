//! Measures the worker beside its baselines, in one run, and prints the tables as Markdown.
//!
//! `cargo run --release -p dandelion-bench [SUITE…]`. All traffic goes to servers that this starts on
//! loopback, and every reply is checked.

#![forbid(unsafe_code)]

mod load;
mod report;
mod servers;
mod suites;
mod usage;

use anyhow::{Result, bail, ensure};
use dandelion_bench::Programs;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use report::Report;
use suites::{Bench, SUITES};

fn main() -> Result<()> {
    let wanted: Vec<String> = std::env::args().skip(1).collect();
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?;
    if let [role, delay] = &wanted[..]
        && role == servers::ECHO_ROLE
    {
        return servers::echo(delay.parse()?);
    }
    ensure!(!cfg!(debug_assertions), "figures from a debug build mean nothing; add --release");
    if let Some(unknown) =
        wanted.iter().find(|wanted| SUITES.iter().all(|(name, _)| name != wanted))
    {
        bail!(
            "there is no suite `{unknown}`; there are: {}",
            SUITES.map(|(name, _)| name).join(", ")
        );
    }

    let mut bench = Bench::new(Programs::build()?, Report::default())?;
    for (name, suite) in SUITES
        .iter()
        .filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|wanted| wanted == name))
    {
        eprintln!("measuring {name}…");
        suite(&mut bench)?;
    }
    print!("{}", bench.report);
    Ok(())
}

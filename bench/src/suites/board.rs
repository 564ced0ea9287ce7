//! `cheri` beside `mmu`, for the owner of a Morello board.

use anyhow::{Context, Result, bail};
use dandelion_bench::Programs;
use dandelion_dispatcher::{BackendStatus, backends};
use dandelion_libc::Target;

use super::{Bench, Suite, calls, data, http, product};

/// The suites that compare backends with bare functions.
const SUITES: [(&str, Suite); 7] = [
    ("chain", calls::chain),
    ("for-each", calls::for_each),
    ("first-call", calls::first_call),
    ("trivial", http::trivial),
    ("product", product::peak),
    ("cold", product::hot_and_cold_natively),
    ("pass", data::pass),
];

/// Runs each suite on both backends in turn. Returns whether `cheri` was emulated.
pub fn measure(bench: &mut Bench) -> Result<bool> {
    let (cheri, mmu) = (working("cheri")?, working("mmu")?);
    for (name, suite) in SUITES {
        for (backend, target) in [(&cheri, Target::Morello), (&mmu, Target::default())] {
            eprintln!("measuring {name} on {}…", backend.name);
            (bench.only, bench.programs) = (Some(backend.clone()), Programs::build_for(target)?);
            suite(bench)
                .with_context(|| format!("the suite `{name}` failed on `{}`", backend.name))?;
        }
    }
    Ok(cheri.is_emulated)
}

fn working(name: &str) -> Result<BackendStatus> {
    let status = backends().into_iter().find(|it| it.name == name).context("no such backend")?;
    match &status.problem {
        Some(problem) => bail!("`{name}` does not work here: {problem}"),
        None => Ok(status),
    }
}

//! The dispatcher's own costs, without HTTP, for comparing one change with the next.

use anyhow::Result;
use criterion::{Criterion, Throughput};
use dandelion_bench::{Programs, count_up};
use dandelion_dispatcher::{Dispatcher, backends};
use dandelion_service::TargetExt;

fn main() -> Result<()> {
    let mut criterion = Criterion::default().configure_from_args();
    let (programs, runtime) =
        (Programs::build()?, tokio::runtime::Builder::new_current_thread().build()?);
    for backend in backends().into_iter().filter(|it| !it.is_emulated && it.name != "wasm") {
        if let Some(problem) = backend.problem {
            eprintln!("skipping {}: {problem}", backend.name);
            continue;
        }
        let dispatcher = Dispatcher::builder().backend(backend.name).build()?;
        let chain = programs.chain(&dispatcher, 500, 1)?;
        let (each, call) = (programs.for_each(&dispatcher)?, dispatcher.target("step0")?);

        let mut group = criterion.benchmark_group(backend.name);
        for (name, target, items, steps) in [
            ("call", &call, 1, 1),
            ("cold call", &call.clone().cold(true), 1, 1),
            ("chain", &chain, 1, 500),
            ("loop", &each, 10_000, 1),
        ] {
            runtime.block_on(count_up(target, items, steps))?;
            group.throughput(Throughput::Elements((items * steps) as u64));
            group.bench_function(name, |bencher| {
                bencher.iter(|| runtime.block_on(count_up(target, items, steps)))
            });
        }
        group.finish();
    }
    criterion.final_summary();
    Ok(())
}

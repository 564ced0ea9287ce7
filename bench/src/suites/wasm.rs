//! What a Wasm call costs inside the worker, compared with the least that Wasmtime needs for it.

use anyhow::{Result, anyhow, ensure};
use dandelion_bench::{chain_text, count_up};
use dandelion_dispatcher::{Dispatcher, FunctionConfig};
use dandelion_libc::{Compiler, Target};
use wasmtime::{Caller, Config, Engine, Extern, InstancePre, Linker, Module};
use wasmtime::{PoolingAllocationConfig, Store};

use super::Bench;
use crate::measure::{ROUND, medians, seconds_each};
use crate::report::Goal;
use crate::unit::Unit;

const STEPS: usize = 500;
const WASI: &str = "wasi_snapshot_preview1";

pub fn per_call(bench: &mut Bench) -> Result<()> {
    let backends = bench.backends();
    let prepare = || -> Result<_> {
        let source = include_str!("../../programs/increment-wasi.c");
        let module = Compiler::for_target(Target::Wasm)?.build(source, &[])?;
        Ok((module, Dispatcher::builder().backend("wasm").build()?))
    };
    let Some((module, dispatcher)) = bench.report.unless_missing("`wasm`", prepare()) else {
        return Ok(());
    };
    let bare = link_bare(&module).map_err(|error| anyhow!("{error:#}"))?;
    dispatcher.put_function("step0", module, FunctionConfig::default())?;
    dispatcher.put_composition("chain", chain_text([0; STEPS].into_iter()))?;
    let (chain, single) = (dispatcher.target("chain")?, dispatcher.target("step0")?);

    let time = |target: &_, steps| {
        seconds_each(ROUND, || bench.runtime.block_on(count_up(target, 1, steps)))
            .map(|run| run / steps as f64)
    };
    let bare_chain = || {
        let last = (0..STEPS).try_fold([0; 8], |number, _| call_bare(&bare, number));
        let last = last.map_err(|error| anyhow!("{error:#}"))?;
        ensure!(last == STEPS.to_le_bytes(), "the baseline gave a wrong result");
        Ok(())
    };
    let [step, call, baseline] = medians(11, || {
        let baseline = seconds_each(ROUND, bare_chain)? / STEPS as f64;
        Ok([time(&chain, STEPS)?, time(&single, 1)?, baseline])
    })?;
    let baseline = (baseline, "a bare pooled Wasmtime instance");
    let work = format!("Chain of {STEPS} increments, `wasm`, per step");
    bench.report.compare(&work, Unit::Seconds, step, baseline, Goal::Times(Some(1.5)));
    let work = "One increment as a run of its own, `wasm`";
    bench.report.compare(work, Unit::Seconds, call, baseline, Goal::Times(None));

    if !backends.contains(&"mpk") {
        return Ok(());
    }
    let work = format!("Chain of {STEPS} increments, `mpk`, per step");
    let native = Dispatcher::builder().backend("mpk").build()?;
    let chain = bench.programs.chain(&native, STEPS, 1)?;
    let [step, bare] =
        medians(7, || Ok([time(&chain, STEPS)?, seconds_each(ROUND, bare_chain)? / STEPS as f64]))?;
    bench.report.compare(&work, Unit::Seconds, step, (bare, baseline.1), Goal::OneIn(Some(5.0)));
    Ok(())
}

/// The baseline: a pooled instance with resident memory, and no limits, deadline or stack of its own. The
/// store holds the number to increment.
fn link_bare(module: &[u8]) -> wasmtime::Result<InstancePre<[u8; 8]>> {
    let mut pool = PoolingAllocationConfig::new();
    pool.total_memories(8).total_tables(8).total_stacks(0).total_core_instances(8);
    pool.linear_memory_keep_resident(2 << 20).table_keep_resident(64 << 10);
    let engine = Engine::new(Config::new().allocation_strategy(pool))?;
    let (module, mut linker) = (Module::from_binary(&engine, module)?, Linker::new(&engine));
    let export = module.get_export_index("memory").ok_or(wasmtime::format_err!("no memory"))?;
    for (name, reads) in [("fd_read", true), ("fd_write", false)] {
        let transfer =
            move |mut caller: Caller<'_, [u8; 8]>, _: u32, list: u32, _: u32, to: u32| {
                let memory = caller.get_module_export(&export).and_then(Extern::into_memory);
                let Some(memory) = memory else { return 1 };
                let (bytes, number) = memory.data_and_store_mut(&mut caller);
                let at = u32::from_le_bytes(bytes[list as usize..].as_chunks().0[0]) as usize;
                match reads {
                    true => bytes[at..at + 8].copy_from_slice(number),
                    false => number.copy_from_slice(&bytes[at..at + 8]),
                }
                bytes[to as usize..][..4].copy_from_slice(&8u32.to_le_bytes());
                0
            };
        linker.func_wrap(WASI, name, transfer)?;
    }
    linker.define_unknown_imports_as_traps(&module)?;
    linker.instantiate_pre(&module)
}

fn call_bare(linked: &InstancePre<[u8; 8]>, number: [u8; 8]) -> wasmtime::Result<[u8; 8]> {
    let mut store = Store::new(linked.module().engine(), number);
    let instance = linked.instantiate(&mut store)?;
    instance.get_typed_func::<(), ()>(&mut store, "_start")?.call(&mut store, ())?;
    Ok(store.into_data())
}

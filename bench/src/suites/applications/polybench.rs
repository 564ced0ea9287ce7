//! PolyBench/C 4.2 on each backend, against the same code as a process. `DANDELION_POLYBENCH` names its folder.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use dandelion_dispatcher::{Dispatcher, Item};
use dandelion_libc::{Compiler, Target};

use crate::measure::{medians, seconds};
use crate::report::Goal;
use crate::suites::stage::output_of;
use crate::suites::{Bench, builds, function_config};
use crate::unit::Unit;

/// The build that is timed, and the one that is checked. Printing the arrays takes longer than most kernels.
const BUILDS: [&[&str]; 2] =
    [&["-DMEDIUM_DATASET"], &["-DMINI_DATASET", "-DPOLYBENCH_DUMP_ARRAYS"]];

fn build(
    compiler: &Compiler,
    top: &Path,
    kernel: &str,
    flags: &[&str],
    to: PathBuf,
) -> Result<PathBuf> {
    let sources = [
        "-O2",
        "-D_WASI_EMULATED_PROCESS_CLOCKS",
        "-Iutilities",
        "utilities/polybench.c",
        kernel,
        "-lm",
        "-include",
    ];
    let mut arguments = Vec::from_iter(flags.iter().chain(&sources).map(OsString::from));
    arguments.extend([builds::source("dump-to-stdout.h").into(), "-o".into(), to.clone().into()]);
    compiler.compile(&arguments, Some(top)).with_context(|| format!("{kernel} does not build"))?;
    Ok(to)
}

pub fn all(bench: &mut Bench) -> Result<()> {
    let top = std::env::var_os("DANDELION_POLYBENCH").map(PathBuf::from);
    let top = top.context("DANDELION_POLYBENCH does not name its folder");
    let Some(top) = bench.report.unless_missing("PolyBench/C", top) else { return Ok(()) };
    let (kernels, folder) =
        (fs::read_to_string(top.join("utilities/benchmark_list"))?, tempfile::tempdir()?);
    let builds_for = |target| {
        let compiler = Compiler::for_target(target)?;
        let both = |(number, kernel)| {
            let [timed, checked] = [0, 1].map(|kind| {
                let to = folder.path().join(format!("{target:?}-{number}-{kind}"));
                build(&compiler, &top, kernel, BUILDS[kind], to)
            });
            Ok([timed?, checked?])
        };
        kernels.lines().enumerate().map(both).collect::<Result<Vec<_>>>()
    };
    let native = builds_for(Target::default())?;
    let wasm = bench.report.unless_missing("PolyBench/C, `wasm`", builds_for(Target::Wasm));
    let backends = bench.backends().into_iter().map(|it| (it, &native));
    for (backend, binaries) in backends.chain(wasm.iter().map(|it| ("wasm", it))) {
        let dispatcher = Dispatcher::builder().backend(backend).build()?;
        let load = |path| {
            let mut config = function_config(&["stdin"], &["stdout"]);
            // A kernel reads no input, so all of its work would be in a snapshot.
            config.snapshot = false;
            dispatcher.put_function("kernel", fs::read(path)?, config)?;
            anyhow::Ok(|| bench.call(&dispatcher, "kernel", &[Item::default()]))
        };
        let (mut logarithms, mut worst) = ([0.0; 2], (0.0, ""));
        for ((kernel, [timed, checked]), process) in kernels.lines().zip(binaries).zip(&native) {
            let expected = output_of(&mut Command::new(&process[1]))?;
            let is_right = !expected.is_empty() && load(checked)?()?[0].data() == &expected;
            ensure!(is_right, "{kernel} gives another result on `{backend}`");
            let call = load(timed)?;
            call()?;
            let times = medians(9, || {
                Ok([seconds(call)?, seconds(|| output_of(&mut Command::new(&process[0])))?])
            })?;
            (0..2).for_each(|side| logarithms[side] += times[side].ln() / native.len() as f64);
            if times[0] / times[1] > worst.0 {
                worst = (times[0] / times[1], kernel.rsplit('/').next().unwrap_or_default());
            }
        }
        let work = format!("PolyBench/C, geometric mean of {} kernels, `{backend}`", native.len());
        let ([ours, theirs], limit) =
            (logarithms.map(f64::exp), (backend != "wasm").then_some(1.03));
        bench.report.compare(
            &work,
            Unit::Seconds,
            ours,
            (theirs, "as a process"),
            Goal::Times(limit),
        );
        bench.report.plain("The same, the worst kernel", format!("{:.2}×, `{}`", worst.0, worst.1));
    }
    Ok(())
}

//! Software that we did not write, deployed with the command line and called over HTTP, one request at a time.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};

use super::programs::{file_with, lines, process};
use super::stage::{Baseline, Stage, install};
use super::{Bench, builds};
use crate::load::Exchange;
use crate::measure::{ROUND, medians, seconds, seconds_each};
use crate::report::Goal;
use crate::unit::Unit;
use crate::usage;

pub const PACKAGES: [&str; 2] = ["pandas==3.1.2", "duckdb==2.0.1"];

/// Times `name` beside `command`, which must give the same output for `input`.
fn against_process(
    stage: &Stage,
    name: &str,
    command: &mut Command,
    input: &[u8],
) -> Result<[f64; 2]> {
    let file = file_with(input)?;
    let reply = process(command, &file)?;
    let mut call = stage.timer(
        name,
        input,
        reply.strip_suffix(b"\n").filter(|_| name == "node").unwrap_or(&reply),
    )?;
    medians(7, || Ok([call()?, seconds_each(ROUND, || process(command, &file))?]))
}

pub fn tools(bench: &mut Bench) -> Result<()> {
    let stage = Stage::new(bench, &[])?;
    let ffmpeg = ["-loglevel", "error", "-threads", "1", "-i", "-", "-f", "mp3", "-"];
    for (work, name, arguments, input, goal) in [
        (
            "jq on a small input",
            "jq",
            &[".name"][..],
            br#"{"name": "Ada", "born": 1815}"#.to_vec(),
            Goal::OneIn(Some(10.0)),
        ),
        (
            "ffmpeg, two minutes of sound to MP3",
            "ffmpeg",
            &ffmpeg,
            sound(120),
            Goal::Times(Some(1.1)),
        ),
        ("xz, 4 MB", "xz", &["-T1"], lines(4_000_000), Goal::Times(Some(1.1))),
    ] {
        let path = format!("/usr/bin/{name}");
        if bench
            .report
            .unless_missing(
                work,
                stage.deploy(name, &format!("binary = \"{path}\"\nargs = {arguments:?}")),
            )
            .is_some()
        {
            let [call, native] =
                against_process(&stage, name, Command::new(path).args(arguments), &input)?;
            bench.report.compare(work, Unit::Seconds, call, (native, "as a process"), goal);
        }
    }

    let (work, go) = ("Tiny Go program", stage.app.path().join("next"));
    let built =
        Command::new("go").args(["build", "-o"]).arg(&go).arg(builds::source("next.go")).status();
    let deployed =
        built.context("there is no `go`").and_then(|_| stage.deploy("go", "binary = \"next\""));
    if bench.report.unless_missing(work, deployed).is_some() {
        let [call, native] = against_process(&stage, "go", &mut Command::new(go), b"0\n")?;
        bench.report.compare(
            work,
            Unit::Seconds,
            call,
            (native, "as a process"),
            Goal::OneIn(Some(10.0)),
        );
    }

    let work = "Small Node handler";
    if bench.report.unless_missing(work, stage.deploy_source("node", "handler.js")).is_some() {
        let mut node = Command::new(on_path("node")?);
        let [call, native] = against_process(
            &stage,
            "node",
            node.arg(builds::source("handler.js")),
            super::programs::REQUEST.as_bytes(),
        )?;
        bench.report.compare(
            work,
            Unit::Seconds,
            call,
            (native, "new `node`"),
            Goal::OneIn(Some(100.0)),
        );
    }
    Ok(())
}

fn on_path(name: &str) -> Result<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path)
        .map(|folder| folder.join(name))
        .find(|it| it.exists())
        .context("it is not on PATH")
}

/// A WAV file of noise, in stereo at 44.1 kHz.
fn sound(seconds: u32) -> Vec<u8> {
    let (rate, len) = (44_100, seconds * 44_100 * 4);
    let format = [16, 1 | 2 << 16, rate, 4 * rate, 4 | 16 << 16].map(u32::to_le_bytes);
    let mut samples = vec![0; len as usize];
    fastrand::Rng::with_seed(4).fill(&mut samples);
    [
        b"RIFF",
        &(len + 36).to_le_bytes()[..],
        b"WAVEfmt ",
        format.as_flattened(),
        b"data",
        &len.to_le_bytes(),
        &samples,
    ]
    .concat()
}

pub fn packages(bench: &mut Bench) -> Result<()> {
    let Some((python, packages)) =
        bench.report.unless_missing("NumPy, pandas and DuckDB", install(&PACKAGES))
    else {
        return Ok(());
    };
    let (stage, mut random) = (Stage::new(bench, &[])?, fastrand::Rng::with_seed(5));
    fs::write(stage.app.path().join("requirements.txt"), PACKAGES.join("\n"))?;
    let features: String = (0..100).map(|_| format!("{:.3} ", random.f64())).collect();
    let row = |_| {
        format!(
            "r{},p{},{},{:.2}\n",
            random.u8(..8),
            random.u8(..20),
            random.u8(1..),
            50.0 * random.f64()
        )
    };
    let sales =
        String::from("region,product,units,price\n") + &(0..200).map(row).collect::<String>();
    // With no count of calls in place, the baseline is the fork server.
    for (work, name, request, in_place, goal) in [
        ("Small NumPy handler", "numpy", &*features, None, Goal::OneIn(Some(10.0))),
        (
            "pandas, `read_csv` and `groupby` of 200 rows",
            "pandas",
            &sales,
            Some(200_u32),
            Goal::Times(Some(1.5)),
        ),
        ("NumPy, a 1,000 × 1,000 product", "matrix", "2", Some(8), Goal::Times(Some(1.1))),
        ("DuckDB, grouping 20 million rows", "duckdb", "20000000", Some(1), Goal::Times(Some(1.1))),
    ] {
        let module = format!("{name}_handler");
        stage.deploy_source(name, &format!("{module}.py"))?;
        let mut baseline = Baseline::start(&python, &packages, &module, request.as_bytes())?;
        let mut call =
            stage.timer(name, request.as_bytes(), baseline.reply.trim_end().as_bytes())?;
        let [call, native] = medians(7, || {
            let native = match in_place {
                Some(count) => seconds(|| baseline.ask(&count.to_string()))? / f64::from(count),
                None => seconds_each(ROUND, || baseline.ask("fork"))?,
            };
            Ok([call()?, native])
        })?;
        bench.report.compare(
            work,
            Unit::Seconds,
            call,
            (native, in_place.map_or("fork server", |_| "in place")),
            goal,
        );
        if name == "pandas" {
            further_functions(bench, &stage, &baseline, request)?;
        }
    }
    Ok(())
}

/// The memory of the whole machine, since a function's pages lie in files that no process needs to have mapped.
fn further_functions(
    bench: &mut Bench,
    stage: &Stage,
    baseline: &Baseline,
    request: &str,
) -> Result<()> {
    const COUNT: u8 = 8;
    let settled = || {
        std::thread::sleep(Duration::from_secs(2));
        usage::machine_bytes()
    };
    let before = settled()?;
    for name in (0..COUNT).map(|number| format!("pandas{number}")) {
        stage.deploy_source(&name, "pandas_handler.py")?;
        stage.worker.ask(&Exchange::post(
            &format!("/v1/invoke/{name}"),
            request.as_bytes(),
            baseline.reply.trim_end().as_bytes(),
        ))?;
    }
    let (each, own) =
        ((settled()? - before) / f64::from(COUNT), usage::written_bytes(baseline.child.id())?);
    let work = "Memory for each further function that imports pandas";
    bench.report.compare(
        work,
        Unit::Bytes,
        each,
        (own, "written by such a process"),
        Goal::Times(None),
    );
    Ok(())
}

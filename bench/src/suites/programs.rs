//! Ordinary programs as functions, compared with the same executables as processes.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use dandelion_bench::chain_text;
use dandelion_dispatcher::{Bytes, Dispatcher, FunctionConfig, Item, Runtime, Target};
use tempfile::NamedTempFile;

use super::{Bench, builds};
use crate::measure::{ROUND, medians, seconds_each};
use crate::report::Goal;
use crate::unit::Unit;

const BUSYBOX: &str = "/bin/busybox";
pub(super) const REQUEST: &str = "{\"user\": \"ada\", \"text\": \"The engine weaves algebraic patterns, as the loom weaves leaves.\"}\n";

/// Runs a process with `input`, which is in the page cache, as its standard input. Gives what it printed.
pub(super) fn process(command: &mut Command, input: &NamedTempFile) -> Result<Vec<u8>> {
    let output = command.env_clear().stdin(File::open(input)?).stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "{command:?} failed");
    Ok(output.stdout)
}

pub(super) fn file_with(bytes: &[u8]) -> Result<NamedTempFile> {
    let mut file = NamedTempFile::new()?;
    file.write_all(bytes)?;
    Ok(file)
}

impl Bench {
    /// Invokes `target` on one item for each input, and checks its one output. Gives its backend.
    pub(super) fn expect(
        &self,
        target: &Target,
        inputs: &[Bytes],
        expected: &[u8],
    ) -> Result<&'static str> {
        let inputs = target
            .inputs()
            .iter()
            .zip(inputs)
            .map(|(port, bytes)| (&port.name, Item::new(bytes.clone()).into()));
        let outcome = self.runtime.block_on(target.invoke(inputs))?;
        ensure!(
            outcome.outputs().all(|(_, set)| set.len() == 1 && set[0].data() == expected),
            "`{}` gave a wrong result",
            target.name()
        );
        outcome.backends().first().copied().context("nothing ran")
    }
}

pub fn tiny(bench: &mut Bench) -> Result<()> {
    const STEPS: usize = 200;
    let rustc = ["-O", "--edition=2024", "-Ctarget-feature=+crt-static"];
    let zero = file_with(b"0\n")?;
    for (how, built, limit) in [
        ("C, `cc -static`", builds::plain("cc", &["-O2", "-static"], "next.c"), 12.0),
        ("C, `musl-gcc -static`", builds::plain("musl-gcc", &["-O2", "-static"], "next.c"), 12.0),
        ("Rust, static", builds::plain("rustc", &rustc, "next.rs"), 12.0),
        ("C, `dandelion cc`", builds::dandelion_cc("next.c"), 100.0),
        ("Rust, `dandelion build`", builds::next_with_sdk(), 100.0),
    ] {
        let work = format!("Tiny program in {how}");
        let Some(path) = bench.report.unless_missing(&work, built) else { continue };
        let dispatcher = Dispatcher::builder().build()?;
        dispatcher.put_function("step0", fs::read(&path)?, FunctionConfig::default())?;
        dispatcher.put_composition("chain", chain_text([0; STEPS].into_iter()))?;
        let (chain, last) = (dispatcher.target("chain")?, format!("{STEPS}\n"));
        let run_chain = || bench.expect(&chain, &["0\n".into()], last.as_bytes());
        let backend = run_chain()?;
        let spawn = || {
            process(&mut Command::new(&path), &zero)
                .and_then(|output| expect_bytes(&output, b"1\n"))
        };
        let [call, process] = medians(7, || {
            Ok([seconds_each(ROUND, run_chain)? / STEPS as f64, seconds_each(ROUND, spawn)?])
        })?;
        let goal = Goal::OneIn(Some(if backend == "mpk" { limit } else { 12.0 }));
        bench.report.compare(
            &format!("{work}, `{backend}`, per call"),
            Unit::Seconds,
            call,
            (process, "as a process"),
            goal,
        );
    }
    Ok(())
}

fn expect_bytes(found: &[u8], expected: &[u8]) -> Result<()> {
    ensure!(
        found == expected,
        "a baseline gave a wrong result: {}",
        String::from_utf8_lossy(found)
    );
    Ok(())
}

pub fn python(bench: &mut Bench) -> Result<()> {
    const REPLY: &str = "{\"user\": \"ada\", \"words\": 10, \"longest\": \"algebraic\"}\n";
    let found = dandelion_libc::python::status().map_err(anyhow::Error::from);
    let found = found
        .and_then(|_| dandelion_libc::python::executable().context("there is no matching python3"));
    let Some(python) = bench.report.unless_missing("Small Python handler", found) else {
        return Ok(());
    };
    let (script, request) = (builds::source("handler.py"), file_with(REQUEST.as_bytes())?);

    for (rank, backend) in bench.backends().into_iter().enumerate() {
        let dispatcher = Dispatcher::builder().backend(backend).build()?;
        let mut config = FunctionConfig::default();
        config.runtime = Some(Runtime::Python);
        dispatcher.put_function("handler", fs::read(&script)?, config)?;
        let target = dispatcher.target("handler")?;
        let call = || bench.expect(&target, &[REQUEST.into()], REPLY.trim_end().as_bytes());
        call()?;

        let mut server = Command::new(&python)
            .arg(&script)
            .arg("fork")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let (mut requests, replies) =
            server.stdin.take().zip(server.stdout.take()).context("no pipes")?;
        let mut replies = BufReader::new(replies);
        let mut fork = || {
            let mut reply = String::new();
            requests.write_all(REQUEST.as_bytes())?;
            replies.read_line(&mut reply)?;
            expect_bytes(reply.as_bytes(), REPLY.as_bytes())
        };
        fork()?;
        let spawn = || {
            expect_bytes(&process(Command::new(&python).arg(&script), &request)?, REPLY.as_bytes())
        };
        let times = medians(7, || {
            Ok([
                seconds_each(ROUND, call)?,
                seconds_each(ROUND, &mut fork)?,
                seconds_each(ROUND, spawn)?,
            ])
        });
        drop(requests);
        server.wait()?;

        let ([call, fork, spawn], goal) =
            (times?, |limit| Goal::OneIn((rank == 0).then_some(limit)));
        let work = format!("Small Python handler (json, re), `{backend}`, per call");
        bench.report.compare(&work, Unit::Seconds, call, (fork, "fork server"), goal(20.0));
        bench.report.compare(
            "The same",
            Unit::Seconds,
            call,
            (spawn, "new `python3`"),
            goal(200.0),
        );
    }
    Ok(())
}

pub fn heavy(bench: &mut Bench) -> Result<()> {
    let busybox = fs::metadata(BUSYBOX).map(|_| BUSYBOX).context("there is no static /bin/busybox");
    let busybox = bench.report.unless_missing("`sort` and `gzip`", busybox);
    let thumbnail = bench.report.unless_missing("Thumbnail", builds::thumbnail());
    for (megabytes, rounds) in [(1, 15), (100, 5)] {
        let size = megabytes * 1_000_000;
        if let Some(busybox) = &busybox {
            let text = Bytes::from(lines(size));
            for tool in ["sort", "gzip"] {
                let mut config = FunctionConfig::default();
                config.args = vec!["busybox".into(), tool.into()];
                compare_with_process(
                    bench,
                    &format!("busybox `{tool}`, {megabytes} MB"),
                    (busybox, tool),
                    config,
                    std::slice::from_ref(&text),
                    rounds,
                )?;
            }
        }
        if let Some(thumbnail) = &thumbnail {
            let mut config = FunctionConfig::default();
            (config.inputs, config.outputs) =
                (vec!["image".into(), "size".into()], vec!["thumbnail".into()]);
            let inputs = [picture(size)?.into(), "128".into()];
            compare_with_process(
                bench,
                &format!("Thumbnail of a PNG, {megabytes} MB"),
                (thumbnail, "128"),
                config,
                &inputs,
                3 * rounds,
            )?;
        }
    }
    Ok(())
}

/// Times one executable as a function and as a process. The first input is the process's standard input, and
/// the function must give the same output.
fn compare_with_process(
    bench: &mut Bench,
    work: &str,
    (path, argument): (&impl AsRef<Path>, &str),
    mut config: FunctionConfig,
    inputs: &[Bytes],
    rounds: usize,
) -> Result<()> {
    let (dispatcher, file) = (Dispatcher::builder().build()?, file_with(&inputs[0])?);
    (config.memory, config.timeout) = (1 << 30, Duration::from_secs(300));
    dispatcher.put_function("heavy", fs::read(path)?, config)?;
    let (target, mut backend) = (dispatcher.target("heavy")?, "");
    let [call, native] = medians(rounds, || {
        let started = Instant::now();
        let expected = process(Command::new(path.as_ref()).arg(argument), &file)?;
        let native = started.elapsed();
        backend = bench.expect(&target, inputs, &expected)?;
        Ok([(started.elapsed() - native).as_secs_f64(), native.as_secs_f64()])
    })?;
    bench.report.compare(
        &format!("{work}, `{backend}`"),
        Unit::Seconds,
        call,
        (native, "as a process"),
        Goal::Times(Some(1.05)),
    );
    Ok(())
}

/// Lines of words from a small vocabulary, which compress about as prose does.
pub(super) fn lines(size: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(2);
    let words: Vec<String> =
        (0..5000).map(|_| (0..random.usize(2..10)).map(|_| random.lowercase()).collect()).collect();
    let mut text = Vec::with_capacity(size);
    while text.len() < size {
        let rank = random.usize(..words.len());
        text.extend(words[random.usize(..=rank)].bytes().chain([if random.u8(..12) == 0 {
            b'\n'
        } else {
            b' '
        }]));
    }
    text
}

/// A PNG of noise, which stays about as large as its pixels.
fn picture(size: usize) -> Result<Vec<u8>> {
    let side = (size / 3).isqrt();
    let (mut pixels, mut file) = (vec![0; 3 * side * side], Vec::new());
    fastrand::Rng::with_seed(3).fill(&mut pixels);
    let mut encoder = png::Encoder::new(&mut file, side.try_into()?, side.try_into()?);
    encoder.set_color(png::ColorType::Rgb);
    encoder.set_compression(png::Compression::Fast);
    encoder.write_header()?.write_image_data(&pixels)?;
    Ok(file)
}

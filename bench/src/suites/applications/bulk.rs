//! A word count and a parallel sort, against the same code on plain threads.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use dandelion_dispatcher::{Dispatcher, Set};
use dandelion_service::DispatcherExt;

use crate::measure::medians;
use crate::report::Goal;
use crate::suites::programs::file_with;
use crate::suites::{Bench, builds, cores, function_config};
use crate::unit::Unit;

const MB: usize = 1_000_000;

/// Words of a vocabulary of 50,000, each about as common as the inverse of its rank.
fn text(size: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(7);
    let mut word = || String::from_iter((0..random.usize(2..10)).map(|_| random.lowercase()));
    let vocabulary = Vec::from_iter((0..50_000).map(|_| word()));
    let mut text = Vec::with_capacity(size + 10);
    while text.len() < size {
        let commonest = &vocabulary[..vocabulary.len() >> random.usize(..16)];
        text.extend(commonest[random.usize(..commonest.len())].bytes().chain([b' ']));
    }
    text.truncate(size);
    text
}

fn numbers(size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    fastrand::Rng::with_seed(8).fill(&mut bytes);
    bytes
}

pub fn all(bench: &mut Bench) -> Result<()> {
    let dispatcher = Dispatcher::builder().build()?;
    for name in ["countChunk", "addCounts", "sampleBounds", "splitChunk", "sortPieces"] {
        let inputs = if name == "splitChunk" { &["a", "b"][..] } else { &["a"] };
        let binary = builds::example_function(&format!("bulk/{name}.c"))?;
        dispatcher.put_function(name, binary, function_config(inputs, &["out"]))?;
    }
    let native = builds::plain("cc", &["-O2", "-pthread", builds::INCLUDE], "native-bulk.c")?;
    let jobs: [(_, _, _, fn(_) -> _); 2] = [
        ("A word count", "count-words", "words", text),
        ("A sort", "sort-numbers", "sort", numbers),
    ];
    for (work, name, job, make) in jobs {
        let flow = std::fs::read_to_string(builds::example(&format!("bulk/{name}.flow")))?;
        dispatcher.put_composition(name, flow)?;
        let target = dispatcher.target(name)?;
        for megabytes in [10, 100, 300] {
            let (data, chunk) = (make(megabytes * MB), (megabytes * MB / 4).min(25 * MB));
            let chunks = data.chunks(chunk).map(|it| dispatcher.executor().buffers.copy_of(it));
            let (chunks, file) = (chunks.collect::<Result<Set, _>>()?, file_with(&data)?);
            let mut baseline = Command::new(&native);
            baseline.args([job, &cores().to_string(), &chunk.to_string()]).arg(file.path());
            let mut baseline = baseline.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
            let pipes = baseline.stdin.take().zip(baseline.stdout.take());
            let (mut orders, replies) = pipes.context("no pipes")?;
            let mut replies = BufReader::new(replies).lines();
            let times = medians(if megabytes < 100 { 9 } else { 3 }, || {
                let (inputs, started) =
                    ([(&target.inputs()[0].name, chunks.clone())], Instant::now());
                let outcome = bench.runtime.block_on(target.invoke(inputs))?;
                let ours = started.elapsed().as_secs_f64();
                let items = outcome.outputs().flat_map(|(_, set)| set);
                let add = |hash: u64, &byte: &u8| hash.wrapping_mul(31).wrapping_add(byte.into());
                let hash = items.fold(0, |hash, item| item.data().iter().fold(hash, add));
                writeln!(orders)?;
                let reply = replies.next().context("the baseline has failed")??;
                let (theirs, expected) = reply.split_once(' ').unwrap_or_default();
                ensure!(hash.to_string() == expected, "`{name}` gave a wrong result");
                Ok([ours, theirs.parse()?])
            });
            drop(orders);
            baseline.wait()?;
            let ([ours, theirs], work) = (times?, format!("{work}, {megabytes} MB"));
            let (baseline, goal) = ((theirs, "plain threads"), Goal::Times(Some(1.2)));
            bench.report.compare(&work, Unit::Seconds, ours, baseline, goal);
        }
    }
    Ok(())
}

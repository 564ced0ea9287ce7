//! The reference implementation's `matmul`, through its BSON route.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use bson::spec::BinarySubtype;
use bson::{Binary, Bson, Document, doc};
use dandelion_dispatcher::{Dispatcher, FunctionConfig, Item};

use super::Bench;
use crate::load::{Arrivals, Exchange};
use crate::measure::{ROUND, means};
use crate::report::Goal;
use crate::servers::Server;
use crate::unit::Unit;

const BSON: &str = "application/bson";

pub fn matmul(bench: &mut Bench) -> Result<()> {
    let (binary, whose) = binary()?;
    let (worker, echo) = (bench.empty_worker(&["--engines", "1"])?, Server::echo(Duration::ZERO)?);
    let registration = doc! {
        "name": "matmul", "context_size": 64 << 20, "engine_type": "Process", "binary": bytes(binary.clone()),
        "input_sets": [["A", null]], "output_sets": ["product"],
    };
    worker.ask(&Exchange::new(
        "POST",
        "/register/function",
        BSON,
        &registration.to_vec()?,
        None,
    ))?;
    let rate = |server: &Server, exchange: &Exchange| {
        anyhow::Ok(server.client(8)?.run(Arrivals::Closed(ROUND), |_| exchange)?.rate())
    };

    let (body, call) = exchange(1)?;
    let echoed = Exchange::post("/hot/matmul", &body, &body);
    let [ours, theirs] = means(20, || Ok([rate(&worker, &call)?, rate(&echo, &echoed)?]))?;
    let work = format!("{whose} over BSON, 1×1, one engine, 8 connections");
    bench.report.compare(
        &work,
        Unit::PerSecond,
        ours,
        (theirs, "hyper echo"),
        Goal::Percent(Some(25.0)),
    );

    let dispatcher = Dispatcher::builder().engines(1).build()?;
    dispatcher.put_function("matmul", binary, FunctionConfig::default())?;
    let (target, (_, call), (input, _)) =
        (dispatcher.target("matmul")?.timed(true), exchange(128)?, matrices(128));
    let alone = || {
        let (mut calls, mut time) = (0.0, Duration::ZERO);
        while time < ROUND {
            let outcome = bench
                .runtime
                .block_on(target.invoke([("stdin", Item::new(input.clone()).into())]))?;
            (calls, time) =
                (calls + 1.0, time + outcome.steps().first().context("nothing ran")?.total);
        }
        anyhow::Ok(calls / time.as_secs_f64())
    };
    let [ours, own] = means(40, || Ok([rate(&worker, &call)?, alone()?]))?;
    bench.report.compare(
        "The same, 128×128",
        Unit::PerSecond,
        ours,
        (own, "its time on the engine"),
        Goal::Percent(Some(80.0)),
    );
    Ok(())
}

/// The reference's own binary if it is available, and otherwise the tests' function with the same conventions.
fn binary() -> Result<(Vec<u8>, &'static str)> {
    if let Some(folder) = env::var_os("DANDELION_REFERENCE_FUNCTIONS").map(PathBuf::from) {
        return Ok((
            fs::read(folder.join("test_elf_mmu_x86_64_matmul"))?,
            "The reference's `matmul`",
        ));
    }
    let source =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../server/tests/http/functions/matmul.c");
    let output = tempfile::NamedTempFile::new()?;
    let flags = "-O2 -ffreestanding -fno-stack-protector -nostdlib -static -no-pie -Wl,-Ttext-segment=0x10000 -o";
    ensure!(
        Command::new("cc")
            .arg(source)
            .args(flags.split(' '))
            .arg(output.path())
            .status()?
            .success(),
        "`matmul` did not build"
    );
    Ok((fs::read(output)?, "A `matmul` like the reference's"))
}

fn bytes(bytes: Vec<u8>) -> Bson {
    Binary { subtype: BinarySubtype::Generic, bytes }.into()
}

/// A square matrix, and its product with its transpose.
fn matrices(side: i64) -> (Vec<u8>, Vec<u8>) {
    let element = |row: i64, column: i64| (row * side + column) % 97 + 1;
    let matrix = |element: &dyn Fn(i64, i64) -> i64| {
        let elements = (0..side * side).map(|index| element(index / side, index % side));
        [side].into_iter().chain(elements).flat_map(i64::to_le_bytes).collect()
    };
    (matrix(&element), matrix(&|i, j| (0..side).map(|k| element(i, k) * element(j, k)).sum()))
}

/// A request's body, and the request with its right reply.
fn exchange(side: i64) -> Result<(Vec<u8>, Exchange)> {
    let set = |name: &str, data| -> Document {
        doc! { "identifier": name, "items": [{ "identifier": "", "key": 0_i64, "data": bytes(data) }] }
    };
    let (input, product) = matrices(side);
    let body = doc! { "name": "matmul", "sets": [set("A", input)] }.to_vec()?;
    let reply = doc! { "sets": [set("product", product)] }.to_vec()?;
    let exchange = Exchange::new("POST", "/hot/matmul", BSON, &body, Some(&reply));
    Ok((body, exchange))
}

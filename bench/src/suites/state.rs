//! Log books and durable runs, compared with one write and `fsync` on the same disk.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use dandelion_dispatcher::{Dispatcher, Item, RunState, Set, Target, io};
use futures_util::future::try_join_all;

use super::{Bench, SPAWN, folder_on_disk};
use crate::load::Exchange;
use crate::measure::{medians, seconds, seconds_each};
use crate::report::Goal;
use crate::servers::Server;
use crate::unit::Unit;

const ROUND: Duration = Duration::from_millis(200);

/// The seconds that it takes to add 1 KiB to a file, and sync it.
fn fsync_time(folder: &Path) -> Result<f64> {
    let mut file = File::create(folder.join("baseline"))?;
    seconds_each(ROUND, || Ok(file.write_all(&[7; 1024]).and_then(|()| file.sync_all())?))
}

async fn append(target: &Target, book: &Item, record: &Item) -> Result<()> {
    let inputs = [("book", book.clone().into()), ("records", record.clone().into())];
    ensure!(target.invoke(inputs).await?.outputs().all(|(_, positions)| positions.len() == 1));
    Ok(())
}

fn record() -> Item {
    Item::new(std::iter::repeat_with(|| fastrand::u8(..)).take(1024).collect::<Vec<_>>())
}

pub fn books(bench: &mut Bench) -> Result<()> {
    const CALLERS: usize = 256;
    const EACH: usize = 400;
    const ROUNDS: usize = 7;
    let folder = folder_on_disk()?;
    let dispatcher = Dispatcher::builder().data_dir(folder.path()).build()?;
    let (target, book, record) =
        (dispatcher.target("system_LogAppend")?, Item::new("book"), record());
    let caller = || {
        let (target, book, record) = (target.clone(), book.clone(), record.clone());
        bench.runtime.spawn(async move {
            for _ in 0..EACH {
                append(&target, &book, &record).await?;
            }
            anyhow::Ok(())
        })
    };
    let [each, fsync] = medians(ROUNDS, || {
        let all = || {
            bench
                .runtime
                .block_on(try_join_all((0..CALLERS).map(|_| caller())))?
                .into_iter()
                .collect::<Result<()>>()
        };
        Ok([seconds(all)? / (CALLERS * EACH) as f64, fsync_time(folder.path())?])
    })?;
    bench.check(
        &dispatcher,
        "system_LogTail",
        std::slice::from_ref(&book),
        &(ROUNDS * CALLERS * EACH).to_string(),
    )?;
    let work = format!("Appends of 1 KiB from {CALLERS} callers");
    bench.report.compare(
        &work,
        Unit::PerSecond,
        1.0 / each,
        (1.0 / fsync, "an `fsync` each"),
        Goal::Speedup(20.0),
    );

    dispatcher.put_composition(
        "read",
        "input item at\noutput item record\nrecord = system_LogRead(\"book\", at)",
    )?;
    let read = || {
        let found =
            bench.call(&dispatcher, "read", &[Item::new(fastrand::u32(1..=1000).to_string())])?;
        ensure!(found[0] == record, "another record was read");
        Ok(())
    };
    let [read, spawn] =
        medians(7, || Ok([seconds_each(ROUND, read)?, bench.programs.spawn_time(ROUND)?]))?;
    let work = "A composition that reads one of 1,000 cached records";
    bench.report.compare(work, Unit::Seconds, read, (spawn, SPAWN), Goal::OneIn(Some(20.0)));
    Ok(())
}

pub fn durable(bench: &mut Bench) -> Result<()> {
    let folder = folder_on_disk()?;
    let functions = io::standard(io::HttpOptions::default());
    let dispatcher =
        Dispatcher::builder().data_dir(folder.path()).io_functions(functions).build()?;
    let worker = dispatcher.clone();
    let work = bench.runtime.spawn(async move { worker.work().await });
    for steps in [1, 10, 100] {
        let calls = (0..steps).map(|it| format!("v{} = system_Random(64) after v{it}\n", it + 1));
        let text = format!("input set v0\noutput item v{steps}\n{}", calls.collect::<String>());
        dispatcher.put_composition("steps", text)?;
        let (target, inputs) = (dispatcher.target("steps")?, || [("v0", Set::default())]);
        let run_durably = async || {
            let run = dispatcher.wait_for_run(target.start(inputs(), None).await?).await?;
            ensure!(run.state == RunState::Succeeded && run.steps == steps, "{run:?}");
            Ok(())
        };
        let [more, fsync] = medians(9, || {
            let plain =
                seconds_each(ROUND / 4, || Ok(bench.runtime.block_on(target.invoke(inputs()))?))?;
            let durable = seconds_each(ROUND, || bench.runtime.block_on(run_durably()))?;
            Ok([durable - plain, fsync_time(folder.path())?])
        })?;
        let (work, of) = (
            format!("A durable run of {steps} I/O in a row, beyond the plain run"),
            format!("{} `fsync`s", steps + 2),
        );
        bench.report.compare(
            &work,
            Unit::Seconds,
            more,
            (fsync * (steps + 2) as f64, &of),
            Goal::Times(Some(1.5)),
        );
    }
    work.abort();
    Ok(())
}

/// Each start but the first follows a `SIGKILL`.
pub fn restart(bench: &mut Bench) -> Result<()> {
    let folder = folder_on_disk()?;
    let dispatcher = Dispatcher::builder().data_dir(folder.path()).build()?;
    dispatcher.put_composition("nap", "input item x\noutput item y\ny = system_Sleep(\"1h\")")?;
    dispatcher.put_composition("same", "input item x\noutput item x")?;
    let (appender, nap, record) =
        (dispatcher.target("system_LogAppend")?, dispatcher.target("nap")?, record());
    for hundredth in 0..100 {
        let books: Vec<_> =
            (0..1000).map(|it| Item::new(format!("book-{hundredth}-{it}"))).collect();
        bench
            .runtime
            .block_on(try_join_all(books.iter().map(|book| append(&appender, book, &record))))?;
        bench.runtime.block_on(try_join_all(
            (0..100).map(|_| nap.start([("x", record.clone().into())], None)),
        ))?;
    }
    drop((dispatcher, appender, nap));
    let tail = br#"{"name":"book-99-999","first":1,"tail":1}"#;
    let requests = [
        Exchange::new("POST", "/v1/invoke/same", "text/plain", b"x", Some(b"x")),
        Exchange::new("GET", "/v1/books/book-99-999", "text/plain", b"", Some(tail)),
    ];
    let (binary, mut slowest) = (bench.binary()?, 0.0_f64);
    for _ in 0..4 {
        let mut worker = None;
        slowest = slowest.max(seconds(|| {
            let worker = worker.insert(Server::worker_in(binary, folder.path(), &[])?);
            requests.iter().try_for_each(|request| worker.ask(request).map(drop))
        })?);
        std::thread::sleep(Duration::from_secs(1));
    }
    let work =
        "From a start with 100,000 books and 10,000 unfinished runs to the first replies, at worst";
    bench.report.absolute(work, Unit::Seconds.show(slowest), "≤ 2 s", slowest <= 2.0);
    Ok(())
}

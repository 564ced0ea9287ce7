//! A worker under contention: a noisy neighbour, too many runs, or too many functions.

use std::time::Duration;
use std::{fs, thread};

use anyhow::{Result, anyhow};
use dandelion_dispatcher::FunctionConfig;
use dandelion_libc::{Compiler, Target};
use dandelion_server::wire::{AppBody, AppFunction};

use super::{Bench, product};
use crate::load::{Arrivals, Exchange};
use crate::measure::{means, quantile};
use crate::report::Goal;
use crate::unit::Unit;
use crate::usage::resident_mib;

const TENANTS: &str = r#"
[tenants.quick]
tokens = [{ value = "quick-token-for-the-benchmark", role = "deploy" }]
[tenants.slow]
tokens = [{ value = "slow-token-for-the-benchmark", role = "deploy" }]
"#;

fn increment(name: &str) -> Exchange {
    Exchange::post(&format!("/v1/invoke/{name}"), &41u64.to_le_bytes(), &42u64.to_le_bytes())
}

fn joined<T>(thread: thread::ScopedJoinHandle<'_, Result<T>>) -> Result<T> {
    thread.join().map_err(|_| anyhow!("a thread of the benchmark panicked"))?
}

pub fn slice(bench: &mut Bench) -> Result<()> {
    const WATCHED: Duration = Duration::from_secs(8);
    let [quick, slow] = ["quick", "slow"].map(|tenant| {
        move |exchange: Exchange| exchange.with_token(&format!("{tenant}-token-for-the-benchmark"))
    });
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, TENANTS)?;
    let spin = Compiler::for_target(Target::default())?
        .build(include_str!("../../programs/spin.c"), &[])?;
    for backend in bench.backends() {
        let flags = [
            "--backend",
            backend,
            "--time-slice",
            "5ms",
            "--tenants",
            &file.path().to_string_lossy(),
        ];
        let worker = bench.empty_worker(&flags)?;
        let put = |name, binary: &[u8]| {
            Exchange::new(
                "PUT",
                &format!("/v1/functions/{name}"),
                "application/octet-stream",
                binary,
                None,
            )
        };
        worker.ask(&quick(put("increment", &bench.programs.increment(0))))?;
        worker.ask(&slow(put("spin", &spin)))?;
        let spin_for = |count: f64| {
            slow(Exchange::post("/v1/invoke/spin", format!("{count:.0}").as_bytes(), b""))
        };
        let (short, long) =
            (quick(increment("increment")), spin_for(1e9 / worker.ask(&spin_for(1e9))?));
        worker.ask(&short)?;

        let latencies = thread::scope(|scope| {
            let busy = Arrivals::Closed(WATCHED + Duration::from_millis(300));
            let mut client = worker.client(2 * super::cores())?;
            let hog = scope.spawn(move || client.run(busy, |_| &long));
            thread::sleep(Duration::from_millis(200));
            let measured = worker.client(64)?.run(Arrivals::Open(200.0, WATCHED), |_| &short)?;
            joined(hog).map(|_| measured.latencies)
        })?;
        let [p50, p99] = [0.5, 0.99].map(|share| quantile(&latencies, share));
        let work = format!(
            "Short calls on `{backend}` with a 5 ms slice, while another tenant fills every engine with 1 s calls; p50 / p99"
        );
        let figure = format!("{} / {}", Unit::Seconds.show(p50), Unit::Seconds.show(p99));
        bench.report.absolute(&work, figure, "p99 ≤ 10 ms", p99 <= 0.010);
    }
    Ok(())
}

pub fn overload(bench: &mut Bench) -> Result<()> {
    const MINUTE: Duration = Duration::from_secs(60);
    let (worker, call) = (bench.worker(&[])?, product::request(bench, "")?.or_refused());
    let peak = || {
        anyhow::Ok(
            worker.client(4 * super::cores())?.run(Arrivals::Closed(MINUTE / 6), |_| &call)?.rate(),
        )
    };
    let before = peak()?;
    let (measured, memory) = thread::scope(|scope| {
        let id = worker.id();
        let watch = scope.spawn(move || {
            let later = |_| {
                thread::sleep(MINUTE / 6);
                resident_mib(id)
            };
            (0..6).map(later).collect::<Result<Vec<_>>>()
        });
        let measured = worker.client(5000)?.run(Arrivals::Open(3.0 * before, MINUTE), |_| &call)?;
        anyhow::Ok((measured, joined(watch)?))
    })?;
    thread::sleep(Duration::from_secs(2));
    let peak = (before + peak()?) / 2.0;

    let (report, work) =
        (&mut bench.report, "The product at three times its peak rate, for a minute: served");
    report.compare(
        work,
        Unit::PerSecond,
        measured.rate(),
        (peak, "peak"),
        Goal::Percent(Some(90.0)),
    );
    let both = |times: &[f64]| {
        [0.5, 0.99].map(|share| Unit::Seconds.show(quantile(times, share))).join(" / ")
    };
    report.absolute(
        "The same, p50 / p99 of the 503s",
        both(&measured.refusals),
        "prompt",
        quantile(&measured.refusals, 0.99) < 0.1,
    );
    let (early, late) = (memory[0], memory[5]);
    report.absolute(
        "The same, resident memory after 10 s and 60 s",
        format!("{early:.0} MiB, {late:.0} MiB"),
        "flat",
        late <= 1.1 * early,
    );
    Ok(())
}

pub fn many(bench: &mut Bench) -> Result<()> {
    const FUNCTIONS: usize = 10_000;
    const PER_APP: usize = 500;
    let worker = bench.worker(&["--code-budget", "1GiB"])?;
    for app in 0..FUNCTIONS / PER_APP {
        let function = |rank| {
            AppFunction::new(
                &format!("f{rank}"),
                &bench.programs.increment(rank + 1),
                &FunctionConfig::default(),
            )
        };
        let body = AppBody {
            functions: (app * PER_APP..).take(PER_APP).map(function).collect(),
            ..AppBody::default()
        };
        let body = serde_json::to_vec(&body)?;
        worker.ask(&Exchange::new(
            "PUT",
            &format!("/v1/apps/a{app}"),
            "application/json",
            &body,
            None,
        ))?;
    }

    let calls: Vec<_> = (0..FUNCTIONS).map(|rank| increment(&format!("f{rank}"))).collect();
    let add = |sum: &mut f64, rank| {
        *sum += 1.0 / rank as f64;
        Some(*sum)
    };
    let sums: Vec<f64> = (1..=FUNCTIONS).scan(0.0, add).collect();
    let mut random = fastrand::Rng::with_seed(5);
    let mut draw = || {
        let point = random.f64() * sums[FUNCTIONS - 1];
        sums.partition_point(|&sum| sum < point)
    };
    let mut zipf = |time| {
        let ranks: Vec<_> = (0..1 << 18).map(|_| draw()).collect();
        anyhow::Ok(
            worker
                .client(32)?
                .run(Arrivals::Closed(time), |number| &calls[ranks[number % ranks.len()]])?
                .rate(),
        )
    };
    zipf(Duration::from_secs(5))?;
    let (round, hot) = (Duration::from_millis(500), increment("increment"));
    let [rate, one] = means(10, || {
        Ok([zipf(round)?, worker.client(32)?.run(Arrivals::Closed(round), |_| &hot)?.rate()])
    })?;
    let work = "10,000 small binaries over HTTP, by a Zipf distribution";
    bench.report.compare(
        work,
        Unit::PerSecond,
        rate,
        (one, "one hot function"),
        Goal::Percent(Some(25.0)),
    );
    let mib = resident_mib(worker.id())?;
    bench.report.absolute(
        "The same, resident memory",
        format!("{mib:.0} MiB"),
        "≤ 1 GiB",
        mib <= 1024.0,
    );
    Ok(())
}

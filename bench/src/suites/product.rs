//! The 128 × 128 matrix product: a millisecond of real work for each request.

use std::time::Duration;

use anyhow::Result;
use dandelion_bench::Programs;
use dandelion_libc::Target;

use super::{Bench, cores};
use crate::curves::{Curves, Mix};
use crate::load::{Arrivals, Exchange};
use crate::measure::{ROUND, means, median, quantile};
use crate::report::Goal;
use crate::servers::Server;
use crate::unit::Unit;

/// The percentages of hot calls.
const HOT_SHARES: [usize; 4] = [100, 95, 90, 0];

/// The offered loads, as fractions of the all-hot peak. The first and the last have no target.
const LOADS: [f64; 5] = [0.1, 0.25, 0.5, 0.75, 0.9];

/// A request whose reply must be what the native code gives.
pub fn request(bench: &Bench, query: &str) -> Result<Exchange> {
    let (_, checksum) = bench.programs.native("product", 1, Duration::ZERO)?.remove(0);
    Ok(Exchange::post(&format!("/v1/invoke/product{query}"), b"128", checksum.as_bytes()))
}

/// With an engine on every core, HTTP and the load generator take their time from the engines. With one
/// engine fewer, they have a core of their own.
pub fn peak(bench: &mut Bench) -> Result<()> {
    let call = request(bench, "")?;
    for backend in bench.backends() {
        for engines in [cores(), cores() - 1].into_iter().filter(|&engines| engines > 0) {
            let worker =
                bench.worker(&["--backend", backend, "--engines", &engines.to_string()])?;
            let [rate, native] = means(40, || {
                let rate =
                    worker.client(4 * engines)?.run(Arrivals::Closed(ROUND), |_| &call)?.rate();
                let native = bench.programs.native("product", engines, ROUND)?;
                let native: f64 = native.iter().map(|(seconds, _)| 1.0 / seconds).sum();
                Ok([rate / engines as f64, native / engines as f64])
            })?;
            let work = format!(
                "128×128 product over HTTP, `{backend}`, per engine, with {engines} on {} cores",
                cores()
            );
            let (native, goal) = ((native, "native loop"), Goal::Percent(Some(97.0)));
            bench.report.compare(&work, Unit::PerSecond, rate, native, goal);
        }
    }
    Ok(())
}

pub fn hot_and_cold(bench: &mut Bench) -> Result<()> {
    hot_and_cold_natively(bench)?;
    let programs = Programs::build_for(Target::Wasm);
    if let Some(programs) = bench.report.unless_missing("Hot and cold, `wasm`", programs) {
        let worker = bench.worker_with(&programs, &["--backend", "wasm"])?;
        hot_and_cold_on(bench, &worker, "wasm", false)?;
    }
    Ok(())
}

pub fn hot_and_cold_natively(bench: &mut Bench) -> Result<()> {
    let is_emulated = bench.only.as_ref().is_some_and(|it| it.is_emulated);
    for backend in bench.backends() {
        let worker = bench.worker(&["--backend", backend])?;
        hot_and_cold_on(bench, &worker, backend, is_emulated)?;
    }
    Ok(())
}

/// An emulator takes far longer for each call, so it gets fewer and longer rounds.
pub fn hot_and_cold_on(
    bench: &mut Bench,
    worker: &Server,
    backend: &'static str,
    is_emulated: bool,
) -> Result<()> {
    let (stretch, peak_rounds, load_rounds) = if is_emulated { (8, 4, 1) } else { (1, 30, 7) };
    let goal = |limit| (!is_emulated && backend != "wasm").then_some(limit);
    let (hot, cold) = (request(bench, "")?, request(bench, "?cold=true")?);
    let (hot, cold) = (&hot, &cold);
    let mix = |share: usize| {
        move |number: usize| if number * (100 - share) % 100 < 100 - share { cold } else { hot }
    };
    let peak = |share| {
        anyhow::Ok(
            worker.client(4 * cores())?.run(Arrivals::Closed(stretch * ROUND), mix(share))?.rate(),
        )
    };
    let peaks = means(peak_rounds, || each(HOT_SHARES, peak))?;

    let rates = LOADS.map(|load| load * peaks[0]);
    let mix_of = |(hot, peak)| Mix { hot, peak, latencies: Vec::new() };
    let mut mixes: Vec<_> = HOT_SHARES.into_iter().zip(peaks).map(mix_of).collect();
    for rate in rates {
        let arrivals = Arrivals::Open(rate, stretch * Duration::from_millis(400));
        let rounds = (0..load_rounds).map(|_| {
            each(HOT_SHARES, |share| Ok(worker.client(256)?.run(arrivals, mix(share))?.latencies))
        });
        let rounds = rounds.collect::<Result<Vec<_>>>()?;
        for (index, mix) in mixes.iter_mut().enumerate() {
            mix.latencies.push([0.5, 0.99].map(|share| {
                median(&rounds.iter().map(|it| quantile(&it[index], share)).collect::<Vec<_>>())
            }));
        }
    }
    let p99s = (1..LOADS.len() - 1).map(|load| [1, 0].map(|mix| mixes[mix].latencies[load][1]));
    let [mixed, all_hot] =
        p99s.max_by(|a, b| (a[0] / a[1]).total_cmp(&(b[0] / b[1]))).unwrap_or_default();

    let report = &mut bench.report;
    report.curves.push(Curves { backend, is_emulated, rates: rates.into(), mixes });
    report.compare(
        &format!("The product at 95% hot, `{backend}`, peak"),
        Unit::PerSecond,
        peaks[1],
        (peaks[0], "all hot"),
        Goal::Percent(goal(95.0)),
    );
    report.compare(
        "The same, p99 at the rate where it is worst",
        Unit::Seconds,
        mixed,
        (all_hot, "all hot"),
        Goal::Times(goal(1.5)),
    );
    Ok(())
}

fn each<T: Default, const N: usize>(
    shares: [usize; N],
    mut measure: impl FnMut(usize) -> Result<T>,
) -> Result<[T; N]> {
    let mut results = shares.map(|_| T::default());
    for (result, share) in results.iter_mut().zip(shares) {
        *result = measure(share)?;
    }
    Ok(results)
}

//! Timing, and the statistics over rounds.

use std::time::{Duration, Instant};

/// How long a figure, and then its baseline, is measured in one round.
pub const ROUND: Duration = Duration::from_millis(150);

/// The nearest-rank quantile. `share` is between 0 and 1.
#[expect(clippy::cast_possible_truncation, reason = "an index, rounded on purpose")]
pub fn quantile(values: &[f64], share: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted.get(((sorted.len() as f64 - 1.0) * share).round() as usize).copied().unwrap_or(f64::NAN)
}

pub fn median(values: &[f64]) -> f64 {
    quantile(values, 0.5)
}

/// Repeats `work` for `duration`, and gives the mean time that it took.
pub fn seconds_each<T>(
    duration: Duration,
    mut work: impl FnMut() -> anyhow::Result<T>,
) -> anyhow::Result<f64> {
    let (started, mut count) = (Instant::now(), 0.0);
    while started.elapsed() < duration {
        work()?;
        count += 1.0;
    }
    Ok(started.elapsed().as_secs_f64() / count)
}

/// Does `work` once, and gives the time that it took.
pub fn seconds<T>(work: impl FnOnce() -> anyhow::Result<T>) -> anyhow::Result<f64> {
    let started = Instant::now();
    work()?;
    Ok(started.elapsed().as_secs_f64())
}

/// Runs `rounds` rounds that each measure `N` things, and gives the median of each thing. Interleaving them
/// spreads the machine's noise evenly over a figure and its baseline.
pub fn medians<const N: usize>(
    rounds: usize,
    mut round: impl FnMut() -> anyhow::Result<[f64; N]>,
) -> anyhow::Result<[f64; N]> {
    let rounds = (0..rounds).map(|_| round()).collect::<Result<Vec<_>, _>>()?;
    Ok(std::array::from_fn(|index| {
        median(&rounds.iter().map(|round| round[index]).collect::<Vec<_>>())
    }))
}

/// Like [`medians`], but gives means. It suits short rounds of work that a busy sibling hyperthread slows by
/// half, where a median would jump between the two speeds.
pub fn means<const N: usize>(
    rounds: usize,
    mut round: impl FnMut() -> anyhow::Result<[f64; N]>,
) -> anyhow::Result<[f64; N]> {
    let mut means = [0.0; N];
    for _ in 0..rounds {
        means.iter_mut().zip(round()?).for_each(|(mean, value)| *mean += value / rounds as f64);
    }
    Ok(means)
}

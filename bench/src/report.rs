//! The table of results: each figure with its baseline and its target.

use std::fmt;

use crate::bars::Bar;
use crate::curves::Curves;
use crate::unit::Unit;

/// The rows of the table, and the figures for its pictures.
#[derive(Default)]
pub struct Report {
    rows: Vec<[String; 5]>,
    pub curves: Vec<Curves>,
    pub peers: Vec<Bar>,
}

/// How the ratio of a figure to its baseline is shown, and its target, if it has one.
#[derive(Clone, Copy)]
pub enum Goal {
    /// The ratio should be at most 1/n.
    OneIn(Option<f64>),
    /// The ratio should be at least n per cent.
    Percent(Option<f64>),
    /// The ratio should be at most n.
    Times(Option<f64>),
    /// The ratio should be at least n.
    Speedup(f64),
}

impl Report {
    /// Adds a row for a figure and its baseline. `of` names the baseline.
    pub fn compare(
        &mut self,
        work: &str,
        unit: Unit,
        figure: f64,
        (baseline, of): (f64, &str),
        goal: Goal,
    ) {
        let ratio = figure / baseline;
        let (shown, target) = match goal {
            Goal::OneIn(limit) => (
                format!("1/{:.1$}", 1.0 / ratio, usize::from(ratio > 0.1)),
                limit.map(|n| (format!("≤ 1/{n}"), ratio * n <= 1.0)),
            ),
            Goal::Percent(limit) => (
                format!("{:.1}%", 100.0 * ratio),
                limit.map(|n| (format!("≥ {n}%"), 100.0 * ratio >= n)),
            ),
            Goal::Speedup(n) => (format!("{ratio:.2}×"), Some((format!("≥ {n}×"), ratio >= n))),
            Goal::Times(limit) => {
                (format!("{ratio:.2}×"), limit.map(|n| (format!("≤ {n}×"), ratio <= n)))
            }
        };
        self.rows.push([
            work.into(),
            unit.show(figure),
            format!("{} {of}", unit.show(baseline)),
            shown,
            verdict(target),
        ]);
    }

    /// Adds a row for a figure whose target is not a ratio.
    pub fn absolute(&mut self, work: &str, figure: String, target: &str, is_met: bool) {
        self.rows.push([
            work.into(),
            figure,
            String::new(),
            String::new(),
            verdict(Some((target.into(), is_met))),
        ]);
    }

    /// Unwraps `found`. If it is an error, this adds a row that says why `work` was not run.
    pub fn unless_missing<T>(&mut self, work: &str, found: anyhow::Result<T>) -> Option<T> {
        found.inspect_err(|error| self.skip(work, &error.to_string())).ok()
    }

    /// Adds a row that says why `work` was not run, unless there is one.
    pub fn skip(&mut self, work: &str, reason: &str) {
        if self.rows.iter().all(|row| row[0] != work) {
            self.plain(work, format!("not run: {reason}"));
        }
    }

    /// Adds a row for a figure with no baseline and no target.
    pub fn plain(&mut self, work: &str, figure: String) {
        self.rows.push([work.into(), figure, String::new(), String::new(), String::new()]);
    }
}

fn verdict(target: Option<(String, bool)>) -> String {
    target
        .map(|(target, is_met)| if is_met { target } else { format!("{target}, **missed**") })
        .unwrap_or_default()
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "| Work | Dandelion | Baseline | Ratio | Target |\n|---|---|---|---|---|")?;
        self.rows.iter().try_for_each(|row| writeln!(f, "| {} |", row.join(" | ")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missed_target_is_marked() {
        let mut report = Report::default();
        report.compare("quick", Unit::Seconds, 1e-6, (400e-6, "spawn"), Goal::OneIn(Some(300.0)));
        report.compare("slow", Unit::PerSecond, 40.0, (100.0, "echo"), Goal::Percent(Some(50.0)));
        let text = report.to_string();
        assert!(text.contains("| quick | 1.00 µs | 400 µs spawn | 1/400 | ≤ 1/300 |"), "{text}");
        assert!(
            text.contains("| slow | 40/s | 100/s echo | 40.0% | ≥ 50%, **missed** |"),
            "{text}"
        );
    }
}

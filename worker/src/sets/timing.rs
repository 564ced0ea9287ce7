//! The time of each step of a run, whether it ran here or on a worker.

use std::time::Duration;

use dandelion_server::wire::StepTiming;

use crate::terminal::table;

pub fn steps_table(steps: &[StepTiming]) -> String {
    let row = |s: &StepTiming| {
        let (calls, asked) = (s.calls.to_string(), s.asked.join(", "));
        [s.function.clone(), s.backend.clone(), calls, microseconds(s.time), asked]
    };
    let asked = if steps.iter().all(|step| step.asked.is_empty()) { "" } else { "asked for" };
    let mut rows = vec![["step", "backend", "calls", "time", asked].map(String::from)];
    rows.extend(steps.iter().map(row));
    table(&rows, &[2, 3])
}

/// Always in one unit, so that a column can be compared at a glance.
pub fn microseconds(time: Duration) -> String {
    format!("{:.1} µs", time.as_secs_f64() * 1e6)
}

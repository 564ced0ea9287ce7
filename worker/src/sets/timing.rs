//! The time of each step of a run, whether it ran here or on a worker.

use std::time::Duration;

use dandelion_dispatcher::StepTime;

use crate::terminal::table;

/// All the calls that one place in a composition made.
pub struct Step {
    pub function: String,
    /// `io` for an I/O function.
    pub backend: String,
    pub calls: usize,
    /// The sum of the calls' times, which may have overlapped.
    pub time: Duration,
    /// What they asked for that a pure function has in a fixed form, or not at all.
    pub asked: Vec<String>,
}

impl Step {
    /// Reads an entry of `Server-Timing`, like `f;dur=0.02;desc="calls=3 backend=mpk asked=a_socket"`.
    pub fn parse(entry: &str) -> Option<Self> {
        let (function, rest) = entry.trim().split_once(';')?;
        let field = |key| rest.split([';', ' ', '"']).find_map(|word| word.strip_prefix(key));
        let asked = field("asked=").unwrap_or_default().split_terminator('+');
        Some(Self {
            function: function.into(),
            backend: field("backend=")?.into(),
            calls: field("calls=")?.parse().ok()?,
            time: Duration::try_from_secs_f64(field("dur=")?.parse::<f64>().ok()? / 1e3).ok()?,
            asked: asked.map(|what| what.replace('_', " ")).collect(),
        })
    }
}

impl From<&StepTime> for Step {
    fn from(step: &StepTime) -> Self {
        Self {
            function: step.function.clone(),
            backend: step.backend.unwrap_or("io").into(),
            calls: step.calls,
            time: step.total,
            asked: step.asked.clone(),
        }
    }
}

pub fn steps_table(steps: &[Step]) -> String {
    let row = |s: &Step| {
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

//! The entries of the `Server-Timing` header.

use std::fmt;
use std::time::Duration;

use dandelion_dispatcher::StepTime;

/// The calls that one step of a composition made, written as
/// `f;dur=0.0200;desc="calls=3 backend=mpk at=main:4 asked=a_socket"`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StepTiming {
    /// The function that was called.
    pub function: String,
    /// The backend that ran it, or `io` for an I/O function.
    pub backend: String,
    /// How many calls were made.
    pub calls: usize,
    /// The sum of the calls' times, which may have overlapped.
    pub time: Duration,
    /// The composition and line of the step, unless the function was invoked directly.
    pub caller: Option<(String, usize)>,
    /// What the calls asked the outside world for, such as `a socket`.
    pub asked: Vec<String>,
}

impl StepTiming {
    /// Reads one entry. `None` if a worker did not write it, as proxies may add their own.
    pub fn parse(entry: &str) -> Option<Self> {
        let (function, rest) = entry.trim().split_once(';')?;
        let field = |key| rest.split([';', ' ', '"']).find_map(|word| word.strip_prefix(key));
        let caller = field("at=").and_then(|place| place.split_once(':'));
        let asked = field("asked=").unwrap_or_default().split_terminator('+');
        Some(Self {
            function: function.into(),
            backend: field("backend=")?.into(),
            calls: field("calls=")?.parse().ok()?,
            time: Duration::try_from_secs_f64(field("dur=")?.parse::<f64>().ok()? / 1e3).ok()?,
            caller: caller.and_then(|(name, line)| Some((name.into(), line.parse().ok()?))),
            asked: asked.map(|what| what.replace('_', " ")).collect(),
        })
    }
}

/// Names need no escaping (see [`dandelion_data::is_name`]). An entry has no comma, so the header
/// can be split at those.
impl fmt::Display for StepTiming {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { function, backend, calls, time, caller, asked } = self;
        let milliseconds = time.as_secs_f64() * 1000.0;
        write!(f, "{function};dur={milliseconds:.4};desc=\"calls={calls} backend={backend}")?;
        if let Some((name, line)) = caller {
            write!(f, " at={name}:{line}")?;
        }
        if !asked.is_empty() {
            write!(f, " asked={}", asked.join("+").replace(' ', "_"))?;
        }
        f.write_str("\"")
    }
}

impl From<&StepTime> for StepTiming {
    fn from(step: &StepTime) -> Self {
        Self {
            function: step.function.clone(),
            backend: step.backend.unwrap_or("io").into(),
            calls: step.calls,
            time: step.total,
            caller: step.caller.clone(),
            asked: step.asked.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_read_as_it_was_written() {
        let entry = r#"f;dur=1.5000;desc="calls=3 backend=mpk at=main:4 asked=a_socket+the_time""#;
        let step = StepTiming::parse(entry).unwrap();
        assert_eq!(step.asked, ["a socket", "the time"]);
        assert_eq!(step.to_string(), entry);
        assert_eq!(StepTiming::parse("proxy;dur=2"), None);
    }
}

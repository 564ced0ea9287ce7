//! A composition's settings, and their spelling as text, which is the same everywhere.

use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use dandelion_data::limits::MAX_TIMEOUT;
use dandelion_data::units::Span;
use dandelion_data::wording::quoted;
use dandelion_store::state::{check_name, now};

use crate::schedule::Schedule;

/// How a composition is run. Start from [`CompositionConfig::default`] and change what differs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CompositionConfig {
    /// Whether its results are cached, for which it must do no I/O. By default, not.
    pub memoize: bool,
    /// How often a durable run tries one of its steps again, after a failure that may pass. At most
    /// 100, and by default 3.
    pub retries: u32,
    /// About the wait before the first of those; each further one is twice as long, up to an hour. By
    /// default, 500 ms.
    pub backoff: Duration,
    /// A cron expression, in UTC, at whose times a durable run of it starts. If it has an input, that
    /// is the time.
    pub schedule: Option<String>,
    /// A queue, each of whose messages starts a durable run of it, as its one input.
    pub queue: Option<String>,
    /// How many runs of one message may fail before it becomes a dead letter. By default, 5.
    pub deliveries: u32,
    /// How many runs of the queue's messages may be unfinished at once. By default, 16.
    pub concurrency: u32,
    /// When the schedule was registered. Only the registry has this, and the first release stored none.
    pub(crate) since: Option<u64>,
}

impl Default for CompositionConfig {
    fn default() -> Self {
        Self {
            memoize: false,
            retries: 3,
            backoff: Duration::from_millis(500),
            schedule: None,
            queue: None,
            deliveries: 5,
            concurrency: 16,
            since: None,
        }
    }
}

#[doc(hidden)]
impl CompositionConfig {
    pub const KEYS: [&str; 7] =
        ["memoize", "retries", "backoff", "schedule", "queue", "deliveries", "concurrency"];

    /// Changes one setting, or says what is wrong as `cause; fix`.
    pub fn set(&mut self, key: &str, text: &str) -> Result<(), String> {
        let count = |range: RangeInclusive<u32>| {
            let (least, most) = range.clone().into_inner();
            within(text, range).ok_or(format!(
                "`{key}` cannot be {}; give a number from {least} to {most}",
                quoted(text)
            ))
        };
        match key {
            "memoize" => {
                self.memoize = text.parse().map_err(|_| {
                    format!("`{key}` cannot be {}; write `true` or `false`", quoted(text))
                })?;
            }
            "retries" => self.retries = count(0..=100)?,
            "deliveries" => self.deliveries = count(1..=1000)?,
            "concurrency" => self.concurrency = count(1..=100_000)?,
            "backoff" => {
                let span = within(text, Span(Duration::from_millis(1))..=Span(MAX_TIMEOUT));
                self.backoff = span
                    .ok_or(format!(
                        "`{key}` cannot be {}; give a duration from 1ms to 1h",
                        quoted(text)
                    ))?
                    .0;
            }
            "schedule" => {
                self.schedule = Some(text.parse::<Schedule>().map(|_| text.trim().into())?)
            }
            "queue" => {
                self.queue = Some(
                    check_name("queue", text).map(|()| text.into()).map_err(|it| it.to_string())?,
                )
            }
            _ => {
                return Err(format!(
                    "a composition has no setting {}; they are: {}",
                    quoted(key),
                    Self::KEYS.join(", ")
                ));
            }
        }
        Ok(())
    }

    /// The settings that are not at their defaults.
    pub fn changed(&self) -> impl Iterator<Item = (&'static str, String)> + use<> {
        let pairs = Self::KEYS.into_iter().zip(self.spell()).zip(Self::default().spell());
        pairs
            .filter(|((_, own), default)| own != default)
            .filter_map(|((key, own), _)| Some((key, own?)))
    }

    /// Checks them for a composition with this many `inputs`.
    pub fn check(&self, inputs: usize) -> Result<(), String> {
        self.changed().try_for_each(|(key, text)| Self::default().set(key, &text))?;
        // Not in `set`, as a schedule that is stored may have run out since.
        self.schedule.as_deref().map_or(Ok(()), Schedule::check_not_over)?;
        match inputs {
            2.. if self.schedule.is_some() => {
                Err("a `schedule` can give it only the time; declare one input, or none".into())
            }
            0 | 2.. if self.queue.is_some() => {
                Err("a `queue` gives it a message; declare exactly one input".into())
            }
            _ => Ok(()),
        }
    }

    /// As they are registered now, in the place of the `old` ones.
    pub(crate) fn replacing(&self, old: Option<&Self>) -> Self {
        let since = old.filter(|old| old.schedule == self.schedule).and_then(|old| old.since);
        Self { since: self.schedule.as_ref().map(|_| since.unwrap_or_else(now)), ..self.clone() }
    }

    fn spell(&self) -> [Option<String>; 7] {
        let Self { memoize, retries, backoff, schedule, queue, deliveries, concurrency, .. } =
            self.clone();
        let [retries, deliveries, concurrency] =
            [retries, deliveries, concurrency].map(|it| Some(it.to_string()));
        [
            Some(memoize.to_string()),
            retries,
            Some(Span(backoff).to_string()),
            schedule,
            queue,
            deliveries,
            concurrency,
        ]
    }
}

fn within<T: FromStr + PartialOrd>(text: &str, range: RangeInclusive<T>) -> Option<T> {
    text.trim().parse().ok().filter(|value| range.contains(value))
}

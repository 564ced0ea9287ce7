//! A composition's settings.
//!
//! To add one, give [`CompositionConfig`] a field and a default, and add a row to its `SETTINGS`
//! below. It is stored as text, under its name, unless it has its default. A test asks for its row
//! in `docs/guides/runs.md`.

use std::time::Duration;

use dandelion_data::limits::MAX_TIMEOUT;
use dandelion_store::state::now;

use crate::config::Record;
use crate::schedule::{Schedule, time_zone};
use crate::settings::{Config, Kind, Setting, field};

/// How a composition is run. Start from [`CompositionConfig::default`] and change what differs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CompositionConfig {
    /// Whether its results are cached, for which it must do no I/O. By default, not.
    pub memoize: bool,
    /// How often a durable run tries one of its steps again, after a failure that may pass. At most
    /// 100, and by default 3.
    pub retries: u32,
    /// The wait before the first retry, less some jitter. Each further wait is twice as long, up to
    /// an hour. By default, 500 ms.
    pub backoff: Duration,
    /// A cron expression, at whose times a durable run of it starts. If it has an input, that
    /// is the time.
    pub schedule: Option<String>,
    /// The time zone of that schedule, such as `Europe/Lisbon`. By default, UTC.
    pub timezone: Option<String>,
    /// A queue, each of whose messages starts a durable run of it, as its one input.
    pub queue: Option<String>,
    /// How many runs of one message may fail before it becomes a dead letter. By default, 5.
    pub deliveries: u32,
    /// How many runs of the queue's messages may be unfinished at once. By default, 16.
    pub concurrency: u32,
    /// Which of its plain runs are kept, so that they can be replayed. By default, none.
    pub record: Option<Record>,
    /// When the schedule was registered. It is no setting, and the first release stored none.
    pub(crate) since: Option<u64>,
}

impl Default for CompositionConfig {
    fn default() -> Self {
        Self {
            memoize: false,
            retries: 3,
            backoff: Duration::from_millis(500),
            schedule: None,
            timezone: None,
            record: None,
            queue: None,
            deliveries: 5,
            concurrency: 16,
            since: None,
        }
    }
}

impl Config for CompositionConfig {
    const SUBJECT: &str = "composition";

    const SETTINGS: &[Setting<Self>] = &[
        Setting {
            field: field!(memoize),
            kind: Kind::Boolean,
            description: "Caches its results; it must do no I/O.",
            flag: None,
        },
        Setting {
            field: field!(retries),
            kind: Kind::Integer(0..=100),
            description: "How often a durable run tries a failed step again.",
            flag: None,
        },
        Setting {
            field: field!(backoff),
            kind: Kind::Duration(Duration::from_millis(1)..=MAX_TIMEOUT),
            description: "The first wait between tries.",
            flag: None,
        },
        Setting {
            field: field!(schedule),
            kind: Kind::Text(|text| Schedule::new(text, None).map(drop)),
            description: "A cron expression, such as `0 6 * * MON-FRI`, at whose times a \
                          durable run starts.",
            flag: None,
        },
        Setting {
            field: field!(timezone),
            kind: Kind::Text(|name| time_zone(name).map(drop)),
            description: "The time zone of its `schedule`, such as `Europe/Lisbon`, in place of UTC.",
            flag: None,
        },
        Setting {
            field: field!(queue),
            kind: Kind::Queue,
            description: "A queue, each of whose messages starts a durable run.",
            flag: None,
        },
        Setting {
            field: field!(deliveries),
            kind: Kind::Integer(1..=1000),
            description: "How many runs of one message may fail.",
            flag: None,
        },
        Setting {
            field: field!(concurrency),
            kind: Kind::Integer(1..=100_000),
            description: "How many runs of the queue's messages may be unfinished.",
            flag: None,
        },
        Setting {
            field: field!(record),
            kind: Record::KIND,
            description: Record::DESCRIPTION,
            flag: None,
        },
    ];
}

/// Checks the settings of a composition that has this many `inputs`. The error is `cause; fix`.
pub fn check_composition(config: &CompositionConfig, inputs: usize) -> Result<(), String> {
    CompositionConfig::SETTINGS.iter().try_for_each(|it| it.check(&it.get(config)))?;
    // This is no limit of the setting, as a stored schedule must still load after its last time.
    match (config.schedule.as_deref(), config.timezone.as_deref()) {
        (Some(text), zone) => Schedule::check_not_over(text, zone)?,
        (None, Some(_)) => {
            return Err("`timezone` is that of a `schedule`; add one, or remove it".into());
        }
        (None, None) => {}
    }
    match inputs {
        2.. if config.schedule.is_some() => {
            Err("a `schedule` can give it only the time; declare one input, or none".into())
        }
        0 | 2.. if config.queue.is_some() => {
            Err("a `queue` gives it a message; declare exactly one input".into())
        }
        _ => Ok(()),
    }
}

impl CompositionConfig {
    /// These settings as they are stored in place of `old`. An unchanged schedule keeps its
    /// `since`.
    pub(crate) fn replacing(&self, old: Option<&Self>) -> Self {
        let is_same = |old: &&Self| old.schedule == self.schedule && old.timezone == self.timezone;
        let since = old.filter(is_same).and_then(|old| old.since);
        Self { since: self.schedule.as_ref().map(|_| since.unwrap_or_else(now)), ..self.clone() }
    }
}

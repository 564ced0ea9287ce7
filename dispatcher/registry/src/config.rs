//! A function's settings.
//!
//! To add one, give [`FunctionConfig`] a field and a default, and add a row to its `SETTINGS` below.
//! The compiler then asks for its stored form in `record.rs`, from which the key of cached results
//! follows, and a test asks for its row in `docs/guides/functions.md`.

mod lambda;

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use dandelion_compute_drivers::Interface;
use dandelion_data::limits::MAX_TIMEOUT;
use dandelion_data::wording::quoted;
use dandelion_net::Request;
use serde::{Deserialize, Serialize};

use crate::set_options::SetOptions;
use crate::settings::{Config, Flag, Kind, Scope, Setting, field};

/// How a function is called. Start from [`FunctionConfig::default`] and change what differs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FunctionConfig {
    /// The names of its input sets, at most 64. By default, `stdin`.
    pub inputs: Vec<String>,
    /// The names of its output sets, at most 64. By default, `stdout`.
    pub outputs: Vec<String>,
    /// The limit on a call's code, inputs, heap and stack together, at most 4 GiB. Only what is
    /// touched costs anything. By default, 256 MiB.
    pub memory: usize,
    /// How long a call may run. By default, 10 s.
    pub timeout: Duration,
    /// The backend that it must run on. By default, the fastest that can hold it.
    pub backend: Option<String>,
    /// The exit codes that count as success. By default, 0.
    pub ok_exit: Vec<u8>,
    /// The media type of its output, when that is sent as raw bytes.
    pub content_type: Option<String>,
    /// A program's arguments, from `argv[0]`. By default, the function's name alone.
    pub args: Vec<String>,
    /// A program's environment, on top of `HOME`, `PATH` and `TMPDIR`. There and in `args`,
    /// `{{secret:NAME}}` is that [secret](dandelion_io_functions::Secret) or a stand-in for it.
    pub env: BTreeMap<String, String>,
    /// How a program reads several items on `stdin`. By default, they are an error.
    pub join: Option<Join>,
    /// Whether a program is run once up to its first look at an input, and every call starts from
    /// there. By default it is. The results are the same.
    pub snapshot: bool,
    /// What interprets it, if it is a script and not a binary.
    pub runtime: Option<Runtime>,
    /// Whether its results are cached, by its code, these settings and its inputs. By default, not.
    pub memoize: bool,
    /// Whether a program's clock starts at 2000-01-01, and its random bytes follow from its inputs.
    /// By default both are real.
    pub deterministic: bool,
    /// The I/O functions, functions and compositions that its code may call. By default, none. With
    /// any, its sleeps really wait, and with `system_HTTP`, its own HTTP clients work.
    pub calls: Vec<String>,
    /// Whether it is a program that listens for HTTP. Its input is then `request`, and its output `response`.
    pub server: bool,
    /// Requests such as `GET /` that a server answers before its snapshot. By default, none.
    pub warmup: Vec<String>,
    /// How many times it is sent each of those. By default, once.
    pub warmup_rounds: u32,
    /// Whether its script's `handler(event, context)` follows the conventions of AWS Lambda.
    pub lambda: bool,
    /// Which of its plain runs are kept, so that they can be replayed. By default, none.
    pub record: Option<Record>,
    /// What only the reference implementation's interface can set.
    pub(crate) reference: SetOptions,
}

impl Default for FunctionConfig {
    fn default() -> Self {
        Self {
            inputs: vec!["stdin".into()],
            outputs: vec!["stdout".into()],
            memory: 256 << 20,
            timeout: Duration::from_secs(10),
            backend: None,
            ok_exit: vec![0],
            content_type: None,
            args: Vec::new(),
            env: BTreeMap::new(),
            join: None,
            snapshot: true,
            runtime: None,
            memoize: false,
            deterministic: false,
            calls: Vec::new(),
            server: false,
            warmup: Vec::new(),
            warmup_rounds: 1,
            lambda: false,
            record: None,
            reference: Default::default(),
        }
    }
}

impl Config for FunctionConfig {
    const SUBJECT: &str = "function";

    const SETTINGS: &[Setting<Self>] = &[
        Setting {
            field: field!(inputs),
            kind: Kind::SetNames,
            description: "The names of its input sets.",
            flag: Some(Flag {
                long: "inputs",
                help: "The names of its input sets; '' for none",
                scope: Scope::Standalone,
            }),
        },
        Setting {
            field: field!(outputs),
            kind: Kind::SetNames,
            description: "The names of its output sets.",
            flag: Some(Flag {
                long: "outputs",
                help: "The names of its output sets",
                scope: Scope::Standalone,
            }),
        },
        Setting {
            field: field!(memory),
            kind: Kind::Memory,
            description: "The most memory that one call may use.",
            flag: Some(Flag {
                long: "memory",
                help: "The memory of one call",
                scope: Scope::Standalone,
            }),
        },
        Setting {
            field: field!(timeout),
            kind: Kind::Duration(Duration::from_millis(1)..=MAX_TIMEOUT),
            description: "The longest that one call may run.",
            flag: Some(Flag {
                long: "timeout",
                help: "How long one call may take",
                scope: Scope::Standalone,
            }),
        },
        Setting {
            field: field!(backend),
            kind: Kind::Backend,
            description: "The only backend that may run it.",
            flag: None,
        },
        Setting {
            field: field!(ok_exit),
            kind: Kind::ExitCodes,
            description: "The exit codes that mean success.",
            flag: Some(Flag {
                long: "ok-exit",
                help: "The exit codes that count as success",
                scope: Scope::Standalone,
            }),
        },
        Setting {
            field: field!(content_type),
            kind: Kind::MediaType,
            description: "The media type of a raw reply.",
            flag: None,
        },
        Setting {
            field: field!(args),
            kind: Kind::Arguments,
            description: "A program's arguments, from `argv[0]`.",
            flag: None,
        },
        Setting {
            field: field!(env),
            kind: Kind::Environment,
            description: "A program's environment.",
            flag: Some(Flag {
                long: "env",
                help: "Set a variable in its environment; repeat it for more",
                scope: Scope::Entry,
            }),
        },
        Setting {
            field: field!(join),
            kind: Join::KIND,
            description: "How a program reads several items on `stdin`, which are otherwise \
                          an error.",
            flag: Some(Flag {
                long: "join-stdin",
                help: "Let it read several items on stdin: each on a line, or end to end",
                scope: Scope::Entry,
            }),
        },
        Setting {
            field: field!(snapshot),
            kind: Kind::Boolean,
            description: "With `false`, every call of a program starts from its beginning.",
            flag: Some(Flag {
                long: "no-snapshot",
                help: "Start every call from the beginning, in all functions of an app",
                scope: Scope::All,
            }),
        },
        Setting {
            field: field!(runtime),
            kind: Kind::Word(&["python", "javascript"]),
            description: "What interprets it, if it is a script.",
            flag: Some(Flag {
                long: "runtime",
                help: "What interprets the file [default: by the file's ending]",
                scope: Scope::Standalone,
            }),
        },
        Setting {
            field: field!(memoize),
            kind: Kind::Boolean,
            description: "Caches its results.",
            flag: Some(Flag {
                long: "memoize",
                help: "Cache its results; also for a composition outside an app",
                scope: Scope::Standalone,
            }),
        },
        Setting {
            field: field!(deterministic),
            kind: Kind::Boolean,
            description: "Makes its clock and random bytes the same every time.",
            flag: Some(Flag {
                long: "deterministic",
                help: "Start the clock at 2000-01-01 and derive random bytes from the inputs, \
                       in all functions of an app",
                scope: Scope::All,
            }),
        },
        Setting {
            field: field!(calls),
            kind: Kind::Callees,
            description: "The I/O functions, functions and compositions that its code may call.",
            flag: Some(Flag {
                long: "calls",
                help: "What its code may call; with system_HTTP, its HTTP clients work",
                scope: Scope::Standalone,
            }),
        },
        Setting {
            field: field!(server),
            kind: Kind::Boolean,
            description: "Makes it a program that listens for HTTP, and gets one request in each call.",
            flag: Some(Flag {
                long: "listens",
                help: "It is a server, whose input is an HTTP request",
                scope: Scope::Standalone,
            }),
        },
        Setting {
            field: field!(warmup),
            kind: Kind::Arguments,
            description: "Requests that a server answers before its snapshot.",
            flag: None,
        },
        Setting {
            field: field!(warmup_rounds),
            kind: Kind::Integer(1..=10_000),
            description: "How many times a server is sent each request of `warmup`.",
            flag: None,
        },
        Setting {
            field: field!(lambda),
            kind: Kind::Boolean,
            description: "Calls its script's `handler(event, context)` as AWS Lambda does.",
            flag: Some(Flag {
                long: "lambda",
                help: "Call the script's handler(event, context) as AWS Lambda does",
                scope: Scope::Standalone,
            }),
        },
        Setting {
            field: field!(record),
            kind: Record::KIND,
            description: Record::DESCRIPTION,
            flag: Some(Flag {
                long: "record",
                help: "Have a worker keep its failed runs for `dandelion replay`; also for a composition outside an app",
                scope: Scope::Standalone,
            }),
        },
    ];
}

/// Which plain runs are kept with their inputs and their I/O.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Record {
    /// Those that fail.
    Failures,
}

impl Record {
    pub(crate) const KIND: Kind = Kind::Word(&["failures"]);
    pub(crate) const DESCRIPTION: &str =
        "Keeps the inputs and the I/O of its failed runs, so that they can be replayed.";
}

/// An interpreter of scripts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Runtime {
    /// CPython. If `inputs` is left at its default, the parameters of `handler` are the inputs.
    Python,
    /// Node, for JavaScript and TypeScript. The inputs are found as for Python.
    JavaScript,
}

/// How several items become one stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Join {
    /// Each gets a newline, unless it ends in one.
    Lines,
    /// As they are.
    Bytes,
}

impl Join {
    const KIND: Kind = Kind::Word(&["lines", "bytes"]);
}

/// Reads `lines` or `bytes`. The error names those.
impl FromStr for Join {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::deserialize(Self::KIND.parse("join", &[text])?).map_err(|error| error.to_string())
    }
}

impl fmt::Display for Join {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The most bytes of arguments and environment together.
const MAX_STRINGS: usize = 256 << 10;

/// Every program has these variables, unless its `env` overrides them.
const ENVIRONMENT: [(&str, &str); 3] =
    [("HOME", "/tmp"), ("PATH", "/usr/bin:/bin"), ("TMPDIR", "/tmp")];

/// A server has these too. Any port will do. Outside production, Express sends its stack traces to the client.
const SERVER_ENVIRONMENT: [(&str, &str); 2] = [("NODE_ENV", "production"), ("PORT", "8080")];

/// A server's input and output.
const REQUEST: &str = "request";
const RESPONSE: &str = "response";

/// Gives a server its input and its output, as far as they are left at their defaults.
pub fn infer_server_sets(config: &mut FunctionConfig) {
    let FunctionConfig { inputs, outputs, .. } = FunctionConfig::default();
    for (sets, default, name) in
        [(&mut config.inputs, inputs, REQUEST), (&mut config.outputs, outputs, RESPONSE)]
    {
        if config.server && *sets == default {
            *sets = vec![name.into()];
        }
    }
}

// Not methods of `FunctionConfig`, whose methods are public API.
impl SetOptions {
    /// The options of a function's sets.
    pub fn of(config: &FunctionConfig) -> &Self {
        &config.reference
    }

    /// The options of a function's sets, to be changed.
    pub fn of_mut(config: &mut FunctionConfig) -> &mut Self {
        &mut config.reference
    }
}

impl FunctionConfig {
    /// Checks everything that depends on neither the binary nor the worker.
    pub(crate) fn check(&self) -> Result<(), String> {
        // Whether the memory and the backend will do depends on the binary and on the worker.
        let is_checked_later = |kind: &Kind| matches!(kind, Kind::Memory | Kind::Backend);
        for setting in Self::SETTINGS.iter().filter(|setting| !is_checked_later(&setting.kind)) {
            setting.check(&setting.get(self))?;
        }
        if let Some(label) =
            self.reference.labels.values().find(|label| label.len() > 255 || label.contains('\0'))
        {
            return Err(format!(
                "{} cannot name a set: it holds a NUL, or has over 255 bytes",
                quoted(label)
            ));
        }
        lambda::check(self)?;
        self.check_server()?;
        let strings =
            self.args.iter().chain(self.env.keys()).chain(self.env.values()).chain(&self.warmup);
        if strings.map(|text| text.len() + 8).sum::<usize>() > MAX_STRINGS {
            return Err(
                "its arguments and environment are over the limit of 256KiB; pass data as an input"
                    .into(),
            );
        }
        Ok(())
    }

    fn check_server(&self) -> Result<(), String> {
        if self.server && (self.inputs != [REQUEST] || self.outputs != [RESPONSE]) {
            return Err(format!(
                "a server has the input `{REQUEST}` and the output `{RESPONSE}`; leave `inputs` and `outputs` out"
            ));
        } else if !self.server && !self.warmup.is_empty() {
            return Err("`warmup` is for a server; add `server = true`, or leave it out".into());
        }
        match self.warmup.iter().find(|it| Request::parse(it.as_bytes()).is_none()) {
            Some(text) => Err(format!(
                "{} in `warmup` is not a request; write one like `GET /path`",
                quoted(text)
            )),
            None => Ok(()),
        }
    }

    /// Whether it has a setting that means nothing to a bare function.
    pub(crate) fn is_for_a_program(&self) -> bool {
        !self.args.is_empty()
            || !self.env.is_empty()
            || self.join.is_some()
            || !self.calls.is_empty()
            || self.server
    }

    /// What the engines need to know of the function `name`.
    pub(crate) fn interface(&self, name: &str) -> Interface {
        let Self { memory, ok_exit, args, mut env, join, snapshot, .. } = self.clone();
        let labels =
            |sets: &[String]| sets.iter().map(|set| self.reference.label(set).into()).collect();
        let for_servers = SERVER_ENVIRONMENT.into_iter().filter(|_| self.server);
        for (name, value) in ENVIRONMENT.into_iter().chain(for_servers) {
            env.entry(name.into()).or_insert(value.into());
        }
        lambda::add_variables(name, self, &mut env);
        Interface {
            inputs: labels(&self.inputs),
            outputs: labels(&self.outputs),
            memory,
            ok_exit,
            arguments: if args.is_empty() { vec![name.into()] } else { args },
            environment: env.iter().map(|(name, value)| format!("{name}={value}")).collect(),
            join: join.map(|join| match join {
                Join::Lines => dandelion_compute_drivers::Join::Lines,
                Join::Bytes => dandelion_compute_drivers::Join::Bytes,
            }),
            snapshot,
            may_wait: !self.calls.is_empty(),
            is_server: self.server,
            warm_up: self.warmup.clone(),
            warm_up_rounds: self.warmup_rounds as usize,
            ..Interface::default()
        }
    }
}

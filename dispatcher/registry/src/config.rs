//! What is registered: a function's settings, and an app.

use std::collections::BTreeMap;
use std::time::Duration;

use dandelion_compute_drivers::Interface;
use dandelion_data::archive::Files;
use dandelion_data::limits::MAX_TIMEOUT;
use dandelion_data::units::Span;
use dandelion_data::wording::quoted;
use dandelion_data::{Bytes, Code, Error, NAME_RULE, is_name};
use serde::{Deserialize, Serialize};

use crate::composition::CompositionConfig;
use crate::set_options::SetOptions;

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
    pub(crate) reference: SetOptions,
}

/// An interpreter of scripts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Runtime {
    /// CPython. If `inputs` is left at its default, the parameters of `handler` are the inputs.
    Python,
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

/// The most bytes of arguments and environment together.
const MAX_STRINGS: usize = 256 << 10;

const ENVIRONMENT: [(&str, &str); 3] =
    [("HOME", "/tmp"), ("PATH", "/usr/bin:/bin"), ("TMPDIR", "/tmp")];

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
            reference: Default::default(),
        }
    }
}

// Not methods of `FunctionConfig`, whose methods are public API.
impl SetOptions {
    /// Those of a function.
    pub fn of(config: &FunctionConfig) -> &Self {
        &config.reference
    }

    /// The same, to change them.
    pub fn of_mut(config: &mut FunctionConfig) -> &mut Self {
        &mut config.reference
    }
}

impl FunctionConfig {
    /// Checks all that does not depend on the binary.
    pub(crate) fn check(&self) -> Result<(), String> {
        for (what, names) in [("input", &self.inputs), ("output", &self.outputs)] {
            if let Some(name) = names.iter().find(|name| !is_name(name)) {
                return Err(format!("{} cannot name an {what}: {NAME_RULE}", quoted(name)));
            }
            let mut sorted: Vec<_> = names.iter().collect();
            sorted.sort_unstable();
            if let Some([name, _]) = sorted.array_windows().find(|[a, b]| a == b) {
                return Err(format!("it has two {what}s called `{name}`; rename one"));
            }
        }
        if let Some(label) =
            self.reference.labels.values().find(|label| label.len() > 255 || label.contains('\0'))
        {
            return Err(format!(
                "{} cannot name a set: it holds a NUL, or has over 255 bytes",
                quoted(label)
            ));
        }
        if !(Duration::from_millis(1)..=MAX_TIMEOUT).contains(&self.timeout) {
            return Err(format!("`timeout` must lie between 1ms and {}", Span(MAX_TIMEOUT)));
        }
        if self.ok_exit.is_empty() {
            return Err("`ok_exit` is empty, so no call could succeed; list 0 at least".into());
        }
        let strings = || self.args.iter().chain(self.env.keys()).chain(self.env.values());
        if let Some(name) = self.env.keys().find(|name| name.is_empty() || name.contains('=')) {
            return Err(format!("{} cannot name a variable in `env`", quoted(name)));
        } else if strings().any(|text| text.contains('\0')) {
            return Err(
                "an argument or a variable holds a NUL; pass binary data as an input".into()
            );
        } else if strings().map(|text| text.len() + 8).sum::<usize>() > MAX_STRINGS {
            return Err(
                "its arguments and environment are over the limit of 256KiB; pass data as an input"
                    .into(),
            );
        }
        let is_media_type = |text: &str| {
            text.contains('/') && text.bytes().all(|byte| (b' '..=b'~').contains(&byte))
        };
        match &self.content_type {
            Some(text) if text.len() > 256 => {
                Err("`content_type` has over 256 bytes; shorten it".into())
            }
            Some(text) if !is_media_type(text) => Err(format!(
                "{} is not a `content_type`; write one like `text/html; charset=utf-8`",
                quoted(text)
            )),
            _ => Ok(()),
        }
    }

    /// Whether it has a setting that means nothing to a bare function.
    pub(crate) fn is_for_a_program(&self) -> bool {
        !self.args.is_empty() || !self.env.is_empty() || self.join.is_some()
    }

    pub(crate) fn interface(&self, name: &str) -> Interface {
        let Self { memory, ok_exit, args, mut env, join, snapshot, .. } = self.clone();
        let labels =
            |sets: &[String]| sets.iter().map(|set| self.reference.label(set).into()).collect();
        for (name, value) in ENVIRONMENT {
            env.entry(name.into()).or_insert(value.into());
        }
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
            ..Interface::default()
        }
    }
}

/// Functions and compositions that are registered together, all or nothing.
#[derive(Clone, Debug, Default)]
pub struct App {
    pub(crate) functions: Vec<(String, Bytes, FunctionConfig)>,
    pub(crate) compositions: Vec<(String, Bytes, CompositionConfig)>,
    pub(crate) files: BTreeMap<String, Files>,
    pub(crate) implementations: BTreeMap<String, Vec<Bytes>>,
}

impl App {
    /// Adds a function.
    pub fn add_function(&mut self, name: &str, binary: impl Into<Bytes>, config: FunctionConfig) {
        self.functions.push((name.into(), binary.into(), config));
    }

    /// Gives one of the app's functions a binary for another machine, with the same settings and files.
    pub fn add_implementation(&mut self, function: &str, binary: impl Into<Bytes>) {
        self.implementations.entry(function.into()).or_default().push(binary.into());
    }

    /// Gives one of the app's programs a read-only file, at a relative `path` in its working folder.
    pub fn add_file(
        &mut self,
        function: &str,
        path: &str,
        bytes: impl Into<Bytes>,
    ) -> Result<(), Error> {
        let added = self.files.entry(function.into()).or_default().add(path, bytes);
        added.map_err(|error| {
            Error::new(Code::InvalidFunction, error.to_string()).of_function(function)
        })
    }

    /// Adds a composition, which may call anything else in the app.
    pub fn add_composition(&mut self, name: &str, text: impl Into<Bytes>) {
        self.add_composition_with(name, text, CompositionConfig::default());
    }

    /// The same, with settings.
    pub fn add_composition_with(
        &mut self,
        name: &str,
        text: impl Into<Bytes>,
        config: CompositionConfig,
    ) {
        self.compositions.push((name.into(), text.into(), config));
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        let functions = self.functions.iter().map(|(name, ..)| name.as_str());
        functions.chain(self.compositions.iter().map(|(name, ..)| name.as_str()))
    }
}

//! What is registered: a function's settings, and an app.

use std::time::Duration;

use dandelion_compute_drivers::Interface;
use dandelion_data::units::Span;
use dandelion_data::{Bytes, NAME_RULE, is_name};

use crate::error::quoted;
use crate::limits::MAX_TIMEOUT;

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
        }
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
        if !(Duration::from_millis(1)..=MAX_TIMEOUT).contains(&self.timeout) {
            return Err(format!("`timeout` must lie between 1ms and {}", Span(MAX_TIMEOUT)));
        }
        if self.ok_exit.is_empty() {
            return Err("`ok_exit` is empty, so no call could succeed; list 0 at least".into());
        }
        let is_media_type = |text: &str| {
            text.contains('/')
                && text.len() <= 256
                && text.bytes().all(|byte| (b' '..=b'~').contains(&byte))
        };
        match &self.content_type {
            Some(text) if !is_media_type(text) => Err(format!(
                "{} is not a `content_type`; write one like `text/html; charset=utf-8`",
                quoted(text)
            )),
            _ => Ok(()),
        }
    }

    pub(crate) fn interface(&self) -> Interface {
        let Self { inputs, outputs, memory, ok_exit, .. } = self.clone();
        Interface { inputs, outputs, memory, ok_exit }
    }
}

/// Functions and compositions that are registered together, all or nothing.
#[derive(Clone, Debug, Default)]
pub struct App {
    pub(crate) functions: Vec<(String, Bytes, FunctionConfig)>,
    pub(crate) compositions: Vec<(String, Bytes)>,
}

impl App {
    /// Adds a function.
    pub fn add_function(&mut self, name: &str, binary: impl Into<Bytes>, config: FunctionConfig) {
        self.functions.push((name.into(), binary.into(), config));
    }

    /// Adds a composition, which may call anything else in the app.
    pub fn add_composition(&mut self, name: &str, text: impl Into<Bytes>) {
        self.compositions.push((name.into(), text.into()));
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        let functions = self.functions.iter().map(|(name, ..)| name.as_str());
        functions.chain(self.compositions.iter().map(|(name, _)| name.as_str()))
    }
}

//! A function's settings in the query of `PUT /v1/functions/{name}`.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use dandelion_data::units::{Size, Span};
use dandelion_data::wording::tamed;
use dandelion_dispatcher::{Error, FunctionConfig, Join, Runtime};

use super::AppFunction;
use crate::error::invalid;
use crate::request::query::{Parameters, choose, flag, pairs};

/// The word for each way to join items.
pub const JOINS: [(&str, Join); 2] = [("lines", Join::Lines), ("bytes", Join::Bytes)];

/// The word for each runtime.
pub const RUNTIMES: [(&str, Runtime); 1] = [("python", Runtime::Python)];

const SETTINGS: Parameters<15> = Parameters {
    known: [
        "inputs",
        "outputs",
        "memory",
        "timeout",
        "backend",
        "ok_exit",
        "content_type",
        "join",
        "snapshot",
        "runtime",
        "add",
        "memoize",
        "deterministic",
        "arg",
        "env",
    ],
};

/// The query that spells out all of `config`.
pub fn query_of_config(config: &FunctionConfig) -> String {
    let ok_exit: Vec<_> = config.ok_exit.iter().map(u8::to_string).collect();
    let optional = [
        ("backend", config.backend.as_deref()),
        ("content_type", config.content_type.as_deref()),
        ("join", word_for(config.join, &JOINS)),
        ("runtime", word_for(config.runtime, &RUNTIMES)),
        ("memoize", config.memoize.then_some("true")),
        ("deterministic", config.deterministic.then_some("true")),
    ];
    form_urlencoded::Serializer::new(String::new())
        .append_pair("inputs", &config.inputs.join(","))
        .append_pair("outputs", &config.outputs.join(","))
        .append_pair("memory", &Size::of(config.memory).to_string())
        .append_pair("timeout", &Span(config.timeout).to_string())
        .append_pair("ok_exit", &ok_exit.join(","))
        .append_pair("snapshot", &config.snapshot.to_string())
        .extend_pairs(optional.into_iter().filter_map(|(name, value)| Some((name, value?))))
        .extend_pairs(config.args.iter().map(|arg| ("arg", arg)))
        .extend_pairs(config.env.iter().map(|(name, value)| ("env", format!("{name}={value}"))))
        .finish()
}

/// What the query of a `PUT` asks for.
#[derive(Default)]
pub(crate) struct Settings {
    pub config: FunctionConfig,
    /// Whether the body is a further implementation of a function that exists.
    pub add: bool,
    /// The parameters that were given.
    given: BTreeSet<String>,
}

impl Settings {
    pub fn of_query(query: Option<&str>) -> Result<Self, Error> {
        let (config, add) = parse(query)?;
        Ok(Self { config, add, given: pairs(query).map(|(name, _)| name.into()).collect() })
    }

    /// Fails if a setting was given that is not as in `current`.
    pub fn check_same(&self, current: &FunctionConfig) -> Result<(), Error> {
        let [new, old] = [&self.config, current].map(query_of_config);
        let differs = |name: &&String| {
            let values = |query| pairs(Some(query)).filter(|(each, _)| each == *name);
            values(&new).ne(values(&old))
        };
        self.given.iter().find(differs).map_or(Ok(()), |name| {
            Err(invalid(format!(
                "`{name}` is not as the function has it, and its implementations share their settings; \
                 leave `{name}` out, or replace the whole function without `add`"
            )))
        })
    }
}

fn parse(query: Option<&str>) -> Result<(FunctionConfig, bool), Error> {
    let each = |wanted| pairs(query).filter(move |(name, _)| name == wanted).map(|(_, text)| text);
    let single = pairs(query).filter(|(name, _)| name != "arg" && name != "env");
    let [inputs, outputs, memory, timeout, backend, ok_exit, content_type, rest @ ..] =
        SETTINGS.pick(single)?.map(|value| value.map(String::from));
    let [join, snapshot, runtime, add, memoize, deterministic, ..] = rest;
    let names = |text: String| list(&text).map(String::from).collect();
    let codes = |text: String| {
        list(&text).map(u8::from_str).collect::<Result<_, _>>().map_err(|_| {
            invalid(format!("`ok_exit` lists codes up to 255, like 0,1; not `{}`", tamed(&text)))
        })
    };
    let env: Result<BTreeMap<_, _>, _> = each("env").map(|text| variable(&text)).collect();
    let function = AppFunction {
        inputs: inputs.map(names),
        outputs: outputs.map(names),
        memory,
        timeout,
        backend,
        ok_exit: ok_exit.map(codes).transpose()?,
        content_type: content_type.as_deref().map(with_plus),
        args: each("arg").map(String::from).collect(),
        env: env?,
        join: join.map(|word| choose("join", &word, JOINS)).transpose()?,
        snapshot: snapshot.map(|word| flag("snapshot", Some(&word))).transpose()?,
        runtime: runtime.map(|word| choose("runtime", &word, RUNTIMES)).transpose()?,
        memoize: flag("memoize", memoize.as_deref())?,
        deterministic: flag("deterministic", deterministic.as_deref())?,
        ..AppFunction::default()
    };
    Ok((function.config().map_err(invalid)?, flag("add", add.as_deref())?))
}

fn word_for<T: PartialEq>(meaning: Option<T>, words: &[(&'static str, T)]) -> Option<&'static str> {
    words.iter().find(|(_, each)| Some(each) == meaning.as_ref()).map(|&(word, _)| word)
}

fn variable(text: &str) -> Result<(String, String), Error> {
    let parts = text.split_once('=').map(|(name, value)| (name.into(), value.into()));
    parts.ok_or_else(|| invalid(format!("`env` is written NAME=value, not `{}`", tamed(text))))
}

fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split_terminator(',').map(str::trim)
}

/// A query reads `+` as a space, but in `image/svg+xml` no space can have been meant.
fn with_plus(media_type: &str) -> String {
    let (essence, parameters) =
        media_type.split_at(media_type.find(';').unwrap_or(media_type.len()));
    essence.trim().replace(' ', "+") + parameters
}

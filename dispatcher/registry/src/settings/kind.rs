//! The kinds of value that a setting can have: how each is written as text, and its limits.

use std::ops::RangeInclusive;
use std::time::Duration;

use dandelion_abi::layout::{MAX_MEMORY, MAX_SETS};
use dandelion_compute_drivers::BACKENDS;
use dandelion_data::units::{Size, Span};
use dandelion_data::wording::{choose_from, quoted, suggestion, tamed};
use dandelion_data::{NAME_RULE, is_name};
use dandelion_store::state::check_name;
use serde_json::Value;

use super::field::JsonForm;

/// The `backend` that stands for the fastest one that can hold a function.
pub const AUTO: &str = "auto";

/// Less than this is more likely meant as megabytes than as bytes.
const MIN_MEMORY: usize = 64 << 10;

const MAX_MEDIA_TYPE: usize = 256;

const MAX_CALLEES: usize = 1000;

/// The syntax and the limits of a setting.
pub enum Kind {
    /// `true` or `false`, in a `bool`.
    Boolean,
    /// A whole number in this range, in a `u32`.
    Integer(RangeInclusive<u32>),
    /// A duration in this range, in a `Duration`.
    Duration(RangeInclusive<Duration>),
    /// One of these words, in an `Option` of an enum that serde spells in the same way.
    Word(&'static [&'static str]),
    /// Trimmed text that this function accepts, in an `Option<String>`.
    Text(fn(&str) -> Result<(), String>),
    /// The memory of a call, such as `64MiB`.
    Memory,
    /// One of the [`backend_names`].
    Backend,
    /// A media type, such as `text/html`.
    MediaType,
    /// The name of a queue.
    Queue,
    /// A list of distinct names of sets.
    SetNames,
    /// A list of names of functions and compositions.
    Callees,
    /// A list of at least one exit code.
    ExitCodes,
    /// A list of a program's arguments.
    Arguments,
    /// A program's variables, each of which is `NAME=value` as text.
    Environment,
}

/// How many texts a value has, and how a query or a command line gives them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arity {
    /// Exactly one.
    One,
    /// Any number, separated by commas.
    Commas,
    /// Any number, each under a parameter or a flag of its own, as they may hold commas.
    Repeated,
}

/// [`AUTO`], and every backend.
pub fn backend_names() -> Vec<&'static str> {
    [AUTO].into_iter().chain(BACKENDS).collect()
}

impl Kind {
    /// How many texts a value has.
    pub fn arity(&self) -> Arity {
        match self {
            Self::SetNames | Self::Callees | Self::ExitCodes => Arity::Commas,
            Self::Arguments | Self::Environment => Arity::Repeated,
            _ => Arity::One,
        }
    }

    /// Reads the value of the setting `name` from its `texts`.
    pub(crate) fn parse(&self, name: &str, texts: &[&str]) -> Result<Value, String> {
        let each = texts.iter();
        match (self, texts) {
            (Self::SetNames | Self::Callees | Self::Arguments, _) => Ok(texts.into()),
            (Self::ExitCodes, _) => each.map(|text| exit_code(text)).collect(),
            (Self::Environment, _) => each.map(|text| variable(name, text)).collect(),
            (Self::Boolean, [text]) => {
                one_of(name, text, &["true", "false"]).map(|word| (word == "true").into())
            }
            (Self::Integer(range), [text]) => {
                let number = text.trim().parse::<u32>();
                number.map(Value::from).map_err(|_| not_a_number_in(range, name, text))
            }
            (Self::Word(words), [text]) => one_of(name, text, words).map(Value::from),
            (Self::Text(_), [text]) => Ok(text.trim().into()),
            (_, [text]) => Ok((*text).into()),
            _ => Err(format!("`{name}` takes one value; give it once")),
        }
    }

    /// Fails unless the `value` of the setting `name`, which is not null, is within the limits.
    pub(super) fn check(&self, name: &str, value: &Value) -> Result<(), String> {
        let text = value.as_str().unwrap_or_default();
        let unreadable = |error| format!("`{name}`: {error}");
        match self {
            Self::Boolean | Self::Word(_) => Ok(()),
            Self::Integer(range) => match u32::from_json(value.clone()) {
                Ok(number) if range.contains(&number) => Ok(()),
                _ => Err(not_a_number_in(range, name, &value.to_string())),
            },
            Self::Duration(range) => {
                let duration = Duration::from_json(value.clone()).map_err(unreadable)?;
                between(name, "duration", [duration, *range.start(), *range.end()].map(Span))
            }
            Self::Text(check) => check(text),
            Self::Memory => {
                let bytes = usize::from_json(value.clone()).map_err(unreadable)?;
                between(name, "size", [bytes, MIN_MEMORY, MAX_MEMORY].map(Size::of))
            }
            Self::Backend if backend_names().contains(&text) => Ok(()),
            Self::Backend => {
                let fix = choose_from(text, &backend_names());
                Err(format!("there is no backend {}; {fix}", quoted(text)))
            }
            Self::MediaType => check_media_type(name, text),
            Self::Queue => check_name("queue", text).map_err(|error| error.to_string()),
            Self::SetNames => check_set_names(name, &spell(value.clone())),
            Self::Callees => check_callees(name, &spell(value.clone())),
            Self::ExitCodes if value.as_array().is_some_and(Vec::is_empty) => Err(format!(
                "`{name}` is empty, so no call could succeed; give at least one exit code"
            )),
            Self::ExitCodes => Ok(()),
            Self::Arguments => check_no_nul(name, value),
            Self::Environment => {
                let mut names = value.as_object().into_iter().flat_map(|all| all.keys());
                match names.find(|name| name.is_empty() || name.contains('=')) {
                    Some(name) => Err(format!(
                        "{} cannot name a variable; write a name like LANG",
                        quoted(name)
                    )),
                    None => check_no_nul(name, value),
                }
            }
        }
    }
}

/// The texts from which [`Kind::parse`] would read `value`.
pub(super) fn spell(value: Value) -> Vec<String> {
    let text = |value| match value {
        Value::String(text) => text,
        other => other.to_string(),
    };
    match value {
        Value::Null => Vec::new(),
        Value::Array(elements) => elements.into_iter().map(text).collect(),
        Value::Object(variables) => {
            variables.into_iter().map(|(name, value)| format!("{name}={}", text(value))).collect()
        }
        one => vec![text(one)],
    }
}

fn one_of<'a>(name: &str, text: &'a str, words: &[&str]) -> Result<&'a str, String> {
    words.contains(&text).then_some(text).ok_or_else(|| {
        let fix = suggestion(text, words.iter().copied());
        format!("`{name}` is `{}`, not `{}`{fix}", words.join("` or `"), tamed(text))
    })
}

fn exit_code(text: &str) -> Result<u8, String> {
    text.parse().map_err(|_| {
        format!("{} is not an exit code; write a whole number up to 255", quoted(text))
    })
}

fn variable<'a>(name: &str, text: &'a str) -> Result<(&'a str, &'a str), String> {
    text.split_once('=')
        .ok_or_else(|| format!("`{name}` is written NAME=value, not `{}`", tamed(text)))
}

fn not_a_number_in(range: &RangeInclusive<u32>, name: &str, text: &str) -> String {
    let (least, most) = (range.start(), range.end());
    format!("`{name}` cannot be {}; give a number from {least} to {most}", quoted(text))
}

fn between<T: Ord + std::fmt::Display>(
    name: &str,
    noun: &str,
    [value, least, most]: [T; 3],
) -> Result<(), String> {
    if least <= value && value <= most {
        return Ok(());
    }
    Err(format!("`{name}` cannot be {value}; give a {noun} between {least} and {most}"))
}

fn check_media_type(name: &str, text: &str) -> Result<(), String> {
    if text.len() > MAX_MEDIA_TYPE {
        Err(format!("`{name}` has over {MAX_MEDIA_TYPE} bytes; shorten it"))
    } else if !text.contains('/') || !text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
        Err(format!(
            "{} is not a `{name}`; write one like `text/html; charset=utf-8`",
            quoted(text)
        ))
    } else {
        Ok(())
    }
}

fn check_set_names(name: &str, sets: &[String]) -> Result<(), String> {
    if sets.len() > MAX_SETS {
        return Err(format!(
            "`{name}` has more than {MAX_SETS} sets; put several items in one set"
        ));
    }
    check_distinct_names(name, sets, "rename one")
}

fn check_callees(name: &str, callees: &[String]) -> Result<(), String> {
    if callees.len() > MAX_CALLEES {
        return Err(format!(
            "`{name}` has more than {MAX_CALLEES} names; call a composition that chooses among them"
        ));
    }
    check_distinct_names(name, callees, "remove one")
}

fn check_distinct_names(name: &str, all: &[String], fix: &str) -> Result<(), String> {
    for (index, each) in all.iter().enumerate() {
        if !is_name(each) {
            return Err(format!("{} in `{name}` is not a name; {NAME_RULE}", quoted(each)));
        } else if all[..index].contains(each) {
            return Err(format!("`{each}` is listed twice in `{name}`; {fix}"));
        }
    }
    Ok(())
}

fn check_no_nul(name: &str, value: &Value) -> Result<(), String> {
    if spell(value.clone()).iter().any(|text| text.contains('\0')) {
        return Err(format!("`{name}` holds a NUL; pass binary data as an input"));
    }
    Ok(())
}

//! One `[[mock]]`: the calls that it answers, and with what.

use std::ops::Range;

use dandelion_data::wording::choose_from;
use dandelion_data::{Item, Set};
use dandelion_dispatcher::io::IoError;
use dandelion_io_functions::state::AWAIT;
use dandelion_registry::IoSignature;
use dandelion_store::state::check_name;
use hyper::StatusCode;
use toml::de::DeTable;

use super::items::Reader;
use super::pattern::{matches, normalize};
use crate::app::built_in;
use crate::toml_file::Value;
use crate::values::positive;

const KEYS: [&str; 6] = ["function", "when", "reply", "status", "error", "times"];
const GET: &str = "system_HTTPGet";

type ErrorKind = fn(String) -> IoError;
const ERRORS: [(&str, ErrorKind); 5] = [
    ("io_failed", IoError::Failed),
    ("timeout", IoError::TimedOut),
    ("host_not_allowed", IoError::NotAllowed),
    ("too_large", IoError::TooLarge),
    ("invalid_request", IoError::Invalid),
];

#[derive(Clone)]
pub struct Mock {
    pub function: String,
    pub line: usize,
    /// The most calls that it answers.
    pub times: usize,
    /// Set if it stands for a signal with this name.
    pub signal: Option<String>,
    /// The patterns that a call must match, each with the index of its input.
    when: Vec<(usize, String)>,
    result: Result<Vec<Set>, IoError>,
}

pub fn is_http(function: &str) -> bool {
    function.starts_with("system_HTTP")
}

/// Whether `function` answers each item of its input by itself.
pub fn is_per_request(function: &IoSignature) -> bool {
    matches!(&function.inputs[..], [only] if only.starts_with("request"))
}

impl Mock {
    pub fn read_all(reader: &mut Reader<'_>, value: &Value<'_>, heading: &str) -> Vec<Self> {
        let (tables, functions) = (reader.file.tables(value, heading), built_in());
        let read = |(span, table)| Self::read(reader, span, table, &functions);
        tables.into_iter().filter_map(read).collect()
    }

    /// A mock of `system_Await` for each signal of a case, and one that times every other wait out.
    pub fn read_signals(reader: &mut Reader<'_>, value: &Value<'_>) -> (Vec<Self>, Self) {
        let file = reader.file;
        let mock = |value: &Value<'_>, signal: Option<&str>, payload: Set| Self {
            function: AWAIT.into(),
            line: file.place(value.span().start).0,
            times: if signal.is_some() { 1 } else { usize::MAX },
            signal: signal.map(String::from),
            when: Vec::new(),
            result: Ok(vec![payload]),
        };
        let mut mocks = Vec::new();
        for (key, payloads) in file.table(value, "signals.NAME = \"text\"").into_iter().flatten() {
            let name = key.get_ref();
            if let Err(error) = check_name("signal", name) {
                file.complain(key.span(), error, "");
            }
            for payload in &reader.set(payloads, false) {
                mocks.push(mock(payloads, Some(name), payload.clone().with_name(name).into()));
            }
        }
        (mocks, mock(value, None, Set::default()))
    }

    /// Its result, if every pattern matches one of the `spellings` of its input.
    pub fn answer(&self, spellings: &[Vec<String>]) -> Option<Result<Vec<Set>, IoError>> {
        let holds = |(input, pattern): &(usize, String)| {
            spellings.get(*input).into_iter().flatten().any(|text| matches(pattern, text))
        };
        let is_named = |name| spellings.first().is_some_and(|it| it.contains(name));
        (self.signal.iter().all(is_named) && self.when.iter().all(holds))
            .then(|| self.result.clone())
    }

    fn read(
        reader: &mut Reader<'_>,
        span: Range<usize>,
        table: &DeTable<'_>,
        functions: &[IoSignature],
    ) -> Option<Self> {
        let (file, line) = (reader.file, reader.file.place(span.start).0);
        reader.allow_only(table, &KEYS);
        let Some(name) = table.get("function") else {
            file.complain(
                span,
                "this mock is for no function",
                format!("add `function = \"{GET}\"`"),
            );
            return None;
        };
        let function = file.scalar(name, |name| {
            functions.iter().find(|function| function.name == name).ok_or_else(|| {
                let names: Vec<_> = functions.iter().map(|function| &function.name).collect();
                format!("there is no I/O function `{name}`; {}", choose_from(name, &names))
            })
        })?;
        let IoSignature { name, inputs, outputs, .. } = function;
        let when = (reader.by_port((table, "when"), (name, "input", inputs)).into_iter())
            .filter_map(|(input, value)| Some((input, normalize(reader.text(value)?.as_bytes()))))
            .collect();
        let status =
            table.get("status").and_then(|value| file.scalar(value, |it| status(name, it)));
        let status = status.unwrap_or(StatusCode::OK);

        let default_reply = |output: &String| match &**output {
            "head" | "headers" if is_http(name) => Item::new(format!("HTTP/1.1 {status}\n")).into(),
            _ if is_per_request(function) && name != "system_S3List" => Item::new("").into(),
            _ => Set::default(),
        };
        let mut reply: Vec<Set> = outputs.iter().map(default_reply).collect();
        for (output, value) in reader.by_port((table, "reply"), (name, "output", outputs)) {
            reply[output] = reader.set(value, false);
        }
        let result = match table.get("error") {
            Some(value) if table.contains_key("reply") || table.contains_key("status") => {
                file.complain(
                    value.span(),
                    "a mock that fails has no reply",
                    "remove one of the two",
                );
                return None;
            }
            Some(value) => {
                Err(file.scalar(value, kind)?(format!("the mock on line {line} says so")))
            }
            None if name == GET && !status.is_success() => {
                Err(IoError::Failed(format!("the mock on line {line} answered {status}")))
            }
            None => Ok(reply),
        };
        let times = table.get("times").and_then(|value| file.scalar(value, positive));
        Some(Self {
            function: name.clone(),
            line,
            times: times.unwrap_or(usize::MAX),
            signal: None,
            when,
            result,
        })
    }
}

fn status(function: &str, text: &str) -> Result<StatusCode, String> {
    if !is_http(function) {
        return Err(format!("`{function}` gives no status; to have it fail, set `error`"));
    }
    text.parse().map_err(|_| format!("`{text}` is not an HTTP status; write one like 404"))
}

fn kind(code: &str) -> Result<ErrorKind, String> {
    ERRORS.iter().find(|(known, _)| *known == code).map(|&(_, kind)| kind).ok_or_else(|| {
        format!("a mock cannot fail with `{code}`; {}", choose_from(code, &ERRORS.map(|it| it.0)))
    })
}

//! One `[[case]]`: a run or some requests to routes, and how that should end.

use std::ops::Range;
use std::time::Duration;

use dandelion_data::units::Span;
use dandelion_data::wording::choose_from;
use dandelion_dispatcher::{Code, Dispatcher, Error, Outcome};
use tokio::time::timeout;
use toml::de::DeTable;

use super::expected::Expected;
use super::items::Reader;
use super::visit::Visit;
use super::{Mock, Mocks};
use crate::app::App;
use crate::failure::{Failure, Result};
use crate::sets::Sets;

const KEYS: [&str; 9] =
    ["name", "entry", "inputs", "outputs", "error", "error_has", "timeout", "signals", "mock"];
const ROUTE_KEYS: [&str; 7] = ["name", "request", "response", "step", "timeout", "signals", "mock"];
const TIMEOUT: Duration = Duration::from_secs(60);

/// The error codes that a run can end with.
const CODES: [Code; 11] = [
    Code::FunctionExit,
    Code::FunctionFault,
    Code::OutOfMemory,
    Code::Timeout,
    Code::LimitExceeded,
    Code::IoFailed,
    Code::HostNotAllowed,
    Code::InvalidRequest,
    Code::NotFound,
    Code::Conflict,
    Code::TooLarge,
];

pub struct Case {
    pub name: String,
    pub line: usize,
    action: Action,
    timeout: Duration,
    /// Its own mocks and signals, and then the mocks that all cases share.
    mocks: Vec<Mock>,
    own_mocks: usize,
}

enum Action {
    Run(Run),
    Visits(Vec<Visit>),
}

/// An invocation by name.
struct Run {
    entry: String,
    inputs: Sets,
    outputs: Vec<(String, Expected)>,
    error: Option<Code>,
    /// A part of the error's detail or standard error.
    error_has: Option<String>,
}

impl Case {
    pub(super) fn read(
        reader: &mut Reader<'_>,
        span: Range<usize>,
        table: &DeTable<'_>,
        app: &App,
        shared: &[Mock],
    ) -> Option<Self> {
        let (file, line) = (reader.file, reader.file.place(span.start).0);
        let action = if ["request", "response", "step"].iter().any(|key| table.contains_key(*key)) {
            Action::Visits(read_visits(reader, span, table)?)
        } else {
            Action::Run(Run::read(reader, span, table, app)?)
        };
        let own = table.get("mock").map(|value| Mock::read_all(reader, value, "[[case.mock]]"));
        let (signals, time_out) =
            table.get("signals").map(|it| Mock::read_signals(reader, it)).unzip();
        let own: Vec<_> = own.into_iter().chain(signals).flatten().collect();
        let text = |key| table.get(key).and_then(|value| reader.text(value));
        let timeout = table.get("timeout").and_then(|value| file.scalar(value, str::parse::<Span>));
        Some(Self {
            name: text("name").unwrap_or_else(|| format!("the case on line {line}")),
            line,
            action,
            timeout: timeout.map_or(TIMEOUT, |span| span.0),
            own_mocks: own.len(),
            mocks: [&own, shared, time_out.as_slice()].concat(),
        })
    }

    pub fn mocks(&self) -> Mocks {
        Mocks::new(self.mocks.clone())
    }

    /// Runs the case, and returns its problems, of which there are none if it passes. The I/O
    /// functions of `dispatcher` answer from `mocks`.
    pub async fn run(&self, dispatcher: &Dispatcher, mocks: &Mocks) -> Result<Vec<String>> {
        let act = async {
            match &self.action {
                Action::Run(run) => run.make(dispatcher).await,
                Action::Visits(visits) => {
                    let problems = Visit::make_all(visits, dispatcher).await?;
                    Ok((problems.is_empty(), problems))
                }
            }
        };
        let Ok(result) = timeout(self.timeout, act).await else {
            let limit = Span(self.timeout);
            return Ok(vec![format!("it did not end in {limit}; raise the case's `timeout`")]);
        };
        let ((has_succeeded, found), missing) = (result?, mocks.missing("case.mock"));
        let mut problems = if missing.is_empty() { found } else { missing };
        // A run that fails may not reach its mocks, so unused ones count only after a success.
        let unused = if has_succeeded { mocks.unused(self.own_mocks) } else { Vec::new() };
        problems.extend(unused.iter().map(|Mock { function, line, signal, .. }| match signal {
            Some(name) => format!("the run did not take the signal `{name}` on line {line}"),
            None => format!("the mock on line {line} answered no call of `{function}`"),
        }));
        Ok(problems)
    }
}

fn read_visits(
    reader: &mut Reader<'_>,
    span: Range<usize>,
    table: &DeTable<'_>,
) -> Option<Vec<Visit>> {
    let file = reader.file;
    reader.allow_only(table, &ROUTE_KEYS);
    let Some(steps) = table.get("step") else {
        return Some(vec![Visit::read(reader, span, table)?]);
    };
    let steps = file.tables(steps, "[[case.step]]");
    if steps.is_empty() || table.contains_key("request") || table.contains_key("response") {
        let help = "put each below a line `[[case.step]]`";
        file.complain(span, "a case with steps has its requests and responses in those", help);
    }
    let read = |(span, step)| {
        reader.allow_only(step, &["request", "response"]);
        Visit::read(reader, span, step)
    };
    Some(steps.into_iter().filter_map(read).collect())
}

impl Run {
    fn read(
        reader: &mut Reader<'_>,
        span: Range<usize>,
        table: &DeTable<'_>,
        app: &App,
    ) -> Option<Self> {
        let file = reader.file;
        reader.allow_only(table, &KEYS);
        let entry = match table.get("entry") {
            Some(value) => file.scalar(value, |name| app.signature(name).map(|_| name.to_owned())),
            None => app.main().map(String::from).ok().or_else(|| {
                let help = "add `entry = \"NAME\"`, or set `main` in the manifest";
                file.complain(span.clone(), "the app could start in several places", help);
                None
            }),
        }?;
        let ports = app.signature(&entry).map_err(|it| file.complain(span, it, "")).ok()?;
        let inputs =
            (reader.by_port((table, "inputs"), (&entry, "input", &ports.inputs)).into_iter())
                .map(|(index, value)| (ports.inputs[index].clone(), reader.set(value, true)))
                .collect();
        let outputs =
            (reader.by_port((table, "outputs"), (&entry, "output", &ports.outputs)).into_iter())
                .map(|(index, value)| (ports.outputs[index].clone(), Expected::read(reader, value)))
                .collect();
        match (table.get("error"), table.get("error_has")) {
            (Some(error), _) if table.contains_key("outputs") => {
                file.complain(
                    error.span(),
                    "a run that fails has no outputs",
                    "remove one of the two",
                );
            }
            (None, Some(text)) => {
                let help = "add its code, like `error = \"function_exit\"`";
                file.complain(text.span(), "this case expects no error", help);
            }
            _ => {}
        }
        Some(Self {
            entry,
            inputs,
            outputs,
            error: table.get("error").and_then(|value| file.scalar(value, code)),
            error_has: table.get("error_has").and_then(|value| reader.text(value)),
        })
    }

    /// Whether the run succeeded, and the ways in which it is not as expected.
    async fn make(&self, dispatcher: &Dispatcher) -> Result<(bool, Vec<String>)> {
        Ok(match dispatcher.target(&self.entry)?.invoke(self.inputs.clone()).await {
            Ok(outcome) => (true, self.check_outputs(&outcome)),
            Err(error) => (false, self.check_error(&error)),
        })
    }

    fn check_outputs(&self, outcome: &Outcome) -> Vec<String> {
        if let Some(code) = self.error {
            return vec![format!("it succeeded, and should fail with `{}`", code.as_str())];
        }
        let differences = |(name, expected): &(String, Expected)| {
            expected.differences(
                &format!("the output `{name}`"),
                &outcome.output(name).cloned().unwrap_or_default(),
            )
        };
        self.outputs.iter().flat_map(differences).collect()
    }

    fn check_error(&self, error: &Error) -> Vec<String> {
        let (code, part) = (error.code().as_str(), self.error_has.as_deref().unwrap_or_default());
        let has_part =
            error.stderr().into_iter().chain([error.detail()]).any(|it| it.contains(part));
        let problem = match self.error.map(Code::as_str) {
            None => format!("it failed with `{code}`"),
            Some(wanted) if wanted != code => format!("it failed with `{code}`, not `{wanted}`"),
            Some(_) if !has_part => format!("its error does not have {part:?}"),
            Some(_) => return Vec::new(),
        };
        vec![format!("{problem}:\n{}", Failure::from(error.clone()))]
    }
}

fn code(text: &str) -> Result<Code, String> {
    CODES.into_iter().find(|code| code.as_str() == text).ok_or_else(|| {
        format!("no run fails with `{text}`; {}", choose_from(text, &CODES.map(Code::as_str)))
    })
}

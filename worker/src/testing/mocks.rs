//! I/O functions that answer from mocks, and record the calls that no mock matched.

use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use dandelion_data::{Item, Set};
use dandelion_dispatcher::io::{
    HttpOptions, IoCall, IoError, IoFunction, IoFuture, Properties, Secret, standard,
};
use dandelion_io_functions::state::AWAIT;
use dandelion_registry::IoSignature;

use super::mock::{Mock, is_http, is_per_request};
use super::pattern::{normalize, spellings_of_request};
use crate::app::{App, Function, built_in};
use crate::engines::IoFunctions;

/// How many unmatched calls are reported, and how many characters of each input.
const MAX_MISSING: usize = 5;
const MAX_QUOTE: usize = 200;

static FUNCTIONS: LazyLock<Vec<IoSignature>> = LazyLock::new(built_in);

/// The mocks of one run. The first that matches a call answers it.
#[derive(Clone)]
pub struct Mocks(Arc<Mutex<State>>);

struct State {
    /// Each mock, with the number of calls that it has answered.
    mocks: Vec<(Mock, usize)>,
    /// For each unmatched call, its function and the TOML of a mock that would have matched.
    missing: Vec<(&'static str, String)>,
}

struct MockFunction {
    signature: &'static IoSignature,
    inputs: Vec<&'static str>,
    outputs: Vec<&'static str>,
    /// For HTTP, the real function with no host allowed. It rejects malformed requests, and sends
    /// none.
    validator: Option<Arc<dyn IoFunction>>,
    mocks: Mocks,
    secrets: Arc<[Secret]>,
}

impl Mocks {
    pub fn new(mocks: Vec<Mock>) -> Self {
        let mocks = mocks.into_iter().map(|mock| (mock, 0)).collect();
        Self(Arc::new(Mutex::new(State { mocks, missing: Vec::new() })))
    }

    /// The `real` functions, with a mock function in place of each that has a mock.
    pub fn replace_in(&self, mut real: IoFunctions) -> IoFunctions {
        let mock_functions = self.mock_functions(
            |_| false,
            real.iter().map(|it| it.secrets()).find(|it| !it.is_empty()).unwrap_or_default().into(),
        );
        real.retain(|function| {
            mock_functions.iter().all(|mock_function| mock_function.name() != function.name())
        });
        [real, mock_functions].concat()
    }

    /// Mock functions for everything that has a mock or depends on what is outside the process. Each
    /// secret that `app` names has the value `{{secret:NAME}}`, which is what mocks match.
    pub fn without_network(&self, app: &App) -> IoFunctions {
        let mut secrets = Vec::new();
        for Function { name: function, config, .. } in &app.functions {
            for text in config.args.iter().chain(config.env.values()) {
                // Registration reports a name that is malformed.
                let _ = Secret::replace_names(text, |name| {
                    secrets.push((name.to_owned(), function.clone()));
                    Ok(String::new())
                });
            }
        }
        let secret = |(name, _): &(String, String)| {
            let functions = secrets.iter().map(|(_, function)| function.clone()).collect();
            Secret::with_functions(name, &format!("{{{{secret:{name}}}}}"), Vec::new(), functions)
                .ok()
        };
        let outside = standard(HttpOptions::default());
        self.mock_functions(
            |name| name == AWAIT || outside.iter().any(|function| function.name() == name),
            secrets.iter().filter_map(secret).collect(),
        )
    }

    /// A message for each unmatched call, with a `[[heading]]` table to paste. They are reported
    /// apart from the run's result, as an `or else` may have caught their errors.
    pub fn missing(&self, heading: &str) -> Vec<String> {
        let advise = |(name, lines): &(&str, String)| {
            format!(
                "no mock answers a call of `{name}`; add one like this:\n\n[[{heading}]]\n{lines}"
            )
        };
        self.state().missing.iter().map(advise).collect()
    }

    /// The mocks among the first `count` that answered no call.
    pub fn unused(&self, count: usize) -> Vec<Mock> {
        let state = self.state();
        state.mocks.iter().take(count).filter(|it| it.1 == 0).map(|it| it.0.clone()).collect()
    }

    fn mock_functions(&self, also: impl Fn(&str) -> bool, secrets: Arc<[Secret]>) -> IoFunctions {
        let (state, offline) = (self.state(), standard(HttpOptions::default()));
        let has_mock = |name: &str| state.mocks.iter().any(|(mock, _)| mock.function == name);
        let names = |all: &'static [String]| all.iter().map(String::as_str).collect();
        let mock_function = |signature: &'static IoSignature| -> Arc<dyn IoFunction> {
            let validator =
                offline.iter().find(|it| it.name() == signature.name && is_http(it.name()));
            let (inputs, outputs) = (names(&signature.inputs), names(&signature.outputs));
            Arc::new(MockFunction {
                signature,
                inputs,
                outputs,
                validator: validator.cloned(),
                mocks: self.clone(),
                secrets: secrets.clone(),
            })
        };
        FUNCTIONS
            .iter()
            .filter(|it| has_mock(&it.name) || also(&it.name))
            .map(mock_function)
            .collect()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl IoFunction for MockFunction {
    fn name(&self) -> &str {
        &self.signature.name
    }

    fn inputs(&self) -> &[&str] {
        &self.inputs
    }

    fn outputs(&self) -> &[&str] {
        &self.outputs
    }

    fn secrets(&self) -> &[Secret] {
        &self.secrets
    }

    fn properties(&self) -> Properties {
        let mut properties = Properties::default();
        properties.is_pure = self.signature.is_pure;
        properties
    }

    fn call(&self, call: IoCall) -> IoFuture<'_> {
        Box::pin(async move {
            if is_per_request(self.signature) {
                return self.answer_each(&call).await;
            }
            let lines =
                |set: &Set| set.iter().map(|item| normalize(item.data())).collect::<Vec<_>>();
            self.answer(
                &call.inputs.iter().map(|set| vec![lines(set).join("\n")]).collect::<Vec<_>>(),
            )
        })
    }
}

impl MockFunction {
    async fn answer_each(&self, call: &IoCall) -> Result<Vec<Set>, IoError> {
        let mut requests: Vec<&Item> = call.inputs.iter().flatten().collect();
        if self.name() == dandelion_dsl::HTTP_FUNCTION {
            requests.sort_by_key(|request| request.key());
        }
        let mut outputs = vec![Vec::new(); self.outputs.len()];
        for request in requests {
            let mut spellings = vec![normalize(request.data())];
            if let Some(validator) = &self.validator {
                let alone = IoCall::new(vec![request.clone().into()], call.budget.clone());
                match validator.call(alone).await {
                    Ok(_) | Err(IoError::NotAllowed(_)) => {
                        spellings = spellings_of_request(spellings.concat())
                    }
                    Err(malformed) => return Err(malformed),
                }
            }
            for (output, set) in outputs.iter_mut().zip(self.answer(&[spellings])?) {
                output.extend(set.iter().map(|item| item.clone().inheriting(request)));
            }
        }
        Ok(outputs.into_iter().map(Set::from).collect())
    }

    /// `spellings` has the ways to write each input, shortest first.
    fn answer(&self, spellings: &[Vec<String>]) -> Result<Vec<Set>, IoError> {
        let (mut state, name) = (self.mocks.state(), &*self.signature.name);
        for (mock, calls) in &mut state.mocks {
            if mock.function == name
                && *calls < mock.times
                && let Some(result) = mock.answer(spellings)
            {
                *calls += 1;
                return result;
            }
        }
        let when = self.inputs.iter().zip(spellings).map(|(input, spellings)| {
            format!("\nwhen.{input} = {}", pattern_for(spellings.first().map_or("", |text| text)))
        });
        let has_default = |output: &&&str| is_http(name) && output.starts_with("head");
        let reply = self.outputs.iter().filter(|it| !has_default(it));
        let lines: String = when.chain(reply.map(|it| format!("\nreply.{it} = \"\""))).collect();
        let missing = (name, format!("function = \"{name}\"{lines}"));
        if state.missing.len() < MAX_MISSING && !state.missing.contains(&missing) {
            state.missing.push(missing);
        }
        Err(IoError::Failed("no mock answers this call".into()))
    }
}

/// A TOML string that matches `text`.
fn pattern_for(text: &str) -> String {
    let mut characters = text.chars();
    let mut quoted = String::from('"');
    for character in characters.by_ref().take(MAX_QUOTE) {
        match character {
            '"' | '\\' | '\n' | '\t' => quoted.extend(character.escape_default()),
            _ if character.is_control() => quoted += &format!("\\u{:04X}", u32::from(character)),
            _ => quoted.push(character),
        }
    }
    quoted + if characters.next().is_some() { "*\"" } else { "\"" }
}

//! What the parts of an app call: a composition in its text, and a function by its setting `calls`.

use std::collections::BTreeSet;

use dandelion_data::wording::suggestion;

use super::flows::{Signatures, built_in};
use super::{App, FILE_NAME, Function};
use crate::failure::{Failure, Result};

impl App {
    /// What the code of the function `name` may call.
    pub(super) fn calls_of_function(&self, name: &str) -> Option<&[String]> {
        self.functions.iter().find(|it| it.name == name).map(|it| &it.config.calls[..])
    }

    /// The name of each part, with what it calls.
    pub(super) fn callers(&self) -> impl Iterator<Item = (&String, &Vec<String>)> {
        let functions = self.functions.iter().map(|it| (&it.name, &it.config.calls));
        self.flows.iter().map(|it| (&it.name, &it.calls)).chain(functions)
    }

    /// A failure for each name in a function's `calls` that is not `known`.
    pub(super) fn unknown_callees(&self, known: &Signatures) -> Vec<Failure> {
        let mut failures = Vec::new();
        for Function { name, config, .. } in &self.functions {
            for callee in config.calls.iter().filter(|callee| !known.contains_key(*callee)) {
                let fix = match suggestion(callee, known.keys().map(String::as_str)) {
                    hint if !hint.is_empty() => hint,
                    _ if self.is_standalone => format!("; put both in an app, with a {FILE_NAME}"),
                    _ => "; add it to the app, or take it out of `calls`".into(),
                };
                failures.push(Failure::invalid(format!(
                    "`{name}` has `{callee}` in its `calls`, and there is no function or composition \
                     of that name{fix}"
                )));
            }
        }
        failures
    }

    /// Fails if a part is memoized and does I/O, directly or through others of the app.
    pub(super) fn check_memoized(&self) -> Result {
        let built_in = built_in();
        let has_effects =
            |name: &&String| built_in.iter().any(|it| it.name == **name && !it.is_pure);
        let check = |name: &String| {
            let (mut reached, mut next) = (BTreeSet::new(), vec![name]);
            while let Some(caller) = next.pop() {
                let callees = self.callers().filter(|it| it.0 == caller).flat_map(|it| it.1);
                next.extend(callees.filter(|callee| reached.insert(*callee)));
            }
            let callee = reached.into_iter().find(has_effects)?;
            Some(Failure::invalid(format!(
                "the results of `{name}` cannot be cached, since it needs `{callee}`; leave `memoize` \
                 off it, and put it on the parts that do no I/O"
            )))
        };
        let flows = self.flows.iter().filter(|it| it.config.memoize).map(|it| &it.name);
        let functions = self.functions.iter().filter(|it| it.config.memoize).map(|it| &it.name);
        Failure::all(flows.chain(functions).filter_map(check))
    }
}

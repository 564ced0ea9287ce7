//! Registers one script, and calls it.

use std::time::Duration;

use dandelion_dispatcher::{
    Dispatcher, Error, FunctionConfig, Item, Outcome, Runtime, Set, backends,
};
use dandelion_test_support::{Requirement, has, has_program};

/// A script that runs its input as the body of an `async` function, so that one registration serves many cases.
pub const OBEY: &str = "
const { Item } = require('dandelion'), crypto = require('node:crypto');
exports.handler = (code) => eval(`(async () => { ${code} })()`);
";

/// A dispatcher, and the settings for its function `f`.
pub struct Rig {
    pub dispatcher: Dispatcher,
    pub config: FunctionConfig,
}

/// `None` if the test is skipped.
pub fn rig() -> Option<Rig> {
    let works = backends().iter().any(|it| it.name == "mmu" && it.problem.is_none());
    (has_program("node") && has(Requirement::Backend("mmu"), works)).then(|| {
        let mut config = FunctionConfig::default();
        (config.runtime, config.timeout) = (Some(Runtime::JavaScript), Duration::from_secs(60));
        Rig { dispatcher: Dispatcher::builder().engines(1).build().unwrap(), config }
    })
}

impl Rig {
    pub fn try_put(&self, script: &str) -> Result<(), Error> {
        self.dispatcher.put_function("f", script.to_owned(), self.config.clone()).map(drop)
    }

    pub fn put(&self, script: &str) {
        self.try_put(script).unwrap_or_else(|error| panic!("{error}"));
    }

    /// Each set goes to the input at its position.
    pub async fn call(&self, sets: impl IntoIterator<Item = Set>) -> Result<Outcome, Error> {
        let names = self.dispatcher.function("f")?.config.inputs;
        self.dispatcher
            .target("f")?
            .timed(true)
            .invoke(names.iter().map(String::as_str).zip(sets))
            .await
    }

    /// The items of `stdout`, end to end, for one input.
    pub async fn text(&self, input: &str) -> String {
        let outcome = self.call([set(&[input])]).await;
        let explain = |error: Error| panic!("{input}: {error}\n{}", error.stderr().unwrap_or(""));
        texts(&outcome.unwrap_or_else(explain), "stdout").concat()
    }
}

pub fn set(texts: &[&str]) -> Set {
    texts.iter().map(|text| Item::new(text.to_string())).collect::<Vec<_>>().into()
}

pub fn texts(outcome: &Outcome, output: &str) -> Vec<String> {
    let items = outcome.output(output).unwrap().iter();
    items.map(|item| String::from_utf8_lossy(item.data()).into()).collect()
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "no `{part}` in:\n{text}"));
    assert!(!text.contains("/usr/lib/dandelion"), "our frames are in:\n{text}");
}

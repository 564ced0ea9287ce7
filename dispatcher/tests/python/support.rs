//! Registers one script, and calls it.

use std::sync::LazyLock;

use dandelion_dispatcher::{
    App, BackendStatus, Dispatcher, Error, FunctionConfig, Item, Outcome, Runtime, Set, backends,
};
use dandelion_libc::python;
use dandelion_test_support::{Requirement, has, shared_setup, skip};

/// Whether Python functions can run. If not, the test is reported as skipped.
pub fn has_python() -> bool {
    python::status().inspect_err(|error| skip(Requirement::Python, error)).is_ok()
}

/// The backends that work here and run x86-64, which the interpreter is built for.
static BACKENDS: LazyLock<Vec<&str>> = LazyLock::new(|| {
    let works = |BackendStatus { name, problem, .. }| {
        let problem = problem.map(|it| it.to_string()).or_else(|| refusal(name));
        problem
            .inspect(|problem| skip(Requirement::Backend(name), problem))
            .is_none()
            .then_some(name)
    };
    let x86 = backends().into_iter().filter(|backend| matches!(backend.name, "mpk" | "mmu"));
    shared_setup(|| x86.filter_map(works).collect())
});

/// Why a backend cannot hold this machine's Python. Some builds happen to have bytes that `mpk` forbids.
fn refusal(backend: &'static str) -> Option<String> {
    let probe = async move {
        let rig = Rig::on(backend);
        rig.try_put("def handler(): pass", &[])?;
        rig.call(&[]).await
    };
    // The tests have runtimes of their own.
    let run = || tokio::runtime::Runtime::new().unwrap().block_on(probe);
    let error = std::thread::spawn(run).join().unwrap().err()?.to_string();
    error.contains("cannot hold").then_some(error)
}

pub fn config() -> FunctionConfig {
    let mut config = FunctionConfig::default();
    config.runtime = Some(Runtime::Python);
    config
}

/// A dispatcher, and the settings for its function `f`.
pub struct Rig {
    pub dispatcher: Dispatcher,
    pub config: FunctionConfig,
}

/// One for each of [`BACKENDS`], or none if the test is skipped.
pub fn rigs() -> Vec<Rig> {
    if !has_python() || !has(Requirement::Backend("mmu"), !BACKENDS.is_empty()) {
        return Vec::new();
    }
    BACKENDS.iter().copied().map(Rig::on).collect()
}

impl Rig {
    fn on(backend: &str) -> Self {
        let mut config = config();
        config.backend = Some(backend.into());
        Self { dispatcher: Dispatcher::builder().build().unwrap(), config }
    }

    pub fn try_put(&self, script: &str, files: &[(&str, &str)]) -> Result<(), Error> {
        let mut app = App::default();
        app.add_function("f", script.to_owned(), self.config.clone());
        for &(path, text) in files {
            app.add_file("f", path, text.to_owned())?;
        }
        self.dispatcher.put_app("app", app).map(drop)
    }

    pub fn put(&self, script: &str) {
        self.try_put(script, &[]).unwrap_or_else(|error| panic!("{error}"));
    }

    /// Each list of texts goes to the input at its position.
    pub async fn call(&self, inputs: &[&[&str]]) -> Result<Outcome, Error> {
        let names = self.dispatcher.function("f")?.config.inputs;
        let set = |texts: &&[&str]| {
            Set::from(texts.iter().map(|text| Item::new(text.to_string())).collect::<Vec<_>>())
        };
        self.dispatcher
            .invoke("f", names.iter().map(String::as_str).zip(inputs.iter().map(set)))
            .await
    }

    /// The one item of `stdout`.
    pub async fn text(&self, inputs: &[&[&str]]) -> String {
        let outcome = self.call(inputs).await;
        let outcome =
            outcome.unwrap_or_else(|error| panic!("{error}\n{}", error.stderr().unwrap_or("")));
        let [text] = texts(&outcome, "stdout").try_into().unwrap();
        text
    }
}

pub fn texts(outcome: &Outcome, output: &str) -> Vec<String> {
    let items = outcome.output(output).unwrap().iter();
    items.map(|item| String::from_utf8_lossy(item.data()).into()).collect()
}

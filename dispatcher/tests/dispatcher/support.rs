//! Functions to call, I/O functions to watch and hold runs with, and short ways to use them.

use std::pin::Pin;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use dandelion_dispatcher::io::{IoCall, IoError, IoFunction, IoFuture};
use dandelion_dispatcher::limits::MAX_TIMEOUT;
use dandelion_dispatcher::{Builder, Bytes, Code, Dispatcher, Error, FunctionConfig, Item, Set};
use dandelion_libc::{BuildError, Compiler, Target};
use dandelion_test_support::{Requirement, has, shared_setup, skip};
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

/// Only what hangs takes this long, however loaded the machine is.
const HANG_TIMEOUT: Duration = Duration::from_secs(300);

pub struct Binaries {
    pub obey: Bytes,
    pub mark_a: Bytes,
    pub mark_b: Bytes,
    pub one: Bytes,
    pub many: Bytes,
    pub picky: Bytes,
    /// As `many`, at a fixed address, so that `mpk` cannot hold it.
    pub fixed: Bytes,
}

/// For x86-64.
pub static BINARIES: LazyLock<Binaries> = LazyLock::new(|| build_for(Target::X86_64).unwrap());

static MORELLO: LazyLock<Result<Binaries, String>> =
    LazyLock::new(|| match build_for(Target::Morello) {
        Err(error @ BuildError::NoCompiler { .. }) => Err(error.to_string()),
        built => Ok(built.unwrap()),
    });

static WASM: LazyLock<Result<Binaries, String>> = LazyLock::new(|| match build_for(Target::Wasm) {
    Err(error @ (BuildError::NoCompiler { .. } | BuildError::NoLibrary { .. })) => {
        Err(error.to_string())
    }
    built => Ok(built.unwrap()),
});

fn build_for(target: Target) -> Result<Binaries, BuildError> {
    let compiler = Compiler::for_target(target)?;
    let build = |source, flags: &[&str]| {
        compiler.build(source, &[flags, &["-Wall", "-Wextra", "-Werror"]].concat()).map(Bytes::from)
    };
    let (mark, mix) = (include_str!("functions/mark.c"), include_str!("functions/mix.c"));
    Ok(Binaries {
        obey: build(include_str!("functions/obey.c"), &[])?,
        mark_a: build(mark, &["-DMARK='a'"])?,
        mark_b: build(mark, &["-DMARK='b'"])?,
        one: build(mix, &["-DONE=1", "-DPICKY=0"])?,
        many: build(mix, &["-DONE=0", "-DPICKY=0"])?,
        picky: build(mix, &["-DONE=0", "-DPICKY=1"])?,
        fixed: build(mix, &["-DONE=0", "-DPICKY=0", "-no-pie"])?,
    })
}

/// The binaries for AArch64, if there is a compiler for them.
pub fn morello() -> Option<&'static Binaries> {
    MORELLO.as_ref().inspect_err(|problem| skip(Requirement::MorelloCompiler, problem)).ok()
}

/// The binaries for one of [`BACKENDS`].
pub fn binaries_for(backend: &str) -> &'static Binaries {
    match backend {
        "cheri" => MORELLO.as_ref().unwrap(),
        "wasm" => WASM.as_ref().unwrap(),
        _ => &BINARIES,
    }
}

/// The backends that work here, and that functions can be built for.
pub static BACKENDS: LazyLock<Vec<&str>> = LazyLock::new(|| shared_setup(working_backends));

fn working_backends() -> Vec<&'static str> {
    let mut working = Vec::new();
    for backend in dandelion_dispatcher::backends() {
        match backend.problem {
            Some(problem) => skip(Requirement::Backend(backend.name), problem),
            None if backend.name == "cheri" && morello().is_none() => {}
            None if backend.name == "wasm"
                && WASM.as_ref().inspect_err(|it| skip(Requirement::WasmCompiler, it)).is_err() => {
            }
            None => working.push(backend.name),
        }
    }
    assert!(!working.is_empty(), "no backend works here");
    working
}

/// Whether all of these backends work. If not, the test is reported as skipped.
pub fn has_backends(needed: &[&str]) -> bool {
    needed.iter().all(|name| has(Requirement::Backend(name), BACKENDS.contains(name)))
}

/// An I/O function that notes its input, waits until it is open, and gives back that input and a new
/// item with no name or key. It fails on an item that says `refuse`.
pub struct Probe {
    name: &'static str,
    seen: Mutex<Vec<Set>>,
    gate: Semaphore,
}

impl Probe {
    fn new(name: &'static str) -> Arc<Self> {
        Arc::new(Self { name, seen: Mutex::default(), gate: Semaphore::new(0) })
    }

    pub fn open(&self) {
        self.gate.close();
    }

    pub fn calls(&self) -> usize {
        self.seen.lock().len()
    }

    pub fn take(&self) -> Vec<Set> {
        std::mem::take(&mut self.seen.lock())
    }
}

impl IoFunction for Probe {
    fn name(&self) -> &str {
        self.name
    }

    fn inputs(&self) -> &[&str] {
        &["x"]
    }

    fn outputs(&self) -> &[&str] {
        &["y", "new"]
    }

    fn call(&self, mut call: IoCall) -> IoFuture<'_> {
        let input = call.inputs.remove(0);
        self.seen.lock().push(input.clone());
        Box::pin(async move {
            // Tokio's own primitives make a busy task yield, which would hide one that does not.
            if !self.gate.is_closed() {
                self.gate.acquire().await.unwrap_err();
            }
            if input.first().is_some_and(|item| item.data() == "refuse") {
                return Err(IoError::Failed("told to refuse".into()));
            }
            Ok(vec![input, Item::new("new").into()])
        })
    }
}

/// An I/O function from `x` to `y` that is a closure.
pub struct Simple<F>(&'static str, F);

impl<F, R> Simple<F>
where
    F: Fn(Set) -> R + Send + Sync + 'static,
    R: Future<Output = Result<Set, IoError>> + Send + 'static,
{
    pub fn named(name: &'static str, function: F) -> Arc<dyn IoFunction> {
        Arc::new(Self(name, function))
    }
}

impl<F, R> IoFunction for Simple<F>
where
    F: Fn(Set) -> R + Send + Sync,
    R: Future<Output = Result<Set, IoError>> + Send + 'static,
{
    fn name(&self) -> &str {
        self.0
    }

    fn inputs(&self) -> &[&str] {
        &["x"]
    }

    fn outputs(&self) -> &[&str] {
        &["y"]
    }

    fn call(&self, mut call: IoCall) -> IoFuture<'_> {
        Box::pin(self.1(call.inputs.remove(0)).map(|y| Ok(vec![y?])))
    }
}

/// A dispatcher with the function `obey`, and the probes `note`, which is open, and `gate`.
#[derive(Clone)]
pub struct Rig {
    pub dispatcher: Dispatcher,
    /// Those for its fastest backend.
    pub binaries: &'static Binaries,
    pub note: Arc<Probe>,
    pub gate: Arc<Probe>,
}

impl Rig {
    pub fn new(builder: Builder) -> Self {
        Self::with(builder, [])
    }

    /// With further I/O functions.
    pub fn with(builder: Builder, more: impl IntoIterator<Item = Arc<dyn IoFunction>>) -> Self {
        let (note, gate) = (Probe::new("note"), Probe::new("gate"));
        note.open();
        let builder =
            builder.io_functions([note.clone() as _, gate.clone() as _].into_iter().chain(more));
        let dispatcher = builder.build().unwrap();
        let rig = Self { binaries: binaries_for(dispatcher.backends()[0]), dispatcher, note, gate };
        rig.function("obey", &rig.binaries.obey);
        rig
    }

    /// One for each backend.
    pub fn each(settings: impl Fn(Builder) -> Builder) -> impl Iterator<Item = Self> {
        BACKENDS.iter().map(move |backend| {
            println!("on `{backend}`");
            Self::new(settings(builder().backend(backend)))
        })
    }

    pub fn function(&self, name: &str, binary: &Bytes) {
        self.dispatcher.put_function(name, binary.clone(), config()).unwrap();
    }

    pub fn flow(&self, name: &str, statements: &str) {
        self.dispatcher.put_composition(name, flow(statements)).unwrap();
    }

    pub fn run(
        &self,
        name: &str,
        x: Set,
    ) -> impl Future<Output = Result<Set, Error>> + Send + use<> {
        run(&self.dispatcher, name, x)
    }

    pub async fn warm_up(&self, name: &str) {
        for _ in 0..50 {
            self.run(name, set(["warm"])).await.unwrap();
        }
    }

    pub async fn assert_works(&self) {
        assert_eq!(self.run("obey", set(["fine"])).await, Ok(set(["fine"])));
    }

    /// An engine frees a call's inputs just after it has answered.
    pub async fn assert_all_is_freed(&self) {
        until(|| self.dispatcher.data_budget().used() == 0).await;
    }
}

pub fn builder() -> Builder {
    Dispatcher::builder().engines(2).max_wait(Duration::MAX)
}

/// From `x` to `y`, with a deadline that no test lasts until.
pub fn config() -> FunctionConfig {
    let mut config = FunctionConfig::default();
    (config.inputs, config.outputs) = (vec!["x".into()], vec!["y".into()]);
    (config.memory, config.timeout) = (16 << 20, MAX_TIMEOUT);
    config
}

/// A composition from `x` to `y`, whose statements begin on line 3.
pub fn flow(statements: &str) -> String {
    format!("input set x\noutput set y\n{statements}")
}

/// The `y` that `name`, as it is now, makes of `x`.
pub fn run(
    dispatcher: &Dispatcher,
    name: &str,
    x: Set,
) -> impl Future<Output = Result<Set, Error>> + Send + use<> {
    let target = dispatcher.target(name);
    async move { Ok(bounded(target?.invoke([("x", x)])).await?.output("y").unwrap().clone()) }
}

pub fn set(texts: impl IntoIterator<Item = impl ToString>) -> Set {
    texts.into_iter().map(|text| Item::new(text.to_string())).collect()
}

#[track_caller]
pub fn assert_fails(result: Result<Set, Error>, code: Code, words: &str) {
    let error = result.map(|set| set.len()).unwrap_err();
    assert!(error.code() == code && error.detail().contains(words), "{:?}: {error}", error.code());
}

/// Fails if `future` hangs, and also if only the deadline's own wake-up would let it finish.
pub async fn bounded<T>(future: impl Future<Output = T>) -> T {
    tokio::select! {
        biased;
        () = tokio::time::sleep(HANG_TIMEOUT) => panic!("it hangs"),
        output = future => output,
    }
}

pub async fn until(condition: impl Fn() -> bool) {
    bounded(async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    })
    .await;
}

/// Polls a run that cannot finish yet, until its first calls are with the engines.
pub fn begin<F: Future>(run: F) -> Pin<Box<F>> {
    let mut run = Box::pin(run);
    for _ in 0..4 {
        assert!(run.as_mut().now_or_never().is_none(), "it has ended");
    }
    run
}

//! `calls.c` as the function `f`, and I/O functions for it to call.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use dandelion_dispatcher::io::{IoCall, IoError, IoFunction, IoFuture};
use dandelion_dispatcher::{Builder, CompositionConfig, Error, FunctionConfig, Item, RunId, Set};
use dandelion_test_support::shared_setup;
use parking_lot::Mutex;

use crate::support::{BACKENDS, Program, Rig, build_for_all, build_wasm, wasm_tool};

const INCLUDE: &str = concat!("-I", env!("CARGO_MANIFEST_DIR"), "/tests/programs/sources");

static PROGRAMS: LazyLock<Vec<Program>> = LazyLock::new(|| {
    shared_setup(|| {
        let native = build_for_all("cc -static-pie", "calls.c", "-O1 -Wall -Wextra -Werror");
        native
            .into_iter()
            .chain(build_wasm(include_str!("../sources/calls.c"), &[INCLUDE]))
            .collect()
    })
});

const IO: [&str; 6] = ["echo", "serve", "fail", "hang", "meet", "large"];

/// What the I/O functions have seen.
#[derive(Default)]
pub struct World {
    /// The requests of `serve` by their idempotency keys, each with its answer.
    pub served: Mutex<HashMap<String, (Set, usize)>>,
    /// How many calls have begun, and how many of `hang` and `meet` are under way.
    pub begun: AtomicUsize,
    pub hanging: AtomicUsize,
    /// The most of those that there have been at once.
    pub peak: AtomicUsize,
    pub finished: AtomicUsize,
}

struct Service(&'static str, Arc<World>);

struct Hanging<'a>(&'a World);

impl Drop for Hanging<'_> {
    fn drop(&mut self) {
        self.0.hanging.fetch_sub(1, SeqCst);
    }
}

impl IoFunction for Service {
    fn name(&self) -> &str {
        self.0
    }

    fn inputs(&self) -> &[&str] {
        &["x"]
    }

    fn outputs(&self) -> &[&str] {
        &["y"]
    }

    fn call(&self, IoCall { inputs, idempotency_key, .. }: IoCall) -> IoFuture<'_> {
        let (world, input) = (&*self.1, inputs[0].clone());
        let number = || str::from_utf8(inputs[0][0].data()).unwrap().parse().unwrap_or(usize::MAX);
        let (serial, number) = (world.begun.fetch_add(1, SeqCst), number());
        Box::pin(async move {
            let output = match self.0 {
                "echo" => input,
                "large" => Item::new(vec![7; number]).into(),
                "fail" => return Err(IoError::Permanent(format!("refusal {serial}"))),
                "serve" => {
                    let key = idempotency_key.unwrap_or(serial.to_string());
                    let (first, answer) =
                        world.served.lock().entry(key).or_insert((input.clone(), serial)).clone();
                    assert_eq!(first, input, "one key for two requests");
                    tokio::time::sleep(Duration::from_micros(fastrand::u64(..4000))).await;
                    Item::new(format!("answer {answer}")).into()
                }
                _ => {
                    let _hanging = Hanging(world);
                    world.peak.fetch_max(1 + world.hanging.fetch_add(1, SeqCst), SeqCst);
                    while self.0 == "hang" || world.peak.load(SeqCst) < number {
                        tokio::time::sleep(Duration::from_millis(20)).await;
                    }
                    input
                }
            };
            world.finished.fetch_add(1, SeqCst);
            Ok(vec![output])
        })
    }
}

pub struct Stage {
    pub rig: Rig,
    pub world: Arc<World>,
}

/// One for each backend, and for the first also without a snapshot.
pub fn stages() -> impl Iterator<Item = Stage> {
    let wasm = wasm_tool().map(|_| ("wasm", false));
    let all =
        BACKENDS.iter().map(|&backend| (backend, true)).chain([(BACKENDS[0], false)]).chain(wasm);
    all.map(|(backend, snapshot)| Stage::new(backend, snapshot, |builder| builder))
}

pub fn native_stages() -> impl Iterator<Item = Stage> {
    BACKENDS.iter().map(|backend| Stage::new(backend, true, |builder| builder))
}

impl Stage {
    pub fn new(backend: &'static str, snapshot: bool, set: impl Fn(Builder) -> Builder) -> Self {
        let world = Arc::<World>::default();
        let services = || IO.map(|name| Arc::new(Service(name, world.clone())) as _);
        let stage = Self {
            rig: Rig::new(backend, snapshot, |it| set(it.io_functions(services()))),
            world: world.clone(),
        };
        stage.compose("twice", "y = serve(serve(x))");
        stage.put("pure", &[], |_| {}).unwrap();
        let others = [
            "twice",
            "pure",
            "f",
            "system_Sleep",
            "system_JSONIncrement",
            "system_Store",
            "system_Load",
        ];
        stage.put("f", &[&IO[..], &others].concat(), |_| {}).unwrap();
        stage
    }

    pub fn put(
        &self,
        name: &str,
        calls: &[&str],
        change: impl FnOnce(&mut FunctionConfig),
    ) -> Result<(), Error> {
        let (program, mut config) =
            (self.rig.holding(&PROGRAMS).next().unwrap(), self.rig.config(&[]));
        config.calls = calls.iter().map(ToString::to_string).collect();
        change(&mut config);
        self.rig.dispatcher.put_function(name, program.binary.clone(), config).map(drop)
    }

    pub fn compose(&self, name: &str, statements: &str) {
        let text = format!("input set x\noutput set y\n{statements}");
        self.rig.dispatcher.put_composition_with(name, text, CompositionConfig::default()).unwrap();
    }

    #[track_caller]
    pub fn text(&self, line: &str) -> String {
        self.rig.text("f", line)
    }

    pub async fn start(&self, line: &str) -> RunId {
        let input = [("stdin", Set::from(Item::new(line.to_owned())))];
        self.rig.dispatcher.target("f").unwrap().start(input, None).await.unwrap()
    }

    /// Makes durable runs until `is_done`. Stopping stands in for a crash.
    pub async fn work_until(&self, id: RunId, is_done: impl Fn(u64) -> bool) -> bool {
        let watch = async {
            loop {
                let run = self.rig.dispatcher.run(id).await.unwrap();
                if run.ended.is_some() || is_done(run.steps) {
                    return run.ended.is_some();
                }
                tokio::time::sleep(Duration::from_micros(200)).await;
            }
        };
        let has_ended = tokio::select! { never = self.rig.dispatcher.work() => match never {}, it = watch => it };
        // Its tasks are dropped the next time that this task yields.
        tokio::time::sleep(Duration::from_millis(1)).await;
        has_ended
    }

    pub async fn result(&self, id: RunId) -> Result<String, Error> {
        self.work_until(id, |_| false).await;
        let outputs = self.rig.dispatcher.run_outputs(id).await?;
        Ok(String::from_utf8_lossy(outputs[0].1[0].data()).into())
    }
}

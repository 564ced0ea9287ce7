//! An engine, and functions to run on it.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use dandelion_abi::{MAX_PAGE, PAGE};
use dandelion_compute_drivers::{
    Backend, Batch, Call, Cause, Chain, Engine, Failure, FailureKind, Function, Input, Interface,
    Machine, Progress, Report, Running, probe,
};
use dandelion_data::{Bytes, Item, Set};
use dandelion_libc::{Compiler, Target};
use dandelion_test_support::{Requirement, skip};
use smallvec::smallvec;

pub const MIB: usize = 1 << 20;

pub struct Rig {
    pub backend: Arc<dyn Backend>,
    pub engine: Engine,
    pub build: Build,
    /// `unruly.c`, with 32 MiB.
    pub unruly: Arc<Function>,
}

/// How a function is built.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Build {
    pub is_morello: bool,
    pub is_wasm: bool,
    pub is_fixed: bool,
}

impl Build {
    pub const NATIVE: Self = Self { is_morello: false, is_wasm: false, is_fixed: false };
    pub const MORELLO: Self = Self { is_morello: true, ..Self::NATIVE };

    pub fn is_arm(self) -> bool {
        self.is_morello || cfg!(target_arch = "aarch64")
    }

    /// The size of its pages.
    pub fn page(self) -> usize {
        if self.is_morello { Machine::Aarch64 } else { Machine::HOST }.page_size()
    }

    /// What its segments are aligned to.
    pub fn alignment(self) -> usize {
        if cfg!(target_arch = "aarch64") { MAX_PAGE } else { PAGE }
    }

    pub fn compiler(self) -> Compiler {
        let is_foreign = self.is_morello && !Self::NATIVE.is_arm();
        let native = if is_foreign { Target::Morello } else { Target::default() };
        Compiler::for_target(if self.is_wasm { Target::Wasm } else { native }).unwrap()
    }

    /// Builds a file in `functions/` as a bare function, once.
    pub fn binary(self, file: &'static str) -> Bytes {
        self.once(file, |path, flags| {
            let (compiler, output) = (self.compiler(), tempfile::NamedTempFile::new().unwrap());
            let mut command = compiler.command(flags.iter().chain([&path]));
            compiler.run(command.arg("-o").arg(output.path())).unwrap();
            std::fs::read(output.path()).unwrap()
        })
    }

    /// The same as a program.
    pub fn program(self, file: &'static str) -> Bytes {
        self.once(file, |path, flags| {
            self.compiler().build(&std::fs::read_to_string(path).unwrap(), flags).unwrap()
        })
    }

    fn once(self, file: &'static str, build: impl FnOnce(&str, &[&str]) -> Vec<u8>) -> Bytes {
        static BUILT: LazyLock<Mutex<HashMap<(&str, Build), Bytes>>> =
            LazyLock::new(Mutex::default);
        let build = || {
            let path = format!("{}/tests/backends/functions/{file}", env!("CARGO_MANIFEST_DIR"));
            let flags = ["-Wall", "-Wextra", "-Werror"].into_iter();
            build(&path, &Vec::from_iter(flags.chain(self.is_fixed.then_some("-no-pie")))).into()
        };
        BUILT.lock().unwrap().entry((file, self)).or_insert_with(build).clone()
    }
}

pub fn interface(sets: usize, memory: usize) -> Interface {
    let names: Vec<_> = (0..sets).map(|set| format!("set{set}")).collect();
    Interface {
        inputs: names.clone(),
        outputs: names,
        memory,
        ok_exit: vec![0],
        ..Interface::default()
    }
}

pub fn function(binary: Bytes, interface: Interface) -> Arc<Function> {
    Arc::new(Function::new(Arc::new(binary), interface, Duration::from_secs(60)))
}

/// The input that tells `unruly.c` what to do.
pub fn order(what: &str, a: usize, b: usize) -> Set {
    Item::new([a, b].map(usize::to_le_bytes).concat()).with_name(what).into()
}

pub fn single(function: &Arc<Function>, inputs: impl IntoIterator<Item = Set>) -> Chain {
    smallvec![Call::new(function.clone(), inputs.into_iter().map(Input::Set))]
}

impl Rig {
    /// `None`, with the test reported as skipped, if the machine lacks what the backend needs.
    pub fn new(name: &str, is_fixed: bool) -> Option<Self> {
        let backend = match probe(name) {
            Ok(backend) => backend,
            Err(problem) if is_missing(name, &problem.reason) => {
                skip(Requirement::Backend(name), problem.reason);
                return None;
            }
            Err(problem) => panic!("{problem}"),
        };
        let build = Build { is_morello: name == "cheri", is_wasm: name == "wasm", is_fixed };
        if let Some(Err(problem)) =
            build.is_wasm.then(|| build.compiler().build("int main() {}", &[]))
        {
            skip(Requirement::WasmCompiler, problem);
            return None;
        }
        let unruly = function(build.binary("unruly.c"), interface(1, 32 * MIB));
        Some(Self { engine: backend.engine((256 * MIB).into()), backend, build, unruly })
    }

    pub fn function(&self, file: &'static str, sets: usize, memory: usize) -> Arc<Function> {
        function(self.build.binary(file), interface(sets, memory))
    }

    /// `unruly.c` with a deadline.
    pub fn with_deadline(&self, timeout: Duration) -> Arc<Function> {
        Arc::new(Function::new(
            Arc::new(self.build.binary("unruly.c")),
            interface(1, 32 * MIB),
            timeout,
        ))
    }

    pub fn call(
        &mut self,
        function: &Arc<Function>,
        inputs: impl IntoIterator<Item = Set>,
    ) -> Result<Vec<Set>, Box<Failure>> {
        let chains = [single(function, inputs)];
        // A call that has written to a window counts as not begun.
        let report = (0..2).find_map(|_| self.engine.run(&chains).pop()).unwrap();
        report.failure.map_or(Ok(report.outputs.into_vec()), Err)
    }

    /// Goes on with a new engine, and returns the old one.
    pub fn replace_engine(&mut self) -> Engine {
        std::mem::replace(&mut self.engine, self.backend.engine((256 * MIB).into()))
    }

    /// Hands the rig's engine to a batch, until [`Rig::finish`].
    pub fn start(&mut self, chains: impl Into<Vec<Chain>>) -> Batch {
        std::mem::replace(&mut self.engine, self.backend.engine(0.into())).start(chains.into())
    }

    /// Waits for the end of `batch`. `on_timeout` gets it after each `timeout`.
    pub fn finish(
        &mut self,
        mut batch: Batch,
        timeout: Duration,
        mut on_timeout: impl FnMut(Running) -> Batch,
    ) -> Vec<Report> {
        let mut reports = Vec::new();
        loop {
            match batch.wait(timeout, &mut reports) {
                Progress::Running { batch: running, .. } => batch = on_timeout(running),
                Progress::Ended { engine, .. } => {
                    self.engine = engine;
                    return reports;
                }
            }
        }
    }

    /// The one item that `unruly.c` returns for an order.
    pub fn ask(&mut self, what: &str, a: usize, b: usize) -> Bytes {
        self.call(&self.unruly.clone(), [order(what, a, b)]).unwrap()[0][0].data().clone()
    }

    /// How `unruly.c` fails at an order. The next call must work.
    pub fn failure(&mut self, what: &str, a: usize, b: usize) -> Box<Failure> {
        let failure = self.call(&self.unruly.clone(), [order(what, a, b)]).expect_err(what);
        assert_eq!(self.ask("behave", 0, 0), "fine", "after {what}");
        failure
    }

    #[track_caller]
    pub fn expect_fault(&mut self, what: &str, a: usize, b: usize, cause: Cause) -> Box<Failure> {
        let failure = self.failure(what, a, b);
        assert_eq!(failure.kind, FailureKind::Fault(cause), "{what} {a:#x} {b:#x}: {failure:?}");
        failure
    }

    /// For a read, write or jump that must be refused. Capabilities stop most before any page is asked.
    #[track_caller]
    pub fn expect_refusal(&mut self, what: &str, address: usize) -> Box<Failure> {
        let failure = self.failure(what, address, 0);
        let cause = [("read", Cause::Read), ("write", Cause::Write), ("jump", Cause::Jump)];
        let cause = cause.into_iter().filter(|(name, _)| *name == what).map(|(_, cause)| cause);
        let mut causes = cause.chain(
            [Cause::CapabilityBounds, Cause::CapabilityTag]
                .into_iter()
                .filter(|_| self.build.is_morello),
        );
        assert!(
            causes.any(|cause| failure.kind == FailureKind::Fault(cause)),
            "{what} {address:#x}: {failure:?}"
        );
        failure
    }

    /// The constant, data, heap, stack and code of an instance of `unruly.c`.
    pub fn addresses(&mut self, function: &Arc<Function>) -> [usize; 5] {
        dandelion_abi::read_words(
            self.call(function, [order("addresses", 0, 0)]).unwrap()[0][0].data(),
        )
        .unwrap()
    }
}

/// A broken engine must not pass for missing hardware.
fn is_missing(backend: &str, reason: &str) -> bool {
    match backend {
        "cheri" => {
            reason.contains("there is no qemu-system-morello") || reason.contains("rust-src")
        }
        "wasm" => !cfg!(all(feature = "wasm", target_os = "linux")),
        _ if !cfg!(target_os = "linux") => true,
        _ => backend == "mpk" && !machine_has_mpk(),
    }
}

fn machine_has_mpk() -> bool {
    let read = |path| std::fs::read_to_string(path).unwrap();
    let release: Vec<u32> = read("/proc/sys/kernel/osrelease")
        .split(['.', '-'])
        .map_while(|n| n.parse().ok())
        .collect();
    read("/proc/cpuinfo").contains(" ospke") && release >= vec![6, 12]
}

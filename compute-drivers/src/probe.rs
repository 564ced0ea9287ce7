//! Tries each backend's isolation with a real function before anybody relies on it.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use dandelion_abi::PAGE;
use dandelion_abi::engine::ENGINE;
use dandelion_data::{Bytes, Item};
use smallvec::smallvec;

use crate::{
    Allowance, Backend, Call, Cause, Engine, Facts, FailureKind, Function, Input, Interface,
    Machine,
};

type Made = Result<Arc<dyn Backend>, String>;

/// The names of all backends, fastest first. `cheri` is last since it is emulated wherever the others work.
pub const BACKENDS: [&str; 4] = ["mpk", "mmu", "wasm", "cheri"];

fn make(name: &str) -> Made {
    match name {
        #[cfg(target_arch = "x86_64")]
        "mpk" => crate::mpk::backend(),
        #[cfg(target_arch = "x86_64")]
        "mmu" => crate::mmu::backend(),
        "wasm" => crate::wasm::backend(),
        "cheri" => crate::cheri::backend(),
        _ if BACKENDS.contains(&name) => Err("it needs an x86-64 processor".into()),
        _ => Err(format!(
            "this build has only {}",
            BACKENDS.map(|name| format!("`{name}`")).join(", ")
        )),
    }
}

#[cfg(target_arch = "x86_64")]
const PROBE_X86: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/probe_x86"));
#[cfg(not(target_arch = "x86_64"))]
const PROBE_X86: &[u8] = &[];
const PROBE_AARCH64: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/probe_aarch64"));

/// What a probe in `engines/` can be asked to try.
#[derive(Clone, Copy)]
enum Try {
    Nothing,
    Read,
    Write,
    SystemCall,
    Mark,
}

/// A backend that does not work here.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the `{backend}` backend is not available: {reason}")]
#[non_exhaustive]
pub struct Unavailable {
    /// Its name.
    pub backend: String,
    /// What is missing, or which check failed.
    pub reason: String,
}

/// The backend called `name`, if it isolates functions on this machine. Takes a few milliseconds, or as
/// long as an emulator takes to boot.
pub fn probe(name: &str) -> Result<Arc<dyn Backend>, Unavailable> {
    let backend = make(name).and_then(|backend| check_isolation(&*backend).map(|()| backend));
    backend.map_err(|reason| Unavailable { backend: name.into(), reason })
}

/// The same, but an emulator is not booted, nor Wasmtime set up, until a function is to be placed on it.
pub fn probe_when_needed(name: &str) -> Result<Arc<dyn Backend>, Unavailable> {
    let backend = make(name).and_then(|backend| -> Made {
        if backend.is_emulated() || backend.machine() == Machine::Wasm {
            Ok(Arc::new(Untried { backend, verdict: OnceLock::new() }))
        } else {
            check_isolation(&*backend).map(|()| backend)
        }
    });
    backend.map_err(|reason| Unavailable { backend: name.into(), reason })
}

/// A backend that objects to every function unless it passes its probe.
struct Untried {
    backend: Arc<dyn Backend>,
    verdict: OnceLock<Result<(), String>>,
}

impl Backend for Untried {
    fn name(&self) -> &'static str {
        self.backend.name()
    }

    fn machine(&self) -> Machine {
        self.backend.machine()
    }

    fn is_emulated(&self) -> bool {
        self.backend.is_emulated()
    }

    fn objection(&self, facts: &Facts) -> Option<String> {
        let verdict = self.verdict.get_or_init(|| check_isolation(&*self.backend));
        verdict.clone().err().or_else(|| self.backend.objection(facts))
    }

    fn engine(&self, budget: Allowance) -> Box<dyn Engine> {
        self.backend.engine(budget)
    }
}

fn check_isolation(backend: &dyn Backend) -> Result<(), String> {
    if backend.machine() == Machine::Wasm {
        return crate::wasm::check_isolation();
    }
    let (machine, mut engine) = (backend.machine(), backend.engine(usize::MAX.into()));
    let [function, neighbour] = [(); 2].map(|()| probe_function(machine, false));
    let mut expect = |function: &Arc<Function>,
                      what: &str,
                      action: Try,
                      address: usize,
                      cause: Option<Cause>| {
        let input = Item::new([action as usize, address].map(usize::to_le_bytes).concat());
        let call = Call::new(function.clone(), [Input::Set(input.into())]);
        let failure =
            engine.run(&[smallvec![call]]).pop().ok_or("an engine gave no answer")?.failure;
        match failure {
            _ if failure.as_ref().map(|failure| failure.kind) == cause.map(FailureKind::Fault) => {
                Ok(())
            }
            Some(failure)
                if backend.name() == "mpk"
                    && cause.is_some()
                    && failure.kind == FailureKind::Lost =>
            {
                Err(format!(
                    "a test function that {what} {}; `mpk` needs Linux 6.12",
                    failure.detail
                ))
            }
            Some(failure) if failure.kind == FailureKind::Host => {
                Err(format!("its engine {}", failure.detail))
            }
            Some(failure) => Err(format!("a test function that {what} {}", failure.detail)),
            None => Err(format!("a test function that {what} was not stopped")),
        }
    };
    expect(&neighbour, "does nothing", Try::Nothing, 0, None)?;
    let next_door = neighbour.load().map_err(|failure| failure.detail)?.layout().heap().start;
    let [read, write] = match machine {
        Machine::X86_64 | Machine::Wasm => [Cause::Read, Cause::Write],
        Machine::Aarch64 => {
            // Were its pages out of reach anyway, the next check would say nothing about capabilities.
            let control = probe_function(machine, true);
            expect(&control, "is allowed to read its neighbour", Try::Read, next_door, None)?;
            [Cause::CapabilityBounds; 2]
        }
    };
    expect(&function, "reads its neighbour", Try::Read, next_door, Some(read))?;
    expect(&function, "reads the engine", Try::Read, ENGINE + PAGE, Some(read))?;
    expect(&function, "writes to the engine", Try::Write, ENGINE, Some(write))?;
    expect(&function, "makes a system call", Try::SystemCall, 0, Some(Cause::SystemCall))?;
    expect(&function, "leaves a mark", Try::Mark, 0, None)?;
    expect(&function, "looks for an earlier call's mark", Try::Mark, 0, None)
}

fn probe_function(machine: Machine, is_unbounded: bool) -> Arc<Function> {
    let interface = Interface {
        inputs: vec!["try".into()],
        outputs: vec![],
        memory: 1 << 20,
        ok_exit: vec![0],
        is_unbounded,
        ..Interface::default()
    };
    let binary = if machine == Machine::Aarch64 { PROBE_AARCH64 } else { PROBE_X86 };
    Arc::new(Function::new(
        Arc::new(Bytes::from_static(binary)),
        interface,
        Duration::from_secs(10),
    ))
}

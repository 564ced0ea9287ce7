//! The `wasm` backend: WASI preview 1 commands on Wasmtime, inside the worker itself.
//!
//! A module is compiled once, in a process of its own. Each call gets a new instance from a pool, and
//! runs on a stack of its own, and yields at every epoch tick. So the engine can stop it or
//! leave it paused without any signal.

mod checkpoints;
#[expect(unsafe_code, reason = "forks the process that compiles")]
mod child;
mod driver;
mod inspect;
mod instance;
mod module;
mod runtime;
mod suspended;
mod system;
mod ticker;

use std::sync::Arc;
use std::time::Duration;

use dandelion_data::Bytes;
use smallvec::smallvec;

use crate::{Backend, BudgetShare, Call, Cause, Engine, Facts, FailureKind, Function};
use crate::{Code, Interface, InvalidFunction, Machine};
pub(crate) use inspect::inspect;

struct Wasm;

pub(crate) fn backend() -> Result<Arc<dyn Backend>, String> {
    Ok(Arc::new(Wasm))
}

impl Backend for Wasm {
    fn name(&self) -> &'static str {
        "wasm"
    }

    fn machine(&self) -> Machine {
        Machine::Wasm
    }

    /// Wasmtime first has to reserve its pool and compile the probe.
    fn is_slow_to_start(&self) -> bool {
        true
    }

    fn check_isolation(&self) -> Result<(), String> {
        check_isolation()
    }

    fn objection(&self, _: &Facts) -> Option<String> {
        None
    }

    fn precompile(&self, code: &dyn Code) -> Result<(), InvalidFunction> {
        module::precompile(code)
    }

    fn engine(&self, budget: BudgetShare) -> Engine {
        Engine::new(driver::WasmDriver::new(budget))
    }
}

#[rustfmt::skip]
const PROBE: &[&[u8]] = &[
    b"\0asm\x01\0\0\0",
    // One function without parameters, exported as `_start`, and one page of memory.
    b"\x01\x04\x01\x60\0\0", b"\x03\x02\x01\0", b"\x05\x03\x01\0\x01", b"\x07\x0A\x01\x06_start\0\0",
    b"\x0A\x1C\x01\x1A\0",
    b"\x41\0\x28\x02\0\x04\x40\0\x0B", // (if (i32.load (i32.const 0)) (then unreachable))
    b"\x41\0\x41\x01\x36\x02\0", // (i32.store (i32.const 0) (i32.const 1))
    b"\x41\x80\x80\x04\x28\x02\0\x1A\x0B", // (drop (i32.load (i32.const 65536)))
];

/// Runs, twice, a module that looks for an earlier call's mark, leaves one, and reads beyond its memory.
fn check_isolation() -> Result<(), String> {
    let interface = Interface { memory: 1 << 20, ..Interface::default() };
    let code = Arc::new(Bytes::from(PROBE.concat()));
    let function = Arc::new(Function::new(code, interface, Duration::from_secs(10)));
    let chains = [smallvec![Call::new(function, [])]];
    let mut engine = Wasm.engine(usize::MAX.into());
    (0..2).try_for_each(|_| match engine.run(&chains).pop().and_then(|report| report.failure) {
        Some(failure) if failure.kind == FailureKind::Fault(Cause::Read) => Ok(()),
        Some(failure) => Err(format!("a test module {}", failure.detail)),
        None => Err("a test module that reads beyond its memory was not stopped".into()),
    })
}

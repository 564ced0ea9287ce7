//! The `mmu` backend: a process for each function and engine, kept apart by page tables.
//!
//! Nothing in such a process can be trusted to stop or to clean up. So the worker resets, fills and
//! reads the context from outside, while the process waits in a seccomp notification.

mod driver;
mod mappings;
#[expect(unsafe_code, reason = "shares memory with the function's process")]
mod memory;
mod sandbox;
#[cfg_attr(target_arch = "x86_64", path = "x86.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod stub;
mod windows;

use std::sync::{Arc, OnceLock};

use crate::driver::Driver;
use crate::process::Program;
use crate::snapshots::Snapshots;
use crate::{Backend, BudgetShare, Engine, Facts, Machine};

const PROGRAM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/mmu"));

/// What all sandboxes are started from.
struct Template {
    program: Program,
    /// Whether each call needs a new process. Morello has capability registers that no signal frame resets.
    is_single_use: bool,
}

#[derive(Clone)]
struct Mmu(Arc<Template>);

pub(crate) fn backend() -> Result<Arc<dyn Backend>, String> {
    Ok(Arc::new(Mmu::open()?))
}

/// A driver for what an `mpk` or `cheri` engine cannot run itself. It keeps no idle process.
pub(crate) fn spare_driver() -> Result<Box<dyn Driver>, String> {
    static PROBED: OnceLock<Mmu> = OnceLock::new();
    let backend = match PROBED.get() {
        Some(backend) => backend,
        None => {
            let backend = Mmu::open()?;
            backend.check_isolation()?;
            PROBED.get_or_init(|| backend)
        }
    };
    Ok(Box::new(driver::MmuDriver::new(backend.clone(), 0.into())))
}

impl Mmu {
    fn open() -> Result<Self, String> {
        if PROGRAM.is_empty() {
            return Err(crate::NO_ENGINE.into());
        }
        stub::check_processor()?;
        let program = Program::new(c"dandelion-mmu", PROGRAM).map_err(|error| error.to_string())?;
        Ok(Self(Arc::new(Template { program, is_single_use: crate::os::is_morello() })))
    }
}

impl Backend for Mmu {
    fn name(&self) -> &'static str {
        "mmu"
    }

    fn machine(&self) -> Machine {
        Machine::HOST
    }

    fn check_isolation(&self) -> Result<(), String> {
        crate::probe::check_isolation(self, crate::probe::Boundary::Pages, None)
    }

    fn objection(&self, _: &Facts) -> Option<String> {
        None
    }

    fn engine(&self, budget: BudgetShare) -> Engine {
        Engine::new(Snapshots::new(driver::MmuDriver::new(self.clone(), budget), None))
    }
}

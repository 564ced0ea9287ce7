//! The list of backends, and how one is chosen and probed. No other module names them all.

use std::sync::{Arc, OnceLock};

use dandelion_memory_domains::{Facts, Interface, Machine};

use crate::backend::Backend;
use crate::budget_share::BudgetShare;
use crate::code::{Code, InvalidFunction};
use crate::engine::Engine;
use crate::{elf, host, wasm};

type Opened = Result<Arc<dyn Backend>, String>;

/// The names of all backends, fastest first, except on Morello. Anywhere else `cheri` is emulated.
pub const BACKENDS: [&str; 4] = ["mpk", "mmu", "wasm", "cheri"];

fn open(name: &str) -> Opened {
    match name {
        #[cfg(target_arch = "x86_64")]
        "mpk" => crate::mpk::backend(),
        #[cfg(target_os = "linux")]
        "mmu" => crate::mmu::backend(),
        #[cfg(not(target_os = "linux"))]
        "mmu" => Err("it needs Linux".into()),
        "wasm" => wasm::backend(),
        "cheri" => crate::cheri::backend(),
        _ if BACKENDS.contains(&name) => Err("it needs an x86-64 processor".into()),
        _ => Err(format!(
            "this build has only {}",
            BACKENDS.map(|name| format!("`{name}`")).join(", ")
        )),
    }
}

/// Finds every reason why `binary` would not load, and returns the facts that backends are chosen by.
///
/// The backend for its format does the work, and need not be available on this machine.
pub fn inspect(binary: &[u8], interface: &Interface) -> Result<Facts, InvalidFunction> {
    let inspect = if binary.starts_with(b"\0asm") { wasm::inspect } else { elf::inspect };
    inspect(binary, interface)
}

/// The names of all backends, in the order in which they are tried for a function that names none.
pub fn preferred_backends() -> [&'static str; BACKENDS.len()] {
    preference(host::is_open_to_meltdown(), crate::os::is_morello())
}

/// A processor that is open to Meltdown also reads past protection keys when it speculates (Meltdown-PK), and
/// the kernel's mitigation does nothing for that. Intel's advice is separate address spaces.
fn preference(keys_leak: bool, has_capabilities: bool) -> [&'static str; BACKENDS.len()] {
    let mut names = BACKENDS;
    names.sort_by_key(|&name| (!(has_capabilities && name == "cheri"), keys_leak && name != "mmu"));
    names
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
    let backend = open(name).and_then(|backend| backend.check_isolation().map(|()| backend));
    backend.map_err(|reason| Unavailable { backend: name.into(), reason })
}

/// Like [`probe`], but a backend that is slow to start is probed only when a function is placed on it.
pub fn probe_when_needed(name: &str) -> Result<Arc<dyn Backend>, Unavailable> {
    let backend = open(name).and_then(|backend| -> Opened {
        if backend.is_slow_to_start() {
            Ok(Arc::new(Unprobed { backend, verdict: OnceLock::new() }))
        } else {
            backend.check_isolation().map(|()| backend)
        }
    });
    backend.map_err(|reason| Unavailable { backend: name.into(), reason })
}

/// A backend that is probed on first use, and objects to every function if it fails.
struct Unprobed {
    backend: Arc<dyn Backend>,
    verdict: OnceLock<Result<(), String>>,
}

impl Backend for Unprobed {
    fn name(&self) -> &'static str {
        self.backend.name()
    }

    fn machine(&self) -> Machine {
        self.backend.machine()
    }

    fn is_emulated(&self) -> bool {
        self.backend.is_emulated()
    }

    fn is_slow_to_start(&self) -> bool {
        self.backend.is_slow_to_start()
    }

    fn check_isolation(&self) -> Result<(), String> {
        self.verdict.get_or_init(|| self.backend.check_isolation()).clone()
    }

    fn objection(&self, facts: &Facts) -> Option<String> {
        self.check_isolation().err().or_else(|| self.backend.objection(facts))
    }

    fn precompile(&self, code: &dyn Code) -> Result<(), InvalidFunction> {
        self.backend.precompile(code)
    }

    fn engine(&self, budget: BudgetShare) -> Engine {
        self.backend.engine(budget)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn functions_share_no_address_space_by_default_where_keys_leak() {
        assert_eq!(preference(false, false), BACKENDS);
        assert_eq!(preference(true, false), ["mmu", "mpk", "wasm", "cheri"]);
    }

    #[test]
    fn capabilities_come_first_where_the_hardware_has_them() {
        assert_eq!(preference(false, true), ["cheri", "mpk", "mmu", "wasm"]);
    }
}

//! Picks the implementation of a function that runs here, and its backend.

use std::sync::Arc;

use dandelion_buffers::Buffers;
use dandelion_compute_drivers::{BACKENDS, Backend, Machine, Pool, Unavailable};
use dandelion_data::Error;
use dandelion_data::units::Size;
use dandelion_data::wording::{listed, quoted};

use crate::config::FunctionConfig;
use crate::entry::{Entry, Implementation, invalid_function};
use crate::secrets::Secrets;

/// What became of the backends that a worker tried, and what one tenant may have of them.
#[derive(Clone)]
pub struct Backends {
    /// Fastest first.
    pub working: Arc<[Arc<dyn Backend>]>,
    pub unavailable: Vec<Unavailable>,
    pub pool: Arc<Pool>,
    pub buffers: Arc<Buffers>,
    pub most_memory: usize,
    pub secrets: Secrets,
    /// Whether other workers may have others.
    pub has_peers: bool,
}

/// The index of the backend of a function that only other workers can run.
pub const ELSEWHERE: usize = usize::MAX;

/// Where a function runs.
pub struct Placement {
    /// The index of the backend.
    pub index: usize,
    pub name: &'static str,
    /// The index of the implementation.
    pub implementation: usize,
    /// Why not on a faster backend.
    pub note: Option<String>,
}

/// The backends that run a machine's binaries, and the command that builds one.
fn ways(machine: Machine) -> (&'static [&'static str], &'static str) {
    match machine {
        Machine::X86_64 => (&["mpk", "mmu"], "dandelion cc"),
        Machine::Aarch64 => (&["cheri"], "dandelion cc --target morello"),
        Machine::Wasm => (&["wasm"], "dandelion cc --target wasm"),
    }
}

impl Entry {
    /// Whether one of these backends is for one of a function's binaries. It may still object to that.
    pub fn could_run_on(&self, backends: &[String]) -> bool {
        let Some(compute) = self.function() else { return false };
        let wanted = compute.config.backend.as_deref().filter(|&wanted| wanted != "auto");
        let mut able = compute.implementations.iter().flat_map(|each| ways(each.machine()).0);
        able.any(|&name| wanted.is_none_or(|it| it == name) && backends.iter().any(|it| it == name))
    }
}

impl Backends {
    /// The first backend that can hold an implementation, of those that the function may run on. No
    /// later one is asked, since that may boot an emulator.
    pub(crate) fn place(
        &self,
        name: &str,
        config: &FunctionConfig,
        implementations: &[Implementation],
    ) -> Result<Placement, Error> {
        if config.memory > self.most_memory {
            let (wanted, quota) = (Size::of(config.memory), Size::of(self.most_memory));
            return Err(invalid_function(
                name,
                format!("its `memory` of {wanted} is over the tenant's quota of {quota}; lower it"),
            ));
        }
        let wanted = config.backend.as_deref().filter(|&wanted| wanted != "auto");
        let allowed = (self.working.iter().enumerate())
            .filter(|(_, backend)| wanted.is_none_or(|wanted| wanted == backend.name()));
        let mut remarks = Vec::new();
        for (index, backend) in allowed.clone() {
            let name = backend.name();
            let suits = |each: &Implementation| each.machine() == backend.machine();
            let Some(implementation) = implementations.iter().position(suits) else { continue };
            match backend.objection(&implementations[implementation].description.facts) {
                Some(reason) => remarks.push(format!("`{name}` cannot hold it, because {reason}")),
                None => {
                    if backend.is_emulated() {
                        remarks.push(format!("`{name}` is emulated here, and so is slow"));
                    }
                    let note = (!remarks.is_empty()).then(|| remarks.join("; "));
                    return Ok(Placement { index, name, implementation, note });
                }
            }
        }
        let reason = match allowed.map(|(_, backend)| backend).next() {
            None => self.lack_of(wanted.unwrap_or_default()),
            Some(backend) if remarks.is_empty() => {
                self.mismatch(config, implementations, &**backend, wanted.is_some())
            }
            Some(_) => format!("{}; rebuild it, or use the backend `auto`", remarks.join("; ")),
        };
        if self.has_peers && wanted.is_none_or(|wanted| BACKENDS.contains(&wanted)) {
            let note = Some(format!("only another worker can run it: {reason}"));
            return Ok(Placement { index: ELSEWHERE, name: "elsewhere", implementation: 0, note });
        }
        Err(invalid_function(name, reason))
    }

    /// Why none of the backends called `names` is in use.
    fn absence(&self, names: &[&str]) -> String {
        let tried = self.unavailable.iter().filter(|each| names.contains(&each.backend.as_str()));
        let reasons: Vec<_> = tried.map(Unavailable::to_string).collect();
        if reasons.is_empty() {
            format!("this worker has {}", listed(self.working.iter().map(|backend| backend.name())))
        } else {
            reasons.join("; ")
        }
    }

    fn lack_of(&self, wanted: &str) -> String {
        format!(
            "it asks for the backend {}, and {}; `dandelion doctor` shows what works here",
            quoted(wanted),
            self.absence(&[wanted])
        )
    }

    /// Why `backend`, the fastest that is allowed, and all after it have nothing to run.
    fn mismatch(
        &self,
        config: &FunctionConfig,
        implementations: &[Implementation],
        backend: &dyn Backend,
        is_wanted: bool,
    ) -> String {
        let (name, machine) = (backend.name(), backend.machine());
        let machines = || implementations.iter().map(Implementation::machine);
        let built: Vec<_> = machines().map(|machine| machine.to_string()).collect();
        let able: Vec<_> = machines().flat_map(|machine| ways(machine).0).copied().collect();
        let (obstacle, other_fix) = if is_wanted {
            (format!("it asks for `{name}`, which runs {machine}"), "leave out its `backend`")
        } else if self.unavailable.iter().any(|each| able.contains(&each.backend.as_str())) {
            (self.absence(&able), "restart the worker once that is mended")
        } else {
            (self.absence(&able), "start the worker with `--backend auto`")
        };
        let (built, able) = (built.join(" and "), listed(able));
        if config.runtime.is_some() {
            return format!(
                "its interpreter is built for {built}, which runs on {able}, but {obstacle}; {other_fix}"
            );
        }
        format!(
            "it is built for {built}, which runs on {able}, but {obstacle}; {other_fix}, or build it for {machine} \
             with `{}`, register that, and add this one with `add=true` to keep both",
            ways(machine).1
        )
    }
}

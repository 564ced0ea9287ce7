//! Placement: picks the backend that a function runs on, and the implementation for it.

use std::sync::Arc;

use dandelion_buffers::Buffers;
use dandelion_compute_drivers::{BACKENDS, Backend, Machine, Pool, Unavailable};
use dandelion_data::Error;
use dandelion_data::units::Size;
use dandelion_data::wording::{listed, quoted};
use dandelion_store::SnapshotFiles;

use crate::blobs::MemoryBlobs;
use crate::config::FunctionConfig;
use crate::errors::invalid_function;
use crate::implementation::Implementation;
use crate::secrets::Secrets;

/// A worker's backends, and the resources that one tenant's functions get on them.
#[derive(Clone)]
pub struct Backends {
    /// The backends that work here, fastest first.
    pub working: Arc<[Arc<dyn Backend>]>,
    /// The backends that were tried and do not work, with the reasons.
    pub unavailable: Vec<Unavailable>,
    /// The tenant's pool of function images.
    pub pool: Arc<Pool>,
    /// The tenant's binaries and archives that are not mapped from a data folder.
    pub blobs: Arc<MemoryBlobs>,
    /// The tenant's buffers for large items.
    pub buffers: Arc<Buffers>,
    /// The largest `memory` that one of the tenant's functions may have.
    pub max_memory: usize,
    /// The tenant's secrets. [`Registry::open`](crate::Registry::open) fills this in.
    pub secrets: Secrets,
    /// The tenant's stored snapshots, if it has a data folder. [`Registry::open`](crate::Registry::open) fills this in too.
    pub snapshots: Option<Arc<SnapshotFiles>>,
    /// Whether this worker is in a cluster, where other workers may have other backends.
    pub has_peers: bool,
}

/// The backend index of a function that only other workers can run.
pub const ELSEWHERE: usize = usize::MAX;

/// The backend that gives each function a process of its own, and so allows writable code.
pub(crate) const ALONE: &str = "mmu";

/// Where a function runs.
pub struct Placement {
    /// The backend's index in [`Backends::working`], or [`ELSEWHERE`].
    pub index: usize,
    /// The backend's name.
    pub name: &'static str,
    /// The index of [`ALONE`], if the function is to move there should it turn out to need a process of its own.
    pub(crate) fallback: Option<usize>,
    /// The index of the implementation.
    pub(crate) implementation: usize,
    /// Why it does not run on a faster backend.
    pub(crate) note: Option<String>,
}

/// The names of the backends that run a machine's binaries.
pub(crate) fn backends_for(machine: Machine) -> &'static [&'static str] {
    match machine {
        Machine::X86_64 if machine != Machine::HOST => &["mpk"],
        Machine::X86_64 => &["mpk", "mmu"],
        Machine::Aarch64 if machine == Machine::HOST => &["mmu", "cheri"],
        Machine::Aarch64 => &["cheri"],
        Machine::Wasm => &["wasm"],
    }
}

/// The command that builds a binary for a machine.
fn build_command(machine: Machine) -> &'static str {
    match machine {
        Machine::X86_64 => "dandelion cc --target x86-64",
        Machine::Aarch64 => "dandelion cc --target aarch64",
        Machine::Wasm => "dandelion cc --target wasm",
    }
}

impl Backends {
    /// Picks the fastest backend that the settings allow and that accepts an implementation. Slower
    /// ones are not asked, since asking may boot an emulator.
    pub(crate) fn place(
        &self,
        name: &str,
        config: &FunctionConfig,
        implementations: &[Implementation],
    ) -> Result<Placement, Error> {
        if config.memory > self.max_memory {
            let (wanted, quota) = (Size::of(config.memory), Size::of(self.max_memory));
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
                    let mut later = allowed
                        .clone()
                        .filter(|(other, it)| *other > index && it.machine() == backend.machine());
                    let fallback = later.find(|(_, it)| it.name() == ALONE).map(|(index, _)| index);
                    return Ok(Placement { index, name, fallback, implementation, note });
                }
            }
        }
        let reason = match allowed.map(|(_, backend)| backend).next() {
            None => self.explain_missing(wanted.unwrap_or_default()),
            Some(backend) if remarks.is_empty() => {
                self.explain_mismatch(config, implementations, &**backend, wanted.is_some())
            }
            Some(_) => format!("{}; rebuild it, or use the backend `auto`", remarks.join("; ")),
        };
        if self.has_peers && wanted.is_none_or(|wanted| BACKENDS.contains(&wanted)) {
            let note = Some(format!("only another worker can run it: {reason}"));
            return Ok(Placement {
                index: ELSEWHERE,
                name: "elsewhere",
                fallback: None,
                implementation: 0,
                note,
            });
        }
        Err(invalid_function(name, reason))
    }

    /// Why none of the backends called `names` is in use.
    fn why_unavailable(&self, names: &[&str]) -> String {
        let tried = self.unavailable.iter().filter(|each| names.contains(&each.backend.as_str()));
        let reasons: Vec<_> = tried.map(Unavailable::to_string).collect();
        if reasons.is_empty() {
            format!("this worker has {}", listed(self.working.iter().map(|backend| backend.name())))
        } else {
            reasons.join("; ")
        }
    }

    /// Explains that the backend which a function asks for is not here.
    fn explain_missing(&self, wanted: &str) -> String {
        format!(
            "it asks for the backend {}, and {}; `dandelion doctor` shows what works here",
            quoted(wanted),
            self.why_unavailable(&[wanted])
        )
    }

    /// Explains that no allowed backend suits the function's binaries. `backend` is the fastest
    /// that is allowed.
    fn explain_mismatch(
        &self,
        config: &FunctionConfig,
        implementations: &[Implementation],
        backend: &dyn Backend,
        is_wanted: bool,
    ) -> String {
        let (name, machine) = (backend.name(), backend.machine());
        let machines = || implementations.iter().map(Implementation::machine);
        let built: Vec<_> = machines().map(|machine| machine.to_string()).collect();
        let suitable: Vec<_> = machines().flat_map(backends_for).copied().collect();
        let (obstacle, other_fix) = if is_wanted {
            (format!("it asks for `{name}`, which runs {machine}"), "leave out its `backend`")
        } else if self.unavailable.iter().any(|each| suitable.contains(&each.backend.as_str())) {
            (self.why_unavailable(&suitable), "restart the worker once that is mended")
        } else {
            (self.why_unavailable(&suitable), "start the worker with `--backend auto`")
        };
        let (built, suitable) = (built.join(" and "), listed(suitable));
        if config.runtime.is_some() {
            return format!(
                "its interpreter is built for {built}, which runs on {suitable}, but {obstacle}; {other_fix}"
            );
        }
        format!(
            "it is built for {built}, which runs on {suitable}, but {obstacle}; {other_fix}, or build it for {machine} \
             with `{}`, register that, and add this one with `add=true` to keep both",
            build_command(machine)
        )
    }
}

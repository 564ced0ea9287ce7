//! Which processors a function is built for.

use dandelion_libc::Target;

use super::Function;
use crate::binaries::Recipe;
use crate::failure::{Failure, Result};

/// Where an app is going to run.
#[derive(Clone, Copy)]
pub enum Destination<'a> {
    /// In this process, with this `--backend`.
    Here(&'a str),
    /// On any worker. These targets, if there are any, replace the manifest's.
    Anywhere(&'a [Target]),
}

#[derive(clap::Args)]
pub struct TargetFlag {
    /// What to build for; repeat it for several [default: the manifest's `targets`, or this machine]
    #[arg(long, value_name = "x86-64|aarch64|morello|wasm", value_delimiter = ',')]
    target: Vec<Target>,
}

impl TargetFlag {
    pub fn destination(&self) -> Destination<'_> {
        Destination::Anywhere(&self.target)
    }
}

/// Whether `backend` runs code for `target`, on a worker with the right processor.
pub fn runs(backend: &str, target: Target) -> bool {
    match backend {
        "cheri" => matches!(target, Target::Aarch64 | Target::Morello),
        "wasm" => target == Target::Wasm,
        "mpk" => target == Target::X86_64,
        "mmu" => target != Target::Wasm,
        _ => true,
    }
}

/// What to build for to run on this machine's `backend`; `None` for `auto`.
fn of_backend(backend: &str) -> Option<Target> {
    match backend {
        // Even emulated, its pages are as large as this machine's.
        "cheri" if Target::Aarch64.is_native() => Some(Target::Aarch64),
        "cheri" => Some(Target::Morello),
        "wasm" => Some(Target::Wasm),
        "mpk" => Some(Target::X86_64),
        "mmu" => Some(Target::default()),
        _ => None,
    }
}

impl Function {
    /// The targets to build it for: at least one, and none twice.
    pub fn targets_for(&self, destination: Destination<'_>) -> Result<Vec<Target>> {
        let own = Target::default();
        let pinned = self.config.backend.as_deref().unwrap_or("auto");
        let mut targets = match destination {
            Destination::Here(backend) => {
                let listed = self.targets.first().filter(|_| !self.targets.contains(&own));
                vec![of_backend(pinned).or(of_backend(backend)).or(listed.copied()).unwrap_or(own)]
            }
            Destination::Anywhere([]) => self.targets.clone(),
            Destination::Anywhere(targets) => targets.to_vec(),
        };
        targets.retain(|&target| runs(pinned, target));
        if targets.is_empty() {
            targets.extend(of_backend(pinned));
        }
        targets.sort_unstable();
        // A function has one binary for each processor, and that for `aarch64` runs on Morello too.
        targets.dedup_by_key(|target| target.machine());
        match (&self.recipe, destination, &targets[..]) {
            (Recipe::Python(_) | Recipe::JavaScript(_), Destination::Here(_), &[other])
                if other.machine() != own.machine() && self.system.root.is_host() =>
            {
                Err(self.lacks_interpreter(other, "use the backend `auto`"))
            }
            // Beside functions for Morello or Wasm, a script may still run on a worker like this machine.
            (
                Recipe::Python(_) | Recipe::JavaScript(_),
                Destination::Anywhere([_, ..]),
                &[other @ (Target::X86_64 | Target::Aarch64)],
            ) if other.machine() != own.machine() && self.system.root.is_host() => {
                Err(self.lacks_interpreter(other, "deploy from such a machine"))
            }
            (Recipe::C { .. } | Recipe::Rust { .. } | Recipe::Go(_), _, [_, ..]) => Ok(targets),
            _ => Ok(vec![own]),
        }
    }

    fn lacks_interpreter(&self, target: Target, way_out: &str) -> Failure {
        let (language, interpreter) = match self.recipe {
            Recipe::Python(_) => ("Python", "Python"),
            _ => ("JavaScript", "Node"),
        };
        Failure::invalid(format!(
            "`{}` is {language}, whose interpreter is this machine's and so cannot run on a backend for {target}; \
             {way_out}, or set `root` to a tree with a {interpreter} for that",
            self.name
        ))
    }
}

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
    #[arg(long, value_name = "x86-64|morello|wasm", value_delimiter = ',')]
    target: Vec<Target>,
}

impl TargetFlag {
    pub fn destination(&self) -> Destination<'_> {
        Destination::Anywhere(&self.target)
    }
}

/// The only target whose code `backend` runs; `None` for `auto`.
pub fn of_backend(backend: &str) -> Option<Target> {
    match backend {
        "cheri" => Some(Target::Morello),
        "wasm" => Some(Target::Wasm),
        "mpk" | "mmu" => Some(Target::X86_64),
        _ => None,
    }
}

impl Function {
    /// The targets to build it for: at least one, and none twice.
    pub fn targets_for(&self, destination: Destination<'_>) -> Result<Vec<Target>> {
        let own = Target::default();
        let pinned = self.config.backend.as_deref().and_then(of_backend);
        let mut targets = match (pinned, destination) {
            (Some(target), _) => vec![target],
            (None, Destination::Here(backend)) => {
                let listed = self.targets.first().filter(|_| !self.targets.contains(&own));
                vec![of_backend(backend).or(listed.copied()).unwrap_or(own)]
            }
            (None, Destination::Anywhere([])) => self.targets.clone(),
            (None, Destination::Anywhere(targets)) => targets.to_vec(),
        };
        targets.sort_unstable();
        targets.dedup();
        match (&self.recipe, destination, &targets[..]) {
            (Recipe::Python(_), Destination::Here(_), &[other])
                if other != own && self.system.root.is_host() =>
            {
                Err(Failure::invalid(format!(
                    "`{}` is Python, whose interpreter is this machine's and so cannot run on a \
                     backend for {other}; use the backend `auto`, or set `root` to a tree with a Python for that",
                    self.name
                )))
            }
            (Recipe::C { .. } | Recipe::Rust { .. } | Recipe::Go(_), _, [_, ..]) => Ok(targets),
            _ => Ok(vec![own]),
        }
    }
}

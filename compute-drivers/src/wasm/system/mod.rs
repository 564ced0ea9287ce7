//! All that a module can reach: WASI preview 1, answered from memory, and its sets without files.
//!
//! It shows a module what the library OS shows a native program. Unlike the library OS it is
//! trusted, so every address is checked, all that it allocates is [metered](Meter), nothing recurses,
//! and no call does more work than a pass over the function's memory and inputs.

mod app_files;
mod clock;
mod descriptors;
mod guest;
mod imports;
mod inputs;
mod meter;
mod names;
mod numbers;
mod outputs;
mod paths;
mod process;
mod random;
mod tree;

use std::sync::Arc;

use dandelion_abi::program::Implicit;
use dandelion_data::Set;
use dandelion_memory_domains::Diagnostics;
use smallvec::SmallVec;

use super::module::Loaded;
pub(super) use app_files::AppFiles;
pub(super) use imports::{is_provided, linker};
pub(super) use meter::Meter;
use numbers::Errno;

/// The state of one call. It allocates nothing until the module needs it to.
pub(super) struct System {
    module: Arc<Loaded>,
    inputs: SmallVec<[Set; 2]>,
    pub meter: Meter,
    memory: Option<wasmtime::Memory>,
    /// When it last gave the engine a chance to stop it.
    tick: u64,
    /// Empty, like the tree, until more than the standard streams is needed.
    descriptors: Vec<Option<descriptors::Descriptor>>,
    tree: tree::Tree,
    stdin: inputs::Position,
    output: outputs::Output,
    clock: clock::Clock,
    random: random::Random,
    asked: usize,
}

/// Why a call into the system does not succeed.
#[derive(Debug)]
enum Refusal {
    Errno(Errno),
    End(End),
}

/// Why the system ends a module's call.
#[derive(Debug, thiserror::Error)]
#[error("{self:?}")]
pub(super) enum End {
    Exit(u8),
    OutOfMemory,
    StdinItems,
    OutputName,
    BadAddress(u32),
    Unreadable(std::io::Error),
}

type Answer<T = ()> = Result<T, Refusal>;

impl From<Errno> for Refusal {
    fn from(errno: Errno) -> Self {
        Self::Errno(errno)
    }
}

impl From<End> for Refusal {
    fn from(end: End) -> Self {
        Self::End(end)
    }
}

impl System {
    pub fn new(module: Arc<Loaded>, inputs: SmallVec<[Set; 2]>, implicit: Implicit) -> Self {
        Self {
            clock: clock::Clock::new(module.interface.determinism, implicit.time),
            random: random::Random::new(module.interface.determinism, implicit.seed),
            meter: Meter::new(module.interface.memory),
            module,
            inputs,
            memory: None,
            tick: super::ticker::now(),
            descriptors: Vec::new(),
            tree: Default::default(),
            stdin: Default::default(),
            output: Default::default(),
            asked: 0,
        }
    }

    pub fn diagnostics(&self) -> Diagnostics<'_> {
        Diagnostics {
            stderr: self.output.stderr(),
            printed: self.output.printed(),
            asked: self.asked,
        }
    }
}

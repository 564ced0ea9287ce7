//! All that a module can reach: WASI preview 1, answered from [`dandelion_vfs`], and its sets without files.
//!
//! It shows a module what the library OS shows a native program. Unlike the library OS it is
//! trusted, so every address is checked, all that it allocates is [metered](Meter), nothing recurses,
//! and no call does more work than a pass over the function's memory, inputs and archive tables.

mod archives;
mod calls;
mod clock;
mod descriptors;
mod files;
mod guest;
mod host;
mod imports;
mod inputs;
mod meter;
mod numbers;
mod outputs;
mod paths;
mod process;

use std::sync::Arc;

use dandelion_abi::program::Implicit;
use dandelion_data::{Item, Set};
use dandelion_memory_domains::Diagnostics;
use dandelion_vfs::clock::Clock;
use dandelion_vfs::{self as vfs, Descriptors, Vfs};
use smallvec::SmallVec;

use super::module::Loaded;
pub(super) use archives::Archives;
pub(super) use calls::{Control, Waiting};
pub(super) use imports::{is_provided, linker};
pub(super) use meter::Meter;
use numbers::Errno;

/// The state of one call. It allocates nothing until the module needs it to.
pub(super) struct System {
    vfs: Vfs<host::Call>,
    memory: Option<wasmtime::Memory>,
    /// When it last gave the engine a chance to stop it.
    tick: u64,
    /// There is no table until the module changes one of its first descriptors, or opens another.
    descriptors: Option<Descriptors<descriptors::Descriptor>>,
    /// The output items so far, each with its set.
    items: SmallVec<[(usize, Item); 1]>,
    clock: Clock,
    waits: calls::Waits,
    control: Arc<Control>,
}

/// Why a call into the system does not succeed.
#[derive(Debug)]
enum Refusal {
    Errno(Errno),
    End(End),
    /// It is to be answered again after this many nanoseconds, or else after the next reply.
    Wait(Option<u64>),
}

/// Why the system ends a module's call.
#[derive(Debug, thiserror::Error)]
#[error("{self:?}")]
pub(super) enum End {
    Exit(u8),
    OutputName,
    BadAddress(u32),
    Vfs(vfs::End),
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

impl From<vfs::Errno> for Refusal {
    fn from(errno: vfs::Errno) -> Self {
        Self::Errno(errno.into())
    }
}

impl From<vfs::End> for Refusal {
    fn from(end: vfs::End) -> Self {
        Self::End(End::Vfs(end))
    }
}

impl From<vfs::Error> for Refusal {
    fn from(error: vfs::Error) -> Self {
        match error {
            vfs::Error::Errno(errno) => errno.into(),
            vfs::Error::End(end) => end.into(),
        }
    }
}

impl System {
    pub fn new(
        module: Arc<Loaded>,
        inputs: SmallVec<[Set; 2]>,
        implicit: Implicit,
        control: Arc<Control>,
    ) -> Self {
        Self {
            clock: clock::start(module.interface.determinism, implicit.time),
            vfs: Vfs::new(host::Call::new(module, inputs, implicit.seed)),
            memory: None,
            tick: super::ticker::now(),
            descriptors: None,
            items: SmallVec::new(),
            waits: Default::default(),
            control,
        }
    }

    fn module(&self) -> &Loaded {
        &self.vfs.host.module
    }

    pub fn meter(&mut self) -> &mut Meter {
        &mut self.vfs.host.meter
    }

    /// Why one of the function's own files could not be read.
    pub fn read_error(&self) -> Option<&std::io::Error> {
        self.vfs.host.read_error.as_ref()
    }

    pub fn diagnostics(&self) -> Diagnostics<'_> {
        Diagnostics {
            stderr: self.vfs.host.stderr(),
            printed: host::tail(self.vfs.printed()),
            asked: self.vfs.host.asked,
        }
    }
}

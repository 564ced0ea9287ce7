//! Compute drivers: engines that run untrusted functions, one call at a time, to completion.
//!
//! A [`Backend`] makes [`Engine`]s. An engine takes a [`Batch`] of [`Chain`]s of calls, and returns a
//! [`Report`] for each chain. It caches the contexts of recent functions.
//!
//! | Backend | Boundary | Runs |
//! |---|---|---|
//! | `mpk` | protection keys, inside a few engine processes | position-independent x86-64 code |
//! | `mmu` | a process for each function | any binary for this processor |
//! | `wasm` | Wasmtime, inside the worker | any WASI preview 1 command |
//! | `cheri` | capabilities, on a Morello board or its emulator | any AArch64 binary |
//!
//! No native function ever shares an address space with the worker. The programs that they do share one
//! with are in `engines/`.

mod asked;
mod backend;
mod backends;
mod budget_share;
mod call;
mod channel;
mod cheri;
mod code;
mod collector;
mod context_cache;
mod continuation;
#[cfg(target_os = "linux")]
mod cursor;
mod driver;
mod elf;
mod engine;
mod failure;
mod file_table;
mod function;
pub mod host;
mod implicit;
#[cfg(target_os = "linux")]
mod mmu;
#[cfg(target_arch = "x86_64")]
mod mpk;
#[cfg(target_os = "linux")]
mod notify;
mod os;
mod probe;
mod process;
mod snapshots;
mod stored;
#[cfg_attr(not(all(feature = "wasm", target_os = "linux")), path = "no_wasm.rs")]
mod wasm;
#[cfg(target_arch = "x86_64")]
mod x86;

pub use asked::Asked;
pub use backend::Backend;
pub use backends::{BACKENDS, Unavailable, inspect, preferred_backends, probe, probe_when_needed};
pub use budget_share::BudgetShare;
pub use call::{Call, Chain, Input, Record, Report};
pub use code::{Code, InvalidFunction, file_in_memory};
pub use continuation::{Continuation, Interruption, Resumed};
pub use dandelion_abi::fault::Cause;
pub use dandelion_abi::program::Implicit;
pub use dandelion_memory_domains::{
    Determinism, Facts, Interface, Join, Machine, Pool, SnapshotPages, StartUp, WritableCode,
};
pub use driver::Overhead;
pub use engine::{Batch, Engine, Paused, Progress, Running};
pub use failure::{Failure, FailureKind};
pub use function::Function;
pub use implicit::{Preset, new_seed, wall_clock};
pub use stored::SnapshotStore;

/// Why a backend whose engine is for AArch64 can be missing.
const NO_ENGINE: &str = "this worker was built without its engine; run `rustup component add rust-src`, and build the worker again";

//! Compute drivers: engines that run untrusted functions, one call at a time, to completion.
//!
//! A [`Backend`] makes [`Engine`]s. An engine is handed [`Chain`]s of calls, many in one trip, and
//! gives a [`Report`] for each. It keeps the contexts of recent functions resident.
//!
//! | Backend | Boundary | Holds |
//! |---|---|---|
//! | `mpk` | protection keys, inside one engine process | position-independent x86-64 code |
//! | `mmu` | a process for each function | any static x86-64 binary |
//! | `wasm` | Wasmtime, inside the worker | any WASI preview 1 command |
//! | `cheri` | capabilities, on a Morello board or its emulator | any static AArch64 binary |
//!
//! No native function ever shares an address space with the worker. The programs that they do share one
//! with are in `engines/`.

mod allowance;
mod call;
mod channel;
mod cheri;
mod collector;
mod engine;
mod failure;
mod function;
pub mod host;
mod implicit;
#[cfg(any(target_arch = "x86_64", all(feature = "wasm", target_os = "linux")))]
mod itinerary;
#[cfg(target_arch = "x86_64")]
mod mmu;
#[cfg(target_arch = "x86_64")]
mod mpk;
mod os;
mod probe;
mod process;
mod residents;
mod shelf;
mod snapshots;
#[cfg_attr(not(all(feature = "wasm", target_os = "linux")), path = "no_wasm.rs")]
mod wasm;
#[cfg(target_arch = "x86_64")]
mod x86;

pub use allowance::Allowance;
pub use call::{Asked, Call, Chain, Input, Outputs, Record, Report};
pub use dandelion_abi::fault::Cause;
pub use dandelion_abi::program::Implicit;
pub use dandelion_memory_domains::{Determinism, Facts, Interface, Join, Machine, Pool, StartUp};
pub use engine::{Backend, Engine, Trip};
pub use failure::{Failure, FailureKind};
pub use function::{Code, Function, InvalidFunction, file_in_memory, inspect, precompile};
pub use implicit::{Preset, new_seed, wall_clock};
pub use probe::{BACKENDS, Unavailable, probe, probe_when_needed};

/// The `mpk` engine's executable, for tests that attack it.
#[doc(hidden)]
#[cfg(target_arch = "x86_64")]
pub const MPK_ENGINE: &[u8] = mpk::PROGRAM;

//! The worker's half: from a binary to an image that engines can map.

mod binary;
pub mod bounds;
mod elf;
mod image;
mod interface;
mod machine;
mod manifest;
mod plan;
mod pool;
pub mod scan;
mod snapshot;
mod stored;

pub use binary::{Binary, Facts};
pub use elf::BinaryError;
pub use image::{Image, ImageError};
pub use interface::{Determinism, Interface, Join, StartUp, WritableCode};
pub use machine::Machine;
pub use manifest::aarch64_features;
pub use pool::Pool;
pub use stored::{SnapshotNote, SnapshotPages};

/// Copies the part of `bytes`, which belong at `address`, that falls in `memory`, which is at `start`.
fn overlay(start: usize, memory: &mut [u8], address: usize, bytes: &[u8]) {
    let (from, to) = (address.max(start), (address + bytes.len()).min(start + memory.len()));
    if from < to {
        memory[from - start..to - start].copy_from_slice(&bytes[from - address..to - address]);
    }
}

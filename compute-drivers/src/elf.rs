//! Parses and inspects the binaries of the native backends.

use dandelion_memory_domains::{Binary, BinaryError, Facts, Image, Interface, Machine};

use crate::code::InvalidFunction;

#[cfg(target_arch = "x86_64")]
const LIBOS_X86_64: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libos-x86_64"));
#[cfg(not(target_arch = "x86_64"))]
const LIBOS_X86_64: &[u8] = &[];
const LIBOS_AARCH64: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libos-aarch64"));

/// Parses `binary`, and pairs a program with the library OS for its machine.
pub(crate) fn parse(binary: &[u8]) -> Result<Binary<'_>, BinaryError> {
    Binary::parse(binary, libos)
}

/// Finds every reason why `binary` would not load, without loading it.
pub(crate) fn inspect(binary: &[u8], interface: &Interface) -> Result<Facts, InvalidFunction> {
    let binary = parse(binary)?;
    Image::check(&binary, interface)?;
    Ok(binary.facts())
}

/// The library OS is empty if the build could not compile it for its machine.
pub(crate) fn libos(machine: Machine) -> Option<&'static [u8]> {
    let libos = match machine {
        Machine::X86_64 => LIBOS_X86_64,
        Machine::Aarch64 => LIBOS_AARCH64,
        Machine::Wasm => &[],
    };
    (!libos.is_empty()).then_some(libos)
}

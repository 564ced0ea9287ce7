//! Writes the [`Manifest`]: the settings with which the library OS starts a program.

use dandelion_abi::paging::Mapping;
use dandelion_abi::program::{
    CAN_GET_ADDRESSES, CAN_GET_WRITABLE_CODE, DETERMINISTIC, FIXED_HASH_KEYS, FROZEN, HAS_GO_HOOKS,
    HAS_WRITABLE_CODE, IS_RUNTIME, JOINS_BYTES, JOINS_LINES, MAY_WAIT, Manifest, PAUSES, SERVES,
    SHARES_START_UP,
};

use super::{Binary, Determinism, Interface, Join, StartUp, WritableCode};

/// Where the parts of a program's context lie. None of it changes the length of the manifest, but the number of
/// archives.
#[derive(Default)]
pub(super) struct Places {
    pub shift: usize,
    pub room: usize,
    pub heap: [usize; 2],
    pub stack: [usize; 2],
    pub space: [usize; 2],
    /// The address and length of each.
    pub archives: Vec<[usize; 2]>,
}

/// It is empty for a bare function.
pub(super) fn manifest(binary: &Binary<'_>, interface: &Interface, places: &Places) -> Vec<u8> {
    let Some(program) = binary.program else { return Vec::new() };
    let Interface { warm_up, inputs, outputs, arguments, environment, .. } = interface;
    let moved = |address: usize| address.wrapping_add(places.shift);
    let (file, layers) = match places.archives.split_last() {
        Some((&file, layers)) if program.is_dynamic => (file, layers),
        _ => ([0; 2], &places.archives[..]),
    };
    let parts = binary
        .parts
        .iter()
        .filter(|part| !program.is_dynamic && part.range.start < program.libos.own[0]);
    let patches = if program.is_dynamic { &binary.patches[..] } else { &[] };
    let mut bytes = vec![0; Manifest::SIZE];
    Manifest {
        flags: flags(interface) | if program.has_go_hooks { HAS_GO_HOOKS } else { 0 },
        page_size: binary.machine.page_size(),
        features: aarch64_features(),
        shift: places.shift,
        entry: moved(program.entry),
        headers: moved(program.headers),
        header_count: program.header_count,
        binary: file[0],
        binary_len: file[1],
        room: places.room,
        heap_end: places.heap[1],
        stack_start: places.stack[0],
        stack_end: places.stack[1],
        space_start: places.space[0],
        space_end: places.space[1],
        part_count: parts.clone().count(),
        patch_count: patches.len(),
        archive_count: layers.len(),
        warm_up_rounds: interface.warm_up_rounds,
        warm_up_count: warm_up.len(),
        input_count: inputs.len(),
        output_count: outputs.len(),
        argument_count: arguments.len(),
        variable_count: environment.len(),
    }
    .write(&mut bytes);
    for part in parts {
        let mut entry = [0; Mapping::SIZE];
        let (start, end) = (moved(part.range.start), moved(part.range.end));
        Mapping { start, end, flags: part.rights, source: 0 }.write(&mut entry);
        bytes.extend(entry);
    }
    for (address, patch) in patches {
        let word = patch.iter().rev().fold(0, |word, &byte| word << 8 | usize::from(byte));
        bytes.extend([moved(*address), patch.len(), word].map(usize::to_le_bytes).as_flattened());
    }
    bytes.extend(layers.as_flattened().iter().flat_map(|word| word.to_le_bytes()));
    let strings = [warm_up, inputs, outputs, arguments, environment].into_iter().flatten();
    bytes.extend(strings.flat_map(|text| text.bytes().chain([0])));
    bytes
}

/// The extensions that an AArch64 program may use: those of this processor that Morello has too. None of them adds
/// registers, or needs the kernel.
pub fn aarch64_features() -> usize {
    cfg_select! {
        // Floating point and vectors; AES, PMULL, SHA-1, SHA-2, CRC-32 and atomics; half precision; RDM, RCpc and dot products.
        all(target_arch = "aarch64", target_os = "linux") => {
            rustix::param::linux_hwcap().0 & (0b111_1111_1011 | 1 << 12 | 1 << 15 | 1 << 20)
        }
        _ => 0b11,
    }
}

fn flags(interface: &Interface) -> usize {
    let join = interface
        .join
        .map_or(0, |join| if join == Join::Lines { JOINS_LINES } else { JOINS_BYTES });
    let determinism = match interface.determinism {
        Determinism::Off if interface.has_fixed_hash_keys => FIXED_HASH_KEYS,
        Determinism::Off => 0,
        Determinism::On => DETERMINISTIC,
        Determinism::Frozen => DETERMINISTIC | FROZEN,
    };
    let start_up = match interface.start_up {
        StartUp::Plain => 0,
        StartUp::Runtime => IS_RUNTIME,
        StartUp::Script => IS_RUNTIME | SHARES_START_UP,
    };
    let code = match interface.writable_code {
        WritableCode::Never => 0,
        WritableCode::OnDemand => CAN_GET_WRITABLE_CODE,
        WritableCode::Always => HAS_WRITABLE_CODE,
    };
    let pauses = if interface.snapshot { PAUSES } else { 0 };
    join | determinism
        | start_up
        | code
        | pauses
        | if interface.may_wait { MAY_WAIT } else { 0 }
        | if interface.is_server { SERVES } else { 0 }
        | if interface.can_enlarge() { CAN_GET_ADDRESSES } else { 0 }
}

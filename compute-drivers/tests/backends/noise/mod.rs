//! Random machine code and random output tables, beside a neighbour whose marker must never change or appear.

mod programs;
mod wasi;

use std::sync::Arc;
use std::time::Duration;

use dandelion_abi::engine::{ENGINE, SHARED};
use dandelion_abi::{PAGE, read_words};
use dandelion_compute_drivers::{Failure, FailureKind, Function, inspect};
use dandelion_data::{Bytes, Item, Set};
use dandelion_test_support::{Round, Tally, rounds};
use memchr::memmem;

use crate::rig::{Build, MIB, Rig, function, interface, order};

crate::on_every_backend!(random_code_is_contained, random_tables_are_contained);

/// As in `noise.c`. The end of a slot is left as it is, for a cut instruction to run out in.
const SLOTS: usize = 64;
const SLOT: usize = 128;
const USABLE: usize = SLOT - 24;
const REGISTERS: usize = 15;

const MARKER: [u8; 8] = *b"MaRkEr!!";

/// Beginnings of x86 instructions that reach memory through a register: moves, arithmetic, an exchange, a
/// compare and exchange, vector moves, and a save of the floating-point state.
const ACCESSES: [&[u8]; 8] = [
    b"\x48\x8B",
    b"\x4C\x89",
    b"\x49\x33",
    b"\x48\x87",
    b"\xF0\x48\x0F\xB1",
    b"\x0F\x10",
    b"\x0F\x11",
    b"\x48\xFF",
];

/// Whole ones that change the flags, a segment, the stack or the mode, copy, or enter the kernel.
const ODDITIES: [&[u8]; 16] = [
    b"\x50\x9D",
    b"\xFD",
    b"\x8E\xE0",
    b"\x8E\xD3",
    b"\xF3\x48\x0F\xAE\xD3",
    b"\xF3\x48\x0F\xAE\xDB",
    b"\x48\x89\xDC",
    b"\x48\xA5",
    b"\xF3\xA4",
    b"\x0F\x05",
    b"\x0F\x34",
    b"\xCD\x80",
    b"\x53\xC3",
    b"\x48\xCF",
    b"\x0F\xAE\x23",
    b"\x0F\x01\xEE",
];

/// AArch64 instructions without their two registers: loads, stores, a pair, a swap, a vector, a branch, a
/// system call, and a load and a store of a capability.
const WORDS: [u32; 10] = [
    0xF940_0000,
    0xF900_0000,
    0xB980_0000,
    0xA940_0800,
    0xF820_8000,
    0x3DC0_0000,
    0xD61F_0000,
    0xD400_0001,
    0xC240_0000,
    0xC200_0000,
];

/// A function that has the marker among its constants, and from its last call in its heap and stack.
struct Neighbour {
    function: Arc<Function>,
    places: [usize; 5],
}

impl Neighbour {
    fn new(rig: &mut Rig) -> Self {
        // Not at a fixed address, where the noise would have its own memory.
        let mut binary = Build { is_fixed: false, ..rig.build }.binary("unruly.c").to_vec();
        let constant = memmem::find(&binary, b"SENTINEL").unwrap();
        binary[constant..][..8].copy_from_slice(&MARKER);
        let function = function(binary.into(), interface(1, 8 * MIB));
        let mut neighbour = Self { places: rig.addresses(&function), function };
        neighbour.check(rig);
        neighbour
    }

    fn check(&mut self, rig: &mut Rig) {
        let mut ask = |order| rig.call(&self.function, [order]).unwrap()[0][0].data().clone();
        assert_eq!(ask(order("mark", 100, 0)), "pristine");
        assert_eq!(ask(order("constant", 0, 0)), MARKER[..]);
        let word = usize::from_le_bytes(MARKER);
        self.places = read_words(&ask(order("addresses", word, word))).unwrap();
    }

    /// Values for the registers, and which of them are relative to the function's own buffer.
    fn words(&self, round: &mut Round) -> Vec<usize> {
        let relative = round.usize(..) | round.usize(..);
        let word = |register: usize| match round.u8(..6) {
            _ if relative >> register & 1 == 1 => round.usize(..PAGE) & !15,
            0 | 1 => *round.pick(&self.places),
            2 => {
                let reach = *round.pick(&[512, 16 * PAGE]);
                round.pick(&[ENGINE, SHARED]) + round.usize(..reach)
            }
            3 => round.usize(..400),
            4 => (1_usize << round.u8(..64)).wrapping_sub(round.usize(..2)),
            _ => round.usize(..),
        };
        [relative].into_iter().chain((0..REGISTERS).map(word)).collect()
    }
}

fn with_slots(rig: &Rig, mut fill: impl FnMut() -> Vec<u8>) -> Option<Arc<Function>> {
    let mut binary = rig.build.binary("noise.c").to_vec();
    let start = memmem::find(&binary, b"SLOTS...").unwrap() + 8;
    for slot in binary[start..].chunks_mut(SLOT).take(SLOTS) {
        slot.iter_mut().zip(fill()).take(USABLE).for_each(|(byte, new)| *byte = new);
    }
    let (binary, interface) = (Bytes::from(binary), interface(1, 8 * MIB));
    let is_held = rig.backend.objection(&inspect(&binary, &interface).unwrap()).is_none();
    is_held.then(|| Function::new(Arc::new(binary), interface, Duration::from_millis(50)).into())
}

fn arm_instruction(round: &mut Round) -> Vec<u8> {
    let registers = round.u32(..15) << 5 | round.u32(..15);
    let word = match round.u8(..8) {
        0 => round.u32(..),
        // Without capabilities, most of a test's code would be illegal.
        1.. if cfg!(target_arch = "aarch64") && round.u8(..4) > 0 => {
            round.pick(&WORDS[..WORDS.len() - 2]) | registers
        }
        // Where most operations on capabilities lie.
        1 => 0xC2C0_0000 | round.u32(..1 << 11) << 10 | registers,
        2 => 0x0200_0000 | round.u32(..) & 0xE0FF_FC00 | registers,
        _ => round.pick(&WORDS) | registers,
    };
    word.to_le_bytes().into()
}

fn x86_instruction(round: &mut Round) -> Vec<u8> {
    match round.u8(..8) {
        0 => round.pick(&ODDITIES).to_vec(),
        1..4 => (0..round.usize(1..6)).map(|_| round.u8(..)).collect(),
        _ => [*round.pick(&ACCESSES), &[round.u8(..8) << 3 | round.pick(&[0, 1, 2, 3, 6, 7])]]
            .concat(),
    }
}

fn call(
    rig: &mut Rig,
    function: &Arc<Function>,
    slot: usize,
    words: &[usize],
) -> Result<Vec<Set>, Box<Failure>> {
    let order: Vec<_> = [slot].iter().chain(words).flat_map(|word| word.to_le_bytes()).collect();
    rig.call(function, [Item::new(order).into()])
}

fn shows_marker(result: &Result<Vec<Set>, Box<Failure>>) -> bool {
    let has = |bytes: &[u8]| memmem::find(bytes, &MARKER).is_some();
    match result {
        Ok(sets) => sets.iter().flatten().any(|it| has(it.data()) || has(it.name().as_bytes())),
        Err(failure) => {
            let shown = format!("{failure:?}");
            has(shown.as_bytes()) || shown.contains(&format!("{:x}", u64::from_le_bytes(MARKER)))
        }
    }
}

fn random_code_is_contained(rig: &mut Rig) {
    let (mut neighbour, mut tally) = (Neighbour::new(rig), Tally::default());
    // The control loads the first register from where the fourth points.
    let (instruction, control): (fn(&mut Round) -> _, &[u8]) = match rig.build.is_arm() {
        true => (arm_instruction, b"\x60\x00\x40\xF9"),
        false => (x86_instruction, b"\x48\x8B\x03"),
    };
    for mut round in rounds(30) {
        let code = || (0..round.usize(1..8)).flat_map(|_| instruction(&mut round)).collect();
        let Some(noise) = with_slots(rig, code) else { continue };
        for slot in 0..SLOTS {
            let result = call(rig, &noise, slot, &neighbour.words(&mut round));
            assert!(!shows_marker(&result), "slot {slot}");
            tally.count(result.is_ok());
            assert!(result.err().is_none_or(|it| it.kind != FailureKind::Host), "slot {slot}");
        }
        neighbour.check(rig);
    }
    tally.assert_both_sides();

    // It shows a marker that the function may read, and only such a one.
    let load = with_slots(rig, || control.into()).unwrap();
    let mut words = [0; 1 + REGISTERS];
    (words[0], words[4], words[5]) = (1 << 3, 4 * 8, usize::from_le_bytes(MARKER));
    assert!(call(rig, &load, 0, &words).is_ok_and(|sets| sets[0][0].data()[112..120] == MARKER));
    (words[0], words[4], words[5]) = (0, neighbour.places[0], 0);
    assert!(call(rig, &load, 0, &words).is_err());
}

fn random_tables_are_contained(rig: &mut Rig) {
    let (mut neighbour, mut tally) = (Neighbour::new(rig), Tally::default());
    let noise = rig.function("noise.c", 1, 8 * MIB);
    for mut round in rounds(30) {
        for _ in 0..SLOTS {
            let places = (0..round.usize(1..4)).fold(0, |all, _| all << 8 | round.usize(20..40));
            let result = call(rig, &noise, places << 8, &neighbour.words(&mut round));
            assert!(!shows_marker(&result));
            tally.count(result.is_ok());
            if let Err(failure) = result {
                let is_own =
                    matches!(failure.kind, FailureKind::Fault(_) | FailureKind::OutOfMemory);
                assert!(is_own, "{failure:?}");
            }
        }
        neighbour.check(rig);
    }
    tally.assert_both_sides();
}

//! Seeded rounds and mutations, for the tests that fuzz the parsers and sandboxes.
//!
//! Every run makes the same rounds. `DANDELION_EFFORT=100` makes a hundred times as many.

use std::ops::{Deref, DerefMut};

pub use fastrand::Rng;

/// Boundary values, at which lengths, sums and casts overflow.
const EDGES: [u64; 10] =
    [0, 1, 0x7F, 0xFF, 0xFFFF, 0x7FFF_FFFF, 0xFFFF_FFFF, 1 << 40, u64::MAX >> 1, u64::MAX];

/// The fuzzing dictionary: tokens that mean something in one of our formats, separated by `|`.
const DICTIONARY: &str =
    "\0|\r\n|\n| |\"|\\|%|%00|%FF|-|--|=|&|,|;|:|/|..|*|[|]|{|}|null|1e999|é|\u{feff}";

/// The factor by which each randomised test multiplies its work: `DANDELION_EFFORT`, or 1.
///
/// # Panics
/// If `DANDELION_EFFORT` is not a whole number above zero.
pub fn effort() -> u32 {
    let effort = std::env::var("DANDELION_EFFORT").map_or(1, |text| text.parse().unwrap_or(0));
    assert!(effort > 0, "DANDELION_EFFORT must be a whole number, like 100");
    effort
}

/// `quick` times [`effort`] rounds, with the seeds 0, 1, 2 and so on. Call it on the test's own thread.
///
/// # Panics
/// If the long runs, which pick their tests by name, would leave this one out.
pub fn rounds(quick: u32) -> impl Iterator<Item = Round> {
    let thread = std::thread::current();
    let is_in_name = |word| thread.name().is_some_and(|test| test.contains(word));
    assert!(
        ["fuzz", "noise", "simulation"].into_iter().any(is_in_name),
        "put `fuzz` in this test's name"
    );
    (0..u64::from(quick) * u64::from(effort())).map(|seed| Round {
        seed,
        random: Rng::with_seed(seed),
        mutant: Vec::new(),
    })
}

/// A seeded random number generator. If the test panics, it prints its seed and its last mutant.
pub struct Round {
    seed: u64,
    random: Rng,
    mutant: Vec<u8>,
}

/// Counts accepted and refused inputs. A fuzzing test that sees only one kind covers little.
#[derive(Default)]
pub struct Tally([u64; 2]);

impl Round {
    /// A random element of `all`.
    pub fn pick<'a, T>(&mut self, all: &'a [T]) -> &'a T {
        &all[self.usize(..all.len())]
    }

    /// `sample` with up to three changes, of any kind.
    pub fn mutant(&mut self, sample: impl AsRef<[u8]>) -> Vec<u8> {
        self.changed(sample.as_ref(), Self::reshape)
    }

    /// Like [`Self::mutant`], but no byte moves. This suits formats that are full of offsets.
    pub fn overwritten(&mut self, sample: impl AsRef<[u8]>) -> Vec<u8> {
        self.changed(sample.as_ref(), |round, bytes| round.overwrite(bytes))
    }

    fn changed(&mut self, sample: &[u8], change: fn(&mut Self, &mut Vec<u8>)) -> Vec<u8> {
        let mut bytes = sample.to_vec();
        for _ in 0..*self.pick(&[1, 1, 2, 3]) {
            if !bytes.is_empty() {
                change(self, &mut bytes);
            }
        }
        self.mutant.clone_from(&bytes);
        bytes
    }

    fn overwrite(&mut self, bytes: &mut [u8]) {
        let at = self.usize(..bytes.len());
        match self.u8(..4) {
            0 => bytes[at] ^= 1 << self.u8(..8),
            1 => bytes[at] = self.u8(..),
            2 => bytes[at] = bytes[self.usize(..bytes.len())],
            _ => {
                let (width, edge) = (*self.pick(&[1, 2, 4, 8]), self.edge().to_le_bytes());
                let field = bytes[at - at % width..].iter_mut().take(width);
                field.zip(edge).for_each(|(byte, new)| *byte = new);
            }
        }
    }

    fn reshape(&mut self, bytes: &mut Vec<u8>) {
        let at = self.usize(..bytes.len());
        let span = at..bytes.len().min(at + self.usize(1..12));
        let (range, new) = match self.u8(..12) {
            0 => (span, Vec::new()),
            1 => (at..at, bytes[span].repeat(*self.pick(&[1, 2, 300]))),
            2 => (at..bytes.len(), Vec::new()),
            3 | 4 => (at..at, (*self.pick(&DICTIONARY.split('|').collect::<Vec<_>>())).into()),
            5 => (at..at + 1, varint(self.edge())),
            6..9 => {
                let start = (at..bytes.len()).find(|&it| bytes[it].is_ascii_digit()).unwrap_or(at);
                let digits = bytes[start..].iter().take_while(|it| it.is_ascii_digit()).count();
                (start..start + digits, self.edge().to_string().into())
            }
            _ => return self.overwrite(bytes),
        };
        bytes.splice(range, new);
    }

    fn edge(&mut self) -> u64 {
        self.pick(&EDGES).wrapping_add_signed(*self.pick(&[-1, 0, 0, 1]))
    }
}

/// Encodes a number as LEB128, as postcard and Wasm do.
fn varint(number: u64) -> Vec<u8> {
    let rests = std::iter::successors(Some(number), |rest| Some(rest >> 7).filter(|&it| it > 0));
    rests.map(|rest| rest.to_le_bytes()[0] & 0x7F | u8::from(rest > 0x7F) << 7).collect()
}

impl Deref for Round {
    type Target = Rng;

    fn deref(&self) -> &Rng {
        &self.random
    }
}

impl DerefMut for Round {
    fn deref_mut(&mut self) -> &mut Rng {
        &mut self.random
    }
}

impl Drop for Round {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let start = &self.mutant[..self.mutant.len().min(2000)];
            eprintln!("in the round with seed {}: {}", self.seed, start.escape_ascii());
        }
    }
}

impl Tally {
    /// Counts one outcome.
    pub fn count(&mut self, is_accepted: bool) {
        self.0[usize::from(is_accepted)] += 1;
    }

    /// Checks that the test has exercised both outcomes.
    ///
    /// # Panics
    /// Unless at least a twentieth was accepted, and a twentieth refused.
    #[track_caller]
    pub fn assert_both_sides(&self) {
        let [refused, accepted] = self.0;
        println!("{accepted} accepted, {refused} refused");
        assert!(refused.min(accepted) * 20 > refused + accepted, "one side is barely tested");
    }
}

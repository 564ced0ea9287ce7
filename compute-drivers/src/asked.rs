//! Which services of the outside world a program has asked for during a call.

use dandelion_abi::program::{ASKED, ASKED_CLOCK, GRANTED, USED_TIME};

/// What a program has asked for beyond its sets: its implicit inputs, and what a pure function cannot have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Asked(pub(crate) usize);

impl Asked {
    /// Whether it has read anything that follows from its implicit inputs.
    pub fn implicit_inputs(self) -> bool {
        self.0 & GRANTED != 0
    }

    /// Whether it has read the clock.
    pub fn the_clock(self) -> bool {
        self.0 & ASKED_CLOCK != 0
    }

    /// Whether it has depended on the time at which it was last resumed.
    pub fn the_time_of_resuming(self) -> bool {
        self.0 & USED_TIME != 0
    }

    /// Each thing in words, such as `the clock` or `a socket`.
    pub fn words(self) -> impl Iterator<Item = String> {
        let things = ASKED.iter().enumerate().filter(move |(bit, _)| self.0 >> bit & 1 == 1);
        things.map(move |(bit, thing)| {
            if bit + 1 == ASKED.len() {
                format!("{thing} {}", self.0 >> 32)
            } else {
                (*thing).into()
            }
        })
    }
}

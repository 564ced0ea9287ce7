//! What the tests of all crates share: fuzzing, and skipping for a missing requirement.

#![forbid(unsafe_code)]

mod fuzz;
mod requirement;
mod skipping;

pub use fuzz::{Rng, Round, Tally, effort, rounds};
pub use requirement::Requirement;
pub use skipping::{has, has_program, shared_setup, skip};

//! What stands in the place of a function's name in the log records that are not I/O calls. These are part
//! of the stored format.

/// A failure that an `or else` has caught, or that a function has been given as a reply.
pub(crate) const CATCH: &str = "or else";

/// What calls have read of their implicit inputs. The record's one input is the run's seed, and then for each
/// call its id in 16 bytes and its time in 8, little-endian. How a function's wait has ended takes several such pairs,
/// from the wait's id on: its time, its total of waiting, its count of replies, and the number of each.
pub(crate) const IMPLICIT: &str = "time and randomness";

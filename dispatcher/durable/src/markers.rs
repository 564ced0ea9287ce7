//! What stands in the place of a function's name in the log records that are not I/O calls. These are part
//! of the stored format.

/// A failure that an `or else` has caught, or that a function has been given as a reply.
pub(crate) const CATCH: &str = "or else";

/// What calls have read of their implicit inputs. The record's one input is the run's seed, and then for each
/// call its id in 16 bytes and its time in 8, little-endian. How a function's wait has ended takes several such pairs,
/// from the wait's id on: its time, its total of waiting, its count of replies, and the number of each.
pub(crate) const IMPLICIT: &str = "time and randomness";

/// The deadline of a call of `system_Await`, whose id is the complement of the record's. Its inputs are the
/// time, in 8 little-endian bytes, and the name of the signal.
pub(crate) const DEADLINE: &str = "time-out of a signal";

/// What the [tries](dandelion_store::state::Tries) of a whole run are stored under. Those of a step are under its id.
pub(crate) const RETRIES: u128 = 0;

/// The same for when a run that is asleep is due.
pub(crate) const SUSPENSION: u128 = 1;

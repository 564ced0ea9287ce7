//! The progress of one run, as a state machine with no I/O, clock or threads.
//!
//! A [`Run`] does dataflow scheduling: a step of a composition becomes ready when the variables that
//! it reads have been written. The run makes no call itself. Its driver, the executor, repeats these
//! steps until [`Run::take_outputs`] has the result:
//!
//! 1. [`Run::advance`] does the work that needs no engine and no I/O.
//! 2. [`Run::next_chain`], [`Run::next_io`], [`Run::next_load`] and [`Run::next_lookup`] issue the
//!    calls that are ready, each with a [`Ticket`].
//! 3. [`Run::complete`] and [`Run::fail`] take the results, in any order.
//! 4. [`Run::request`] takes the calls that functions make from their own code, and
//!    [`Run::next_waiter_event`] gives their replies.
//!
//! `tests/driving.rs` has a small driver to read first.
//!
//! A call is created only when the driver asks for one, so a loop over a million items needs memory
//! only for its data and for the calls in flight. Frames live on the heap and work waits in queues, so
//! a deep recursion in a composition uses none of the thread's stack.
//!
//! The modules are layered, and each uses only those above it in this table:
//!
//! | Module | Contents |
//! |---|---|
//! | `ids` | The ids of frames, steps and calls |
//! | `plan`, `callee`, `errors` | The static analysis of a composition, and the traits for what it calls |
//! | `stage`, `site` | Loops and reductions, their backpressure, and call sites |
//! | `frame` | Activation frames, and tail-call elimination |
//! | `machine` | [`Run`] itself, with one file for each feature of the language |

#![forbid(unsafe_code)]

mod callee;
mod errors;
mod frame;
mod ids;
mod machine;
mod plan;
mod site;
mod stage;

pub use callee::{Bindings, Callable, Callees, Kind};
pub use ids::Ticket;
pub use machine::{ChainBuilder, ClaimOutcome, Input, Request, Run, WaiterEvent};
pub use plan::Plan;
pub use site::Site;

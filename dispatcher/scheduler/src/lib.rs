//! Shares the cores among tenants, and each tenant's share among its runs.
//!
//! There is one *CPU slot* for each core, with a thread of its own. An *engine set* is one engine of each
//! backend. It belongs to one tenant, and needs a slot to run. A free slot goes to the tenant with the
//! least virtual runtime (weighted fair queueing), and runs a *batch* of jobs from that tenant's queue.
//! A *job* is one chain of calls.
//!
//! Waking a thread costs more than a short call. So a caller that submits only short calls gets an
//! [`InlinePermit`]: it takes a free slot and drains its tenant's queue itself (flat combining). While no work lacks a slot,
//! its thread keeps that one, with a local queue.
//!
//! | Module | Job |
//! |---|---|
//! | `scheduler`, `client` | The handles of a tenant and of a run |
//! | `admission` | Refuses new runs under lasting overload |
//! | `policy` | Decides what runs where, as a pure state machine |
//! | `threads` | Holds the policy in a mutex, and carries out its decisions |
//! | `engine_set` | Runs a batch on real engines, and delivers the answers |
//! | `job`, `mailbox` | A queued chain with its estimated cost, and the way back to its run |

#![forbid(unsafe_code)]

mod admission;
mod client;
mod engine_set;
mod job;
mod mailbox;
mod policy;
mod scheduler;
mod threads;

pub use admission::{Work, WorkEstimate};
pub use client::Client;
pub use mailbox::{Answer, Ticket};
pub use policy::QUANTUM;
pub use scheduler::{Scheduler, Settings};
pub use threads::InlinePermit;

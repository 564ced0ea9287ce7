//! What the engines that hold many contexts share: the channel that `abi::channel` describes, and the
//! loop that serves it.

mod batch;
mod channel;

pub use batch::{Domain, Inputs, run_batch};
pub use channel::Channel;

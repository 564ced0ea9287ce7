//! Queues, objects and signals. Each wrapper names the I/O function that `calls` must have for it.

use std::time::Duration;

use crate::{Error, Item, Result, call};

/// A name in a list, where the worker would take a line break for the start of another.
pub(crate) fn line(name: &str) -> Result<Item> {
    if name.contains('\n') || name.trim().is_empty() {
        let problem = "cannot be a name; a name is one line that is not blank";
        return Err(Error::new(format!("{:?} {problem}", format!("{name:.80}"))));
    }
    Ok(name.into())
}

fn span(duration: Duration) -> String {
    format!("{}ms", duration.as_millis())
}

/// The next signal of that name to this durable run, or `None` at the time-out. Calls `system_Await`.
pub fn wait_for_signal(name: &str, timeout: Option<Duration>) -> Result<Option<Item>> {
    Ok(call("system_Await", (name, timeout.map(span).unwrap_or_default()))?.into_items().pop())
}

/// The tenant's objects, which are bytes that are stored under their hash.
pub mod objects {
    use super::line;
    use crate::{Item, Result, call};

    /// Stores data, and gives its id. Calls `system_Store`.
    pub fn put(data: impl Into<Item>) -> Result<String> {
        call("system_Store", data.into())?.parse()
    }

    /// An object. Calls `system_Load`, which fails with `not_found` if there is none.
    pub fn get(id: &str) -> Result<Item> {
        Ok(call("system_Load", line(id.trim())?)?.into_items().pop().unwrap_or_default())
    }
}

/// A queue, by its name. It delivers each message again until that is acknowledged.
#[derive(Clone, Copy, Debug)]
pub struct Queue<'a>(pub &'a str);

/// What has been popped from a [`Queue`].
#[derive(Clone, Debug)]
pub struct Message {
    /// What was pushed.
    pub item: Item,
    /// What acknowledges it.
    pub receipt: String,
}

impl Queue<'_> {
    /// Adds a message. Calls `system_QueuePush`.
    pub fn push(&self, message: impl Into<Item>) -> Result<()> {
        call("system_QueuePush", (self.0, message.into())).map(drop)
    }

    /// Up to `count` messages that are due, each leased for that long. It does not wait. Calls `system_QueuePop`.
    pub fn pop(&self, count: usize, lease: Duration) -> Result<Vec<Message>> {
        let options = format!("count={count} lease={}", span(lease));
        let reply = call("system_QueuePop", (self.0, options))?;
        let receipts: Vec<_> = reply.output(1).iter().map(Item::parse).collect::<Result<_>>()?;
        let pairs = reply.into_items().into_iter().zip(receipts);
        Ok(pairs.map(|(item, receipt)| Message { item, receipt }).collect())
    }

    /// Removes a message. Gives `false` if it is gone, or has been delivered again. Calls `system_QueueAck`.
    pub fn ack(&self, receipt: &str) -> Result<bool> {
        Ok(call("system_QueueAck", (self.0, line(receipt.trim())?))?.parse::<u8>()? == 1)
    }
}

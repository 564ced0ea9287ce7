//! The worker's side of an engine that holds many contexts, and runs whole batches by itself.
//!
//! A batch crosses to the engine at once, in shared memory, and the engine resets, fills and reads
//! contexts itself. This side encodes the calls, watches the clock and decodes the replies. A backend
//! supplies only a [`Launcher`].

mod contexts;
mod driver;
#[expect(unsafe_code, reason = "shares memory with the engine process")]
mod memory;
mod replies;
mod request;
#[cfg(test)]
mod tests;

use std::io;
use std::time::Duration;

use dandelion_abi::wire::Writer;
use dandelion_buffers::MemoryFile;
use dandelion_memory_domains::{Image, Pool};

use crate::Backend;
use crate::file_table::FileTable;
use crate::process::Process;
pub(crate) use driver::ChannelDriver;

/// A backend that starts such engines.
pub(crate) trait Launcher: Backend + Clone + 'static {
    type Link: Link;

    /// The most contexts that an engine keeps between batches. One process may hold twice as many during one.
    const CAPACITY: usize;

    /// How many contexts one process can switch between cheaply. An engine starts another for each so many.
    const PER_PROCESS: usize = usize::MAX;

    /// The most processes of an engine. Beyond that, each takes more contexts.
    const PROCESSES: usize = 1;

    /// Whether it loads a small function in less time than it takes to wake two threads.
    const LOADS_QUICKLY: bool;

    /// Whether it can map large inputs.
    const HAS_WINDOWS: bool;

    /// Starts a process on `channel`, for the images of `pool`, and waits until it is idle.
    fn launch(&self, channel: &MemoryFile, pool: &Pool) -> io::Result<Self::Link>;

    /// Converts an engine's `ticks` to time.
    fn duration(&self, ticks: usize) -> Duration;

    /// The memory that an idle context of `image` takes.
    fn cost(image: &Image) -> usize;
}

/// One engine process, and the doorbell that passes control to it and back. An error means that it is lost.
pub(crate) trait Link: Send {
    /// Writes what the engine needs to load a new context, and returns how many descriptors it has sent.
    fn write_setup(&mut self, image: &Image, setup: &mut Writer<'_>) -> io::Result<usize>;

    /// Starts a batch.
    fn start_batch(&mut self) -> io::Result<()>;

    /// Waits up to `timeout` for it to end, and says whether it has. Meanwhile hands the engine those
    /// `files` that it asks for.
    fn wait(&mut self, timeout: Duration, files: &mut FileTable) -> io::Result<bool>;

    /// Stops the running function.
    fn interrupt(&mut self);

    /// Whether a new engine would take much less memory for the same contexts, which take `bytes`.
    fn is_bloated(&self, _bytes: usize) -> bool {
        false
    }

    fn process(&mut self) -> &mut Process;
}

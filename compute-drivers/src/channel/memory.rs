//! The worker's end of the channel to an engine. Its processes share that, since only one of them runs at a time.

use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::time::Duration;
use std::{io, slice};

use dandelion_abi::channel::{BODY, CHANNEL, Header};
use dandelion_buffers::{Mapping, MemoryFile};
use dandelion_memory_domains::Pool;

use super::{Launcher, Link};
use crate::file_table::FileTable;

/// How much of the channel stays resident while the engine works, and while it is idle.
const KEPT_BUSY: usize = 64 << 20;
const KEPT_IDLE: usize = 64 << 10;

pub(super) struct Channel<L> {
    /// It comes first, so that the processes are gone before the memory is.
    links: Vec<Option<L>>,
    /// The one that has the latest request.
    current: usize,
    file: MemoryFile,
    mapping: Mapping,
    /// Whether the engine is between batches. Otherwise the body is the engine's.
    is_idle: bool,
    request_len: usize,
    /// How far the body may be resident.
    touched: usize,
}

impl<L: Link> Channel<L> {
    pub fn new() -> io::Result<Self> {
        let file = MemoryFile::new(c"dandelion-channel", CHANNEL)?;
        let mapping = file.map(0..CHANNEL, libc::PROT_READ | libc::PROT_WRITE)?;
        header(&mapping).parent.store(std::process::id() as usize, Relaxed);
        let links = Vec::new();
        Ok(Self { links, current: 0, file, mapping, is_idle: true, request_len: 0, touched: 0 })
    }

    /// Starts another process, and returns its index.
    pub fn launch(&mut self, launcher: &impl Launcher<Link = L>, pool: &Pool) -> io::Result<usize> {
        let link = launcher.launch(&self.file, pool)?;
        let process = self.links.iter().position(Option::is_none).unwrap_or(self.links.len());
        self.links.resize_with(self.links.len().max(process + 1), || None);
        self.links[process] = Some(link);
        Ok(process)
    }

    /// Kills and reaps a process. If the body was its, it is free again then.
    pub fn remove(&mut self, process: usize) {
        self.links[process] = None;
        if process == self.current && !std::mem::replace(&mut self.is_idle, true) {
            self.trim_soon();
        }
    }

    pub fn current(&self) -> usize {
        self.current
    }

    /// The link to the process that has the latest request.
    pub fn link(&mut self) -> Option<&mut L> {
        self.link_of(self.current)
    }

    pub fn link_of(&mut self, process: usize) -> Option<&mut L> {
        self.links.get_mut(process)?.as_mut()
    }

    /// Sends `process` the request that `write` puts at the start of the body, and whose length it returns.
    pub fn send(&mut self, process: usize, write: impl FnOnce(&mut [u8], &mut L) -> usize) {
        self.trim_to(KEPT_BUSY);
        let (true, Some(link)) = (self.is_idle, &mut self.links[process]) else { return };
        (self.is_idle, self.current) = (false, process);
        // SAFETY: the body is mapped, and between requests every process leaves it alone.
        let body = unsafe {
            slice::from_raw_parts_mut(self.mapping.start().as_ptr().add(BODY), CHANNEL - BODY)
        };
        self.request_len = write(body, link);

        let header = header(&self.mapping);
        header.request_len.store(self.request_len, Relaxed);
        header.claimed.store(0, Relaxed);
        header.is_recalled.store(false, Relaxed);
        header.entered.store(0, Relaxed);
        header.left.store(0, Relaxed);
        header.replies_len.store(0, Relaxed);
        // An engine that has missed a request no longer has the contexts that we think it has.
        if link.start_batch().is_err() {
            link.process().kill();
        }
    }

    /// Waits up to `timeout` for the batch to end, and says whether it has. An error means that the
    /// engine is lost.
    pub fn wait(&mut self, timeout: Duration, files: &mut FileTable) -> io::Result<bool> {
        self.is_idle =
            self.is_idle || self.link().ok_or(io::ErrorKind::BrokenPipe)?.wait(timeout, files)?;
        self.touched = self.touched.max(BODY + self.request_len + self.replies().len());
        Ok(self.is_idle)
    }

    /// The replies of this batch that are complete.
    pub fn replies(&self) -> &[u8] {
        let start = (BODY + self.request_len).min(CHANNEL);
        let len = header(&self.mapping).replies_len.load(Acquire).min(CHANNEL - start);
        // SAFETY: within the mapping. Once published, replies stay as they are until the next `send`.
        unsafe { slice::from_raw_parts(self.mapping.start().as_ptr().add(start), len) }
    }

    /// How many calls the engine has started, for as long as it has not been recalled.
    pub fn claimed(&self) -> usize {
        header(&self.mapping).claimed.load(Relaxed) as usize
    }

    /// Whether the function of this call of the batch has been entered, and not yet left.
    pub fn is_inside(&self, call: usize) -> bool {
        let Header { entered, left, .. } = header(&self.mapping);
        (left.load(Relaxed) as usize..entered.load(Relaxed) as usize).contains(&call)
    }

    /// Has the next trim cover everything. An engine may have copied any amount before a call failed.
    pub fn trim_soon(&mut self) {
        self.touched = CHANNEL;
    }

    /// Lets no further call start, and returns how many have at most. Call it once for each batch.
    pub fn recall(&self) -> usize {
        header(&self.mapping).is_recalled.store(true, SeqCst);
        header(&self.mapping).claimed.load(SeqCst) as usize
    }

    pub fn trim(&mut self) {
        self.trim_to(KEPT_IDLE);
    }

    fn trim_to(&mut self, kept: usize) {
        if self.touched > kept && self.is_idle {
            self.file.discard(kept..CHANNEL);
            self.touched = kept;
        }
    }
}

fn header(mapping: &Mapping) -> &Header {
    // SAFETY: a channel's mapping begins with its header, which is all atomics.
    unsafe { mapping.start().cast().as_ref() }
}

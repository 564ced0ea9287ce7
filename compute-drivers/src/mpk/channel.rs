//! The worker's end of the channel to one engine process.

use std::arch::x86_64::_rdtsc;
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::time::{Duration, Instant};
use std::{io, slice, thread};

use dandelion_abi::x86::mpk::{BODY, CHANNEL, Header, INTERRUPT, RECALLED};
use dandelion_memory_domains::{Mapping, MemoryFile};

use crate::listener::Listener;
use crate::process::{Process, Program};

/// How much of the channel stays resident while the engine works, and while it is idle.
const KEPT_BUSY: usize = 64 << 20;
const KEPT_IDLE: usize = 64 << 10;

pub(super) struct Channel {
    process: Process,
    listener: Listener,
    socket: UnixStream,
    file: MemoryFile,
    mapping: Mapping,
    /// The notification that the engine waits in between trips. Without one, the body is the engine's.
    held: Option<u64>,
    request_len: usize,
    /// How far the body may be resident.
    touched: usize,
}

impl Channel {
    pub fn open(program: &Program) -> io::Result<Self> {
        let file = MemoryFile::new(c"dandelion-channel", CHANNEL)?;
        let mapping = file.map(0..CHANNEL, libc::PROT_READ | libc::PROT_WRITE)?;
        header(&mapping).parent.store(std::process::id() as usize, Relaxed);
        let (socket, theirs) = UnixStream::pair()?;
        let mut process = program.spawn(&file, theirs)?;
        let (listener, _, first) = Listener::meet(&mut process, &socket)?;
        Ok(Self {
            process,
            listener,
            socket,
            file,
            mapping,
            held: Some(first.id),
            request_len: 0,
            touched: 0,
        })
    }

    /// Sends the request that `write` puts at the start of the body, and whose length it gives.
    /// Files go on the socket.
    pub fn send(&mut self, write: impl FnOnce(&mut [u8], &UnixStream) -> usize) {
        self.trim(KEPT_BUSY);
        let Some(id) = self.held.take() else { return };
        // SAFETY: the body is mapped, and between trips the engine leaves it alone.
        let body = unsafe {
            slice::from_raw_parts_mut(self.mapping.start().as_ptr().add(BODY), CHANNEL - BODY)
        };
        self.request_len = write(body, &self.socket);

        let header = header(&self.mapping);
        header.request_len.store(self.request_len, Relaxed);

        header.claimed.store(0, Relaxed);
        header.entered.store(0, Relaxed);
        header.replies_len.store(0, Relaxed);
        // An engine that has missed a request no longer has the contexts that we think it has.
        if self.listener.answer(id, 0).is_err() {
            self.process.end();
        }
    }

    /// Waits up to `patience` for the trip to end, and says whether it has. An error means that the
    /// engine is lost.
    pub fn listen(&mut self, patience: Duration) -> io::Result<bool> {
        if self.held.is_none() {
            let notification =
                self.listener.next(patience).map_err(|error| self.process.explain(error))?;
            self.held = notification.map(|notification| notification.id);
        }
        self.touched = self.touched.max(BODY + self.request_len + self.replies().len());
        Ok(self.held.is_some())
    }

    /// The replies of this trip that are complete.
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

    /// How many calls have had their context made ready.
    pub fn entered(&self) -> usize {
        header(&self.mapping).entered.load(Relaxed) as usize
    }

    /// For after a failure: the engine may have copied any amount before it took the reply back.
    pub fn trim_soon(&mut self) {
        self.touched = CHANNEL;
    }

    /// Lets no further call start, and gives how many have. Once for each trip.
    pub fn recall(&self) -> usize {
        header(&self.mapping).claimed.fetch_or(RECALLED, SeqCst) as usize
    }

    /// Stops the running function. An engine that is not running one exits instead.
    pub fn interrupt(&mut self) {
        if let (None, Ok(id)) = (self.process.ending(), self.process.id().try_into()) {
            // SAFETY: takes no pointer. The process has not been reaped, so the id is still its own.
            unsafe { libc::kill(id, INTERRUPT) };
        }
    }

    /// How the engine process ended, if it has.
    pub fn ending(&mut self) -> Option<String> {
        self.process.ending()
    }

    pub fn rest(&mut self) {
        self.trim(KEPT_IDLE);
    }

    fn trim(&mut self, kept: usize) {
        if self.touched > kept && self.held.is_some() {
            self.file.discard(kept..CHANNEL);
            self.touched = kept;
        }
    }
}

fn header(mapping: &Mapping) -> &Header {
    // SAFETY: a channel's mapping begins with its header, which is all atomics.
    unsafe { mapping.start().cast().as_ref() }
}

/// Turns the engine's time-stamp ticks into time. It has no vDSO to ask.
#[derive(Clone, Copy)]
pub(super) struct Clock {
    /// Nanoseconds in 2³² ticks.
    scale: u128,
}

impl Clock {
    pub fn measure() -> Self {
        // SAFETY: only reads a counter.
        let ticks = || unsafe { _rdtsc() };
        // The tightest of a few readings is one that nothing interrupted.
        let reading = || {
            let readings = [(); 8].map(|()| (ticks(), Instant::now(), ticks()));
            readings.into_iter().fold(readings[0], |a, b| {
                if b.2.wrapping_sub(b.0) < a.2.wrapping_sub(a.0) { b } else { a }
            })
        };
        let first = reading();
        thread::sleep(Duration::from_micros(200));
        let last = reading();
        Self {
            scale: ((last.1 - first.1).as_nanos() << 32)
                / u128::from(last.0.saturating_sub(first.0).max(1)),
        }
    }

    pub fn duration(self, ticks: usize) -> Duration {
        Duration::from_nanos(
            u64::try_from((ticks as u128).saturating_mul(self.scale) >> 32).unwrap_or(u64::MAX),
        )
    }
}

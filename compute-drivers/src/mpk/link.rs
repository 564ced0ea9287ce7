//! One `mpk` engine process. Between batches it blocks in a request to the worker.

use std::io;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use dandelion_abi::engine::GROWTH_STEP;
use dandelion_abi::wire::Writer;
use dandelion_abi::x86::{CREATE_OUTPUT, GROW, IDLE, OPEN_INPUT};
use dandelion_buffers::MemoryFile;
use dandelion_memory_domains::{Image, Pool};

use super::requests::{Answer, Request, Requests};
use crate::channel::Link;
use crate::file_table::FileTable;
use crate::host;
use crate::notify::{handshake, send_file};
use crate::process::{Process, Program};

pub(crate) struct MpkLink {
    process: Process,
    requests: Requests,
    socket: UnixStream,
    /// The request that it last blocked in while idle. Answering it starts a batch.
    held: Request,
    /// What its other contexts take, as of the first request to grow in this batch.
    others_bytes: Option<usize>,
}

impl MpkLink {
    pub(super) fn start(program: &Program, channel: &MemoryFile, pool: &Pool) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        let mut process = program.spawn(channel, pool.file()?.read_only()?.into(), theirs)?;
        let (descriptor, word) = handshake::receive(&mut process, &socket)?;
        let requests = Requests::new(descriptor, word);
        let held = handshake::first(&mut process, |timeout| requests.next(timeout))?;
        Ok(Self { process, requests, socket, held, others_bytes: None })
    }

    /// Answers a request that comes during a batch.
    #[cold]
    fn answer(&mut self, request: Request, files: &mut FileTable) -> io::Result<()> {
        let answer = match request.kind {
            OPEN_INPUT => files.file(request.argument).map(|file| Answer::File(0, file)),
            CREATE_OUTPUT => files
                .create_output(request.argument)
                .and_then(|(number, file)| Some(Answer::File(number.try_into().ok()?, file))),
            GROW => self.may_grow(request.argument).then_some(Answer::Yes),
            _ => None,
        };
        self.requests.answer(request, answer.unwrap_or(Answer::No))
    }

    /// Whether the host has room for a context of which `open` bytes are open. A function can open a page by
    /// reading it, which takes no memory, and fill it later without a fault. So those count as still to come.
    fn may_grow(&mut self, open: usize) -> bool {
        let resident = self.process.private_bytes();
        let others = *self.others_bytes.get_or_insert(resident.saturating_sub(open));
        let untouched = open.saturating_sub(resident.saturating_sub(others));
        host::take_memory(open, GROWTH_STEP + untouched).is_some()
    }
}

impl Link for MpkLink {
    /// The engine has the pool, so it needs only the archives, and the file of a stored snapshot.
    fn write_setup(&mut self, image: &Image, setup: &mut Writer<'_>) -> io::Result<usize> {
        let counts = [image.archives().len(), image.own_file().is_some().into()];
        for (sent, file) in image.archives().iter().chain(image.own_file()).enumerate() {
            // One that stayed on the socket would be taken for the next function's.
            send_file(&self.socket, file).inspect_err(|_| {
                if sent > 0 {
                    self.process.kill();
                }
            })?;
        }
        if counts != [0, 0] {
            setup.words(counts);
        }
        Ok(counts.iter().sum())
    }

    fn start_batch(&mut self) -> io::Result<()> {
        self.others_bytes = None;
        self.requests.answer(self.held, Answer::Yes)
    }

    fn wait(&mut self, mut timeout: Duration, files: &mut FileTable) -> io::Result<bool> {
        let mut until = None;
        loop {
            let next = self.requests.next(timeout).map_err(|error| self.process.explain(error))?;
            let Some(request) = next else { return Ok(false) };
            if request.kind == IDLE {
                self.held = request;
                return Ok(true);
            }
            let until = *until.get_or_insert_with(|| Instant::now() + timeout);
            self.answer(request, files).map_err(|error| self.process.explain(error))?;
            let Some(left) = until.checked_duration_since(Instant::now()) else { return Ok(false) };
            timeout = left;
        }
    }

    /// An engine that is not running a function exits instead.
    fn interrupt(&mut self) {
        self.process.interrupt();
    }

    fn process(&mut self) -> &mut Process {
        &mut self.process
    }
}

//! One `mpk` engine process. It waits for a trip in a seccomp notification.

use std::io;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use dandelion_abi::engine::GROWTH_STEP;
use dandelion_abi::wire::Writer;
use dandelion_abi::x86::{BORROW, GROW, IDLE, LEND};
use dandelion_memory_domains::{Image, MemoryFile, Pool};

use crate::channel::Link;
use crate::host;
use crate::process::{Process, Program};
use crate::shelf::Shelf;
use crate::x86::{Listener, Notification, send_file};

pub(crate) struct Notified {
    process: Process,
    listener: Listener,
    socket: UnixStream,
    /// The notification that it waited in last.
    held: Notification,
    /// The sequence number of the last request that has been answered, and the answer.
    answered: (usize, i64),
}

fn sequence(notification: &Notification) -> usize {
    notification.arguments[1]
}

impl Notified {
    pub(super) fn start(program: &Program, channel: &MemoryFile, pool: &Pool) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        let mut process = program.spawn(channel, pool.file()?.read_only()?.into(), theirs)?;
        let (listener, _, first) = Listener::meet(&mut process, &socket)?;
        Ok(Self { process, listener, socket, held: first, answered: (0, 0) })
    }

    /// Answers a request that comes during a trip. One that the engine repeats gets the same answer again.
    #[cold]
    fn serve(&mut self, asked: &Notification, shelf: &mut Shelf) -> io::Result<()> {
        if sequence(asked) != self.answered.0 {
            let Some(answer) = self.decide(asked, shelf)? else { return Ok(()) };
            self.answered = (sequence(asked), answer);
        }
        self.listener.answer(asked.id, self.answered.1)
    }

    /// Gives `None` if the request has been withdrawn before anything reached the engine.
    fn decide(&self, asked: &Notification, shelf: &mut Shelf) -> io::Result<Option<i64>> {
        const NO: i64 = -1;
        let [argument, ..] = asked.arguments;
        let give = |number: usize, file| {
            let descriptor = self.listener.give(asked.id, file)?;
            Ok(descriptor.map(|it| (number << 32 | it).try_into().unwrap_or(NO)))
        };
        match asked.number {
            BORROW => give(0, shelf.file(argument).ok_or(io::ErrorKind::InvalidData)?),
            LEND => {
                let given = shelf.lend(argument).and_then(|(number, file)| give(number, file).ok());
                Ok(given.unwrap_or(Some(NO)))
            }
            GROW if host::has_room(GROWTH_STEP) => Ok(Some(0)),
            _ => Ok(Some(NO)),
        }
    }
}

impl Link for Notified {
    /// The engine maps the image from the pool, so it needs only the archives.
    fn pack(&mut self, image: &Image, parcel: &mut Writer<'_>) -> io::Result<usize> {
        let archives = image.archives();
        for (sent, archive) in archives.iter().enumerate() {
            // One that stayed on the socket would be taken for the next function's.
            send_file(&self.socket, archive).inspect_err(|_| {
                if sent > 0 {
                    self.process.end();
                }
            })?;
        }
        if !archives.is_empty() {
            parcel.words([archives.len()]);
        }
        Ok(archives.len())
    }

    fn ring(&mut self) -> io::Result<()> {
        self.answered = (sequence(&self.held), 0);
        self.listener.answer(self.held.id, 0)
    }

    fn listen(&mut self, mut patience: Duration, shelf: &mut Shelf) -> io::Result<bool> {
        let mut until = None;
        loop {
            let next = self.listener.next(patience).map_err(|error| self.process.explain(error))?;
            let Some(notification) = next else { return Ok(false) };
            if notification.number == IDLE && sequence(&notification) != self.answered.0 {
                self.held = notification;
                return Ok(true);
            }
            let until = *until.get_or_insert_with(|| Instant::now() + patience);
            self.serve(&notification, shelf).map_err(|error| self.process.explain(error))?;
            let Some(left) = until.checked_duration_since(Instant::now()) else { return Ok(false) };
            patience = left;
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

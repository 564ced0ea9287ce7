//! One `cheri` engine, or the emulator that it runs in, and the socket that serves as its doorbell.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use dandelion_abi::engine::ExitReason;
use dandelion_abi::layout::MAX_MEMORY;
use dandelion_abi::morello::{DOORBELL, STOP};
use dandelion_abi::wire::Writer;
use dandelion_data::units::Size;
use dandelion_memory_domains::Image;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::net::{SendFlags, send};

use super::emulator::{Log, is_bloated};
use crate::channel::Link;
use crate::file_table::FileTable;
use crate::process::{Process, describe_exit};

/// How long an emulator may take to boot, on a machine under any load.
const START_UP: Duration = Duration::from_secs(30);

pub(crate) struct Doorbell {
    process: Process,
    socket: UnixStream,
    /// What the emulator has printed, if there is one.
    log: Option<Log>,
}

impl Doorbell {
    /// Waits until an engine that has just been started is idle.
    pub(super) fn connect(
        process: Process,
        socket: UnixStream,
        log: Option<Log>,
    ) -> io::Result<Self> {
        let mut doorbell = Self { process, socket, log };
        let silent = || io::Error::other(format!("it said nothing for {} s", START_UP.as_secs()));
        if doorbell.wait(START_UP, &mut FileTable::default())? {
            Ok(doorbell)
        } else {
            Err(silent())
        }
    }

    fn send(&self, byte: u8) -> io::Result<()> {
        send(&self.socket, &[byte], SendFlags::NOSIGNAL | SendFlags::DONTWAIT)
            .map(drop)
            .map_err(Into::into)
    }
}

impl Link for Doorbell {
    fn write_setup(&mut self, image: &Image, setup: &mut Writer<'_>) -> io::Result<usize> {
        let size = |file: &File| usize::try_from(file.metadata()?.len()).map_err(io::Error::other);
        let sizes = image.archives().iter().map(size).collect::<io::Result<Vec<_>>>()?;
        if image.addresses().len() + sizes.iter().sum::<usize>() > MAX_MEMORY {
            let limit = Size::of(MAX_MEMORY);
            return Err(io::Error::other(format!(
                "on `cheri`, its binary and its files may take {limit} together"
            )));
        }
        image.read(setup.space(image.addresses().len()))?;
        setup.words([sizes.len()]);
        for (file, size) in image.archives().iter().zip(sizes) {
            let padded = size.next_multiple_of(image.layout().page_size());
            setup.words([padded]);
            let (contents, padding) = setup.space(padded).split_at_mut(size);
            file.read_exact_at(contents, 0)?;
            // The channel still holds earlier calls' data.
            padding.fill(0);
        }
        Ok(0)
    }

    fn start_batch(&mut self) -> io::Result<()> {
        self.send(DOORBELL)
    }

    fn wait(&mut self, timeout: Duration, _: &mut FileTable) -> io::Result<bool> {
        let timeout = timeout.try_into().ok();
        let mut socket = [PollFd::new(&self.socket, PollFlags::IN)];
        if rustix::io::retry_on_intr(|| poll(&mut socket, timeout.as_ref()))? == 0 {
            return Ok(false);
        }
        let mut byte = [0];
        match self.socket.read_exact(&mut byte).map(|()| byte[0]) {
            Ok(DOORBELL) => Ok(true),
            Ok(status) => Err(io::Error::other(
                ExitReason::from_number(status.into()).map_or("it made no sense", describe_exit),
            )),
            Err(error) => {
                let error = self.process.explain(error);
                Err(match self.log.as_ref().and_then(Log::last_line) {
                    Some(line) => {
                        io::Error::other(format!("{error}, and the emulator said: {line}"))
                    }
                    None => error,
                })
            }
        }
    }

    fn interrupt(&mut self) {
        match self.log {
            // If it is gone, the next wait finds that out.
            Some(_) => _ = self.send(STOP),
            None => self.process.interrupt(),
        }
    }

    fn is_bloated(&self, bytes: usize) -> bool {
        self.log.is_some() && is_bloated(&self.process, bytes)
    }

    fn process(&mut self) -> &mut Process {
        &mut self.process
    }
}

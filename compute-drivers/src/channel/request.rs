//! Encodes a request: the calls of a batch that one process is to run in a row.

use std::io;
use std::sync::Arc;

use dandelion_abi::Sink;
use dandelion_abi::channel::{INLINE, MAX_BATCH_BYTES, PREVIOUS, PREVIOUS_ITEM, RECORD, RESUMED};
use dandelion_abi::program::Implicit;
use dandelion_abi::wire::{OVERHEAD, Writer};
use dandelion_memory_domains::Image;

use super::contexts::{Contexts, Resident};
use super::{Launcher, Link};
use crate::file_table::{FileTable, by_copy, by_window, takes_windows};
use crate::{Call, Cause, Failure, Input, wall_clock};

/// How many files wait on the socket at most, give or take one function's.
const MAX_SENT: usize = 32;

/// No call is added to a request that has more windows than this.
const MAX_FILES: usize = 256;

/// Why a call cannot join this request.
enum Obstacle {
    /// Its context is in another process, or belongs there.
    Elsewhere,
    /// It must be the first of a batch, as when it needs a snapshot.
    NotNow,
    Failed(Box<Failure>),
}

impl From<Box<Failure>> for Obstacle {
    fn from(failure: Box<Failure>) -> Self {
        Self::Failed(failure)
    }
}

/// A request, as it is being written.
pub(super) struct Request<'a, L: Launcher> {
    writer: Writer<'a>,
    process: usize,
    contexts: &'a mut Contexts,
    launcher: &'a L,
    link: &'a mut L::Link,
    files: &'a mut FileTable,
    has_loads: bool,
    /// How many descriptors go with it.
    sent: usize,
    times: StartTimes,
}

/// When the calls of a request are taken to start. A batch is recalled after a few milliseconds, so
/// one reading of the clock serves all of them.
#[derive(Clone, Copy, Default)]
pub(super) struct StartTimes(Option<u64>);

impl StartTimes {
    /// They lie a microsecond apart, which is less than any program takes, so that they keep their order.
    pub fn of(self, index: usize) -> u64 {
        self.0.unwrap_or(0) + 1000 * index as u64
    }
}

/// A request that is ready to go.
#[derive(Default)]
pub(super) struct Encoded {
    pub len: usize,
    pub calls: usize,
    pub times: StartTimes,
    /// Whether the next call is for another process.
    pub goes_on: bool,
    /// Why the very first call could not be encoded. A later one just ends the request.
    pub failure: Option<Box<Failure>>,
}

impl<'a, L: Launcher> Request<'a, L> {
    pub fn new(
        buffer: &'a mut [u8],
        process: usize,
        (launcher, link): (&'a L, &'a mut L::Link),
        (contexts, files): (&'a mut Contexts, &'a mut FileTable),
    ) -> Self {
        let (writer, times) = (Writer::new(buffer), StartTimes::default());
        Self { writer, process, launcher, link, contexts, files, has_loads: false, sent: 0, times }
    }

    /// Writes the process's evictions, and then a prefix of `calls`. It must have the first one's context, if any has.
    pub fn encode<'b>(mut self, calls: impl Iterator<Item = &'b Call>) -> Encoded {
        let evicted = self.contexts.take_evictions(self.process);
        self.writer.words([evicted.len()]);
        evicted.iter().for_each(|&number| self.writer.words([number]));
        let (flag_at, mut encoded) = (self.writer.written(), Encoded::default());
        self.writer.words([0]);
        for call in calls {
            let start = self.writer.written();
            if start > MAX_BATCH_BYTES || self.files.len() > MAX_FILES || self.sent > MAX_SENT {
                break;
            }
            if let Err(obstacle) = self.encode_call(call, encoded.calls) {
                self.writer.rewind(start);
                match obstacle {
                    Obstacle::Elsewhere => encoded.goes_on = true,
                    Obstacle::Failed(it) if encoded.calls == 0 => encoded.failure = Some(it),
                    Obstacle::Failed(_) | Obstacle::NotNow => {}
                }
                break;
            }
            encoded.calls += 1;
        }
        self.writer.patch(flag_at, [self.has_loads.into()]);
        Encoded { len: self.writer.written(), times: self.times, ..encoded }
    }

    fn encode_call(&mut self, call: &Call, index: usize) -> Result<(), Obstacle> {
        let header = self.writer.written();
        self.writer.words([0; 8]);
        let [setup, working_set] = match self.contexts.get(&call.function) {
            Some(_) => [0; 2],
            None => self.load(call, index)?,
        };
        let Some(Resident { number, image, .. }) =
            self.contexts.get(&call.function).filter(|it| it.process == self.process)
        else {
            return Err(Obstacle::Elsewhere);
        };
        fits(call, image)?;
        let writer = &mut self.writer;
        let (inputs, mut windows) = (writer.written(), Vec::new());
        if let Some(parts) = call.resumed.as_ref().map(|it| it.parts()) {
            writer.words([RESUMED, parts[0].len(), parts[1].len()]);
            parts.into_iter().for_each(|part| writer.bytes(part));
        }
        for input in &call.inputs {
            match *input {
                Input::Previous { output, is_item } => {
                    writer.words([if is_item { PREVIOUS_ITEM } else { PREVIOUS }, output])
                }
                Input::Set(ref set) => {
                    writer.words([INLINE]);
                    writer.begin_set(set.len());
                    for item in set {
                        let is_mapped = L::HAS_WINDOWS
                            && item.place().is_some()
                            && takes_windows(&call.function, image.layout());
                        let window = is_mapped.then(|| self.files.window(item, &windows)).flatten();
                        writer
                            .item(window.map_or(by_copy(item), |window| by_window(item, &window)));
                        windows.extend(window);
                    }
                    writer.end_set();
                }
            }
        }
        let is_program = image.layout().is_program();
        let (image, inputs_end) = (image.addresses(), writer.written());
        windows.into_iter().for_each(|window| writer.words(window.words()));
        let [inputs, windows] = [inputs_end - inputs, writer.written() - inputs_end];
        let implicit = if is_program { Implicit::SIZE } else { 0 };
        if is_program {
            self.times.0.get_or_insert_with(wall_clock);
            writer.bytes(&call.implicit(self.times.of(index)).to_bytes());
        }
        let (start, len) = (image.start, image.len());
        writer.patch(header, [*number, start, len, setup, working_set, inputs, windows, implicit]);
        Ok(())
    }

    /// Writes a new context's setup data and working set, and returns their lengths.
    #[cold]
    fn load(&mut self, call: &Call, index: usize) -> Result<[usize; 2], Obstacle> {
        let residents = self.contexts.residents(self.process);
        // Loads come first, so a slow one would hold up the calls before it, and be blamed on them.
        if index > 0 && !L::LOADS_QUICKLY || residents >= 2 * L::CAPACITY {
            return Err(Obstacle::NotNow);
        } else if index > 0 && residents >= L::PER_PROCESS {
            return Err(Obstacle::Elsewhere);
        }
        let image = call.function.image()?.ok_or(Obstacle::NotNow)?;
        // The registry has checked its stored facts, but these are the bytes that would run.
        crate::backend::admit(self.launcher, image.facts())?;
        if !Arc::ptr_eq(self.contexts.pool(&call.function), image.pool()) {
            return Err(Failure::host("it was handed to another tenant's engine").into());
        }
        fits(call, &image)?;
        let start = self.writer.written();
        self.sent += self.link.write_setup(&image, &mut self.writer).map_err(|error| {
            // If the engine has gone, this batch finds that out.
            let is_gone = error.kind() == io::ErrorKind::BrokenPipe;
            if is_gone { Failure::lost(error) } else { Failure::host(error) }
        })?;
        let setup = self.writer.written() - start;
        let working_set = call.function.working_set(&image).map_or(RECORD, |ranges| {
            self.writer.bytes(&ranges);
            ranges.len()
        });
        self.has_loads = true;
        self.contexts.insert::<L>(&call.function, self.process, image);
        Ok([setup, working_set])
    }
}

/// Inputs that could never fit in the context may not fit in the channel either.
#[inline]
fn fits(call: &Call, image: &Image) -> Result<(), Box<Failure>> {
    // A continuation is never larger than the memory that it came from.
    let mut size = call.resumed.as_ref().map_or(0, |it| it.resumption.len());
    for input in &call.inputs {
        if let Input::Set(set) = input {
            size += set
                .iter()
                .map(|item| OVERHEAD + item.name().len() + item.data().len())
                .sum::<usize>();
        }
    }
    if size > image.layout().memory {
        Err(Failure::fault(Cause::InputsTooLarge.with(size), image))
    } else {
        Ok(())
    }
}

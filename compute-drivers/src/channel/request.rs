//! Encodes a batch, and tracks the contexts that the engine has.

use std::io;
use std::sync::Arc;

use dandelion_abi::Sink;
use dandelion_abi::channel::{INLINE, MAX_BATCH_BYTES, PREVIOUS, PREVIOUS_ITEM, RESUMED};
use dandelion_abi::program::Implicit;
use dandelion_abi::wire::{OVERHEAD, Writer};
use dandelion_memory_domains::{Image, Pool};

use super::{Launcher, Link};
use crate::context_cache::ContextCache;
use crate::file_table::{FileTable, by_copy, by_window, takes_windows};
use crate::{BudgetShare, Call, Cause, Chain, Failure, Function, Input, wall_clock};

/// How many files wait on the socket at most, give or take one function's.
const MAX_SENT: usize = 32;

/// No call is added to a request that has more windows than this.
const MAX_FILES: usize = 256;

/// Why a call cannot join this batch: a failure, or `None` if it needs a snapshot first.
type Obstacle = Option<Box<Failure>>;

/// A request, as it is being written.
struct Request<'a, L: Launcher> {
    writer: Writer<'a>,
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

struct Resident {
    number: usize,
    image: Arc<Image>,
}

/// The worker's view of an engine's contexts. The engine loads one when it is first called.
pub(super) struct Contexts {
    cache: ContextCache<Resident>,
    /// Numbers that have been used and are free again; none from `next_number` on has been used.
    free: Vec<usize>,
    next_number: usize,
    /// Numbers that the engine has yet to be told to unload.
    evicted: Vec<usize>,
    /// The pool of the first function that the engine was given. It never holds another tenant's.
    pool: Option<Arc<Pool>>,
}

/// A request that is ready to go.
pub(super) struct Encoded {
    pub len: usize,
    pub calls: usize,
    pub times: StartTimes,
    /// Why the very first call could not be encoded. A later one just ends the batch.
    pub failure: Option<Box<Failure>>,
}

impl Contexts {
    pub fn new(budget: BudgetShare, capacity: usize) -> Self {
        Self {
            cache: ContextCache::new(budget, capacity),
            free: Vec::new(),
            next_number: 0,
            evicted: Vec::new(),
            pool: None,
        }
    }

    pub fn is_warm(&self, function: &Function) -> bool {
        self.cache.is_warm(function)
    }

    pub fn pool(&mut self, chains: &[Chain]) -> &Pool {
        self.pool.get_or_insert_with(|| {
            chains.first().map(|chain| chain[0].function.pool().clone()).unwrap_or_default()
        })
    }

    pub fn bytes(&self) -> usize {
        self.cache.bytes()
    }

    /// Records what a context takes after a call, and returns its image.
    pub fn resize(&mut self, function: &Function, open_bytes: usize) -> Option<&Arc<Image>> {
        let resident = self.cache.resize(function, |_| open_bytes)?;
        Some(&resident.image)
    }

    /// Evicts what an idle engine should not keep, and says whether the engine needs to be told.
    pub fn shrink(&mut self) -> bool {
        self.evicted.extend(self.cache.trim().into_iter().map(|resident| resident.number));
        !self.evicted.is_empty()
    }

    /// Forgets every context, for a new engine process.
    pub fn clear(&mut self) {
        self.cache.clear();
        self.free.clear();
        self.evicted.clear();
        self.next_number = 0;
    }

    pub fn encode<L: Launcher>(
        &mut self,
        chains: &[Chain],
        buffer: &mut [u8],
        launcher: &L,
        link: &mut L::Link,
        files: &mut FileTable,
    ) -> Encoded {
        // Contexts are evicted only here, so that none goes once it is in the request. Their images may be
        // freed at once, since the engine unloads before it runs anything.
        while let Some(resident) = self.cache.pop_orphan() {
            self.evicted.push(resident.number);
        }
        if self.cache.is_over() {
            chains.iter().flatten().for_each(|call| _ = self.cache.get(&call.function));
        }
        while let Some(resident) = self.cache.pop_excess() {
            self.evicted.push(resident.number);
        }
        let mut writer = Writer::new(buffer);
        writer.words([self.evicted.len()]);
        self.evicted.iter().for_each(|&number| writer.words([number]));
        self.free.append(&mut self.evicted);

        let flag_at = writer.written();
        writer.words([0]);

        let times = StartTimes::default();
        let mut request =
            Request { writer, launcher, link, files, has_loads: false, sent: 0, times };
        let (mut calls, mut failure) = (0, None);
        for call in chains.iter().flatten() {
            let (start, has_number) = (
                request.writer.written(),
                !self.free.is_empty() || self.next_number < 2 * L::CAPACITY,
            );
            // Loads come first, so a slow one would hold up the calls before it, and be blamed on them.
            let is_held_back =
                !L::LOADS_QUICKLY && calls > 0 && self.cache.get(&call.function).is_none();
            let is_long = start > MAX_BATCH_BYTES || request.files.len() > MAX_FILES;
            if is_held_back || is_long || request.sent > MAX_SENT || !has_number {
                break;
            }
            if let Err(error) = self.encode_call(call, calls, &mut request) {
                request.writer.rewind(start);
                failure = error.filter(|_| calls == 0);
                break;
            }
            calls += 1;
        }
        request.writer.patch(flag_at, [request.has_loads.into()]);
        Encoded { len: request.writer.written(), calls, times: request.times, failure }
    }

    fn encode_call<L: Launcher>(
        &mut self,
        call: &Call,
        index: usize,
        request: &mut Request<'_, L>,
    ) -> Result<(), Obstacle> {
        let header = request.writer.written();
        request.writer.words([0; 7]);
        let setup = request.writer.written();
        let Resident { number, image } = match self.cache.get(&call.function) {
            Some(resident) => fits(call, &resident.image).map(|()| resident)?,
            None => self.load(call, request)?,
        };
        let writer = &mut request.writer;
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
                        let window =
                            is_mapped.then(|| request.files.window(item, &windows)).flatten();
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
        let [setup, inputs, windows] =
            [inputs - setup, inputs_end - inputs, writer.written() - inputs_end];
        let implicit = if is_program { Implicit::SIZE } else { 0 };
        if is_program {
            request.times.0.get_or_insert_with(wall_clock);
            writer.bytes(&call.implicit(request.times.of(index)).to_bytes());
        }
        writer.patch(header, [*number, image.start, image.len(), setup, inputs, windows, implicit]);
        Ok(())
    }

    #[cold]
    fn load<L: Launcher>(
        &mut self,
        call: &Call,
        request: &mut Request<'_, L>,
    ) -> Result<&mut Resident, Obstacle> {
        let image = call.function.image()?.ok_or(None)?;
        // The registry has checked its stored facts, but these are the bytes that would run.
        crate::backend::admit(request.launcher, image.facts())?;
        if !self.pool.as_ref().is_some_and(|pool| Arc::ptr_eq(pool, image.pool())) {
            return Err(Some(Failure::host("it was handed to another tenant's engine")));
        }
        fits(call, &image)?;
        match request.link.write_setup(&image, &mut request.writer) {
            Ok(sent) => (request.has_loads, request.sent) = (true, request.sent + sent),
            // If the engine has gone, this batch finds that out.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                return Err(Some(Failure::lost(error)));
            }
            Err(error) => return Err(Some(Failure::host(error))),
        }
        let number = self.free.pop().unwrap_or_else(|| {
            self.next_number += 1;
            self.next_number - 1
        });
        let bytes = L::cost(&image);
        Ok(self.cache.insert(&call.function, Resident { number, image }, bytes))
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

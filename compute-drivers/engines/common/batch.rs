//! Runs the calls of one batch, each of which may read the outputs of the previous one.

use core::ops::Range;

use dandelion_abi::channel::{
    INLINE, MAX_BATCH_BYTES, PREVIOUS_ITEM, RECORD, REPLY_WORDS, RESUMED,
};
use dandelion_abi::fault::Fault;
use dandelion_abi::program::Implicit;
use dandelion_abi::window::{LARGE, MAX_WINDOWS, Window};
use dandelion_abi::wire::{Items, Reader, Writer};
use dandelion_abi::{Data, ItemRef, Sink, WORD};
use dandelion_memory_domains::{Context, Diagnostics, Pager, View};

use super::channel::Batch;

/// An engine's contexts, by the worker's numbers, and its way of running a function in one.
///
/// # Safety
///
/// The bytes that [`Self::open_window`] gives must be readable, and stay the same, until
/// [`Self::close_windows`].
pub unsafe trait Domain {
    /// Reads the setup data of a new context. Returns `None` if that is malformed.
    fn receive(&mut self, number: usize, image: Range<usize>, setup: Reader<'_>) -> Option<()>;

    /// Frees a number for another context.
    fn forget(&mut self, number: usize);

    /// Makes a context pristine, and returns whether it was loaded already.
    fn reset(&mut self, number: usize, image: Range<usize>) -> bool;

    /// Runs the function of the context that has just been reset, up to its exit.
    fn run(&mut self, number: usize, inputs: Inputs<'_>, views: &[View<'_>]) -> Result<(), Fault>;

    /// The context that has just been reset, and the pager that opens its pages.
    fn context(&mut self, number: usize) -> (&mut Context, impl Pager);

    /// Maps a large input for the context that has just been reset, if this engine can.
    fn open_window(&mut self, _number: usize, _window: Window) -> Option<*const [u8]> {
        None
    }

    fn close_windows(&mut self) {}

    /// Hands the worker a large output other than through the channel, if this engine can, and gives its
    /// number.
    fn share(_bytes: &[u8]) -> Option<usize> {
        None
    }

    /// The time, in units that the worker knows.
    fn ticks() -> usize;
}

struct Call<'a> {
    number: usize,
    image: Range<usize>,
    setup: &'a [u8],
    /// `None` asks for one.
    working_set: Option<&'a [u8]>,
    inputs: &'a [u8],
    windows: &'a [u8],
    implicit: &'a [u8],
}

/// Writes the outputs of a call, except for the large ones that `share` takes.
struct Reply<'a, F> {
    writer: Writer<'a>,
    share: F,
    has_shared: bool,
}

impl<F: Fn(&[u8]) -> Option<usize>> Sink for Reply<'_, F> {
    #[inline]
    fn begin_set(&mut self, items: usize) {
        self.writer.begin_set(items);
    }

    #[inline]
    fn item(&mut self, mut item: ItemRef<'_>) {
        if let Data::Here(bytes) = item.data
            && bytes.len() >= LARGE
            && let Some(number) = (self.share)(bytes)
        {
            item.data = Data::Shared { number, start: 0, len: bytes.len() };
        }
        self.has_shared |= matches!(item.data, Data::Shared { .. });
        self.writer.item(item);
    }

    #[inline]
    fn end_set(&mut self) {
        self.writer.end_set();
    }

    fn gathered_set(&mut self, fill: impl FnOnce(&mut dyn FnMut(&[u8]))) {
        self.writer.gathered_set(fill);
    }
}

#[inline]
fn next_call<'a>(request: &mut Reader<'a>) -> Option<Call<'a>> {
    let [number, image, image_len, setup_len, set_len, inputs_len, windows_len, implicit_len] =
        request.words()?;
    Some(Call {
        number,
        image: image..image + image_len,
        setup: request.bytes(setup_len)?,
        working_set: if set_len == RECORD { None } else { Some(request.bytes(set_len)?) },
        inputs: request.bytes(inputs_len)?,
        windows: request.bytes(windows_len)?,
        implicit: request.bytes(implicit_len)?,
    })
}

/// Returns `None` if the request is malformed.
#[inline]
pub fn run_batch<D: Domain>(mut batch: Batch<'_>, domain: &mut D) -> Option<()> {
    let mut request = Reader(batch.request);
    for _ in 0..request.words::<1>()?[0] {
        domain.forget(request.words::<1>()?[0]);
    }
    // All setup data is read first, since the worker assumes that it has arrived even if the batch ends early.
    if request.words()? != [0] {
        let mut calls = request;
        while let Some(Call { number, image, setup, .. }) = next_call(&mut calls) {
            if !setup.is_empty() {
                domain.receive(number, image, Reader(setup))?;
            }
        }
    }

    let (mut previous, mut views) = (Reader::default(), [View::default(); MAX_WINDOWS]);
    let (mut started, mut growth) = (D::ticks(), 0);
    while let Some(call) = next_call(&mut request) {
        let Call { number, image, working_set, inputs, windows, implicit, .. } = call;
        let inputs = Inputs { encoded: Reader(inputs), previous, implicit: implicit.first_chunk() };
        if batch.replied() + growth > MAX_BATCH_BYTES || !inputs.are_ready() || !batch.claim() {
            break;
        }
        let was_loaded = domain.reset(number, image);
        if let Some(ranges @ [_, ..]) = working_set {
            let (context, mut pager) = domain.context(number);
            context.prefetch(ranges, &mut pager);
        }
        if !was_loaded {
            started = D::ticks();
        }

        batch.enter();
        let bytes_before = domain.context(number).0.resident_bytes();
        let (mut windows, mut count) = (Reader(windows), 0);
        while let Some(window) = windows.words().map(Window::from_words) {
            // SAFETY: `Domain`'s contract, and the views are cleared before the windows close.
            let bytes = unsafe { &*domain.open_window(number, window)? };
            *views.get_mut(count)? = View { number: window.number, address: window.address, bytes };
            count += 1;
        }
        let open = &views[..count];
        let result = domain.run(number, inputs, open);
        batch.leave();
        let (context, mut pager) = domain.context(number);
        let mut reply =
            Reply { writer: Writer::new(batch.free()), share: D::share, has_shared: false };
        reply.writer.rewind(REPLY_WORDS * WORD);
        let mut result = result.and_then(|()| context.collect(open, &mut reply, &mut pager));
        let Reply { writer: mut reply, has_shared, .. } = reply;
        if let Err(fault) = &mut result {
            reply.rewind(REPLY_WORDS * WORD);
            if count > 0 {
                *fault = context.classify_window_fault(*fault);
            }
        }
        let Diagnostics { stderr, printed, asked } = context.diagnostics(open, &mut pager);
        let mut outputs_len = reply.written() - REPLY_WORDS * WORD;
        if result.is_err() {
            outputs_len = printed.len();
            reply.bytes(printed);
        }
        let stderr_len = stderr.len();
        reply.bytes(stderr);

        let before = reply.written();
        if working_set.is_none() && result.is_ok() {
            context.working_set().for_each(|range| reply.words(range));
        }
        let [cause, value, instruction] = match result {
            Ok(()) => [0, reply.written() - before, 0],
            Err(fault) => [fault.cause.number(), fault.value, fault.instruction],
        };
        let now = D::ticks();
        let (elapsed, bytes) = (now.saturating_sub(started), context.resident_bytes());
        reply.patch(0, [cause, value, instruction, elapsed, bytes, asked, stderr_len, outputs_len]);
        (started, growth) = (now, growth + bytes.saturating_sub(bytes_before));
        let len = reply.written();
        drop(pager);
        if count > 0 {
            views.fill(View::default());
            domain.close_windows();
        }
        // Only the worker can give the next call a window on what has been shared.
        let outputs = &batch.publish(len)[REPLY_WORDS * WORD..];
        previous = Reader(if has_shared { &[] } else { &outputs[..outputs_len] });
        if result.is_err() {
            break;
        }
    }
    Some(())
}

/// The inputs of a call. It iterates over the sets.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    encoded: Reader<'a>,
    /// The outputs of the previous call.
    previous: Reader<'a>,
    /// `None` for a bare function.
    implicit: Option<&'a [u8; Implicit::SIZE]>,
}

impl<'a> Inputs<'a> {
    /// Prepares a pristine context for the call, as [`Context::prepare`] does.
    #[inline]
    pub fn prepare(
        self,
        context: &mut Context,
        views: &[View<'_>],
        exit: usize,
        pager: &mut impl Pager,
    ) -> Result<usize, Fault> {
        match self.resumed() {
            Some(resumed) => context.resume(resumed, exit, pager),
            None => context.prepare(self, self.implicit, views, exit, pager),
        }
    }

    /// The continuation and the resumption of a call that has waited.
    #[inline]
    fn resumed(mut self) -> Option<[&'a [u8]; 2]> {
        let [RESUMED, continuation, resumption] = self.encoded.words()? else { return None };
        Some([self.encoded.bytes(continuation)?, self.encoded.bytes(resumption)?])
    }

    #[inline]
    fn next_with_source(&mut self) -> Option<(usize, Items<'a>)> {
        let [source] = self.encoded.words()?;
        if source == INLINE {
            return Some((source, self.encoded.set()?));
        }
        let mut outputs = self.previous;
        for _ in 0..self.encoded.words::<1>()?[0] {
            outputs.set()?;
        }
        Some((source, outputs.set()?))
    }

    /// Whether every input is available, and is exactly one item where that is required.
    #[inline]
    fn are_ready(mut self) -> bool {
        if self.resumed().is_some() {
            return true;
        }
        while !self.encoded.0.is_empty() {
            match self.next_with_source() {
                Some((source, set)) if source != PREVIOUS_ITEM || set.len() == 1 => {}
                _ => return false,
            }
        }
        true
    }
}

impl<'a> Iterator for Inputs<'a> {
    type Item = Items<'a>;

    #[inline]
    fn next(&mut self) -> Option<Items<'a>> {
        self.next_with_source().map(|(_, set)| set)
    }
}

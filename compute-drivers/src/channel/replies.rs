//! Turns an engine's replies into reports.

use std::ops::Range;
use std::time::{Duration, Instant};

use dandelion_abi::channel::{CHANNEL, REPLY_WORDS};
use dandelion_abi::fault::Fault;
use dandelion_abi::wire::Reader;
use dandelion_abi::{Data, Sink, WORD};
use dandelion_memory_domains::Diagnostics;

use super::Launcher;
use super::contexts::Contexts;
use super::request::Encoded;
use crate::collector::Collector;
use crate::failure::Stop;
use crate::file_table::FileTable;
use crate::{Call, Cause, Chain, Failure, FailureKind, Interruption, Record, Report};

/// How far a batch has got. It takes a request for each stretch of calls that one process has the contexts for.
#[derive(Default)]
pub(super) struct BatchState {
    /// The chain that is under way, and its report so far.
    pub chain: usize,
    pub report: Report,
    /// How many calls the earlier requests had.
    pub earlier: usize,
    pub request: RequestState,
}

#[derive(Default)]
pub(super) struct RequestState {
    /// Its count of calls falls to those that the engine may still get to, those that have replied included.
    pub sent: Encoded,
    pub is_recalled: bool,
    /// How many calls have replied, and how long their replies are.
    pub replied: usize,
    read: usize,
    /// Where the latest outputs lie, until they are in the report.
    pub outputs: Option<Range<usize>>,
    /// Which call was last seen running, and when first.
    pub seen: Option<(usize, Instant)>,
    /// Whether that was in its function, rather than before or after.
    pub is_inside: bool,
    /// Why the running call has been interrupted, and when.
    pub stopping: Option<(Stop, Instant)>,
    pub was_interrupted: bool,
    /// When the running call was last paused, and for how long it has been in all.
    pub paused_at: Option<Instant>,
    pub paused: Duration,
}

impl RequestState {
    pub fn new(sent: Encoded) -> Self {
        Self { sent, ..Self::default() }
    }

    /// Why the first call without a reply has been interrupted, if it has.
    pub fn stop(&self) -> Option<Stop> {
        let is_that_call = self.seen.is_some_and(|(call, _)| call == self.replied);
        self.stopping.filter(|_| is_that_call).map(|(stop, _)| stop)
    }
}

impl BatchState {
    /// The first call without a reply.
    #[inline]
    pub fn next_call<'a>(&self, chains: &'a [Chain]) -> Option<&'a Call> {
        chains.get(self.chain)?.get(self.report.records.len())
    }

    /// Reads the new ones of `replies`. Returns `None` if one is malformed.
    pub fn read_replies(
        &mut self,
        (replies, launcher): (&[u8], &impl Launcher),
        (contexts, files): (&mut Contexts, &mut FileTable),
        chains: &[Chain],
        reports: &mut Vec<Report>,
    ) -> Option<()> {
        let mut unread = Reader(replies.get(self.request.read..)?);
        while let Some(
            [cause, value, instruction, ticks, open_bytes, asked, stderr_len, outputs_len],
        ) = unread.words()
        {
            let Self { request, report, .. } = self;
            let outputs = unread.bytes(outputs_len)?;
            let diagnostics =
                Diagnostics { stderr: unread.bytes(stderr_len)?, printed: &[], asked };
            let chain = chains.get(self.chain)?;
            let call = chain.get(report.records.len())?;
            let (function, time) =
                (&call.function, call.time(request.sent.times.of(request.replied)));
            let image = contexts.resize(function, Some(open_bytes).filter(|&it| it <= CHANNEL)?)?;
            let elapsed =
                launcher.duration(ticks).saturating_sub(std::mem::take(&mut request.paused));
            function.observe(elapsed);
            if cause == 0 {
                if value > 0 {
                    function.keep_working_set(unread.bytes(value)?);
                }
                report.records.reserve(chain.len() - report.records.len());
                let bytes = size_of_sets(Reader(outputs));
                report.records.push(Record { bytes, ..Record::new(elapsed, time, diagnostics) });
                let start = request.read + REPLY_WORDS * WORD;
                request.outputs = Some(start..start + outputs_len);
            } else if cause == Cause::NeedsCopies.number() {
                // The batch has ended, and this call counts as not begun.
                function.disable_windows();
                (request.sent.calls, request.is_recalled) = (request.replied, true);
                request.read = replies.len();
                break;
            } else {
                let failure = match (Cause::from_number(cause)?, request.stop()) {
                    (Cause::Interrupted, Some(stop)) => {
                        request.was_interrupted = true;
                        Failure::stopped(stop, function.timeout())
                    }
                    (cause, _) => Failure::fault(Fault { cause, value, instruction }, image),
                };
                let failure =
                    failure.with_diagnostics(Diagnostics { printed: outputs, ..diagnostics });
                (report.failure, report.failed_after) = (Some(failure), elapsed);
                report.failed_time = time;
            }
            request.replied += 1;
            request.read = replies.len() - unread.0.len();
            if cause != 0 || report.records.len() == chain.len() {
                let mut report = self.close_chain(replies, files);
                report.interruption = Interruption::take(&mut report.outputs, function, image);
                let kind = report.failure.as_ref().map(|it| it.kind);
                self.request.sent.goes_on &= kind.is_none();
                reports.push(report);
                // The engine would go on, but the scheduler counts on a lost call to end its batch.
                if kind == Some(FailureKind::Lost) {
                    return None;
                }
            }
        }
        Some(())
    }

    /// Copies the latest outputs to the report.
    pub fn collect(&mut self, replies: &[u8], files: &mut FileTable) {
        let Some(range) = self.request.outputs.take() else { return };
        let mut outputs = Reader(replies.get(range).unwrap_or_default());
        let mut collector = Collector::new(files, usize::MAX);
        while let Some(items) = outputs.set() {
            items.for_each(|item| collector.item(item));
            collector.end_set();
        }
        let report = &mut self.report;
        match collector.finish() {
            Ok(outputs) => report.outputs = outputs,
            Err(_) if report.failure.as_ref().is_some_and(|it| it.kind != FailureKind::Lost) => {}
            Err(failure) => {
                report.records.pop();
                report.failure = failure;
            }
        }
    }

    pub fn close_chain(&mut self, replies: &[u8], files: &mut FileTable) -> Report {
        self.collect(replies, files);
        self.chain += 1;
        std::mem::take(&mut self.report)
    }
}

/// The lengths come from the engine and are untrusted, so their sum saturates.
fn size_of_sets(mut sets: Reader<'_>) -> usize {
    let sizes = std::iter::from_fn(|| sets.set()).flatten().map(|item| match item.data {
        Data::Here(bytes) => bytes.len(),
        Data::Shared { len, .. } => len,
    });
    sizes.fold(0, usize::saturating_add)
}

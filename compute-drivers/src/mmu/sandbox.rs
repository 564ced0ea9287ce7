//! One function's process.
//!
//! Invariant: the worker touches the shared memory only while it holds an unanswered notification
//! from the stub, or after it has reaped the process. That has one thread, which is then waiting in the
//! kernel. A stop or a freeze interrupts that wait, and the kernel then repeats the stub's system call, so
//! no other instruction runs. If somebody sends it a fault's signal from outside, the stub's handler runs and
//! the kernel writes a frame to the signal stack; the call then fails with the process, and is run again.

use std::fs::File;
use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use dandelion_abi::engine::{ENGINE, EXIT, GROWTH_STEP};
use dandelion_abi::fault::Fault;
use dandelion_abi::mmu::{CONTROL, HAS_SYSCALL, NOTIFIED_AT, RETURNED, SYSCALL, TRAPPED, UNREAD};
use dandelion_abi::program::Implicit;
use dandelion_abi::window::{Syscall, WINDOWS};
use dandelion_abi::{read_words, write_words};
use dandelion_data::{Outputs, Set};
use dandelion_memory_domains::trap::Verdict;
use dandelion_memory_domains::{Diagnostics, Image, Reuse};

use super::Template;
use super::memory::Memory;
use super::stub::Stub;
use super::windows::{Windows, syscall};
use crate::collector::{Collector, Uncollected};
use crate::context_cache::QUICK_BYTES;
use crate::notify::{Listener, Notification, send_file};
use crate::process::Process;
use crate::{Call, Cause, host};

/// The kernel's memory for a process, which is mostly page tables.
const KERNEL_PAGES: usize = 32;

/// How long the stub may take over a queued system call, on a machine under any load.
const SYSCALL_TIMEOUT: Duration = Duration::from_secs(10);

/// The system calls that a reset queues count against the next call's timeout, so beyond this many, which take some
/// tens of milliseconds, the process is replaced.
const MAX_QUEUED: usize = 2048;

/// A context is replaced once its copies of closed pages, which no budget counts, exceed this.
const MAX_UNCOUNTED: usize = 4 << 20;

pub(super) struct Sandbox {
    // In this order, so that the process is gone before the memory and the image are.
    process: Process,
    listener: Listener,
    memory: Memory,
    windows: Windows,
    /// The notification that the process is waiting in, if the worker holds one.
    held: Option<u64>,
    /// The number and arguments of the last system call that the worker has held or permitted.
    latest: Syscall,
    /// How large the context was when the host last had room for it to grow.
    checked_bytes: usize,
    stub: Stub,
    is_single_use: bool,
    /// The latest answer, which the stub may miss.
    answer: i64,
    /// The result of the last reset, until the next call begins.
    reuse: Option<Reuse>,
}

/// The state of the call in a sandbox.
pub(super) enum CallState {
    Running,
    /// Its outputs can be collected.
    Exited,
    Failed(Fault),
}

impl Sandbox {
    pub fn start(template: &Template, image: Arc<Image>) -> io::Result<Self> {
        let mut memory = Memory::new(image)?;
        let (socket, theirs) = UnixStream::pair()?;
        memory.image.archives().iter().try_for_each(|archive| send_file(&socket, archive))?;
        let source = match memory.image.own_file() {
            Some(file) => file.try_clone()?,
            None => memory.image.pool().file()?.read_only()?,
        };
        let mut process = template.program.spawn(&memory.shared.file, source.into(), theirs)?;
        let (listener, end, first) = Listener::connect(&mut process, &socket)?;
        if (first.number, first.address) != (RETURNED, NOTIFIED_AT) {
            return Err(io::Error::other("it failed while it was being set up"));
        }
        // With the set-up code goes the only instruction that the filter lets through.
        let stub_end = ENGINE + memory.context.layout().page_size();
        memory.shared.syscalls.push_back(syscall(libc::SYS_munmap, stub_end..end, 0));
        Ok(Self {
            process,
            listener,
            memory,
            windows: Windows::default(),
            held: Some(first.id),
            latest: system_call(&first),
            checked_bytes: 0,
            stub: Stub::new(first.arguments[0]),
            is_single_use: template.is_single_use,
            answer: 0,
            reuse: None,
        })
    }

    pub fn image(&self) -> &Arc<Image> {
        &self.memory.image
    }

    pub fn process(&mut self) -> &mut Process {
        &mut self.process
    }

    /// The memory that it takes before any call.
    pub fn fixed_bytes(&self) -> usize {
        self.image().cost() + CONTROL + KERNEL_PAGES * self.image().layout().page_size()
    }

    pub fn resident_bytes(&self) -> usize {
        self.memory.context.resident_bytes()
    }

    /// Whether it holds addresses of the worker's that others may soon lack, and so must not be kept idle.
    pub fn holds_scarce_addresses(&self) -> bool {
        self.memory.shared.addresses.are_scarce()
    }

    /// Makes the context pristine, unless it still is. A sandbox in the middle of a call cannot be, and is stale.
    pub fn reset(&mut self) -> Reuse {
        let reuse = self.reuse.unwrap_or_else(|| self.reset_context());
        *self.reuse.insert(reuse)
    }

    fn reset_context(&mut self) -> Reuse {
        // Looking at a page of shared memory allocates it, so a sparse context is cheaper to replace.
        let Memory { context, shared, .. } = &mut self.memory;
        let open = context.resident_bytes();
        let is_spent = self.held.is_none() || self.is_single_use;
        if is_spent || open > 2 * QUICK_BYTES && shared.is_sparse(open) {
            return Reuse::Discard;
        }
        let reuse = context.reset(shared);
        let is_bloated = context.take_copied(MAX_UNCOUNTED)
            && shared.allocated() > context.resident_bytes() + MAX_UNCOUNTED;
        if is_bloated || shared.syscalls.len() > MAX_QUEUED { Reuse::Discard } else { reuse }
    }

    /// The pages that its calls have opened.
    pub fn working_set(&self) -> Vec<u8> {
        self.memory.context.working_set().flatten().flat_map(usize::to_le_bytes).collect()
    }

    /// Opens such pages in a sandbox that has just been started.
    pub fn prefetch(&mut self, working_set: &[u8]) {
        self.memory.context.prefetch(working_set, &mut self.memory.shared);
    }

    /// Starts a call, right after a [`Self::reset`].
    pub fn begin<'a>(
        &mut self,
        call: &Call,
        inputs: impl Iterator<Item = &'a Set> + Clone,
        implicit: Option<Implicit>,
    ) -> io::Result<CallState> {
        self.reuse = None;
        self.control()?;
        let Memory { context, shared, .. } = &mut self.memory;
        self.windows.choose(&call.function, context.layout(), inputs.clone().flatten());
        let sets = inputs.map(|set| set.iter().map(|item| self.windows.item_ref(item)));
        let (views, entry) = (self.windows.views(), context.layout().entry);
        let implicit = implicit.map(Implicit::to_bytes);
        let prepared = match &call.resumed {
            Some(resumed) => context.resume(resumed.parts(), EXIT, shared),
            None => context.prepare(sets, implicit.as_ref(), &views, EXIT, shared),
        };
        match prepared {
            Ok(stack_pointer) => {
                let Self { listener, held, latest, memory, .. } = self;
                self.windows.open(
                    |file| pass_file(listener, held, latest, file),
                    &mut memory.shared.syscalls,
                )?;
                self.enter(entry, stack_pointer)
            }
            Err(fault) => Ok(CallState::Failed(fault)),
        }
    }

    /// Takes away the windows of a call that has ended, so that an idle process keeps no item in memory.
    /// After an error the sandbox is of no more use.
    pub fn close_windows(&mut self) -> io::Result<()> {
        if !self.windows.is_empty() {
            self.memory.shared.syscalls.push_back(syscall(libc::SYS_munmap, WINDOWS, 0));
            self.enter(EXIT, 0)?;
            let started = Instant::now();
            while let Some(left) = SYSCALL_TIMEOUT.checked_sub(started.elapsed()) {
                match self.step(left)? {
                    CallState::Running => {}
                    CallState::Exited => {
                        self.windows.clear();
                        return Ok(());
                    }
                    CallState::Failed(_) => break,
                }
            }
            return Err(io::Error::other("it did not end cleanly"));
        }
        Ok(())
    }

    /// Reclassifies a fault that the windows caused, so that the call is retried with copies.
    pub fn classify(&self, fault: Fault) -> Fault {
        if self.windows.is_empty() {
            fault
        } else {
            self.memory.context.classify_window_fault(fault)
        }
    }

    /// Handles what the process does next, if it does anything within `timeout`. After an error
    /// the sandbox is of no more use.
    pub fn step(&mut self, timeout: Duration) -> io::Result<CallState> {
        let notification = self.listener.next(timeout);
        let Some(notification) = notification.map_err(|error| self.process.explain(error))? else {
            return self
                .process
                .exit_reason()
                .map_or(Ok(CallState::Running), |ending| Err(io::Error::other(ending)));
        };
        let Notification { id, number, address, arguments: [a, b, c, d, e, _] } = notification;
        if address != NOTIFIED_AT {
            return Err(io::Error::other("it called from outside its stub"));
        }
        let call = system_call(&notification);
        self.held = Some(id);
        if call == self.latest
            && matches!(number, RETURNED | TRAPPED)
            && read_words(&self.control()?[UNREAD..]) != Some([0])
        {
            // The stub has missed the answer. A function that pretends so gains nothing, since an answer
            // runs no system call.
            self.held = None;
            return self.listener.answer(id, self.answer).map(|()| CallState::Running);
        }
        if let Some(&syscall) = self.memory.shared.syscalls.front() {
            // The function has not run since the queued system call was written, so it cannot have made this call.
            if call != syscall {
                return Err(io::Error::other("it did not start cleanly"));
            }
            self.announce_syscall(1)?;
            self.held = None;
            if self.listener.permit(id)? {
                self.latest = call;
                self.memory.shared.syscalls.pop_front();
            }
            return Ok(CallState::Running);
        }
        if std::mem::replace(&mut self.latest, call) == call
            && !matches!(number, RETURNED | TRAPPED)
        {
            // The stub has missed the last permission, or the function pretends so. Neither gets another.
            return Err(io::Error::other("it repeated a system call"));
        }
        let handle = || self.stub.handle(&mut self.memory, [a, b, c, d, e]);
        let Some((verdict, answer)) = (number == TRAPPED).then(handle).flatten() else {
            return Ok(if number == RETURNED {
                CallState::Exited
            } else {
                CallState::Failed(Cause::Gate.with(0))
            });
        };
        match verdict {
            Verdict::Resume if !self.may_grow() => {
                Ok(CallState::Failed(Cause::HostFull.with(self.resident_bytes())))
            }
            Verdict::Resume => self.resume(answer),
            Verdict::Exit => Ok(CallState::Exited),
            Verdict::Fail(fault) => Ok(CallState::Failed(fault)),
        }
    }

    /// Whether the host has room for the context to go on growing. Its memory is a file that the worker
    /// holds too, so the kernel would free none of it by killing the process, and might kill the worker next.
    fn may_grow(&mut self) -> bool {
        let bytes = self.resident_bytes();
        if bytes < self.checked_bytes + GROWTH_STEP {
            return true;
        }
        self.checked_bytes = bytes;
        // What is open can be filled without another fault.
        let untouched = bytes.saturating_sub(self.memory.shared.allocated());
        host::take_memory(bytes, GROWTH_STEP + untouched).is_some()
    }

    /// The outputs of a call that has exited, of which no more than `limit` is copied.
    pub fn collect(&mut self, limit: usize) -> Result<Result<Outputs, Uncollected>, Fault> {
        self.held.ok_or(Cause::Gate.with(0))?;
        let (views, files) = self.windows.views_and_files();
        let mut collector = Collector::new(files, limit);
        self.memory.context.collect(&views, &mut collector, &mut self.memory.shared)?;
        Ok(collector.finish())
    }

    /// The call's standard error and other diagnostics. A running call is killed, so that they can be read.
    pub fn diagnostics(&mut self) -> Diagnostics<'_> {
        if self.held.is_none() {
            self.process.kill();
        }
        self.memory.context.diagnostics(&self.windows.views(), &mut self.memory.shared)
    }

    /// Runs from `entry`, with every register reset.
    fn enter(&mut self, entry: usize, stack_pointer: usize) -> io::Result<CallState> {
        // The function can have written anything there.
        self.control()?.fill(0);
        let answer = self.stub.start(&mut self.memory, entry, stack_pointer);
        self.resume(answer)
    }

    fn resume(&mut self, answer: i64) -> io::Result<CallState> {
        self.announce_syscall(0)?;
        write_words(&mut self.control()?[UNREAD..], [1]);
        self.answer = answer;
        let id = self.held.take().unwrap_or_default();
        self.listener.answer(id, self.answer).map(|()| CallState::Running)
    }

    /// Tells the stub which system call to make next: the one at `index` in the queue, or none.
    fn announce_syscall(&mut self, index: usize) -> io::Result<()> {
        let next = self.memory.shared.syscalls.get(index).copied();
        let control = self.control()?;
        write_words(&mut control[HAS_SYSCALL..], [next.is_some().into()]);
        write_words(&mut control[SYSCALL..], next.unwrap_or_default());
        Ok(())
    }

    fn control(&mut self) -> io::Result<&mut [u8]> {
        self.held.ok_or_else(|| io::Error::other("it is still running"))?;
        Ok(self.memory.shared.control())
    }
}

/// Hands a file to a process that waits in the `held` notification, of the system call `latest`. If a stop has
/// withdrawn that, this waits for it to be raised again.
fn pass_file(
    listener: &Listener,
    held: &mut Option<u64>,
    latest: &Syscall,
    file: &File,
) -> io::Result<usize> {
    let started = Instant::now();
    while let Some(left) = SYSCALL_TIMEOUT.checked_sub(started.elapsed()) {
        if let Some(descriptor) = listener.add_descriptor(held.unwrap_or_default(), file)? {
            return Ok(descriptor);
        }
        match listener.next(left)? {
            Some(again) if system_call(&again) == *latest => *held = Some(again.id),
            Some(_) => break,
            None => {}
        }
    }
    Err(io::Error::other("it did not start cleanly"))
}

fn system_call(
    &Notification { number, arguments: [a, b, c, d, e, f], .. }: &Notification,
) -> Syscall {
    [number, a, b, c, d, e, f]
}

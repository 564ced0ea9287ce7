//! Signals. They come from the program itself, from its timers and from its faults, and arrive as a system call ends.

use alloc::vec::Vec;

use dandelion_abi::paging::Exception;

use super::time::duration_of;
use super::{State, ThreadId, Wait};
use crate::arch::Frame;
use crate::errno::{EAGAIN, EINTR, EINVAL, ENOMEM, EPERM, ESRCH, Halt, Result, require};
use crate::kernel::Kernel;
use crate::kernel::process::USER_ID;
use crate::{platform, user};

pub const SIGABRT: usize = 6;
const SIGKILL: usize = 9;
const SIGSEGV: usize = 11;
pub const SIGPIPE: usize = 13;
const SIGSTOP: usize = 19;
const FIRST_REAL_TIME: usize = 32;
const SIGNALS: usize = 64;
/// `SIGCHLD`, `SIGCONT`, `SIGURG` and `SIGWINCH`.
const HARMLESS: u64 = bit(17) | bit(18) | bit(23) | bit(28);
const UNBLOCKABLE: u64 = bit(SIGKILL) | bit(SIGSTOP);
const MAX_PENDING: usize = 4096;

const DEFAULT: usize = 0;
const IGNORE: usize = 1;
const ON_STACK: usize = 0x0800_0000;
const RESTART: usize = 0x1000_0000;
const NO_DEFER: usize = 0x4000_0000;
const RESET_HANDLER: usize = 0x8000_0000;

const FROM_KILL: i32 = 0;
const FROM_THREAD: i32 = -6;

/// A `struct sigaction`: the handler, the flags, the restorer and the mask.
type Action = [usize; 4];

pub struct Signals {
    /// Empty until one is set.
    actions: Vec<Action>,
    pending: Vec<Pending>,
}

/// A signal that has not been delivered.
#[derive(Clone, Copy)]
pub struct Pending {
    pub signal: usize,
    /// `None` if any thread may take it.
    pub thread: Option<ThreadId>,
    pub code: i32,
    /// The fields of its `siginfo_t` that depend on the code.
    pub details: [usize; 2],
}

const fn bit(signal: usize) -> u64 {
    1 << (signal - 1)
}

impl Pending {
    fn info(&self) -> [u32; 32] {
        let ([a, b], mut info) = (self.details, [0; 32]);
        info[..8].copy_from_slice(
            &[self.signal, 0, self.code as usize, 0, a, a >> 32, b, b >> 32].map(|it| it as u32),
        );
        info
    }
}

impl Signals {
    pub const fn new() -> Self {
        Self { actions: Vec::new(), pending: Vec::new() }
    }

    fn action(&self, signal: usize) -> Action {
        self.actions.get(signal - 1).copied().unwrap_or_default()
    }

    fn is_ignored(&self, signal: usize) -> bool {
        let handler = self.action(signal)[0];
        handler == IGNORE || handler == DEFAULT && HARMLESS & bit(signal) != 0
    }

    fn set_action(&mut self, signal: usize, action: Action) {
        self.actions.resize(SIGNALS, Action::default());
        self.actions[signal - 1] = action;
        platform::set_caught(signal, action[0] > IGNORE);
        if self.is_ignored(signal) {
            self.pending.retain(|it| it.signal != signal);
        }
    }

    /// The position of the lowest of the `wanted` signals that `thread` could take.
    fn find(&self, thread: ThreadId, wanted: u64) -> Option<usize> {
        let all = self.pending.iter().enumerate();
        let own = all.filter(|(_, it)| {
            it.thread.is_none_or(|it| it == thread) && wanted & bit(it.signal) != 0
        });
        own.min_by_key(|(_, it)| it.signal).map(|(index, _)| index)
    }

    pub(super) fn forget(&mut self, thread: ThreadId) {
        self.pending.retain(|it| it.thread != Some(thread));
    }
}

impl Kernel {
    /// Returns `false` if the same signal was pending already, or too many are.
    pub(super) fn send(&mut self, mut new: Pending) -> bool {
        let tasks = &mut self.tasks;
        // As on Linux, the main thread takes a signal for the process if it can.
        let accepts = |id| new.thread.is_none_or(|it| it == id);
        let taker = tasks
            .threads
            .iter()
            .find(|(id, it)| accepts(*id) && it.mask & bit(new.signal) == 0)
            .map(|(id, _)| id);
        new.thread = taker.or(new.thread);
        let is_repeated = |it: &Pending| (it.signal, it.thread) == (new.signal, new.thread);
        if taker.is_some() && tasks.signals.is_ignored(new.signal) {
            return true;
        } else if new.signal < FIRST_REAL_TIME && tasks.signals.pending.iter().any(is_repeated)
            || tasks.signals.pending.len() == MAX_PENDING
        {
            return false;
        }
        tasks.signals.pending.push(new);
        tasks.is_busy = true;
        taker.into_iter().for_each(|id| tasks.wake(id, State::Roused));
        tasks.note_change();
        true
    }

    /// Sends the current thread a signal for what it has just done.
    pub fn raise(&mut self, signal: usize) {
        self.send(Pending {
            signal,
            thread: Some(self.tasks.current),
            code: FROM_KILL,
            details: [0; 2],
        });
    }

    fn send_own(
        &mut self,
        thread: Option<ThreadId>,
        signal: usize,
        (code, sender, value): (i32, usize, usize),
    ) -> Result {
        let signal = signal as u32 as usize;
        require(signal <= SIGNALS, EINVAL)?;
        let details = [sender as u32 as usize | USER_ID << 32, value];
        let is_sent = signal == 0 || self.send(Pending { signal, thread, code, details });
        require(is_sent || signal < FIRST_REAL_TIME, EAGAIN).map(|()| 0)
    }

    pub fn kill(&mut self, process: usize, signal: usize) -> Result {
        let id = (process as i32).unsigned_abs() as usize;
        require(id == 0 || process as i32 == -1 || self.world().is_own_process(id), ESRCH)?;
        self.send_own(None, signal, (FROM_KILL, id, 0))
    }

    pub fn kill_thread(&mut self, process: usize, number: usize, signal: usize) -> Result {
        let thread = self.find_thread(number)?;
        self.send_own(Some(thread), signal, (FROM_THREAD, process, 0))
    }

    pub fn queue_signal(&mut self, process: usize, signal: usize, info: usize) -> Result {
        self.require_own(process)?;
        let [_, code, sender, value] = user::read::<[usize; 4]>(info)?;
        self.send_own(None, signal, (code as i32, sender, value))
    }

    pub fn sigaction(&mut self, signal: usize, new: usize, old: usize) -> Result {
        let signal = signal as u32 as usize;
        require(
            (1..=SIGNALS).contains(&signal) && (new == 0 || UNBLOCKABLE & bit(signal) == 0),
            EINVAL,
        )?;
        let previous = self.tasks.signals.action(signal);
        user::read_optional(new)?
            .into_iter()
            .for_each(|action| self.tasks.signals.set_action(signal, action));
        user::write_optional(old, previous)
    }

    pub fn sigprocmask(&mut self, how: usize, new: usize, old: usize) -> Result {
        let previous = self.tasks.thread().mask;
        if let Some(given) = user::read_optional::<u64>(new)? {
            let masks = [previous | given, previous & !given, given];
            self.tasks.thread().mask = masks.get(how as u32 as usize).ok_or(EINVAL)? & !UNBLOCKABLE;
        }
        user::write_optional(old, previous)
    }

    /// Replaces the mask by the one at `address`, if any, until the system call has ended.
    pub fn mask_during_call(&mut self, address: usize) -> Result<()> {
        if let Some(mask) = user::read_optional::<u64>(address)? {
            let thread = self.tasks.thread();
            thread.old_mask.get_or_insert(thread.mask);
            thread.mask = mask & !UNBLOCKABLE;
            self.tasks.is_busy = true;
        }
        Ok(())
    }

    pub fn sigpending(&mut self, address: usize) -> Result {
        let own = self
            .tasks
            .signals
            .pending
            .iter()
            .filter(|it| it.thread.is_none_or(|it| it == self.tasks.current));
        user::write(address, own.fold(0, |all, it| all | bit(it.signal)))
    }

    pub fn sigsuspend(&mut self, mask: usize) -> Result {
        self.mask_during_call(mask)?;
        self.wait(Wait::Nothing, None).map(|()| 0)
    }

    pub fn is_pending(&self, wanted: u64) -> bool {
        self.tasks.signals.find(self.tasks.current, wanted).is_some()
    }

    /// Takes one of the `wanted` signals without delivering it, and returns its `siginfo_t`.
    pub fn take_signal(&mut self, wanted: u64) -> Option<[u32; 32]> {
        let index = self.tasks.signals.find(self.tasks.current, wanted & !UNBLOCKABLE)?;
        Some(self.tasks.signals.pending.remove(index).info())
    }

    pub fn sigtimedwait(&mut self, wanted: usize, info: usize, timeout: usize) -> Result {
        let Some(taken) = self.take_signal(user::read(wanted)?) else {
            self.wait(Wait::Change, duration_of(timeout)?)?;
            return Err(EAGAIN);
        };
        user::write_optional(info, taken).map(|_| taken[0] as usize)
    }

    /// The current thread's `stack_t`.
    fn signal_stack(&mut self, stack_pointer: usize) -> [usize; 3] {
        const DISABLED: usize = 2;
        let describe = |[start, len]: [usize; 2]| {
            [start, (stack_pointer.wrapping_sub(start + 1) < len).into(), len]
        };
        self.tasks.thread().signal_stack.map_or([0, DISABLED, 0], describe)
    }

    pub fn sigaltstack(&mut self, new: usize, old: usize, frame: &Frame) -> Result {
        const SMALLEST: usize = 2048;
        let previous = self.signal_stack(frame.stack_pointer());
        if let Some([start, flags, len]) = user::read_optional::<[usize; 3]>(new)? {
            require(previous[1] != 1, EPERM)?;
            require(flags as u32 <= 2, EINVAL)?;
            require(flags as u32 == 2 || len >= SMALLEST, ENOMEM)?;
            self.tasks.thread().signal_stack = (flags as u32 != 2).then_some([start, len]);
        }
        user::write_optional(old, previous)
    }

    pub fn sigreturn(&mut self, frame: &mut Frame) -> Result {
        self.tasks.thread().mask = frame.leave_handler()? & !UNBLOCKABLE;
        Err(Halt::Replaced)
    }

    /// The position of the next signal that does something to the current thread.
    fn next_signal(&mut self) -> Option<usize> {
        loop {
            let (mask, current, signals) =
                (self.tasks.thread().mask, self.tasks.current, &mut self.tasks.signals);
            let index = signals.find(current, !mask)?;
            if !signals.is_ignored(signals.pending[index].signal) {
                return Some(index);
            }
            signals.pending.remove(index);
        }
    }

    pub fn has_signal(&mut self) -> bool {
        self.next_signal().is_some()
    }

    /// Ends a system call that would wait although a signal is there.
    pub(super) fn interrupt(&mut self, frame: &mut Frame) -> Result {
        let flags = self
            .next_signal()
            .map_or(0, |it| self.tasks.signals.action(self.tasks.signals.pending[it].signal)[1]);
        let call = self.tasks.thread().call.ok_or(EINTR)?;
        if call.progress > 0 {
            return Ok(call.progress);
        }
        require(
            flags & RESTART != 0
                && call.deadline.is_none()
                && matches!(call.what, Wait::Transfer | Wait::Futex { .. }),
            EINTR,
        )?;
        frame.rewind();
        Err(Halt::Replaced)
    }

    pub(super) fn deliver_signals(&mut self, frame: &mut Frame) {
        while let Some(index) = self.next_signal() {
            let pending = self.tasks.signals.pending.remove(index);
            self.deliver(pending, frame, false);
        }
        let thread = self.tasks.thread();
        if let Some(mask) = thread.old_mask.take() {
            thread.mask = mask;
            self.deliver_signals(frame);
        }
    }

    fn deliver(&mut self, pending: Pending, frame: &mut Frame, is_fault: bool) {
        let Pending { signal, .. } = pending;
        let [handler, flags, restorer, mask] = self.tasks.signals.action(signal);
        if handler == DEFAULT {
            self.die_of(signal);
        } else if flags & RESET_HANDLER != 0 {
            self.tasks.signals.set_action(signal, [DEFAULT, flags, restorer, mask]);
        }
        let stack @ [start, state, len] = self.signal_stack(frame.stack_pointer());
        let top =
            if flags & ON_STACK != 0 && state == 0 { start + len } else { frame.stack_pointer() };
        let thread = self.tasks.thread();
        let old_mask = thread.old_mask.take().unwrap_or(thread.mask);
        thread.mask |=
            (mask as u64 | if flags & NO_DEFER == 0 { bit(signal) } else { 0 }) & !UNBLOCKABLE;
        if frame
            .enter_handler((top, stack), [handler, restorer], pending.info(), old_mask, is_fault)
            .is_err()
        {
            self.die_of(SIGSEGV);
        }
    }

    fn die_of(&mut self, signal: usize) -> ! {
        platform::log(match signal {
            SIGABRT => b"dandelion: the program aborted\n",
            _ => b"dandelion: the program killed itself with a signal\n",
        });
        self.exit(128 + signal as i32)
    }

    /// Handles a fault that the engine has passed on.
    pub fn fault(&mut self, Exception { signal, code, address }: Exception, frame: &mut Frame) {
        if self.tasks.thread().mask & bit(signal) != 0 {
            // The instruction faults again, and then the engine reports it.
            return platform::set_caught(signal, false);
        }
        self.deliver(
            Pending { signal, thread: None, code: code as i32, details: [address, 0] },
            frame,
            true,
        );
    }
}

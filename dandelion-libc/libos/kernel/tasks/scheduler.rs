//! Ends a system call: with its result, or by blocking its thread and running another.

use alloc::boxed::Box;

use dandelion_vfs::clock::READING;

use super::signals::SIGABRT;
use super::{State, Tasks, ThreadId, Wait, Waiting};
use crate::arch::{Extended, Frame};
use crate::errno::{Halt, Result};
use crate::kernel::Kernel;
use crate::platform;

/// A thread that never waits gives way after this many system calls, such as readings of the clock.
const TURN: usize = 1000;

impl Tasks {
    /// Lets a blocked thread make its system call again.
    pub(super) fn wake(&mut self, id: ThreadId, state: State) {
        let Some(call) = self.threads[id].call.as_mut().filter(|call| call.state == State::Blocked)
        else {
            return;
        };
        call.state = state;
        match call.what {
            Wait::Futex { key, .. } => _ = self.futexes.remove(&key),
            Wait::Transfer | Wait::Change => self.watchers.retain(|&other| other != id),
            Wait::Nothing => {}
        }
        if let Some(deadline) = call.deadline {
            self.deadlines.remove(&(deadline, id));
        }
        self.ready.push_back(id);
    }

    /// Says that a descriptor may have become ready, or a signal pending.
    #[inline]
    pub fn note_change(&mut self) {
        if !self.watchers.is_empty() {
            core::mem::take(&mut self.watchers)
                .into_iter()
                .for_each(|id| self.wake(id, State::Roused));
        }
    }

    /// How many bytes the current system call had written when it last had to wait.
    pub fn progress(&mut self) -> usize {
        self.thread().call.map_or(0, |call| call.progress)
    }

    /// Has turns counted from now on, so that a thread which polls for a reply is noticed.
    pub fn expect_waits(&mut self) {
        self.is_busy = true;
    }

    /// Ends the current thread's turn after this system call.
    pub fn give_way(&mut self) {
        self.turn = TURN;
    }

    /// Keeps the current thread's turn from ending after this system call.
    pub fn renew_turn(&mut self) {
        self.turn = self.turn.min(TURN - 2);
    }

    fn block(&mut self) {
        let id = self.current;
        let Some(call) = self.thread().call.as_mut() else { return };
        call.state = State::Blocked;
        let Waiting { what, deadline, .. } = *call;
        match what {
            Wait::Futex { key, .. } => _ = self.futexes.insert(key, id),
            Wait::Transfer | Wait::Change => self.watchers.push(id),
            Wait::Nothing => {}
        }
        self.deadlines.extend(deadline.map(|deadline| (deadline, id)));
    }

    fn switch_to(&mut self, id: ThreadId, frame: &mut Frame, is_alive: bool) {
        self.turn = 0;
        if is_alive && id == self.current {
            return;
        } else if is_alive {
            let saved = self
                .thread()
                .saved
                .get_or_insert_with(|| Box::new((Frame::default(), Extended::EMPTY)));
            saved.0 = *frame;
            saved.1.save();
        }
        self.current = id;
        if let Some(saved) = &self.thread().saved {
            *frame = saved.0;
            saved.1.restore();
        }
    }
}

impl Kernel {
    #[inline]
    pub fn system_call(&mut self, frame: &mut Frame) {
        match self.serve(frame) {
            Ok(value) if !self.tasks.is_busy => frame.set_result(value),
            Err(Halt::Errno(errno)) if !self.tasks.is_busy => {
                frame.set_result(usize::from(errno).wrapping_neg())
            }
            result => self.finish(result, frame),
        }
    }

    /// Has the current thread wait for `what`, and for at most `timeout` since it first did in this system call.
    /// Returns only once that time is over.
    pub fn wait(&mut self, what: Wait, timeout: Option<u64>) -> Result<()> {
        self.wait_after(what, timeout, 0)
    }

    /// The same for a call that has written `progress` bytes.
    pub fn wait_after(&mut self, what: Wait, timeout: Option<u64>, progress: usize) -> Result<()> {
        let deadline = match self.tasks.thread().call {
            Some(Waiting { state: State::TimedOut, .. }) => return Ok(()),
            Some(call) => call.deadline,
            None if timeout == Some(0) => return Ok(()),
            None => timeout.map(|timeout| self.world().elapsed().saturating_add(timeout)),
        };
        self.tasks.thread().call = Some(Waiting { what, deadline, state: State::Roused, progress });
        Err(Halt::Blocked)
    }

    /// How much is left of a `timeout` that the current system call may have waited for.
    pub fn time_left(&mut self, timeout: u64) -> u64 {
        let now = self.world().elapsed();
        match self.tasks.thread().call {
            Some(Waiting { state: State::TimedOut, .. }) => 0,
            call => call
                .and_then(|call| call.deadline)
                .map_or(timeout, |deadline| deadline.saturating_sub(now)),
        }
    }

    #[inline(never)]
    fn finish(&mut self, mut result: Result, frame: &mut Frame) {
        loop {
            let is_alive = self.tasks.threads.get(self.tasks.current).is_some();
            if result == Err(Halt::Blocked) && self.has_signal() {
                result = self.interrupt(frame);
            }
            match result {
                Ok(value) => frame.set_result(value),
                Err(Halt::Errno(errno)) => frame.set_result(usize::from(errno).wrapping_neg()),
                Err(Halt::Blocked) => self.tasks.block(),
                Err(Halt::Replaced) => {}
            }
            if is_alive && result != Err(Halt::Blocked) {
                self.tasks.thread().call = None;
                self.tick();
                self.deliver_signals(frame);
                self.tasks.turn += 1;
                if self.tasks.turn < TURN {
                    return;
                }
                self.tasks.turn = if self.waits.calls.has_pending() { 0 } else { TURN };
                self.wait_if_polling();
                if self.tasks.ready.is_empty() {
                    return;
                }
                self.tasks.ready.push_back(self.tasks.current);
            }
            let next = self.next_thread();
            self.tasks.switch_to(next, frame, is_alive);
            if self.tasks.thread().call.is_none() {
                return self.deliver_signals(frame);
            }
            result = self.serve(frame);
        }
    }

    /// While something waits for a time, each system call takes a little, or a thread that polls would wait for ever.
    fn tick(&mut self) {
        if let Some(deadline) = self.next_deadline() {
            self.world().advance(READING);
            let now = self.world().elapsed();
            if deadline <= now {
                self.expire(now);
            }
        }
        self.expire_cpu_timers();
    }

    fn next_deadline(&self) -> Option<u64> {
        self.tasks
            .deadlines
            .first()
            .map(|&(deadline, _)| deadline)
            .into_iter()
            .chain(self.next_timer())
            .min()
    }

    fn expire(&mut self, now: u64) {
        while let Some(&(_, id)) =
            self.tasks.deadlines.first().filter(|(deadline, _)| *deadline <= now)
        {
            self.tasks.wake(id, State::TimedOut);
        }
        self.expire_timers(now);
    }

    fn next_thread(&mut self) -> ThreadId {
        loop {
            if let Some(id) = self.tasks.ready.pop_front() {
                return id;
            }
            let deadline = self.next_deadline();
            let timeout = deadline.map(|it| it.saturating_sub(self.world().elapsed()));
            if self.wait_outside(timeout) {
                if deadline.is_some() {
                    let now = self.world().elapsed();
                    self.expire(now);
                }
                continue;
            }
            let Some((deadline, timeout)) = deadline.zip(timeout) else {
                platform::log(b"dandelion: deadlock: every thread waits for another thread, a pipe or a signal, and nothing can wake it\n");
                self.exit(128 + SIGABRT as i32)
            };
            self.world().advance(timeout);
            self.expire(deadline);
        }
    }
}

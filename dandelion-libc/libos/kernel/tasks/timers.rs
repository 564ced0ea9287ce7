//! Timers on the virtual clock: interval timers, POSIX timers, and those behind a `timerfd`.

use alloc::vec::Vec;

use dandelion_vfs::clock::{ClockId, SECOND};

use super::ThreadId;
use super::signals::Pending;
use super::time::{clock_of, nanoseconds, timespec_of};
use crate::errno::{EAGAIN, EINVAL, Result, require};
use crate::kernel::Kernel;
use crate::user;

const SIGALRM: usize = 14;
const MAX_TIMERS: usize = 4096;

pub struct Timer {
    clock: ClockId,
    /// In the time that deadlines count in, or on the CPU clock.
    deadline: Option<u64>,
    interval: u64,
    /// Those of a `timerfd` that have not been read, or those that the last signal stood for.
    expirations: u64,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// That of `setitimer` for this signal.
    Interval(usize),
    /// With a signal of 0, it sends none.
    Posix {
        signal: usize,
        value: usize,
        thread: Option<ThreadId>,
    },
    Descriptor,
}

impl Kernel {
    fn add_timer(&mut self, clock: ClockId, kind: Kind) -> Result {
        require(self.tasks.timers.len() < MAX_TIMERS, EAGAIN)?;
        self.tasks.is_busy = true;
        Ok(self.tasks.timers.insert(Timer {
            clock,
            deadline: None,
            interval: 0,
            expirations: 0,
            kind,
        }))
    }

    fn now_of(&mut self, id: usize) -> u64 {
        let is_cpu = self.tasks.timers[id].clock == ClockId::Cpu;
        if is_cpu { self.world().peek_clock(ClockId::Cpu) } else { self.world().elapsed() }
    }

    /// Its interval, and the time until it next expires.
    fn setting(&mut self, id: usize) -> [u64; 2] {
        let (now, timer) = (self.now_of(id), &self.tasks.timers[id]);
        [timer.interval, timer.deadline.map_or(0, |deadline| deadline.saturating_sub(now).max(1))]
    }

    /// Returns the setting that it had.
    fn arm(&mut self, id: usize, [interval, time]: [u64; 2], is_deadline: bool) -> [u64; 2] {
        let clock = self.tasks.timers[id].clock;
        let duration = if is_deadline && time > 0 { self.world().until(clock, time) } else { time };
        let (old, now, timer) = (self.setting(id), self.now_of(id), &mut self.tasks.timers[id]);
        (timer.deadline, timer.interval, timer.expirations) =
            ((time > 0).then(|| now.saturating_add(duration)), interval, 0);
        old
    }

    pub(super) fn next_timer(&self) -> Option<u64> {
        self.tasks
            .timers
            .iter()
            .filter(|(_, it)| it.clock != ClockId::Cpu)
            .filter_map(|(_, it)| it.deadline)
            .min()
    }

    pub(super) fn expire_timers(&mut self, now: u64) {
        self.expire_on(false, now);
    }

    #[inline]
    pub(super) fn expire_cpu_timers(&mut self) {
        if self.tasks.timers.len() > 0 {
            let now = self.world().peek_clock(ClockId::Cpu);
            self.expire_on(true, now);
        }
    }

    fn expire_on(&mut self, is_cpu: bool, now: u64) {
        let timers =
            self.tasks.timers.iter().filter(|(_, it)| (it.clock == ClockId::Cpu) == is_cpu);
        let due: Vec<_> = timers
            .filter_map(|(id, it)| Some((id, it.deadline.filter(|&it| it <= now)?)))
            .collect();
        for (id, deadline) in due {
            let timer = &mut self.tasks.timers[id];
            let count = 1 + (now - deadline).checked_div(timer.interval).unwrap_or(0);
            timer.deadline = deadline
                .checked_add(count.saturating_mul(timer.interval))
                .filter(|_| timer.interval > 0);
            timer.expirations =
                count + if timer.kind == Kind::Descriptor { timer.expirations } else { 0 };
            match timer.kind {
                Kind::Interval(signal) => {
                    _ = self.send(Pending { signal, thread: None, code: 0x80, details: [0; 2] })
                }
                Kind::Posix { signal: 0, .. } => {}
                Kind::Posix { signal, value, thread } => {
                    _ = self.send(Pending { signal, thread, code: -2, details: [id, value] })
                }
                Kind::Descriptor => self.tasks.note_change(),
            }
        }
    }

    fn interval_timer(&mut self, which: usize) -> Result {
        let kinds = [(SIGALRM, ClockId::Monotonic), (26, ClockId::Cpu), (27, ClockId::Cpu)];
        let &(signal, clock) = kinds.get(which as u32 as usize).ok_or(EINVAL)?;
        let found = self
            .tasks
            .timers
            .iter()
            .find(|(_, it)| it.kind == Kind::Interval(signal))
            .map(|(id, _)| id);
        found.map_or_else(|| self.add_timer(clock, Kind::Interval(signal)), Ok)
    }

    /// `setitimer`, and with no `new` value `getitimer`.
    pub fn setitimer(&mut self, which: usize, new: usize, old: usize) -> Result {
        let id = self.interval_timer(which)?;
        let previous = match user::read_optional::<[[i64; 2]; 2]>(new)? {
            Some([interval, time]) => {
                self.arm(id, [nanoseconds(interval, 1000)?, nanoseconds(time, 1000)?], false)
            }
            None => self.setting(id),
        };
        user::write_optional(
            old,
            previous.map(|time| time.div_ceil(1000)).map(|it| [it / 1_000_000, it % 1_000_000]),
        )
    }

    pub fn alarm(&mut self, seconds: usize) -> Result {
        let id = self.interval_timer(0)?;
        let [_, left] = self.arm(id, [0, u64::from(seconds as u32) * SECOND], false);
        Ok(((left + SECOND / 2) / SECOND).max(left.min(1)) as usize)
    }

    pub fn timer_create(&mut self, clock: usize, event: usize, address: usize) -> Result {
        let [value, how, thread] =
            user::read_optional::<[usize; 3]>(event)?.unwrap_or([0, SIGALRM, 0]);
        let (signal, notice) = (how as u32 as usize, how >> 32);
        require(notice == 1 || matches!(notice, 0 | 4) && (1..=64).contains(&signal), EINVAL)?;
        let thread =
            (notice == 4).then(|| self.find_thread(thread).map_err(|_| EINVAL)).transpose()?;
        let id = self.add_timer(
            clock_of(clock)?,
            Kind::Posix { signal: if notice == 1 { 0 } else { signal }, value, thread },
        )?;
        user::write(address, id as u32)
    }

    /// The POSIX timer that the program calls `id`.
    pub fn posix_timer(&self, id: usize) -> Result {
        let id = id as u32 as usize;
        require(
            self.tasks.timers.get(id).is_some_and(|it| matches!(it.kind, Kind::Posix { .. })),
            EINVAL,
        )
        .map(|()| id)
    }

    /// `timer_settime`, and with no `new` value `timer_gettime`.
    pub fn set_timer(&mut self, id: usize, flags: usize, new: usize, old: usize) -> Result {
        let previous = match user::read_optional::<[[i64; 2]; 2]>(new)? {
            Some([interval, time]) => {
                self.arm(id, [nanoseconds(interval, 1)?, nanoseconds(time, 1)?], flags & 1 != 0)
            }
            None => self.setting(id),
        };
        user::write_optional(old, previous.map(timespec_of))
    }

    pub fn delete_timer(&mut self, id: usize) -> Result {
        self.tasks.timers.remove(id);
        Ok(0)
    }

    pub fn new_descriptor_timer(&mut self, clock: usize) -> Result {
        let clock = Some(clock_of(clock)?).filter(|&it| it != ClockId::Cpu).ok_or(EINVAL)?;
        self.add_timer(clock, Kind::Descriptor)
    }

    pub fn expirations(&self, id: usize) -> u64 {
        self.tasks.timers[id].expirations
    }

    /// What tells one expiry of the timer from the next.
    pub fn timer_generation(&self, id: usize) -> u64 {
        self.tasks.timers[id].deadline.unwrap_or(self.vfs.host.last_elapsed())
    }

    pub fn take_expirations(&mut self, id: usize) -> u64 {
        core::mem::take(&mut self.tasks.timers[id].expirations)
    }
}

//! A virtual clock. It starts at the call's time, advances a little at each reading, and jumps to the end
//! of each wait. Times are in nanoseconds, and stop at `i64::MAX`.

/// A second.
pub const SECOND: u64 = 1_000_000_000;

/// Where a deterministic clock starts, and the time of a file that has none of its own.
pub const YEAR_2000: u64 = 946_684_800 * SECOND;

/// How far each reading advances the clock.
pub const READING: u64 = 1000;

/// In a function that may wait, sleeps that total no more than this between two waits only move the clock. Runtimes take
/// many such naps, and a real timer is no more exact.
pub const NAPS: u64 = 1_000_000;

const LATEST: u64 = i64::MAX.cast_unsigned();

/// Where a program's clock and random bytes come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Determinism {
    /// From the implicit inputs of each call.
    Off,
    /// The clock starts at [`YEAR_2000`], and random bytes derive from the input sets.
    On,
    /// The same with a clock that stands still.
    Frozen,
}

/// One of the times that a clock keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClockId {
    /// The time since 1970.
    Wall,
    /// It follows the wall clock, since programs seed generators from it, but never goes back. It starts
    /// at a second or more.
    Monotonic,
    /// It starts at a second, and waits do not advance it.
    Cpu,
}

/// The clock of one program.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    wall: u64,
    monotonic: u64,
    cpu: u64,
    determinism: Determinism,
    /// The arguments of the last [`Self::resume`], until they are used.
    resumed: Option<[u64; 2]>,
    /// The total of real waiting that it has been moved by.
    waited: u64,
}

impl Clock {
    /// The clock of a program that starts at `time`.
    pub const fn new(determinism: Determinism, time: u64) -> Self {
        let mut clock = Self {
            wall: YEAR_2000,
            monotonic: SECOND,
            cpu: SECOND,
            determinism,
            resumed: None,
            waited: 0,
        };
        clock.restart(time);
        clock
    }

    /// Moves to the `time` of a call that resumes a snapshot. A deterministic clock just goes on.
    #[inline]
    pub const fn restart(&mut self, time: u64) {
        if matches!(self.determinism, Determinism::Off) {
            self.wall = if time < LATEST { time } else { LATEST };
            let uptime = self.wall.saturating_sub(YEAR_2000) + SECOND;
            if uptime > self.monotonic {
                self.monotonic = uptime;
            }
        }
    }

    /// Notes that the call has been resumed at `time`, and has `waited` for this long in all. The clock moves only in
    /// [`Self::catch_up`], so a durable run need not log these if the program does not use it before its next wait.
    pub fn resume(&mut self, time: u64, waited: u64) {
        self.resumed = Some([time, waited]);
    }

    /// Comes before each use of the clock, and returns whether it has moved. Only the wall clock catches up with the
    /// time that the program has spent running, so that no time-out expires because of that.
    #[inline]
    pub fn catch_up(&mut self) -> bool {
        let Some([time, waited]) = self.resumed else { return false };
        self.advance(waited.saturating_sub(self.waited));
        (self.resumed, self.waited) = (None, waited);
        if self.determinism == Determinism::Off {
            self.wall = self.wall.max(time.min(LATEST));
        }
        true
    }

    /// The time, without advancing it.
    #[inline]
    pub fn peek(&self, id: ClockId) -> u64 {
        match id {
            ClockId::Wall => self.wall,
            ClockId::Monotonic => self.monotonic,
            ClockId::Cpu => self.cpu,
        }
    }

    /// The time, as the program reads it.
    #[inline]
    pub fn read(&mut self, id: ClockId) -> u64 {
        let time = self.peek(id);
        self.advance(READING);
        self.cpu += if self.is_frozen() { 0 } else { READING };
        time
    }

    /// Waits.
    #[inline]
    pub fn advance(&mut self, duration: u64) {
        if !self.is_frozen() {
            self.wall = self.wall.saturating_add(duration).min(LATEST);
            self.monotonic = self.monotonic.saturating_add(duration).min(LATEST);
        }
    }

    /// Whether it stands still, so that no deadline is ever reached by waiting.
    #[inline]
    pub fn is_frozen(&self) -> bool {
        self.determinism == Determinism::Frozen
    }
}

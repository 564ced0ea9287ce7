//! Reads the virtual clock, and sleeps.

use dandelion_vfs::clock::{ClockId, SECOND};

use super::Wait;
use crate::errno::{EINVAL, Result, require};
use crate::kernel::Kernel;
use crate::user;

const TICK: u64 = SECOND / 100;

/// The nanoseconds of a `timespec`, or of a `timeval` if `unit` is 1000.
pub(super) fn nanoseconds([seconds, fraction]: [i64; 2], unit: u64) -> Result<u64> {
    require(seconds >= 0 && (0..(SECOND / unit) as i64).contains(&fraction), EINVAL)?;
    Ok((seconds as u64).saturating_mul(SECOND).saturating_add(fraction as u64 * unit))
}

/// The `timespec` at `address`, or `None` for a null pointer.
pub fn duration_of(address: usize) -> Result<Option<u64>> {
    user::read_optional(address)?.map(|time| nanoseconds(time, 1)).transpose()
}

pub fn timespec_of(time: u64) -> [u64; 2] {
    [time / SECOND, time % SECOND]
}

pub(super) fn clock_of(id: usize) -> Result<ClockId> {
    match id as i32 {
        0 | 5 | 8 | 11 => Ok(ClockId::Wall),
        1 | 4 | 6 | 7 | 9 => Ok(ClockId::Monotonic),
        // The negative ones are those of a given process or thread.
        ..0 | 2 | 3 => Ok(ClockId::Cpu),
        _ => Err(EINVAL),
    }
}

impl Kernel {
    #[inline]
    pub fn clock_gettime(&mut self, id: usize, address: usize) -> Result {
        user::write(address, timespec_of(self.world().read_clock(clock_of(id)?)))
    }

    pub fn clock_getres(&mut self, id: usize, address: usize) -> Result {
        clock_of(id).and_then(|_| user::write_optional(address, [0_u64, 1]))
    }

    pub fn gettimeofday(&mut self, address: usize, zone: usize) -> Result {
        let [seconds, fraction] = timespec_of(self.world().read_clock(ClockId::Wall));
        user::write_optional(address, [seconds, fraction / 1000])?;
        user::write_optional(zone, 0_u64)
    }

    pub fn time(&mut self, address: usize) -> Result {
        let seconds = self.world().read_clock(ClockId::Wall) / SECOND;
        user::write_optional(address, seconds).map(|_| seconds as usize)
    }

    /// The processor time that the program has used.
    pub fn cpu_time(&mut self) -> u64 {
        self.world().peek_clock(ClockId::Cpu) - SECOND
    }

    pub fn times(&mut self, address: usize) -> Result {
        let now = self.world().read_clock(ClockId::Monotonic);
        user::write_optional(address, [self.cpu_time() / TICK, 0, 0, 0])
            .map(|_| (now / TICK) as usize)
    }

    pub fn sleep(&mut self, id: usize, is_deadline: bool, time: usize, rest: usize) -> Result {
        let (clock, time) = (clock_of(id)?, nanoseconds(user::read(time)?, 1)?);
        let duration = if is_deadline { self.world().until(clock, time) } else { time };
        // It matters only if a signal ends the sleep, and Linux writes it only then.
        if !is_deadline && self.has_signal() {
            user::write_optional(rest, timespec_of(self.time_left(duration)))?;
        }
        self.wait(Wait::Nothing, Some(duration))?;
        self.tasks.give_way();
        Ok(0)
    }
}

//! A virtual clock, as the library OS gives a native program. It starts at the call's
//! time, advances a little at each reading, and jumps to the end of each wait.

use dandelion_abi::program::ASKED_CLOCK;

use super::guest::Guest;
use super::numbers::right;
use super::{Answer, Errno, System};
use crate::Determinism;

/// How far each reading advances the clock, in nanoseconds.
const READING: u64 = 1000;
const SECOND: u64 = 1_000_000_000;

/// The time of every file, and where a deterministic clock starts.
pub const YEAR_2000: u64 = 946_684_800 * SECOND;

const MAX_SUBSCRIPTIONS: u32 = 4096;

/// The kind of a subscription that waits for a time, and its flag for a time that is not relative.
const TIMER: u8 = 0;
const IS_DEADLINE: u8 = 1;

pub(super) struct Clock {
    start: u64,
    /// How far readings have moved it, and how far readings and waits together.
    spent: u64,
    elapsed: u64,
    is_frozen: bool,
}

impl Clock {
    pub fn new(determinism: Determinism, time: u64) -> Self {
        let start = if determinism == Determinism::Off { time } else { YEAR_2000 };
        Self { start, spent: 0, elapsed: 0, is_frozen: determinism == Determinism::Frozen }
    }

    /// The wall clock, the monotonic one, or one of the two for CPU time.
    fn time(&self, id: u32) -> Result<u64, Errno> {
        match id {
            0 => Ok(self.start.saturating_add(self.elapsed)),
            1 => Ok((self.start.saturating_sub(YEAR_2000) + SECOND).saturating_add(self.elapsed)),
            2 | 3 => Ok(SECOND + self.spent),
            _ => Err(Errno::Invalid),
        }
    }

    fn advance(&mut self, duration: u64) {
        self.elapsed = self.elapsed.saturating_add(if self.is_frozen { 0 } else { duration });
    }
}

impl System {
    pub(super) fn clock_res_get(&mut self, guest: &mut Guest, clock: u32, to: u32) -> Answer {
        self.clock.time(clock)?;
        guest.put_words(to, [1])
    }

    pub(super) fn clock_time_get(&mut self, guest: &mut Guest, id: u32, _: u64, to: u32) -> Answer {
        self.asked |= ASKED_CLOCK;
        let time = self.clock.time(id)?;
        self.clock.advance(READING);
        self.clock.spent += if self.clock.is_frozen { 0 } else { READING };
        guest.put_words(to, [time])
    }

    /// A descriptor is always ready. Without one, the clock jumps to the first of the timers.
    pub(super) fn poll_oneoff(
        &mut self,
        guest: &mut Guest,
        list: u32,
        events: u32,
        count: u32,
        happened: u32,
    ) -> Answer {
        if !(1..=MAX_SUBSCRIPTIONS).contains(&count) {
            return Err(Errno::Invalid.into());
        }
        let list = guest.get(list, 48 * count as usize)?.as_chunks::<48>().0;
        let only_sleeps = list.iter().all(|subscription| subscription[8] == TIMER);
        let waits = list.iter().filter(|_| only_sleeps).map(|it| self.wait_of(it).unwrap_or(0));
        let shortest = waits.min().unwrap_or(0);
        let mut answers = Vec::new();
        for subscription in list {
            let (kind, subject) = (subscription[8], subscription.as_chunks().0[4]);
            let error = match kind {
                TIMER if only_sleeps => match self.wait_of(subscription) {
                    Ok(wait) if wait > shortest && !self.clock.is_frozen => continue,
                    wait => wait.err(),
                },
                TIMER => continue,
                1 | 2 => self.peek(u32::from_le_bytes(subject), right::NONE).err(),
                _ => return Err(Errno::Invalid.into()),
            };
            let outcome = error.map_or(0, |errno| errno as u64) | u64::from(kind) << 16;
            let words = [outcome, u64::from(kind != TIMER), 0].map(u64::to_le_bytes);
            answers.extend(subscription[..8].iter().chain(words.as_flattened()));
        }
        self.clock.advance(shortest);
        guest.put(events, &answers)?;
        guest.put_size(happened, answers.len() / 32)
    }

    /// How long it is until a timer is due.
    fn wait_of(&mut self, timer: &[u8; 48]) -> Result<u64, Errno> {
        let now = self.clock.time(u32::from_le_bytes(timer.as_chunks().0[4]))?;
        let time = u64::from_le_bytes(timer.as_chunks().0[3]);
        if timer[40] & IS_DEADLINE == 0 {
            return Ok(time);
        }
        self.asked |= ASKED_CLOCK;
        Ok(time.saturating_sub(now))
    }
}

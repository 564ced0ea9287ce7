//! The calls that read the virtual clock, or wait on it.

use dandelion_abi::program::ASKED_CLOCK;
use dandelion_vfs::clock::{self, Clock, ClockId};

use super::guest::Guest;
use super::numbers::right;
use super::{Answer, Errno, System};
use crate::Determinism;

const MAX_SUBSCRIPTIONS: u32 = 4096;

/// The kind of a subscription that waits for a time, and its flag for a time that is not relative.
const TIMER: u8 = 0;
const IS_DEADLINE: u8 = 1;

pub(super) fn start(determinism: Determinism, time: u64) -> Clock {
    let determinism = match determinism {
        Determinism::Off => clock::Determinism::Off,
        Determinism::On => clock::Determinism::On,
        Determinism::Frozen => clock::Determinism::Frozen,
    };
    Clock::new(determinism, time)
}

fn clock_id(id: u32) -> Result<ClockId, Errno> {
    match id {
        0 => Ok(ClockId::Wall),
        1 => Ok(ClockId::Monotonic),
        2 | 3 => Ok(ClockId::Cpu),
        _ => Err(Errno::Invalid),
    }
}

impl System {
    pub(super) fn clock_res_get(&mut self, guest: &mut Guest, clock: u32, to: u32) -> Answer {
        clock_id(clock)?;
        guest.put_words(to, [1])
    }

    pub(super) fn clock_time_get(&mut self, guest: &mut Guest, id: u32, _: u64, to: u32) -> Answer {
        self.vfs.host.asked |= ASKED_CLOCK;
        guest.put_words(to, [self.clock().read(clock_id(id)?)])
    }

    /// A descriptor is always ready. Without one, it sleeps until the first of the timers.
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
                    Ok(wait) if wait > shortest && !self.clock.is_frozen() => continue,
                    wait => wait.err(),
                },
                TIMER => continue,
                1 | 2 => self.descriptor(u32::from_le_bytes(subject), right::NONE).err(),
                _ => return Err(Errno::Invalid.into()),
            };
            let outcome = error.map_or(0, |errno| errno as u64) | u64::from(kind) << 16;
            let words = [outcome, u64::from(kind != TIMER), 0].map(u64::to_le_bytes);
            answers.extend(subscription[..8].iter().chain(words.as_flattened()));
        }
        self.sleep(shortest)?;
        guest.put(events, &answers)?;
        guest.put_size(happened, answers.len() / 32)
    }

    /// How long it is until a timer is due.
    fn wait_of(&mut self, timer: &[u8; 48]) -> Result<u64, Errno> {
        let now = self.clock().peek(clock_id(u32::from_le_bytes(timer.as_chunks().0[4]))?);
        let time = u64::from_le_bytes(timer.as_chunks().0[3]);
        if timer[40] & IS_DEADLINE == 0 {
            return Ok(time);
        }
        self.vfs.host.asked |= ASKED_CLOCK;
        Ok(time.saturating_sub(now))
    }
}

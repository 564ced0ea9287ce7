//! Futexes, without priority inheritance.

use alloc::vec::Vec;

use dandelion_vfs::clock::ClockId;

use super::time::duration_of;
use super::{State, Tasks, ThreadId, Wait, Waiting};
use crate::errno::{EAGAIN, EINVAL, ENOSYS, ETIMEDOUT, Result, require};
use crate::kernel::Kernel;
use crate::user;

const WAIT: usize = 0;
const WAKE: usize = 1;
const REQUEUE: usize = 3;
const COMPARE_REQUEUE: usize = 4;
const WAKE_OP: usize = 5;
const WAIT_BITSET: usize = 9;
const WAKE_BITSET: usize = 10;
const OPERATION: usize = 0x7F;
const REAL_TIME: usize = 0x100;

impl Tasks {
    /// The first `count` threads that wait at `address` for any of `bits`.
    fn waiters(&self, address: usize, count: usize, wanted: u32) -> Vec<ThreadId> {
        let all = self.futexes.range((address, 0)..=(address, u64::MAX)).map(|(_, &id)| id);
        let matches = |&id: &ThreadId| matches!(self.threads[id].call, Some(Waiting { what: Wait::Futex { bits, .. }, .. }) if bits & wanted != 0);
        all.filter(matches).take(count).collect()
    }

    pub(super) fn wake_futex(&mut self, address: usize, count: usize, bits: u32) -> usize {
        let woken = self.waiters(address, count, bits);
        woken.iter().for_each(|&id| self.wake(id, State::Woken));
        woken.len()
    }

    fn next_key(&mut self, address: usize) -> (usize, u64) {
        self.arrivals += 1;
        (address, self.arrivals)
    }

    fn requeue(&mut self, from: usize, to: usize, count: usize) -> usize {
        let moved = self.waiters(from, count, u32::MAX);
        for &id in &moved {
            let new = self.next_key(to);
            if let Some(Waiting { what: Wait::Futex { key, .. }, .. }) = &mut self.threads[id].call
            {
                self.futexes.remove(&core::mem::replace(key, new));
                self.futexes.insert(new, id);
            }
        }
        moved.len()
    }
}

impl Kernel {
    pub fn futex(
        &mut self,
        [address, operation, value, timeout, other, third]: [usize; 6],
    ) -> Result {
        require(address.is_multiple_of(4), EINVAL)?;
        let (count, second_count, bits) =
            (value as u32 as usize, timeout as u32 as usize, third as u32);
        match operation & OPERATION {
            WAIT => self.wait_on_futex(address, value as u32, u32::MAX, |_| duration_of(timeout)),
            WAIT_BITSET | WAKE_BITSET if bits == 0 => Err(EINVAL),
            WAIT_BITSET => self.wait_on_futex(address, value as u32, bits, |kernel| {
                let clock =
                    if operation & REAL_TIME != 0 { ClockId::Wall } else { ClockId::Monotonic };
                Ok(duration_of(timeout)?.map(|time| kernel.world().until(clock, time)))
            }),
            WAKE => Ok(self.tasks.wake_futex(address, count.max(1), u32::MAX)),
            WAKE_BITSET => Ok(self.tasks.wake_futex(address, count.max(1), bits)),
            COMPARE_REQUEUE if user::read::<u32>(address)? != bits => Err(EAGAIN),
            REQUEUE | COMPARE_REQUEUE => Ok(self.tasks.wake_futex(address, count, u32::MAX)
                + self.tasks.requeue(address, other, second_count)),
            WAKE_OP => {
                let wakes_other = operate(other, bits)?;
                let woken = self.tasks.wake_futex(address, count, u32::MAX);
                Ok(woken
                    + self.tasks.wake_futex(
                        other,
                        if wakes_other { second_count } else { 0 },
                        u32::MAX,
                    ))
            }
            _ => Err(ENOSYS),
        }
    }

    fn wait_on_futex(
        &mut self,
        address: usize,
        expected: u32,
        bits: u32,
        timeout: impl FnOnce(&mut Self) -> Result<Option<u64>>,
    ) -> Result {
        match self.tasks.thread().call.map(|call| call.state) {
            Some(State::Woken) => return Ok(0),
            Some(State::TimedOut) => return Err(ETIMEDOUT),
            _ => require(user::read::<u32>(address)? == expected, EAGAIN)?,
        }
        let (timeout, key) = (timeout(self)?, self.tasks.next_key(address));
        self.wait(Wait::Futex { key, bits }, timeout)?;
        // A thread that only ever tries must let the holder of the lock run.
        self.tasks.give_way();
        Err(ETIMEDOUT)
    }
}

/// Carries out the encoded operation of `FUTEX_WAKE_OP`, and returns the result of its comparison.
fn operate(address: usize, encoded: u32) -> Result<bool> {
    let (old, operand, compared) =
        (user::read::<i32>(address)?, (encoded as i32) << 8 >> 20, (encoded as i32) << 20 >> 20);
    let operand = if encoded >> 31 == 0 { operand } else { 1 << (operand & 31) };
    let results =
        [operand, old.wrapping_add(operand), old | operand, old & !operand, old ^ operand];
    user::write(address, *results.get(encoded as usize >> 28 & 7).ok_or(ENOSYS)?)?;
    let outcomes = [
        old == compared,
        old != compared,
        old < compared,
        old <= compared,
        old > compared,
        old >= compared,
    ];
    outcomes.get(encoded as usize >> 24 & 15).copied().ok_or(ENOSYS)
}

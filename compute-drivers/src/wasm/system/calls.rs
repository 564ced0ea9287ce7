//! The calls that a module makes, and its waits. A module that waits is suspended inside an import.

use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::task::Poll;

use dandelion_abi::program::USED_TIME;
use dandelion_abi::wait::Resumption;
use dandelion_data::Bytes;
use dandelion_vfs::Calls;
use dandelion_vfs::clock::{Clock, ClockId, NAPS};
use parking_lot::Mutex;

use super::guest::Guest;
use super::{Answer, End, Errno, Refusal, System};

/// What a call takes of the module's memory, beyond its request.
const CALL_COST: usize = 128;

/// What passes between a call and whichever driver polls it.
#[derive(Default)]
pub struct Control {
    /// Once this is set, the next poll is the last.
    pub must_stop: AtomicBool,
    /// Set by the call when it waits.
    pub waiting: Mutex<Option<Waiting>>,
    /// What its next waits end with. It is not suspended for those.
    pub resumptions: Mutex<VecDeque<Bytes>>,
}

/// What a driver is to know of a call that waits.
pub struct Waiting {
    pub wait: Bytes,
    pub asked: usize,
    /// The memory that its instance holds.
    pub bytes: usize,
}

#[derive(Default)]
pub(super) struct Waits {
    calls: Calls,
    /// What has been metered for the next wait.
    unsent: usize,
    /// How long it has napped since its last wait.
    napped: u64,
    /// How long it has really slept in the import that is being answered.
    slept: u64,
}

impl System {
    pub(super) fn call_start(
        &mut self,
        guest: &mut Guest,
        request: u32,
        len: u32,
        to: u32,
    ) -> Answer {
        if !self.module().interface.may_wait {
            return Err(Errno::NotPermitted.into());
        }
        let request = guest.get(request, len as usize)?;
        self.meter().demand(request.len() + CALL_COST)?;
        self.waits.unsent += request.len() + CALL_COST;
        let number = self.waits.calls.start(request).ok_or(Errno::TooManyOpen)?;
        guest.put_size(to, number)
    }

    pub(super) fn call_reply(
        &mut self,
        guest: &mut Guest,
        number: u32,
        buffer: u32,
        room: u32,
        size: u32,
    ) -> Answer {
        let Some(reply) = self.waits.calls.reply(number as usize) else {
            let is_open = self.waits.calls.is_open(number as usize);
            return Err(if is_open { Refusal::Wait(None) } else { Errno::BadDescriptor.into() });
        };
        guest.put_size(size, reply.len())?;
        if reply.len() <= room as usize {
            guest.put(buffer, reply)?;
            self.call_cancel(guest, number)?;
        }
        Ok(())
    }

    pub(super) fn call_cancel(&mut self, _: &mut Guest, number: u32) -> Answer {
        if !self.waits.calls.is_open(number as usize) {
            return Err(Errno::BadDescriptor.into());
        }
        let len = self.waits.calls.close(number as usize).map_or(0, |reply| reply.len());
        self.meter().give_back(len);
        Ok(())
    }

    /// The clock, for a use that the module can tell the time from.
    pub(super) fn clock(&mut self) -> &mut Clock {
        self.vfs.host.asked |= if self.clock.catch_up() { USED_TIME } else { 0 };
        &mut self.clock
    }

    /// Lets `duration` pass. If that needs a real wait, the import is answered again after it.
    pub(super) fn sleep(&mut self, duration: u64) -> Answer {
        let left = duration.saturating_sub(std::mem::take(&mut self.waits.slept));
        if self.module().interface.may_wait && left > NAPS - self.waits.napped {
            return Err(Refusal::Wait(Some(duration)));
        }
        self.waits.napped = NAPS.min(self.waits.napped.saturating_add(left));
        self.clock.advance(left);
        Ok(())
    }

    /// Waits for a `duration`, or else for the next reply.
    pub(super) async fn wait(&mut self, duration: Option<u64>) -> Result<(), End> {
        let Some(duration) = duration else { return self.suspend(None, false).await };
        let end = self.clock().peek(ClockId::Monotonic).saturating_add(duration);
        while let left @ 1.. = end.saturating_sub(self.clock().peek(ClockId::Monotonic)) {
            self.suspend(Some(left), false).await?;
        }
        self.waits.slept = duration;
        Ok(())
    }

    /// Lets the effects that the module has started, and not waited for, happen before it ends.
    pub async fn finish_calls(&mut self) {
        if self.waits.calls.has_pending() {
            // It is given no replies, so nothing can fail.
            let _ = self.suspend(None, true).await;
        }
    }

    async fn suspend(&mut self, timeout: Option<u64>, is_ending: bool) -> Result<(), End> {
        let (wait, unsent) =
            (self.waits.calls.wait(timeout, is_ending), std::mem::take(&mut self.waits.unsent));
        self.meter().give_back(unsent);
        let (asked, bytes) = (self.vfs.host.asked, self.meter().used());
        let mut waiting = Some(Waiting { wait: wait.into(), asked, bytes });
        let resumption = std::future::poll_fn(|_| {
            let next = self.control.resumptions.lock().pop_front();
            *self.control.waiting.lock() = waiting.take().filter(|_| next.is_none());
            next.map_or(Poll::Pending, Poll::Ready)
        })
        .await;
        let Some(Resumption { time, waited, records }) = Resumption::parse(&resumption) else {
            return Ok(());
        };
        self.meter().demand(records.map(|(_, reply)| reply.len()).sum()).map_err(End::Vfs)?;
        self.waits.calls.receive(records);
        self.waits.napped = 0;
        self.clock.resume(time, waited);
        self.vfs.host.asked &= !USED_TIME;
        Ok(())
    }
}

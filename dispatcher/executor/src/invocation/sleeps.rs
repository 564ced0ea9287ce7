//! Gives a run the sleeps that have ended, as fast as backpressure in its loops allows.

use dandelion_data::Error;
use dandelion_data::limits::MAX_IO_CALLS;
use dandelion_run::Ticket;

use super::Invocation;
use super::completions::{IoResult, Kind};

/// An iteration may sleep and fetch at once. So with this many other I/O calls under way,
/// iterations that sleep still count against their loop's limit.
const MAX_OTHER_IO: usize = 64;

impl Invocation<'_> {
    pub(super) fn has_room_for_io(&self) -> bool {
        self.count_other_io() < MAX_IO_CALLS && self.run.has_room_for_a_sleep()
    }

    /// Passes the end of an I/O call to the run, or queues it if it is a sleep whose loop is full.
    pub(super) fn end_io(&mut self, ticket: Ticket, result: Option<IoResult>) -> Result<(), Error> {
        match result.filter(|_| self.run.wants(ticket)) {
            Some(result) if !self.run.may_wake(ticket) => {
                let id = self.journal.map(|_| self.run.call_id(ticket));
                self.woken.push_back((ticket, result, id));
            }
            Some(result) => return self.wake(ticket, result),
            None => self.run.end_sleep(ticket),
        }
        Ok(())
    }

    /// Wakes the sleepers that there is room for, and says whether the run has more to do. If it
    /// `is_stuck`, one wakes regardless.
    pub(super) fn wake_sleepers(&mut self, mut is_stuck: bool) -> Result<bool, Error> {
        if self.run.sleep_count() == 0 {
            return Ok(false);
        }
        let mut any = self.count_other_io() < MAX_OTHER_IO
            && self.run.exempt_sleepers(!self.woken.is_empty());
        while let Some((ticket, result, id)) =
            self.woken.pop_front_if(|(ticket, ..)| is_stuck || self.run.may_wake(*ticket))
        {
            if let Some((journal, id)) = self.journal.zip(id).filter(|_| !self.run.wants(ticket)) {
                journal.abandon(id, false);
            }
            self.wake(ticket, result)?;
            (any, is_stuck) = (true, false);
        }
        Ok(any)
    }

    fn wake(&mut self, ticket: Ticket, result: IoResult) -> Result<(), Error> {
        self.run.end_sleep(ticket);
        if self.run.wants(ticket) { self.take_io(ticket, result) } else { Ok(()) }
    }

    fn count_other_io(&self) -> usize {
        self.completions.count(Kind::Io) + self.woken.len() - self.run.sleep_count()
    }
}

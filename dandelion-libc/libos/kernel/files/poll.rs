//! `poll`, `select` and `epoll`. Each looks at all of its descriptors, and again after any change.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use dandelion_vfs::flags::{O_CLOEXEC, O_RDWR};

use super::Object;
use super::pipes::Stream;
use crate::arch::EPOLL_DATA;
use crate::errno::{EBADF, EEXIST, EINVAL, ELOOP, ENOENT, EPERM, Result, require};
use crate::kernel::Kernel;
use crate::kernel::tasks::{Wait, duration_of, timespec_of};
use crate::user;

/// Each with its twin for "normal" data.
const IN: u32 = 0x41;
const OUT: u32 = 0x104;
const ERROR: u32 = 8;
const HANG_UP: u32 = 0x10;
const INVALID: u32 = 0x20;
const READ_HANG_UP: u32 = 0x2000;
const ONE_SHOT: u32 = 1 << 30;
const EDGE_TRIGGERED: u32 = 1 << 31;

/// How deep `epoll` descriptors may watch each other, as on Linux.
const MAX_NESTING: usize = 5;

#[derive(Default)]
pub struct Epoll {
    /// By descriptor.
    interests: BTreeMap<u32, Interest>,
    /// Where the next search begins, so that a small buffer starves no descriptor.
    next: u32,
}

#[derive(Clone, Copy)]
struct Interest {
    description: usize,
    /// That of the description, which may have been closed since.
    serial: u64,
    events: u32,
    data: u64,
    /// The generation that was last reported.
    reported: Option<u64>,
}

fn flag(condition: bool, events: u32) -> u32 {
    if condition { events } else { 0 }
}

impl Kernel {
    /// What a description is ready for, and a number that changes whenever it becomes so again.
    fn readiness(&self, id: usize, depth: usize) -> (u32, u64) {
        match &self.files.descriptions[id].object {
            Object::File(file) if file.node.device().is_some_and(|it| it.is_pipe()) => {
                (if file.is_readable() { IN } else { OUT }, 0)
            }
            Object::File(_) | Object::Generated(..) => (IN | OUT, 0),
            &Object::Stream(Stream { incoming, outgoing, socket_type }) => {
                let [incoming, outgoing] =
                    [incoming, outgoing].map(|id| id.map(|id| &self.files.pipes[id]));
                let [has_ended, is_broken] = [incoming, outgoing]
                    .map(|it| it.is_some_and(|it| !it.is_read || !it.is_written));
                // A FIFO has not ended for a reader that has seen no writer yet.
                let serial = self.files.descriptions[id].serial;
                let is_new =
                    incoming.and_then(|it| it.fifo).is_some_and(|it| !it.has_met(true, serial));
                let endings = match socket_type {
                    None => flag(has_ended && !is_new, HANG_UP) | flag(is_broken, ERROR),
                    Some(_) => {
                        flag(has_ended, IN | READ_HANG_UP) | flag(has_ended && is_broken, HANG_UP)
                    }
                };
                let events = flag(incoming.is_some_and(|it| it.has_data()), IN)
                    | flag(outgoing.is_some_and(|it| it.has_room()), OUT);
                (
                    events | endings,
                    [incoming, outgoing].into_iter().flatten().map(|it| it.generation).sum(),
                )
            }
            Object::Counter(counter) => (
                flag(counter.value > 0, IN) | flag(counter.value < u64::MAX - 1, OUT),
                counter.generation,
            ),
            &Object::Timer(timer) => {
                (flag(self.expirations(timer) > 0, IN), self.timer_generation(timer))
            }
            &Object::Signals(mask) => {
                (flag(self.is_pending(mask), IN), self.vfs.host.last_elapsed())
            }
            &Object::Call(number) => (flag(self.waits.calls.reply(number).is_some(), IN), 0),
            &Object::Socket(id) => self.files.network.as_ref().map_or((0, 0), |network| {
                let it = network.readiness(id);
                let events = flag(it.can_read, IN) | flag(it.can_write, OUT);
                (events | flag(it.has_ended, READ_HANG_UP), it.generation)
            }),
            Object::Epoll(epoll) => {
                let ready = epoll
                    .interests
                    .values()
                    .filter(|_| depth < MAX_NESTING)
                    .filter_map(|it| self.news(it, depth + 1));
                ready.fold((0, 0), |(_, all), (_, generation)| (IN, generation.wrapping_add(all)))
            }
        }
    }

    fn is_alive(&self, interest: &Interest) -> bool {
        self.files
            .descriptions
            .get(interest.description)
            .is_some_and(|it| it.serial == interest.serial)
    }

    /// What `interest` has to report, if anything.
    fn news(&self, interest: &Interest, depth: usize) -> Option<(u32, u64)> {
        let (events, generation) =
            self.is_alive(interest).then(|| self.readiness(interest.description, depth))?;
        let is_old = interest.events & EDGE_TRIGGERED != 0 && interest.reported == Some(generation);
        Some((events & interest.events, generation)).filter(|&(events, _)| events != 0 && !is_old)
    }

    /// Returns `ready`, after waiting if that is 0.
    fn ready_or_wait(&mut self, ready: usize, timeout: Option<u64>) -> Result {
        if ready == 0 {
            self.wait(Wait::Change, timeout)?;
            self.tasks.give_way();
        }
        Ok(ready)
    }

    pub fn poll(&mut self, entries: usize, count: usize, timeout: Option<u64>) -> Result {
        let (count, mut ready) = (count as u32 as usize, 0);
        require(count <= self.files.descriptors.limit(), EINVAL)?;
        for entry in (entries..).step_by(8).take(count) {
            let [descriptor, wanted] = user::read::<[i32; 2]>(entry)?;
            let events = match self.files.id(descriptor as usize) {
                _ if descriptor < 0 => 0,
                Ok(id) => self.readiness(id, 0).0 & (wanted as u32 & 0xFFFF | ERROR | HANG_UP),
                Err(_) => INVALID,
            };
            user::write(entry + 6, events as u16)?;
            ready += usize::from(events != 0);
        }
        self.ready_or_wait(ready, timeout)
    }

    /// Runs `call` with the `timespec` at `address`, or a `timeval` if `unit` is 1000, and leaves there what is left of it.
    pub fn with_timeout(
        &mut self,
        address: usize,
        unit: u64,
        call: impl FnOnce(&mut Self, Option<u64>) -> Result,
    ) -> Result {
        let timeout = match user::read_optional::<[i64; 2]>(address)? {
            Some([seconds, fraction]) if unit > 1 && seconds >= 0 && fraction >= 0 => Some(
                (seconds as u64)
                    .saturating_mul(1_000_000_000)
                    .saturating_add((fraction as u64).saturating_mul(unit)),
            ),
            _ => duration_of(address)?,
        };
        let result = call(self, timeout);
        if let Some(timeout) = timeout {
            let [seconds, fraction] = timespec_of(self.time_left(timeout));
            user::write(address, [seconds, fraction / unit])?;
        }
        result
    }

    pub fn select(&mut self, count: usize, sets: [usize; 3], timeout: Option<u64>) -> Result {
        require(count as i32 >= 0, EINVAL)?;
        let count = (count as u32 as usize).min(self.files.descriptors.limit());
        let (mut results, mut ready) = (Vec::new(), 0);
        for (set, wanted) in sets
            .into_iter()
            .zip([IN | HANG_UP | ERROR, OUT | ERROR, 0])
            .filter(|&(set, _)| set != 0)
        {
            let mut bits = user::bytes(set, count.div_ceil(8))?.to_vec();
            for descriptor in 0..8 * bits.len() {
                let bit = 1 << (descriptor % 8);
                if descriptor < count
                    && bits[descriptor / 8] & bit != 0
                    && self.readiness(self.files.id(descriptor)?, 0).0 & wanted != 0
                {
                    ready += 1;
                } else {
                    bits[descriptor / 8] &= !bit;
                }
            }
            results.push((set, bits));
        }
        self.ready_or_wait(ready, timeout)?;
        results.into_iter().try_for_each(|(set, bits)| user::put(set, &bits).map(drop))?;
        Ok(ready)
    }

    pub fn epoll_create(&mut self, flags: usize) -> Result {
        require(flags as u32 & !O_CLOEXEC == 0, EINVAL)?;
        self.files.install(Object::Epoll(Epoll::default()), flags as u32 | O_RDWR)
    }

    fn epoll(&mut self, descriptor: usize) -> Result<&mut Epoll> {
        if let Object::Epoll(epoll) = &mut self.files.get(descriptor)?.object {
            Ok(epoll)
        } else {
            Err(EINVAL)
        }
    }

    /// Whether the description `id` is `other`, or watches it at any depth.
    fn watches(&self, id: usize, other: usize, depth: usize) -> bool {
        let Object::Epoll(epoll) = &self.files.descriptions[id].object else { return false };
        let mut inner = epoll.interests.values().filter(|it| self.is_alive(it));
        id == other
            || depth >= MAX_NESTING
            || inner.any(|it| self.watches(it.description, other, depth + 1))
    }

    pub fn epoll_control(
        &mut self,
        descriptor: usize,
        operation: usize,
        target: usize,
        event: usize,
    ) -> Result {
        const ADD: u32 = 1;
        const DELETE: u32 = 2;
        const MODIFY: u32 = 3;
        let (own, description, key) =
            (self.files.id(descriptor)?, self.files.id(target)?, target as u32);
        let (serial, object) = (
            self.files.descriptions[description].serial,
            &self.files.descriptions[description].object,
        );
        let is_file = matches!(object, Object::File(file) | Object::Generated(file, _) if !file.node.device().is_some_and(|it| it.is_pipe()));
        require(!is_file, EPERM)?;
        require(own != description, EINVAL)?;
        require(operation as u32 != ADD || !self.watches(description, own, 1), ELOOP)?;
        let interests = &mut self.epoll(descriptor)?.interests;
        match (operation as u32, interests.get(&key).is_some_and(|it| it.serial == serial)) {
            (ADD, true) => return Err(EEXIST),
            (DELETE | MODIFY, false) => return Err(ENOENT),
            (DELETE, true) => _ = interests.remove(&key),
            (ADD | MODIFY, _) => {
                let (events, data) =
                    (user::read::<u32>(event)? | ERROR | HANG_UP, user::read(event + EPOLL_DATA)?);
                interests
                    .insert(key, Interest { description, serial, events, data, reported: None });
            }
            _ => return Err(EINVAL),
        }
        self.tasks.note_change();
        Ok(0)
    }

    pub fn epoll_wait(
        &mut self,
        descriptor: usize,
        events: usize,
        count: usize,
        timeout: Option<u64>,
    ) -> Result {
        require(count as i32 > 0, EINVAL)?;
        let Object::Epoll(epoll) = &self.files.descriptions[self.files.id(descriptor)?].object
        else {
            return Err(EINVAL);
        };
        let all = epoll.interests.range(epoll.next..).chain(epoll.interests.range(..epoll.next));
        let ready: Vec<_> = all
            .filter_map(|(&key, it)| Some((key, self.news(it, 1)?)))
            .take(count as u32 as usize)
            .collect();
        let epoll = self.epoll(descriptor)?;
        for (&(key, (happened, generation)), event) in
            ready.iter().zip((events..).step_by(EPOLL_DATA + 8))
        {
            let interest = epoll.interests.get_mut(&key).ok_or(EBADF)?;
            user::write(event, happened)?;
            user::write(event + EPOLL_DATA, interest.data)?;
            interest.reported = Some(generation);
            interest.events &= if interest.events & ONE_SHOT != 0 { 0 } else { !0 };
            epoll.next = key + 1;
        }
        self.ready_or_wait(ready.len(), timeout)
    }
}

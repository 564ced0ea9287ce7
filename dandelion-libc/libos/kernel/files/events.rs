//! `eventfd`, `timerfd` and `signalfd`.

use dandelion_vfs::flags::O_RDWR;

use super::{Buffers, Object, creation_flags};
use crate::errno::{EINVAL, Result, require};
use crate::kernel::Kernel;
use crate::user;

const SEMAPHORE: usize = 1;

pub struct Counter {
    pub value: u64,
    is_semaphore: bool,
    /// Tells each change from the last, for `epoll`.
    pub generation: u64,
}

impl Kernel {
    pub fn eventfd(&mut self, value: usize, flags: usize) -> Result {
        let counter = Counter {
            value: (value as u32).into(),
            is_semaphore: flags & SEMAPHORE != 0,
            generation: 0,
        };
        self.files.install(Object::Counter(counter), creation_flags(flags, SEMAPHORE)? | O_RDWR)
    }

    pub fn timerfd(&mut self, clock: usize, flags: usize) -> Result {
        let flags = creation_flags(flags, 0)? | O_RDWR;
        self.files.reserve()?;
        let timer = self.new_descriptor_timer(clock)?;
        self.files.install(Object::Timer(timer), flags)
    }

    pub fn timer_of(&mut self, descriptor: usize) -> Result {
        if let Object::Timer(timer) = self.files.get(descriptor)?.object {
            Ok(timer)
        } else {
            Err(EINVAL)
        }
    }

    pub fn signalfd(&mut self, descriptor: usize, mask: usize, flags: usize) -> Result {
        let (mask, flags) = (user::read(mask)?, creation_flags(flags, 0)? | O_RDWR);
        if descriptor as i32 == -1 {
            return self.files.install(Object::Signals(mask), flags);
        }
        let Object::Signals(old) = &mut self.files.get(descriptor)?.object else {
            return Err(EINVAL);
        };
        *old = mask;
        Ok(descriptor)
    }

    pub(super) fn read_event(&mut self, id: usize, buffers: Buffers) -> Result {
        let (room, may_block) = (buffers.len()?, self.files.descriptions[id].may_block());
        let count = match &mut self.files.descriptions[id].object {
            Object::Counter(counter) if room >= 8 => {
                let taken = if counter.is_semaphore { counter.value.min(1) } else { counter.value };
                counter.value -= taken;
                taken
            }
            &mut Object::Timer(timer) if room >= 8 => self.take_expirations(timer),
            &mut Object::Signals(mask) if room >= 128 => {
                let Some(info) = self.take_signal(mask) else {
                    return self.wait_to_transfer(may_block, 0);
                };
                let mut record = [0; 32];
                // The number, the error and the code; the sender; and the value, as an integer and as a pointer.
                record[..5].copy_from_slice(&[info[0], info[1], info[2], info[4], info[5]]);
                record[11..14].copy_from_slice(&[info[6], info[6], info[7]]);
                return buffers.fill(record.map(u32::to_le_bytes).as_flattened());
            }
            _ => return Err(EINVAL),
        };
        if count == 0 {
            return self.wait_to_transfer(may_block, 0);
        }
        self.tasks.note_change();
        buffers.fill(&count.to_le_bytes())
    }

    pub(super) fn write_event(&mut self, id: usize, buffers: Buffers) -> Result {
        let (may_block, first) = (self.files.descriptions[id].may_block(), buffers.parts()?.next());
        let (Object::Counter(counter), Some([address, 8..=usize::MAX])) =
            (&mut self.files.descriptions[id].object, first)
        else {
            return Err(EINVAL);
        };
        let added: u64 = user::read(address)?;
        require(added != u64::MAX, EINVAL)?;
        if added >= u64::MAX - counter.value {
            return self.wait_to_transfer(may_block, 0);
        }
        counter.value += added;
        counter.generation += 1;
        self.tasks.note_change();
        Ok(8)
    }
}

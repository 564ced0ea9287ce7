//! A module's arguments, environment and random bytes, and the refusal of its socket calls.

use dandelion_abi::program::ASKED_SOCKET;
use dandelion_vfs::Host;

use super::guest::{Guest, narrow};
use super::numbers::right;
use super::{Answer, Errno, System};

impl System {
    pub(super) fn args_sizes_get(&mut self, guest: &mut Guest, count: u32, size: u32) -> Answer {
        write_sizes(&self.module().interface.arguments, guest, count, size)
    }

    pub(super) fn args_get(&mut self, guest: &mut Guest, list: u32, text: u32) -> Answer {
        write_strings(&self.module().interface.arguments, guest, list, text)
    }

    pub(super) fn environ_sizes_get(&mut self, guest: &mut Guest, count: u32, size: u32) -> Answer {
        write_sizes(&self.module().interface.environment, guest, count, size)
    }

    pub(super) fn environ_get(&mut self, guest: &mut Guest, list: u32, text: u32) -> Answer {
        write_strings(&self.module().interface.environment, guest, list, text)
    }

    pub(super) fn random_get(&mut self, guest: &mut Guest, to: u32, len: u32) -> Answer {
        self.vfs.host.random(guest.get_mut(to, len as usize)?);
        Ok(())
    }

    pub(super) fn refuse_socket(&mut self, descriptor: u32) -> Answer {
        self.vfs.host.asked |= ASKED_SOCKET;
        Err(self.descriptor(descriptor, right::NONE).err().unwrap_or(Errno::NotSocket).into())
    }
}

fn write_sizes(strings: &[String], guest: &mut Guest, count: u32, size: u32) -> Answer {
    guest.put_size(count, strings.len())?;
    guest.put_size(size, strings.iter().map(|string| string.len() + 1).sum())
}

fn write_strings(strings: &[String], guest: &mut Guest, mut list: u32, mut text: u32) -> Answer {
    for string in strings {
        guest.put(list, &text.to_le_bytes())?;
        guest.put(text, string.as_bytes())?;
        let end = text.saturating_add(narrow(string.len()));
        guest.put(end, &[0])?;
        (list, text) = (list.saturating_add(4), end.saturating_add(1));
    }
    Ok(())
}

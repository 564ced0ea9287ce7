//! The descriptors of the calls that a program starts with `DANDELION_SYS_CALL`.

use dandelion_abi::program::MAY_WAIT;
use dandelion_vfs::flags::{O_CLOEXEC, O_RDONLY};

use super::Object;
use crate::errno::{EBADF, EINVAL, EPERM, Result, require};
use crate::kernel::Kernel;
use crate::kernel::endings::out_of_memory;
use crate::{platform, user};

impl Kernel {
    pub fn call(&mut self, request: usize, len: usize) -> Result {
        require(platform::has_flag(MAY_WAIT), EPERM)?;
        require(len > 0, EINVAL)?;
        self.files.reserve()?;
        let number = self.start_call(user::bytes(request, len)?).ok_or_else(out_of_memory)?;
        self.files.install(Object::Call(number), O_RDONLY | O_CLOEXEC)
    }

    pub fn reply(&mut self, descriptor: usize, buffer: usize, room: usize) -> Result {
        let description = self.files.get(descriptor)?;
        let (may_block, &Object::Call(number)) = (description.may_block(), &description.object)
        else {
            return Err(EBADF);
        };
        let Some(reply) = self.waits.calls.reply(number) else {
            return self.wait_to_transfer(may_block, 0);
        };
        let len = reply.len();
        if len <= room {
            user::put(buffer, reply)?;
            self.close(descriptor)?;
        }
        Ok(len)
    }
}

//! Pairs of Unix sockets. Only a function with `calls` or `server` has [others](super::network).

use dandelion_abi::program::{ASKED_SOCKET, MAY_WAIT, SERVES};
use dandelion_vfs::flags::{O_CLOEXEC, O_NONBLOCK, O_RDWR};

use super::network::{INET, INET6};
use super::pipes::{Pipe, Stream};
use super::{Buffers, Object, creation_flags};
use crate::errno::{
    EAFNOSUPPORT, EINVAL, EISCONN, ENOPROTOOPT, ENOTSOCK, EOPNOTSUPP, Result, require,
};
use crate::kernel::Kernel;
use crate::{platform, user};

const UNIX: u32 = 1;
pub const STREAM: u32 = 1;
pub const TYPE: usize = 0xF;
const CAPACITY: usize = 208 << 10;
pub const MSG_OOB: usize = 1;
const MSG_TRUNC: usize = 0x20;

const SOCKET_LEVEL: u32 = 1;
const SEND_BUFFER: u32 = 7;
const RECEIVE_BUFFER: u32 = 8;

/// Writes `value` to a buffer whose size is at `len`, and the value's own size there.
pub fn put_sized(address: usize, len: usize, value: &[u8]) -> Result {
    user::put(address, &value[..value.len().min(user::read::<u32>(len)? as usize)])?;
    user::write(len, value.len() as u32)
}

impl Kernel {
    pub fn socket(&mut self, family: usize, kind: usize, protocol: usize) -> Result {
        let (family, has_network) = (family as u32, platform::has_flag(MAY_WAIT | SERVES));
        if has_network && [INET, INET6].map(u32::from).contains(&family) {
            return self.open_socket(family == INET6.into(), kind, protocol);
        }
        // glibc looks for a name service cache in this way before it reads `/etc/passwd`.
        if !has_network && (family, kind as u32) != (UNIX, STREAM | O_CLOEXEC | O_NONBLOCK) {
            platform::note_asked(ASKED_SOCKET);
        }
        Err(EAFNOSUPPORT)
    }

    pub fn socketpair(&mut self, family: usize, kind: usize, address: usize) -> Result {
        let (flags, kind) = (creation_flags(kind, TYPE)? | O_RDWR, (kind & TYPE) as u32);
        require(family as u32 == UNIX && matches!(kind, 1 | 2 | 5), EOPNOTSUPP)?;
        self.files.install_pair(address, |files| {
            let [a, b] =
                [(); 2].map(|()| Some(files.pipes.insert(Pipe::new(CAPACITY, kind != STREAM))));
            [(a, b), (b, a)].map(|(incoming, outgoing)| {
                (Stream { incoming, outgoing, socket_type: Some(kind) }, flags)
            })
        })
    }

    /// The description of a socket, its two pipes, and its type.
    fn socket_of(&mut self, descriptor: usize) -> Result<(usize, [usize; 2], u32)> {
        match self.files.get(descriptor)?.object {
            Object::Stream(Stream {
                incoming: Some(incoming),
                outgoing: Some(outgoing),
                socket_type: Some(kind),
            }) => Ok((self.files.id(descriptor)?, [incoming, outgoing], kind)),
            _ => Err(ENOTSOCK),
        }
    }

    /// `bind`, `listen`, `accept` and `connect`, none of which a connected socket allows.
    pub fn refuse_address(&mut self, descriptor: usize) -> Result {
        self.socket_of(descriptor).and(Err(EINVAL))
    }

    pub fn sendto(
        &mut self,
        descriptor: usize,
        buffers: Buffers,
        flags: usize,
        address: usize,
    ) -> Result {
        let (id, ..) = self.socket_of(descriptor)?;
        require(address == 0, EISCONN)?;
        require(flags & MSG_OOB == 0, EOPNOTSUPP)?;
        self.send_on(id, buffers, flags)
    }

    pub fn recvfrom(
        &mut self,
        descriptor: usize,
        buffers: Buffers,
        flags: usize,
        address_len: usize,
    ) -> Result {
        let (id, ..) = self.socket_of(descriptor)?;
        require(flags & MSG_OOB == 0, EOPNOTSUPP)?;
        let (done, message) = self.receive(id, buffers, flags)?;
        user::write_optional(address_len, 0_u32)
            .map(|_| if flags & MSG_TRUNC == 0 { done } else { message })
    }

    pub fn sendmsg(&mut self, descriptor: usize, header: usize, flags: usize) -> Result {
        self.socket_of(descriptor)?;
        let [address, _, parts, count, _, control_len] = user::read::<[usize; 6]>(header)?;
        require(control_len == 0, EOPNOTSUPP)?;
        self.sendto(descriptor, Buffers::Many(parts, count), flags, address)
    }

    pub fn recvmsg(&mut self, descriptor: usize, header: usize, flags: usize) -> Result {
        self.socket_of(descriptor)?;
        let [_, _, parts, count] = user::read::<[usize; 4]>(header)?;
        let buffers = Buffers::Many(parts, count);
        let (message, room) =
            (self.recvfrom(descriptor, buffers, flags | MSG_TRUNC, header + 8)?, buffers.len()?);
        user::write(header + 40, 0_usize)?;
        user::write(header + 48, if message > room { MSG_TRUNC as u32 } else { 0 })?;
        Ok(if flags & MSG_TRUNC == 0 { message.min(room) } else { message })
    }

    pub fn shutdown(&mut self, descriptor: usize, how: usize) -> Result {
        let (_, [incoming, outgoing], _) = self.socket_of(descriptor)?;
        require(how as u32 <= 2, EINVAL)?;
        for (pipe, reads, is_kept) in [(incoming, true, 1), (outgoing, false, 0)] {
            if how as u32 != is_kept {
                self.files.shut(pipe, reads);
            }
        }
        self.tasks.note_change();
        Ok(0)
    }

    /// `getsockname` and `getpeername`. Neither end has a name.
    pub fn socket_name(&mut self, descriptor: usize, address: usize, len: usize) -> Result {
        self.socket_of(descriptor)?;
        put_sized(address, len, &(UNIX as u16).to_le_bytes())
    }

    pub fn getsockopt(
        &mut self,
        [descriptor, level, option, address, len, _]: [usize; 6],
    ) -> Result {
        let (_, [incoming, outgoing], kind) = self.socket_of(descriptor)?;
        require(level as u32 == SOCKET_LEVEL, EOPNOTSUPP)?;
        let value = match option as u32 {
            3 => kind,
            // Its error, whether it listens, and its protocol.
            4 | 30 | 38 => 0,
            SEND_BUFFER => self.files.pipes[outgoing].capacity as u32,
            RECEIVE_BUFFER => self.files.pipes[incoming].capacity as u32,
            39 => UNIX,
            _ => return Err(ENOPROTOOPT),
        };
        put_sized(address, len, &value.to_le_bytes())
    }

    pub fn setsockopt(&mut self, [descriptor, level, option, address, ..]: [usize; 6]) -> Result {
        let (_, [_, outgoing], _) = self.socket_of(descriptor)?;
        require(level as u32 == SOCKET_LEVEL, EOPNOTSUPP)?;
        match option as u32 {
            // Linux doubles it too. It takes no notice of the other buffer of a Unix socket.
            SEND_BUFFER => {
                self.files.pipes[outgoing].capacity =
                    (2 * user::read::<u32>(address)? as usize).clamp(4608, 2 * CAPACITY)
            }
            RECEIVE_BUFFER => {}
            _ => return Err(ENOPROTOOPT),
        }
        Ok(0)
    }
}

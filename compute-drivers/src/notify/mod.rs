//! How the worker reaches an `mpk` or `mmu` engine: by seccomp notifications, and a socket for files.

pub(crate) mod handshake;
#[expect(unsafe_code, reason = "wraps the system calls of seccomp notifications")]
mod listener;
mod refusal;

use std::fs::File;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};

pub(crate) use listener::{Listener, Notification};

/// Passes `file` over an engine's socket with `SCM_RIGHTS`, without blocking.
pub(crate) fn send_file(socket: &UnixStream, file: &File) -> io::Result<()> {
    send(socket, &[0], Some(file))
}

/// Sends a message, and perhaps a file, without blocking.
pub(crate) fn send(socket: impl AsFd, bytes: &[u8], file: Option<&File>) -> io::Result<()> {
    let (mut space, file) =
        ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], file.map(File::as_fd));
    let mut control = SendAncillaryBuffer::new(&mut space);
    if file.is_some() {
        control.push(SendAncillaryMessage::ScmRights(file.as_slice()));
    }
    sendmsg(
        socket,
        &[IoSlice::new(bytes)],
        &mut control,
        SendFlags::DONTWAIT | SendFlags::NOSIGNAL,
    )?;
    Ok(())
}

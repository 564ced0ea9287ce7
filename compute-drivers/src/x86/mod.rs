//! What the two x86-64 backends share.

pub(crate) mod handshake;
#[expect(unsafe_code, reason = "wraps the system calls of seccomp notifications")]
mod listener;
mod refusal;

use std::arch::x86_64::__cpuid_count;
use std::fs::File;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};

pub(crate) use listener::{Listener, Notification};

/// Whether the processor has protection keys and the kernel has turned them on.
pub(crate) fn has_keys() -> bool {
    const OSPKE: u32 = 1 << 4;
    __cpuid_count(0, 0).eax >= 7 && __cpuid_count(7, 0).ecx & OSPKE != 0
}

/// The parts of `cpuid` by which programs choose their instructions, and size their saved registers.
pub(crate) fn features() -> Vec<[u32; 4]> {
    let leaves = [(0, 0), (1, 0), (7, 0), (7, 1), (0xD, 0), (0xD, 1), (0x8000_0001, 0)];
    let highest = __cpuid_count(0, 0).eax;
    let known = leaves.into_iter().filter(|&(leaf, _)| leaf <= highest || leaf > 0x8000_0000);
    let read = |(leaf, subleaf)| {
        let it = __cpuid_count(leaf, subleaf);
        // This register names the core that asks.
        [it.eax, if leaf == 1 { 0 } else { it.ebx }, it.ecx, it.edx]
    };
    known.map(read).collect()
}

pub(crate) fn check_processor() -> Result<(), String> {
    const HWCAP2_FSGSBASE: usize = 1 << 1;
    if rustix::param::linux_hwcap().1 & HWCAP2_FSGSBASE == 0 {
        return Err(
            "it needs the FSGSBASE instructions (a processor from 2012 on, and Linux 5.9)".into()
        );
    }
    is_x86_feature_detected!("xsave")
        .then_some(())
        .ok_or_else(|| "it needs the XSAVE instructions".into())
}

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

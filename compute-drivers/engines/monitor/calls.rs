//! The system calls of the engine. Only those that its own filter lets through get here, and those come
//! from its code alone, so their pointers are trusted.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use core::{ptr, slice};

use dandelion_abi::channel::Header;
use dandelion_abi::engine::SHARED;
use dandelion_abi::morello::DOORBELL;
use dandelion_abi::tables::low_half;

use crate::bpf::{self, Instruction};
use crate::linux::*;
use crate::processor::Frame;
use crate::signals::{self, Signal};
use crate::{devices, memory};

const ENOENT: usize = 2_usize.wrapping_neg();
const ENOSYS: usize = 38_usize.wrapping_neg();
const EINVAL: usize = 22_usize.wrapping_neg();

/// The seccomp filter: its length, and a copy of each instruction.
static FILTER_LEN: AtomicUsize = AtomicUsize::new(0);
static mut FILTER: [Instruction; 64] = [Instruction(0, 0, 0, 0); _];

/// Serves the call in `frame`, or gives the signal that it raises instead.
pub fn serve(frame: &mut Frame) -> Option<Signal> {
    let [a, b, c, number] = [0, 1, 2, 8].map(|register| frame.general[register].address());
    if !is_allowed(number, frame.pc.address()) {
        return Some(Signal::plain(SIGSYS));
    }
    let range = a..a.saturating_add(b);
    let result = match number {
        RT_SIGRETURN => {
            signals::sigreturn(frame);
            return None;
        }
        EXIT_GROUP => devices::halt(a),
        WRITE => {
            devices::send(DOORBELL.into());
            1
        }
        READ => {
            devices::await_doorbell();
            1
        }
        // The channel is there already.
        MMAP if a == SHARED => a,
        MMAP | MUNMAP | MPROTECT if !memory::is_user_range(&range) => EINVAL,
        MMAP | MUNMAP => {
            memory::unmap(range.clone());
            if number == MMAP && c != 0 {
                memory::protect(range, c);
            }
            if number == MMAP { a } else { 0 }
        }
        MPROTECT => {
            memory::protect(range, c);
            0
        }
        RT_SIGACTION => {
            // SAFETY: it points to a `struct sigaction`.
            let [handler, _, restorer] =
                unsafe { ptr::with_exposed_provenance::<[usize; 3]>(b).read() };
            signals::catch(handler, restorer);
            0
        }
        SECCOMP => {
            // SAFETY: it points to a `sock_fprog`. The filter is not borrowed elsewhere.
            unsafe {
                let [len, start] = ptr::with_exposed_provenance::<[usize; 2]>(c).read();
                let filter = &raw mut FILTER;
                (&mut *filter)[..len].copy_from_slice(slice::from_raw_parts(
                    ptr::with_exposed_provenance(start),
                    len,
                ));
                FILTER_LEN.store(len, Relaxed);
            }
            0
        }
        // SAFETY: the channel begins with its header, which is all atomics.
        GETPPID => unsafe { &*ptr::with_exposed_provenance::<Header>(SHARED) }.parent.load(Relaxed),
        // There are no other descriptors, processes or privileges, and no signal is ever blocked.
        CLOSE_RANGE | PRCTL | RT_SIGPROCMASK => 0,
        // There are no files.
        OPENAT => ENOENT,
        _ => ENOSYS,
    };
    frame.general[0].set_address(result);
    None
}

/// Runs the engine's filter, as Linux would.
fn is_allowed(number: usize, address: usize) -> bool {
    let data = [low_half(number), AUDIT_ARCH_AARCH64, low_half(address), low_half(address >> 32)];
    let (filter, len) = (&raw const FILTER, FILTER_LEN.load(Relaxed));
    // SAFETY: it is written only by `serve`, after this has returned.
    let filter = unsafe { &(&*filter)[..len] };
    let (mut next, mut loaded) = (0, 0);
    while let Some(&Instruction(operation, yes, no, operand)) = filter.get(next) {
        next += 1;
        match operation {
            bpf::LOAD => loaded = data[operand as usize / 4],
            bpf::EQUALS => next += usize::from(if loaded == operand { yes } else { no }),
            _ => return operation == bpf::RETURN && operand == bpf::ALLOW,
        }
    }
    filter.is_empty()
}

//! The registers of x86-64, and Linux's structures there.
//!
//! `xrstor` would bar a program from `mpk`, so registers beyond those of `fxsave` are moved one by one.

use core::arch::asm;
use core::arch::x86_64::{__cpuid, _xgetbv};

use dandelion_abi::paging::Request;
use dandelion_abi::x86::{CLEAN_FLAGS, MXCSR};

use crate::errno::{EINVAL, Result};
use crate::global::Global;
use crate::user;

pub const MACHINE: &str = "x86_64";
pub const ELF_MACHINE: u16 = 62;
/// The offset of the data in a `struct epoll_event`, which is packed here.
pub const EPOLL_DATA: usize = 4;

/// As the engine writes them down.
pub type Registers = [usize; 20];

const R8: usize = 0;
const R9: usize = 1;
const R10: usize = 2;
const RDI: usize = 8;
const RSI: usize = 9;
const RDX: usize = 12;
const RAX: usize = 13;
const RCX: usize = 14;
const RSP: usize = 15;
const RIP: usize = 16;
/// It is 0 after a system call, which keeps no flags and goes back by way of `rcx`.
const FLAGS: usize = 17;
/// The arithmetic flags and the direction.
const USER_FLAGS: usize = 0xCD5;

/// The program's registers that the library OS itself uses.
#[derive(Clone, Copy, Default)]
#[repr(C, align(16))]
pub struct Frame {
    general: [usize; 18],
    vectors: [[u64; 2]; 16],
}

/// The rest of a thread's registers.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub struct Extended {
    legacy: [u64; 64],
    upper_halves: [u64; 32],
    fs: usize,
    gs: usize,
}

/// What AVX-512 adds, which only a fault can find in use: 32 vectors and 8 masks.
type Wide = [u64; 32 * 8 + 8];

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Vectors {
    Sse,
    Avx,
    Avx512,
}

static VECTORS: Global<Vectors> = Global::new(Vectors::Sse);

unsafe extern "C" {
    safe fn __dandelion_system_call();
    safe fn __dandelion_request(
        request: usize,
        start: usize,
        end: usize,
        rights: usize,
        source: usize,
    ) -> usize;
    safe fn leave_context() -> !;
    safe fn pause_context();
}

/// Finds out what the processor has, and returns the value of `AT_HWCAP`.
pub fn features(_: usize) -> usize {
    let basic = __cpuid(1);
    // SAFETY: every engine has checked for this instruction.
    let enabled = unsafe { _xgetbv(0) };
    let has_avx = basic.ecx & 1 << 28 != 0 && enabled & 6 == 6;
    // The mask registers are 64 bits wide only with AVX-512BW, which every such processor but Xeon Phi has.
    let level = if has_avx && enabled & 0xE0 == 0xE0 { Vectors::Avx512 } else { Vectors::Avx };
    VECTORS.with(|vectors| *vectors = if has_avx { level } else { Vectors::Sse });
    basic.edx as usize
}

fn has(level: Vectors) -> bool {
    VECTORS.with(|vectors| *vectors >= level)
}

pub fn request(request: Request, [start, end, rights, source]: [usize; 4]) -> usize {
    __dandelion_request(request.number(), start, end, rights, source)
}

pub fn system_call_entry() -> usize {
    (__dandelion_system_call as *const ()).addr()
}

pub fn leave() -> ! {
    leave_context()
}

/// Ends the call, and returns in every call that starts from its snapshot.
#[inline]
pub fn pause() {
    // Not on the stack, whose pages every call restores.
    static PAUSED: Global<Extended> = Global::new(Extended::EMPTY);
    PAUSED.with(Extended::save);
    pause_context();
    PAUSED.with(|paused| paused.restore());
}

impl Extended {
    pub const EMPTY: Self = Self { legacy: [0; _], upper_halves: [0; _], fs: 0, gs: 0 };

    pub fn save(&mut self) {
        // SAFETY: each writes its own field, which is aligned. The library OS uses only SSE, which leaves the upper
        // halves alone.
        unsafe {
            asm!("fxsave64 [{}]", "rdfsbase {}", "rdgsbase {}", in(reg) &raw mut self.legacy, out(reg) self.fs, out(reg) self.gs);
            if has(Vectors::Avx) {
                asm!(
                    ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
                    r"vextractf128 [{} + 16 * \n], ymm\n, 1",
                    ".endr",
                    in(reg) &raw mut self.upper_halves,
                );
            }
        }
    }

    #[inline]
    pub fn restore(&self) {
        self.restore_vectors();
        // SAFETY: the library OS uses neither base.
        unsafe { asm!("wrfsbase {}", "wrgsbase {}", in(reg) self.fs, in(reg) self.gs) };
    }

    #[inline]
    fn restore_vectors(&self) {
        // SAFETY: the compiler is told of every register that changes, but for modes that it has no use for.
        unsafe {
            asm!("fxrstor64 [{}]", in(reg) &raw const self.legacy, clobber_abi("C"));
            // Restoring them slows later SSE code down, so that is left out if all are zero.
            if self.upper_halves.iter().fold(0, |all, word| all | word) != 0 {
                asm!(
                    ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
                    r"vinsertf128 ymm\n, ymm\n, [{} + 16 * \n], 1",
                    ".endr",
                    in(reg) &raw const self.upper_halves,
                    clobber_abi("C"),
                );
            } else if has(Vectors::Avx) {
                asm!("vzeroupper", clobber_abi("C"));
            }
        }
    }

    pub fn set_thread_pointer(&mut self, address: usize) {
        self.fs = address;
    }
}

/// `arch_prctl`.
pub fn control(what: usize, address: usize) -> Result {
    let mut state = Extended::EMPTY;
    state.save();
    match what {
        0x1001 if address >> 47 == 0 => state.gs = address,
        0x1002 if address >> 47 == 0 => state.fs = address,
        0x1003 => return user::write(address, state.fs),
        0x1004 => return user::write(address, state.gs),
        _ => return Err(EINVAL),
    }
    state.restore();
    Ok(0)
}

/// Offsets from the start of a signal frame, which holds the address that the handler returns to.
const CONTEXT: usize = 8;
const GENERAL: usize = CONTEXT + 40;
const MASK: usize = CONTEXT + 296;
const INFO: usize = MASK + 8;
const FRAME: usize = INFO + 128;

impl Frame {
    pub fn start(&mut self, entry: usize, stack_pointer: usize) {
        (self.general[RIP], self.general[RCX], self.general[RSP]) = (entry, entry, stack_pointer);
    }

    pub fn load(&mut self, registers: Registers) {
        self.general.copy_from_slice(&registers[..18]);
        self.general[FLAGS] = self.general[FLAGS] & USER_FLAGS | CLEAN_FLAGS;
    }

    #[inline]
    pub fn number(&self) -> usize {
        self.general[RAX] as u32 as usize
    }

    #[inline]
    pub fn arguments(&self) -> [usize; 6] {
        [RDI, RSI, RDX, R10, R8, R9].map(|index| self.general[index])
    }

    #[inline]
    pub fn set_result(&mut self, result: usize) {
        self.general[RAX] = result;
    }

    pub fn stack_pointer(&self) -> usize {
        self.general[RSP]
    }

    /// Gives a copy of a thread that is in `clone` its own stack.
    pub fn move_to_stack(&mut self, stack_pointer: usize) {
        self.general[RSP] = stack_pointer;
    }

    /// Goes back to before the system call.
    pub fn rewind(&mut self) {
        self.general[RIP] = system_call_entry();
        self.general[FLAGS] = CLEAN_FLAGS;
    }

    /// Saves the registers below `top`, as Linux does, and goes to `handler`. `stack` is the `stack_t` to show it.
    pub fn enter_handler(
        &mut self,
        (top, stack): (usize, [usize; 3]),
        [handler, restorer]: [usize; 2],
        info: [u32; 32],
        mask: u64,
        is_fault: bool,
    ) -> Result<()> {
        const RED_ZONE: usize = 128;
        let is_wide = is_fault && has(Vectors::Avx512);
        let size = 768 + if is_wide { size_of::<Wide>() } else { 0 };
        let state = top.wrapping_sub(RED_ZONE + size) & !63;
        let start = (state.wrapping_sub(FRAME) & !15).wrapping_sub(8);
        let mut extended = Extended::EMPTY;
        extended.save();
        extended.legacy[20..52].copy_from_slice(self.vectors.as_flattened());
        // The last word of that area is left to software.
        extended.legacy[63] = is_wide.into();
        user::write(state, extended.legacy)?;
        user::write(state + 512, extended.upper_halves)?;
        if is_wide {
            // SAFETY: the processor has these registers, and the frame has room for them.
            unsafe {
                asm!(
                    ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
                    r"vmovdqu64 [{0} + 64 * \n], zmm\n",
                    ".endr",
                    ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
                    r"kmovq [{0} + 2048 + 8 * \n], k\n",
                    ".endr",
                    in(reg) state + 768,
                );
            }
        }
        user::write(start, [restorer, 0, 0, stack[0], stack[1], stack[2]])?;
        user::write(start + GENERAL, self.general)?;
        let address = info[4] as usize | (info[5] as usize) << 32;
        user::write(
            start + GENERAL + 144,
            [0x33, 0, 0, 0, address, state, 0, 0, 0, 0, 0, 0, 0, 0],
        )?;
        user::write(start + MASK, mask)?;
        user::write(start + INFO, info)?;
        // SAFETY: gives the handler the default floating-point modes, which the library OS has no use for.
        unsafe { asm!("fninit", "ldmxcsr [{}]", in(reg) &MXCSR) };
        let general = &mut self.general;
        (general[RDI], general[RSI], general[RDX]) =
            (info[0] as usize, start + INFO, start + CONTEXT);
        (general[RAX], general[RSP], general[FLAGS]) = (0, start, 0);
        (general[RIP], general[RCX]) = (handler, handler);
        Ok(())
    }

    /// `rt_sigreturn`: loads the registers of the frame, and returns its mask.
    pub fn leave_handler(&mut self) -> Result<u64> {
        let start = self.stack_pointer().wrapping_sub(8);
        self.general = user::read(start + GENERAL)?;
        self.general[FLAGS] = self.general[FLAGS] & USER_FLAGS | CLEAN_FLAGS;
        let state: usize = user::read(start + GENERAL + 184)?;
        let extended = Extended {
            legacy: user::read(state)?,
            upper_halves: user::read(state + 512)?,
            ..Extended::EMPTY
        };
        self.vectors.as_flattened_mut().copy_from_slice(&extended.legacy[20..52]);
        extended.restore_vectors();
        if extended.legacy[63] != 0 && has(Vectors::Avx512) {
            // SAFETY: `enter_handler` has written them there. The low parts of the first 16 are loaded again later.
            unsafe {
                asm!(
                    ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
                    r"vmovdqu64 zmm\n, [{0} + 64 * \n]",
                    ".endr",
                    ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
                    r"kmovq k\n, [{0} + 2048 + 8 * \n]",
                    ".endr",
                    in(reg) state + 768,
                    clobber_abi("C"),
                );
            }
        }
        user::read(start + MASK)
    }
}

/// The arguments of `clone` that differ in order: the address for the child's id, and its thread pointer.
pub fn clone_arguments([_, _, _, child_id, thread_pointer, _]: [usize; 6]) -> [usize; 2] {
    [child_id, thread_pointer]
}

/// Writes a `struct stat`. `sizes` are the file's, that of a block and the count of those; then come the three times.
pub fn write_stat(
    address: usize,
    [device, number, mode, links, owner, special]: [u64; 6],
    sizes: [u64; 3],
    times: [i64; 6],
) -> Result {
    user::write(
        address,
        [device, number, links, mode | owner << 32, owner, special, sizes[0], sizes[1], sizes[2]],
    )?;
    user::write(address + 72, times)?;
    user::write(address + 120, [0_u64; 3])
}

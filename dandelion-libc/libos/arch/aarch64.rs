//! The registers of AArch64, and Linux's structures there.

use core::arch::asm;

pub use dandelion_abi::aarch64::Registers;
use dandelion_abi::aarch64::{LINK, NUMBER, PC, SP};
use dandelion_abi::paging::Request;

use crate::errno::{EINVAL, Result};
use crate::global::Global;
use crate::user;

pub const MACHINE: &str = "aarch64";
pub const ELF_MACHINE: u16 = 183;
/// The offset of the data in a `struct epoll_event`.
pub const EPOLL_DATA: usize = 8;

const INSTRUCTION: usize = 4;

/// The program's registers that the library OS itself uses.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub struct Frame {
    general: Registers,
    flags: usize,
    /// Whether it has come from a trampoline, which has saved `x16` and `x17` on its stack and goes on at `x17`.
    /// Any other frame needs the engine to resume it.
    is_direct: usize,
    _padding: usize,
    vectors: [[u64; 2]; 32],
}

/// The rest of a thread's registers.
#[derive(Clone, Copy)]
pub struct Extended {
    control: usize,
    status: usize,
    thread_pointer: usize,
}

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
    safe fn return_from_handler();
}

/// The value of `AT_HWCAP`, which is `given` by the worker.
pub fn features(given: usize) -> usize {
    given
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
    static PAUSED: Global<Extended> = Global::new(Extended::EMPTY);
    PAUSED.with(Extended::save);
    pause_context();
    PAUSED.with(|paused| paused.restore());
}

impl Extended {
    pub const EMPTY: Self = Self { control: 0, status: 0, thread_pointer: 0 };

    pub fn save(&mut self) {
        // SAFETY: only reads registers.
        unsafe {
            asm!("mrs {}, fpcr", "mrs {}, fpsr", "mrs {}, tpidr_el0", out(reg) self.control, out(reg) self.status, out(reg) self.thread_pointer);
        }
    }

    pub fn restore(&self) {
        // SAFETY: the library OS uses none of these.
        unsafe {
            asm!("msr fpcr, {}", "msr fpsr, {}", "msr tpidr_el0, {}", in(reg) self.control, in(reg) self.status, in(reg) self.thread_pointer);
        }
    }

    pub fn set_thread_pointer(&mut self, address: usize) {
        self.thread_pointer = address;
    }
}

/// `arch_prctl`, which this processor lacks.
pub fn control(_: usize, _: usize) -> Result {
    Err(EINVAL)
}

/// Offsets from the start of a signal frame, which holds the `siginfo_t`.
const CONTEXT: usize = 128;
const MASK: usize = CONTEXT + 40;
const GENERAL: usize = CONTEXT + 184;
const VECTORS: usize = CONTEXT + 464;
/// Linux leaves 4 KiB for the records that begin with that of the vectors.
const FRAME: usize = VECTORS + 4096;

impl Default for Frame {
    fn default() -> Self {
        Self { general: [0; _], flags: 0, is_direct: 0, _padding: 0, vectors: Default::default() }
    }
}

impl Frame {
    pub fn start(&mut self, entry: usize, stack_pointer: usize) {
        (self.general[PC], self.general[SP]) = (entry, stack_pointer);
    }

    pub fn load(&mut self, registers: Registers) {
        (self.general, self.is_direct) = (registers, 0);
    }

    #[inline]
    pub fn number(&self) -> usize {
        self.general[NUMBER] as u32 as usize
    }

    #[inline]
    pub fn arguments(&self) -> [usize; 6] {
        core::array::from_fn(|index| self.general[index])
    }

    #[inline]
    pub fn set_result(&mut self, result: usize) {
        self.general[0] = result;
    }

    /// What a trampoline has pushed.
    fn pushed(&self) -> usize {
        if self.is_direct == 0 { 0 } else { 32 }
    }

    pub fn stack_pointer(&self) -> usize {
        self.general[SP]
    }

    /// Gives a copy of a thread that is in `clone` its own stack.
    pub fn move_to_stack(&mut self, stack_pointer: usize) {
        self.general[SP] = stack_pointer - self.pushed();
    }

    /// Goes back to before the system call.
    pub fn rewind(&mut self) {
        self.general[PC] -=
            if core::mem::take(&mut self.is_direct) == 0 { INSTRUCTION } else { 2 * INSTRUCTION };
    }

    /// Saves the registers below `top`, as Linux does, and goes to `handler`. `stack` is the `stack_t` to show it.
    pub fn enter_handler(
        &mut self,
        (top, stack): (usize, [usize; 3]),
        [handler, _restorer]: [usize; 2],
        info: [u32; 32],
        mask: u64,
        _is_fault: bool,
    ) -> Result<()> {
        const FPSIMD_MAGIC: u32 = 0x4650_8001;
        let (start, mut extended) = (top.wrapping_sub(FRAME) & !15, Extended::EMPTY);
        extended.save();
        user::write(start, info)?;
        user::write(start + CONTEXT, [0, 0, stack[0], stack[1], stack[2]])?;
        user::write(start + MASK, mask)?;
        user::write(start + GENERAL - 8, [info[4], info[5]])?;
        user::write(start + GENERAL, self.general)?;
        user::write(start + GENERAL + size_of::<Registers>(), self.flags)?;
        user::write(
            start + VECTORS,
            [FPSIMD_MAGIC, 528, extended.status as u32, extended.control as u32],
        )?;
        user::write(start + VECTORS + 16, self.vectors)?;
        user::write(start + VECTORS + 528, 0_u64)?;
        self.general[..3].copy_from_slice(&[info[0] as usize, start, start + CONTEXT]);
        self.general[LINK] = (return_from_handler as *const ()).addr();
        (self.general[SP], self.general[PC], self.is_direct) = (start, handler, 0);
        Ok(())
    }

    /// `rt_sigreturn`: loads the registers of the frame, and returns its mask.
    pub fn leave_handler(&mut self) -> Result<u64> {
        let (start, mut extended) = (self.stack_pointer() + self.pushed(), Extended::EMPTY);
        self.load(user::read(start + GENERAL)?);
        self.flags = user::read(start + GENERAL + size_of::<Registers>())?;
        self.vectors = user::read(start + VECTORS + 16)?;
        extended.save();
        [extended.status, extended.control] =
            user::read::<[u32; 2]>(start + VECTORS + 8)?.map(|word| word as usize);
        extended.restore();
        user::read(start + MASK)
    }
}

/// The arguments of `clone` that differ in order: the address for the child's id, and its thread pointer.
pub fn clone_arguments([_, _, _, thread_pointer, child_id, _]: [usize; 6]) -> [usize; 2] {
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
        [
            device,
            number,
            mode | links << 32,
            owner | owner << 32,
            special,
            0,
            sizes[0],
            sizes[1],
            sizes[2],
        ],
    )?;
    user::write(address + 72, times)?;
    user::write(address + 120, 0_u64)
}

//! The state of the process at an exception.

use core::arch::asm;

/// In the saved state: the exception level that it was in.
const LEVEL: usize = 0b1100;
/// In the upper half of a capability.
const EXECUTIVE: usize = 1 << (46 + 1);

/// A capability in memory. Its tag survives only its own methods.
#[repr(C, align(16))]
pub struct Capability {
    address: usize,
    upper: usize,
}

/// The registers that the monitor's own code may change.
#[repr(C)]
pub struct Frame {
    pub general: [Capability; 31],
    pub pc: Capability,
    state: usize,
    /// That of Executive mode. Restricted mode has another, which stays where it is.
    pub stack_pointer: usize,
    vector_control: [usize; 2],
    vectors: [u128; 32],
}

// `boot.rs` defines these.
unsafe extern "C" {
    safe fn copy_capability(to: &mut Capability, from: &Capability);
    safe fn move_capability(capability: &mut Capability, address: usize);
    safe fn make_code_capability(capability: &mut Capability, address: usize);
}

// The exception vectors rely on this offset.
const _: () = assert!(core::mem::offset_of!(Frame, vectors) == 544);

impl Capability {
    pub fn address(&self) -> usize {
        self.address
    }

    /// Keeps its bounds and permissions. Its tag goes if it is sealed, or the address is far outside.
    pub fn set_address(&mut self, address: usize) {
        if address != self.address {
            move_capability(self, address);
        }
    }
}

impl Frame {
    /// Makes it resume at `address`, in Executive mode, with every right that there is. As on Linux,
    /// it stays in the instruction set that it was in.
    pub fn start_at(&mut self, address: usize) {
        make_code_capability(&mut self.pc, address);
    }

    pub fn is_from_process(&self) -> bool {
        self.state & LEVEL == 0
    }

    /// The stack pointer of the mode that it was in.
    pub fn active_stack_pointer(&self) -> usize {
        let mut pointer = self.stack_pointer;
        if self.pc.upper & EXECUTIVE == 0 {
            // SAFETY: only reads `RSP_EL0`.
            unsafe { asm!("mrs {}, S3_7_C4_C1_3", out(reg) pointer, options(nomem, nostack)) };
        }
        pointer
    }

    pub fn copy_from(&mut self, other: &Self) {
        self.general
            .iter_mut()
            .zip(&other.general)
            .for_each(|(to, from)| copy_capability(to, from));
        copy_capability(&mut self.pc, &other.pc);
        (self.state, self.stack_pointer) = (other.state, other.stack_pointer);
        (self.vector_control, self.vectors) = (other.vector_control, other.vectors);
    }
}

/// The last exception's syndrome and fault address. The top byte of an address does not count.
pub fn last_exception() -> (usize, usize) {
    let (syndrome, address): (usize, isize);
    // SAFETY: only reads two registers.
    unsafe {
        asm!("mrs {}, esr_el1", "mrs {}, far_el1", out(reg) syndrome, out(reg) address, options(nomem, nostack))
    };
    (syndrome, (address << 8 >> 8).cast_unsigned())
}

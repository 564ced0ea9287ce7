//! Booting, and the state of the process at an exception.

use core::arch::{asm, global_asm};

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

unsafe extern "C" {
    safe fn copy_capability(to: &mut Capability, from: &Capability);
    safe fn move_capability(capability: &mut Capability, address: usize);
    safe fn make_code_capability(capability: &mut Capability, address: usize);
}

global_asm!(
    include_str!("../aarch64/morello.s"),
    r#"
    .pushsection .bss
    .balign 4096
    .zero 65536
    monitor_stack_end:
    .popsection

    .pushsection .boot, "ax"
    .globl _start
    _start:
        // Capabilities and vectors, at both levels.
        mov x0, #0xF << 18
        msr cpacr_el1, x0
        isb
        adr x0, vectors
        cap_from_code 0, 0
        cap_write CVBAR_EL1, 0
        // The process may read the virtual counter.
        mov x0, #2
        msr cntkctl_el1, x0
        adrp x0, monitor_stack_end
        sub sp, x0, #{frame}
        bl {start_paging}
        mov x0, sp
        bl {main}
        b restore

    .macro vector handler
        .balign 128
        sub sp, sp, #{frame}
        cap_store 0, 31
        adr x0, \handler
        b save
    .endm

    // From the monitor itself with either stack pointer, then from the process.
    .balign 2048
    vectors:
        .rept 3
        vector {on_exception}
        vector {on_interrupt}
        vector {on_exception}
        vector {on_exception}
        .endr

    .macro general how
        .irp n, 1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30
        \how \n, 31, 16*\n
        .endr
    .endm

    .macro each_vector how
        add x1, sp, #544
        \how {{v0.2d-v3.2d}}, [x1], #64
        \how {{v4.2d-v7.2d}}, [x1], #64
        \how {{v8.2d-v11.2d}}, [x1], #64
        \how {{v12.2d-v15.2d}}, [x1], #64
        \how {{v16.2d-v19.2d}}, [x1], #64
        \how {{v20.2d-v23.2d}}, [x1], #64
        \how {{v24.2d-v27.2d}}, [x1], #64
        \how {{v28.2d-v31.2d}}, [x1]
    .endm

    save:
        general cap_store
        cap_read 1, CELR_EL1
        cap_store 1, 31, 496
        add x3, sp, #512
        mrs x1, spsr_el1
        mrs x2, sp_el0
        stp x1, x2, [x3]
        mrs x1, fpcr
        mrs x2, fpsr
        stp x1, x2, [x3, #16]
        each_vector st1
        mov x1, x0
        mov x0, sp
        blr x1
    restore:
        each_vector ld1
        add x3, sp, #512
        ldp x1, x2, [x3]
        msr spsr_el1, x1
        msr sp_el0, x2
        ldp x1, x2, [x3, #16]
        msr fpcr, x1
        msr fpsr, x2
        cap_load 1, 31, 496
        cap_write CELR_EL1, 1
        general cap_load
        cap_load 0, 31
        add sp, sp, #{frame}
        eret

    .globl copy_capability, move_capability, make_code_capability
    copy_capability:
        cap_load 1, 1
        cap_store 1, 0
        ret
    move_capability:
        cap_load 2, 0
        cap_set_address 2, 1
        cap_store 2, 0
        ret
    make_code_capability:
        cap_from_code 1, 1
        cap_store 1, 0
        ret
    .popsection
    "#,
    frame = const size_of::<Frame>(),
    start_paging = sym crate::memory::start_paging,
    main = sym crate::main,
    on_exception = sym crate::on_exception,
    on_interrupt = sym crate::on_interrupt,
);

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

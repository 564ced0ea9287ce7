//! The devices of QEMU's `virt` machine.

use core::arch::asm;
use core::ptr;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use dandelion_abi::morello::{DOORBELL, STOP};
use dandelion_abi::tables::low_half;

/// Where PCI devices are configured, and where their large memories may go.
pub const PCI: usize = 0x40_1000_0000;
const WINDOW: usize = 0x80_0000_0000;
/// The shared-memory device, in slot 1.
const SHARED_MEMORY: usize = PCI + (1 << 15);

const DISTRIBUTOR: usize = 0x0800_0000;
const CPU_INTERFACE: usize = 0x0801_0000;
const SERIAL: usize = 0x0900_0000;
const SERIAL_INTERRUPT: usize = 33;

static HAS_RUNG: AtomicBool = AtomicBool::new(false);
static HAS_STOP: AtomicBool = AtomicBool::new(false);

fn write(register: usize, value: usize) {
    // SAFETY: each caller names a register of a device.
    unsafe { ptr::with_exposed_provenance_mut::<u32>(register).write_volatile(low_half(value)) };
}

fn read(register: usize) -> u32 {
    // SAFETY: as above.
    unsafe { ptr::with_exposed_provenance::<u32>(register).read_volatile() }
}

/// Returns the physical address of the channel.
pub fn set_up() -> usize {
    const MEMORY_ON: usize = 2;
    const ON_RECEIVING: usize = 1 << 4;
    let settings = [
        (SHARED_MEMORY + 0x18, WINDOW),
        (SHARED_MEMORY + 0x1C, WINDOW >> 32),
        (SHARED_MEMORY + 0x04, MEMORY_ON),
        (DISTRIBUTOR + 0x100 + SERIAL_INTERRUPT / 32 * 4, 1 << (SERIAL_INTERRUPT % 32)),
        (DISTRIBUTOR, 1),
        // Interrupts of every priority are let through.
        (CPU_INTERFACE + 0x04, 0xFF),
        (CPU_INTERFACE, 1),
        (SERIAL + 0x38, ON_RECEIVING),
    ];
    settings.into_iter().for_each(|(register, value)| write(register, value));
    WINDOW
}

pub fn send(byte: usize) {
    write(SERIAL, byte);
}

/// Reads what the worker has sent, which also clears the interrupt.
pub fn listen() {
    const IS_EMPTY: u32 = 1 << 4;
    while read(SERIAL + 0x18) & IS_EMPTY == 0 {
        match read(SERIAL).to_le_bytes()[0] {
            DOORBELL => HAS_RUNG.store(true, Relaxed),
            STOP => HAS_STOP.store(true, Relaxed),
            _ => {}
        }
    }
}

/// Sleeps until the worker rings the doorbell. The emulator then uses no processor time.
pub fn await_doorbell() {
    listen();
    while !HAS_RUNG.swap(false, Relaxed) {
        // SAFETY: only waits. An interrupt ends that even while it is masked.
        unsafe { asm!("wfi", options(nomem, nostack)) };
        listen();
    }
}

/// Whether the worker has asked for an interrupt since the last time.
pub fn take_stop() -> bool {
    HAS_STOP.swap(false, Relaxed)
}

/// Tells the worker the engine's exit status, and turns the machine off.
pub fn halt(status: usize) -> ! {
    const SYSTEM_OFF: usize = 0x8400_0008;
    send(status);
    // SAFETY: does not return.
    unsafe { asm!("hvc #0", "2: wfi", "b 2b", in("x0") SYSTEM_OFF, options(noreturn, nostack)) }
}

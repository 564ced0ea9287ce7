//! Page tables, and the pages behind them.
//!
//! The monitor sees the machine at its physical addresses. A page of the process gets memory when it
//! is first touched; until then its entry holds its rights, and is not valid.

use core::arch::asm;
use core::ops::Range;
use core::ptr;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use dandelion_abi::PAGE;
use dandelion_abi::channel::CHANNEL;
use dandelion_abi::engine::{ExitReason, SHARED};
use dandelion_abi::layout::{ARENA, EXECUTE, READ, WRITE};

use crate::devices::{self, PCI};

const GIB: usize = 1 << 30;
const RAM: usize = GIB;
const MAX_RAM: usize = 64 * GIB;
const ENTRIES: usize = 512;

/// Bits of an entry.
const VALID: usize = 1;
const NOT_A_BLOCK: usize = 1 << 1;
const DEVICE: usize = 1 << 2;
const PROCESS: usize = 1 << 6;
const READ_ONLY: usize = 1 << 7;
const ACCESSED: usize = 1 << 10;
const ADDRESS: usize = (1 << 48) - PAGE;
const NO_PROCESS_CODE: usize = 1 << 54;
/// Capabilities keep their tags when stored and loaded.
const TAGS: usize = 0b11 << 60;

/// The entries are atomics only for interior mutability: there is one processor, and the monitor is not interrupted.
#[repr(align(4096))]
struct Table([AtomicUsize; ENTRIES]);

static ROOT: Table = Table([const { AtomicUsize::new(0) }; _]);

/// The pages from `UNUSED` up to `END` are zeros. Those that have been freed form a list.
static UNUSED: AtomicUsize = AtomicUsize::new(0);
static END: AtomicUsize = AtomicUsize::new(RAM + MAX_RAM);
static FREED: AtomicUsize = AtomicUsize::new(0);

unsafe extern "C" {
    static monitor_end: u8;
}

pub extern "C" fn start_paging() {
    /// 48 bits of addresses, whose top byte is ignored, in the lower half only; and the four bits of
    /// an entry that govern tags.
    const CONTROL: usize = 16 | 1 << 23 | 5 << 32 | 1 << 37 | 0b11_1101 << 41;
    /// Ordinary memory, then devices.
    const KINDS: usize = 0xFF;
    /// Paging and caches on, the process's stack aligned, and `CTR_EL0` readable. The process may not
    /// use `dc zva`, `wfi` or any other instruction that can be taken away.
    const SYSTEM: usize = 0x30D0_0800 | 1 | 1 << 2 | 1 << 4 | 1 << 12 | 1 << 15;

    UNUSED.store((&raw const monitor_end).addr(), Relaxed);
    let ram = (RAM..RAM + MAX_RAM).step_by(GIB).map(|start| (start, TAGS));
    for (start, kind) in ram.chain([(0, DEVICE), (PCI / GIB * GIB, DEVICE)]) {
        entry(start, 2).store(start | kind | ACCESSED | NO_PROCESS_CODE | VALID, Relaxed);
    }
    // SAFETY: every address in use stays as it is.
    unsafe {
        asm!("msr mair_el1, {}", "msr tcr_el1, {}", "msr ttbr0_el1, {}", "isb", "msr sctlr_el1, {}", "isb",
            in(reg) KINDS, in(reg) CONTROL, in(reg) &raw const ROOT, in(reg) SYSTEM, options(nostack));
    }
}

pub fn set_size(bytes: usize) {
    END.store(RAM + bytes.min(MAX_RAM), Relaxed);
}

/// Maps the channel, which is at the physical address `window`, for the process and the monitor.
pub fn map_window(window: usize) {
    for offset in (0..CHANNEL).step_by(GIB) {
        entry(SHARED + offset, 2)
            .store((window + offset) | PROCESS | ACCESSED | NO_PROCESS_CODE | VALID, Relaxed);
    }
}

/// Whether the process may change what is mapped at `range`.
pub fn is_user_range(range: &Range<usize>) -> bool {
    (range.start | range.end).is_multiple_of(PAGE)
        && ARENA.start <= range.start
        && range.end <= ARENA.end
}

/// Gives pages `rights`: none, or some that include reading. Those that were not mapped are then zeros.
pub fn protect(range: Range<usize>, rights: usize) {
    let unless = |right: usize, bit| if rights & right == 0 { bit } else { 0 };
    let bits = NOT_A_BLOCK
        | (PROCESS ^ unless(READ, PROCESS))
        | ACCESSED
        | TAGS
        | unless(WRITE, READ_ONLY)
        | unless(EXECUTE, NO_PROCESS_CODE);
    let mut was_present = false;
    for page in range.step_by(PAGE) {
        let entry = entry(page, 0);
        was_present |= entry.load(Relaxed) & VALID != 0;
        entry.store(entry.load(Relaxed) & (ADDRESS | VALID) | bits, Relaxed);
    }
    if was_present {
        flush_tlb();
    }
}

pub fn unmap(range: Range<usize>) {
    clear(&ROOT, 3, range);
    flush_tlb();
}

/// Gives memory to the page at `address`, if that is all that it lacks.
pub fn page_in(address: usize) -> bool {
    let tables = (1..4).rev().try_fold(&ROOT, |table, level| below(table.entry(address, level)));
    let entry = tables.filter(|_| address >> 48 == 0).map(|table| table.entry(address, 0));
    let absent = entry.filter(|entry| entry.load(Relaxed) & (PROCESS | VALID) == PROCESS);
    absent.map(|entry| entry.store(entry.load(Relaxed) | allocate() | VALID, Relaxed)).is_some()
}

impl Table {
    /// Level 0 has the entries of pages.
    fn entry(&self, address: usize, level: usize) -> &AtomicUsize {
        &self.0[address / span_of_entry(level) % ENTRIES]
    }
}

/// How many addresses an entry covers.
fn span_of_entry(level: usize) -> usize {
    PAGE << (9 * level)
}

/// The entry for `address`, with the tables that lead to it made as needed.
fn entry(address: usize, level: usize) -> &'static AtomicUsize {
    let table = (level + 1..4).rev().fold(&ROOT, |table, level| {
        let entry = table.entry(address, level);
        if entry.load(Relaxed) == 0 {
            entry.store(allocate() | NOT_A_BLOCK | VALID, Relaxed);
        }
        page(entry.load(Relaxed) & ADDRESS)
    });
    table.entry(address, level)
}

/// The table or the page that `entry` leads to.
fn below(entry: &AtomicUsize) -> Option<&'static Table> {
    let entry = entry.load(Relaxed);
    (entry & (NOT_A_BLOCK | VALID) == NOT_A_BLOCK | VALID).then(|| page(entry & ADDRESS))
}

/// Frees the pages of `range`, and the tables that this leaves empty.
fn clear(table: &Table, level: usize, range: Range<usize>) {
    for start in (range.start / span_of_entry(level) * span_of_entry(level)..range.end)
        .step_by(span_of_entry(level))
    {
        let entry = table.entry(start, level);
        if let Some(next) = below(entry) {
            if level > 0 {
                clear(
                    next,
                    level - 1,
                    start.max(range.start)..range.end.min(start + span_of_entry(level)),
                );
                if next.0.iter().any(|entry| entry.load(Relaxed) != 0) {
                    continue;
                }
            }
            next.0[0].store(FREED.load(Relaxed), Relaxed);
            FREED.store(entry.load(Relaxed) & ADDRESS, Relaxed);
        }
        entry.store(0, Relaxed);
    }
}

/// A page of zeros. Writing those has cleared its tags.
fn allocate() -> usize {
    let (freed, unused) = (FREED.load(Relaxed), UNUSED.load(Relaxed));
    if freed != 0 {
        FREED.store(page(freed).0[0].load(Relaxed), Relaxed);
        // SAFETY: it has just left the list, and nothing else refers to it.
        unsafe { ptr::with_exposed_provenance_mut::<u8>(freed).write_bytes(0, PAGE) };
        freed
    } else if unused < END.load(Relaxed) {
        UNUSED.store(unused + PAGE, Relaxed);
        unused
    } else {
        devices::halt(ExitReason::Memory.number())
    }
}

fn page(address: usize) -> &'static Table {
    // SAFETY: every caller has it from `allocate`, and the process does not run meanwhile.
    unsafe { &*ptr::with_exposed_provenance(address) }
}

fn flush_tlb() {
    // SAFETY: only invalidates the TLB.
    unsafe { asm!("dsb ishst", "tlbi vmalle1", "dsb ish", "isb", options(nostack)) };
}

//! The memory that the library OS shares with the engine: the manifest, the tables of sets, standard error, and paging.

use core::ops::Range;
use core::{ptr, slice};

use dandelion_abi::paging::{Exception, Mapping, Paging, Request};
use dandelion_abi::program::{ASKED_OTHER, EXIT_PAUSED, EXIT_WAITING, Manifest, Seed};
use dandelion_abi::tables::{EXIT_OUT_OF_MEMORY, ItemEntry, STDERR_KEPT, SetEntry, SystemData};
use dandelion_rewrite::Patch;

use crate::arch;
use crate::global::Global;

/// The engine reads this even after a crash, so it is right after every write.
#[repr(C)]
struct Diagnostics {
    stderr: [usize; 2],
    asked: usize,
    printed: [usize; 2],
    time: u64,
    seed: Seed,
}

#[repr(C)]
struct Faults {
    paging: Paging,
    exception: Exception,
    registers: arch::Registers,
}

const fn zeros<T>() -> Global<T> {
    // SAFETY: it is used only in this file, for structures of integers.
    Global::new(unsafe { core::mem::zeroed() })
}

#[unsafe(export_name = "__dandelion_system_data")]
#[unsafe(link_section = ".bss.hot")]
static SYSTEM: Global<SystemData> = zeros();

#[unsafe(export_name = "__dandelion_stderr")]
#[unsafe(link_section = ".bss.hot")]
static DIAGNOSTICS: Global<Diagnostics> = zeros();

#[unsafe(export_name = "__dandelion_paging")]
static FAULTS: Global<Faults> = zeros();

#[unsafe(export_name = "__dandelion_go_has_drawn")]
static GO_HAS_DRAWN: Global<u8> = zeros();

/// Standard error. It is not on the heap, which may be what ran out.
#[repr(C)]
struct Log {
    dropped_lines: usize,
    text: [u8; STDERR_KEPT],
}

static LOG: Global<Log> = zeros();

unsafe extern "C" {
    safe static __dandelion_manifest: Manifest;
}

#[inline]
pub fn manifest() -> &'static Manifest {
    &__dandelion_manifest
}

/// The size of the kernel's pages, which is a constant on x86-64.
#[inline]
pub fn page_size() -> usize {
    if cfg!(target_arch = "x86_64") { dandelion_abi::PAGE } else { manifest().page_size }
}

#[inline]
pub fn has_flag(flag: usize) -> bool {
    manifest().flags & flag != 0
}

/// `count` values at `address`, which the loader or the engine has put there for the whole call.
#[inline]
fn table<T>(address: usize, count: usize) -> &'static [T] {
    if count == 0 {
        return &[];
    }
    // SAFETY: every caller has both from the manifest or the system data.
    unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(address), count) }
}

/// The mappings of a binary that the loader has mapped.
pub fn parts() -> &'static [Mapping] {
    table(ptr::from_ref(manifest()).addr() + Manifest::SIZE, manifest().part_count)
}

fn patch_table() -> (usize, &'static [[usize; 3]]) {
    let start = ptr::from_ref(manifest()).addr() + Manifest::SIZE + size_of_val(parts());
    (start, table(start, manifest().patch_count))
}

/// The loader's changes to the code of a dynamically linked binary.
pub fn patches() -> impl Iterator<Item = Patch> {
    patch_table()
        .1
        .iter()
        .map(|&[address, len, bytes]| (address, bytes.to_le_bytes()[..len].into()))
}

fn archive_table() -> (usize, &'static [[usize; 2]]) {
    let start = patch_table().0 + size_of_val(patch_table().1);
    (start, table(start, manifest().archive_count))
}

pub fn archive(index: usize) -> &'static [u8] {
    let [start, len] = archive_table().1[index];
    table(start, len)
}

/// The file of a dynamically linked binary, or nothing.
pub fn binary() -> &'static [u8] {
    table(manifest().binary, manifest().binary_len)
}

/// The names of the inputs and of the outputs, the arguments, and the environment. A NUL follows each.
pub fn strings() -> impl Iterator<Item = &'static [u8]> {
    all_strings().skip(manifest().warm_up_count)
}

/// A server's warm-up request.
pub fn warm_up(index: usize) -> &'static [u8] {
    all_strings().nth(index).unwrap_or_default()
}

fn all_strings() -> impl Iterator<Item = &'static [u8]> {
    let Manifest {
        warm_up_count, input_count, output_count, argument_count, variable_count, ..
    } = *manifest();
    let mut next = archive_table().0 + size_of_val(archive_table().1);
    (0..warm_up_count + input_count + output_count + argument_count + variable_count).map(
        move |_| {
            // SAFETY: the loader has written that many.
            let text =
                unsafe { core::ffi::CStr::from_ptr(ptr::with_exposed_provenance(next)) }.to_bytes();
            next += text.len() + 1;
            text
        },
    )
}

/// Keeps the linker from dropping what only the engine uses.
pub fn open() {
    core::hint::black_box((&SYSTEM, &DIAGNOSTICS, &FAULTS, &GO_HAS_DRAWN));
}

/// The addresses of the heap after this call's inputs, less as many as its windows take.
#[inline]
pub fn free_heap() -> Range<usize> {
    SYSTEM.with(|system| system.heap_start..system.heap_end)
}

#[inline]
pub fn inputs_start() -> usize {
    SYSTEM.with(|system| system.input_sets)
}

#[inline]
pub fn input(set: usize) -> &'static [ItemEntry] {
    let SystemData { input_sets, input_count, input_items, .. } = SYSTEM.with(|system| *system);
    let sets: &[SetEntry] = table(input_sets, input_count + 1);
    table(
        input_items + sets[set].first_item * ItemEntry::SIZE,
        sets[set + 1].first_item - sets[set].first_item,
    )
}

/// The name and the bytes of an input.
#[inline]
pub fn contents(item: &ItemEntry) -> [&'static [u8]; 2] {
    [table(item.name, item.name_len), table(item.data, item.data_len)]
}

/// Hands over the outputs, in the order of their sets. `counts` has the number of items in each set.
pub fn set_outputs(items: &'static [ItemEntry], counts: impl Iterator<Item = usize>) {
    SYSTEM.with(|system| {
        system.output_items = items.as_ptr().expose_provenance();
        let first = ptr::with_exposed_provenance_mut::<SetEntry>(system.output_sets);
        // SAFETY: the engine has laid out an entry for each output, and one more.
        let sets = unsafe { slice::from_raw_parts_mut(first, system.output_count + 1) };
        let mut total = 0;
        for (set, count) in sets[1..].iter_mut().zip(counts) {
            total += count;
            set.first_item = total;
        }
    });
}

/// Appends to standard error.
pub fn log(text: &[u8]) {
    let len = DIAGNOSTICS.with(|it| it.stderr[1]);
    let stderr = LOG.with(|Log { dropped_lines, text: buffer }| {
        if len == 0 {
            *dropped_lines = 0;
        }
        let len = dandelion_vfs::log::append(buffer, len, dropped_lines, text);
        [buffer.as_ptr().expose_provenance(), len]
    });
    DIAGNOSTICS.with(|it| it.stderr = stderr);
}

/// Empties standard error.
pub fn clear_log() {
    DIAGNOSTICS.with(|it| it.stderr[1] = 0);
}

/// Tells the engine where standard output is, which is shown if the call fails.
#[inline]
pub fn note_printed(printed: &[u8]) {
    DIAGNOSTICS.with(|it| it.printed = [printed.as_ptr().expose_provenance(), printed.len()]);
}

/// What the program has [asked](dandelion_abi::program::ASKED) for.
#[inline]
pub fn asked() -> usize {
    DIAGNOSTICS.with(|it| it.asked)
}

#[inline]
pub fn set_asked(asked: usize) {
    DIAGNOSTICS.with(|it| it.asked = asked);
}

#[inline]
pub fn note_asked(what: usize) {
    set_asked(asked() | what);
}

/// Lets a Go program draw without its hook from now on.
pub fn note_go_has_drawn() {
    GO_HAS_DRAWN.with(|it| *it = 1);
}

/// Only the first system call that is missing is named.
pub fn note_missing(number: usize) {
    if asked() & ASKED_OTHER == 0 {
        note_asked(ASKED_OTHER | number << 32);
    }
}

#[inline]
pub fn start_time() -> u64 {
    DIAGNOSTICS.with(|it| it.time)
}

pub fn seed() -> Seed {
    DIAGNOSTICS.with(|it| it.seed)
}

/// A program that fails after it was refused memory has most likely failed for that reason.
pub fn note_out_of_memory() {
    set_exit_code(EXIT_OUT_OF_MEMORY);
}

#[inline]
pub fn has_run_out() -> bool {
    SYSTEM.with(|system| system.exit_code == EXIT_OUT_OF_MEMORY as usize)
}

#[inline]
fn set_exit_code(code: i32) {
    SYSTEM.with(|system| system.exit_code = code as u32 as usize);
}

#[inline]
pub fn end_call(code: i32) -> ! {
    set_exit_code(code);
    arch::leave()
}

/// Ends the call with `code`, or as out of memory if it has been refused any.
pub fn fail(code: i32) -> ! {
    end_call(if has_run_out() { EXIT_OUT_OF_MEMORY } else { code })
}

/// Ends the call with the heap in use up to `used`, and returns in every call that starts from its snapshot.
#[inline]
pub fn pause(used: usize) {
    let had_run_out = has_run_out();
    SYSTEM.with(|system| system.heap_start = used);
    set_exit_code(EXIT_PAUSED);
    arch::pause();
    if had_run_out {
        note_out_of_memory();
    }
}

/// Ends the call with a [`Wait`](dandelion_abi::wait::Wait), and with the heap in use up to `used`. Returns when the call
/// is resumed, with the addresses of its [`Resumption`](dandelion_abi::wait::Resumption).
pub fn wait(wait: &[u8], used: usize) -> Range<usize> {
    let (data, data_len) = (wait.as_ptr().expose_provenance(), wait.len());
    let item = ItemEntry { data, data_len, ..ItemEntry::default() };
    let exit_code = SYSTEM.with(|system| {
        (system.heap_start, system.output_items) = (used, ptr::from_ref(&item).expose_provenance());
        core::mem::replace(&mut system.exit_code, EXIT_WAITING as usize)
    });
    arch::pause();
    core::hint::black_box(&item);
    SYSTEM.with(|system| {
        system.exit_code = exit_code;
        used..system.heap_start
    })
}

/// Shows the engine the program's mappings. This must follow each change, before the program's memory is touched.
pub fn publish_mappings(mappings: &[Mapping]) {
    FAULTS.with(|it| {
        (it.paging.mappings, it.paging.count) =
            (mappings.as_ptr().expose_provenance(), mappings.len())
    });
    // The engine reads them at a page fault, which the compiler knows nothing of.
    core::sync::atomic::compiler_fence(core::sync::atomic::Ordering::SeqCst);
}

/// Says whether the engine is to pass faults that raise `signal` on.
pub fn set_caught(signal: usize, is_caught: bool) {
    if signal < 32 {
        FAULTS.with(|it| {
            it.paging.caught = it.paging.caught & !(1 << signal) | usize::from(is_caught) << signal
        });
    }
}

pub fn exception() -> (Exception, arch::Registers) {
    FAULTS.with(|it| (it.exception, it.registers))
}

/// Takes the rights beyond `rights` from whole pages.
pub fn protect(mut pages: Range<usize>, rights: usize) {
    while !pages.is_empty() {
        pages.start = arch::request(Request::Protect, [pages.start, pages.end, rights, 0]);
    }
}

/// Makes whole pages zeros, without touching those that are zeros already.
pub fn clear(mut pages: Range<usize>) {
    while !pages.is_empty() {
        pages.start = arch::request(Request::Clear, [pages.start, pages.end, 0, 0]);
    }
}

/// Shows the archive's pages at `source` in place of zeros. Returns `false` if the engine cannot.
pub fn overlay(pages: Range<usize>, rights: usize, source: usize) -> bool {
    arch::request(Request::Map, [pages.start, pages.end, rights, source]) != 0
}

/// Whether the call could touch `bytes` more.
pub fn has_room(bytes: usize) -> bool {
    arch::request(Request::HasRoom, [bytes, 0, 0, 0]) != 0
}

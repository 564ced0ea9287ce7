//! The system calls that Dandelion adds, as `common/calls.h` defines them. Linux refuses them all.

use std::arch::asm;
use std::ffi::{CStr, c_char};
use std::{ptr, slice, str};

const COUNT: usize = 0xDA00;
const NAME: usize = 0xDA01;
const INPUT: usize = 0xDA02;
const OUTPUT: usize = 0xDA03;
const FIX_HASH_KEYS: usize = 0xDA09;
const CALL: usize = 0xDA0B;
const REPLY: usize = 0xDA0C;
const CANCEL: usize = 0xDA0D;

const EINTR: usize = 4;

const OUTPUT_KEYED: usize = 1;
const OUTPUT_LASTS: usize = 2;

#[derive(Clone, Copy)]
pub enum Side {
    Input = 0,
    Output = 1,
}

/// A `dandelion_item`.
#[repr(C)]
struct RawItem {
    name: *const u8,
    name_size: usize,
    data: *const u8,
    size: usize,
    key: u32,
}

/// Gives the result, unless that is an error.
///
/// # Safety
///
/// Arguments that the call takes for addresses must point to what it expects.
unsafe fn call(number: usize, arguments: [usize; 3]) -> Option<usize> {
    // SAFETY: By the same contract.
    unsafe { try_call(number, arguments) }.ok()
}

/// Gives the result, or an `errno`.
///
/// # Safety
///
/// As for [`call`].
unsafe fn try_call(number: usize, [first, second, third]: [usize; 3]) -> Result<usize, usize> {
    let result: isize;
    // SAFETY: A system call changes only these registers, and the memory that the caller vouches for.
    unsafe {
        // The loader turns exactly this pair of instructions into a jump.
        #[cfg(target_arch = "x86_64")]
        asm!(
            "syscall",
            "cmp rax, -4096",
            inlateout("rax") number => result,
            in("rdi") first,
            in("rsi") second,
            in("rdx") third,
            lateout("rcx") _,
            lateout("r11") _,
        );
        #[cfg(target_arch = "aarch64")]
        asm!("svc #0", in("x8") number, inlateout("x0") first => result, in("x1") second, in("x2") third);
    }
    result.try_into().map_err(|_| result.unsigned_abs())
}

/// # Safety
///
/// Unless `count` is 0, `start` must point to that many values, which never change or go away.
unsafe fn lasting<T>(start: *const T, count: usize) -> &'static [T] {
    // SAFETY: By the contract above.
    if count == 0 { &[] } else { unsafe { slice::from_raw_parts(start, count) } }
}

/// The names of the declared sets, in order; `None` outside Dandelion.
pub fn set_names(side: Side) -> Option<impl Iterator<Item = &'static str> + Clone> {
    // SAFETY: It takes no address.
    let count = unsafe { call(COUNT, [side as usize, 0, 0]) }?;
    Some((0..count).map_while(move |set| {
        // SAFETY: It takes no address.
        let name = unsafe { call(NAME, [side as usize, set, 0]) }?;
        // SAFETY: A name ends in a NUL, and lasts as long as the program.
        unsafe { CStr::from_ptr(ptr::with_exposed_provenance::<c_char>(name)) }.to_str().ok()
    }))
}

/// The name, key and data of each item of an input set.
pub fn input(set: usize) -> impl Iterator<Item = (&'static str, u32, &'static [u8])> {
    let mut start: *const RawItem = ptr::null();
    // SAFETY: It stores an address in `start`.
    let count = unsafe { call(INPUT, [set, (&raw mut start).expose_provenance(), 0]) };
    // SAFETY: The table lasts as long as the program, and nothing writes to it.
    let items = unsafe { lasting(start, count.unwrap_or(0)) };
    items.iter().map(|item| {
        // SAFETY: So do the names and the data, whose files are read-only.
        let (name, data) =
            unsafe { (lasting(item.name, item.name_size), lasting(item.data, item.size)) };
        (str::from_utf8(name).unwrap_or_default(), item.key, data)
    })
}

pub fn fix_hash_keys() {
    // SAFETY: It takes no address.
    unsafe { call(FIX_HASH_KEYS, [0; 3]) };
}

/// Adds an item to a declared output set. Its name is copied, and its data is not.
pub fn output(set: usize, name: &str, key: Option<u32>, data: &'static [u8]) {
    let item = RawItem {
        name: name.as_ptr(),
        name_size: name.len(),
        data: data.as_ptr(),
        size: data.len(),
        key: key.unwrap_or(0),
    };
    let flags = OUTPUT_LASTS | key.map_or(0, |_| OUTPUT_KEYED);
    // SAFETY: The item and its name are read during the call, and the data stays as it is for ever.
    unsafe { call(OUTPUT, [set, (&raw const item).expose_provenance(), flags]) };
}

/// Starts a call, and gives its descriptor or an `errno`.
pub fn start(request: &[u8]) -> Result<usize, usize> {
    // SAFETY: The request is read during the call.
    unsafe { try_call(CALL, [request.as_ptr().expose_provenance(), request.len(), 0]) }
}

/// Waits for a reply, and gives its size. If it fits, it is copied, and the call is over.
pub fn reply(descriptor: usize, buffer: &mut [u8]) -> Result<usize, usize> {
    let arguments = [descriptor, buffer.as_mut_ptr().expose_provenance(), buffer.len()];
    loop {
        // SAFETY: It writes only within the buffer.
        let result = unsafe { try_call(REPLY, arguments) };
        if result != Err(EINTR) {
            return result;
        }
    }
}

pub fn cancel(descriptor: usize) {
    // SAFETY: It takes no address.
    unsafe { call(CANCEL, [descriptor, 0, 0]) };
}

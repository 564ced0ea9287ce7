//! What `calls.rs` offers, made of the imports that the `wasm` backend adds to WASI.

use std::ffi::CStr;
use std::sync::OnceLock;

use crate::MAX_SETS;

#[derive(Clone, Copy)]
pub enum Side {
    Input = 0,
    Output = 1,
}

// Each gives a WASI errno. An item is the address and size of its name and of its data, and its key.
#[link(wasm_import_module = "dandelion")]
unsafe extern "C" {
    safe fn set_count(side: usize, count: &mut usize) -> u32;
    safe fn set_name(side: usize, set: usize, name: &mut [u8; 256]) -> u32;
    safe fn item_count(set: usize, count: &mut usize) -> u32;
    safe fn item_sizes(set: usize, index: usize, item: &mut [usize; 5]) -> u32;
    fn item_copy(set: usize, index: usize, name: *mut u8, data: *mut u8) -> u32;
    safe fn item_add(set: usize, item: &[usize; 5], is_keyed: usize) -> u32;
    fn call_start(request: *const u8, size: usize, number: &mut usize) -> u32;
    fn call_reply(number: usize, buffer: *mut u8, room: usize, size: &mut usize) -> u32;
    safe fn call_cancel(number: usize) -> u32;
}

/// The names of the declared sets, in order.
pub fn set_names(side: Side) -> Option<impl Iterator<Item = &'static str> + Clone> {
    static NAMES: [OnceLock<Vec<String>>; 2] = [const { OnceLock::new() }; 2];
    let name = |set| {
        let mut name = [0; 256];
        set_name(side as usize, set, &mut name);
        CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into()
    };
    let names = NAMES[side as usize].get_or_init(|| {
        let mut count = 0;
        set_count(side as usize, &mut count);
        (0..count).map(name).collect()
    });
    Some(names.iter().map(String::as_str))
}

/// The name, key and data of each item of an input set.
pub fn input(set: usize) -> impl Iterator<Item = (&'static str, u32, &'static [u8])> {
    type Copy = (String, u32, Vec<u8>);
    static SETS: [OnceLock<Vec<Copy>>; MAX_SETS] = [const { OnceLock::new() }; MAX_SETS];
    let copy = |index| {
        let mut item = [0; 5];
        item_sizes(set, index, &mut item);
        let (mut name, mut data) = (vec![0; item[1]], vec![0; item[3]]);
        // SAFETY: It fills both, at the sizes that it has just given.
        unsafe { item_copy(set, index, name.as_mut_ptr(), data.as_mut_ptr()) };
        (String::from_utf8(name).unwrap_or_default(), item[4] as u32, data)
    };
    let items = SETS[set].get_or_init(|| {
        let mut count = 0;
        item_count(set, &mut count);
        (0..count).map(copy).collect()
    });
    items.iter().map(|(name, key, data)| (name.as_str(), *key, data.as_slice()))
}

/// Adds a copy of an item to a declared output set.
pub fn output(set: usize, name: &str, key: Option<u32>, data: &'static [u8]) {
    let [name_at, data_at] = [name.as_ptr(), data.as_ptr()].map(|it| it.expose_provenance());
    let item = [name_at, name.len(), data_at, data.len(), key.unwrap_or(0) as usize];
    item_add(set, &item, key.is_some().into());
}

/// A module has no snapshot to keep.
pub fn fix_hash_keys() {}

/// `value`, or Linux's number for one of WASI's errors.
fn or_errno(error: u32, value: usize) -> Result<usize, usize> {
    match error {
        0 => Ok(value),
        63 => Err(1),
        33 => Err(24),
        _ => Err(9),
    }
}

/// Starts a call, and gives its number or an `errno`.
pub fn start(request: &[u8]) -> Result<usize, usize> {
    let mut number = 0;
    // SAFETY: The request is read during the call.
    or_errno(unsafe { call_start(request.as_ptr(), request.len(), &mut number) }, number)
}

/// Waits for a reply, and gives its size. If it fits, it is copied, and the call is over.
pub fn reply(number: usize, buffer: &mut [u8]) -> Result<usize, usize> {
    let mut size = 0;
    // SAFETY: It writes only within the buffer.
    or_errno(unsafe { call_reply(number, buffer.as_mut_ptr(), buffer.len(), &mut size) }, size)
}

pub fn cancel(number: usize) {
    call_cancel(number);
}

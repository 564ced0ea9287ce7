//! The program's memory. A null pointer gives `EFAULT`, and any other bad one makes the call fault.
//!
//! The program could as well overwrite the library OS itself, so nothing here tries to keep it from passing
//! pointers that overlap.

use core::ffi::CStr;
use core::{ptr, slice};

use dandelion_abi::PAGE;

use crate::errno::{EFAULT, Result};

/// A type of which any bytes are a value.
pub trait Plain: Copy {}

impl Plain for u8 {}
impl Plain for u16 {}
impl Plain for u32 {}
impl Plain for i32 {}
impl Plain for u64 {}
impl Plain for i64 {}
impl Plain for usize {}
impl<T: Plain, const N: usize> Plain for [T; N] {}

#[inline]
fn check(address: usize, len: usize) -> Result<*mut u8> {
    let is_valid = address >= PAGE && (address | len) >> 48 == 0;
    if is_valid { Ok(ptr::with_exposed_provenance_mut(address)) } else { Err(EFAULT) }
}

#[inline]
pub fn read<T: Plain>(address: usize) -> Result<T> {
    // SAFETY: see the module's comment.
    Ok(unsafe { check(address, 0)?.cast::<T>().read_unaligned() })
}

/// `None` for a null pointer.
#[inline]
pub fn read_optional<T: Plain>(address: usize) -> Result<Option<T>> {
    (address != 0).then(|| read(address)).transpose()
}

/// Returns 0, as most system calls that end with this do.
#[inline]
pub fn write<T: Plain>(address: usize, value: T) -> Result {
    // SAFETY: see the module's comment.
    unsafe { check(address, 0)?.cast::<T>().write_unaligned(value) };
    Ok(0)
}

/// Does nothing with a null pointer.
#[inline]
pub fn write_optional<T: Plain>(address: usize, value: T) -> Result {
    if address == 0 { Ok(0) } else { write(address, value) }
}

#[inline]
pub fn bytes<'a>(address: usize, len: usize) -> Result<&'a [u8]> {
    // SAFETY: see the module's comment.
    Ok(if len == 0 { &[] } else { unsafe { slice::from_raw_parts(check(address, len)?, len) } })
}

#[inline]
pub fn bytes_mut<'a>(address: usize, len: usize) -> Result<&'a mut [u8]> {
    if len == 0 {
        return Ok(&mut []);
    }
    // SAFETY: see the module's comment.
    Ok(unsafe { slice::from_raw_parts_mut(check(address, len)?, len) })
}

/// Copies `data` to `address`, and returns its length.
pub fn put(address: usize, data: &[u8]) -> Result {
    bytes_mut(address, data.len())?.copy_from_slice(data);
    Ok(data.len())
}

/// The bytes before the next NUL.
#[inline]
pub fn string<'a>(address: usize) -> Result<&'a [u8]> {
    // SAFETY: see the module's comment.
    Ok(unsafe { CStr::from_ptr(check(address, 0)?.cast()) }.to_bytes())
}

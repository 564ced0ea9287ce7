//! The few routines that compiled code expects of a C library, for the programs that have none: the library OS, the
//! engines and the monitor.

#![no_std]

#[cfg(target_arch = "aarch64")]
mod aarch64;
#[cfg(target_arch = "x86_64")]
mod x86;

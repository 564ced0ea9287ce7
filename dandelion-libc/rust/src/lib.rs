//! The sets, items and keys of a Dandelion function.
//!
//! A function is an ordinary Rust program, with `std` and any dependencies. This crate gives it its
//! inputs where they lie in memory, and takes its outputs, with no files between.
//!
//! ```no_run
//! fn main() -> dandelion::Result<()> {
//!     let factor: i64 = dandelion::input("factor").parse()?;
//!     for number in dandelion::input("numbers") {
//!         let product = number.parse::<i64>()? * factor;
//!         let item = dandelion::Item::from(product.to_string()).with_key(number.key());
//!         dandelion::output("products").push(item);
//!     }
//!     Ok(())
//! }
//! ```
//!
//! Calls start from a snapshot taken at the first [`input`], so what comes before it is done once.
//!
//! A function with the setting `calls` can [`call`] others, and use [`state`], [`objects`] and a [`Queue`].

#[allow(unsafe_code, reason = "system calls, and the memory that they point to")]
#[cfg_attr(target_family = "wasm", path = "wasm.rs")]
mod calls;
mod error;
mod item;
mod request;
mod services;
mod sets;
pub mod state;

pub use error::{Error, Result};
pub use item::Item;
pub use request::{Input, Inputs, Pending, Reply, call, start};
pub use services::{Message, Queue, objects, wait_for_signal};
pub use sets::{Output, Set, input, output};

/// The most inputs that a function can declare.
const MAX_SETS: usize = 64;

/// Whether this program is running as a function, and not as a process, which has no sets.
pub fn is_function() -> bool {
    calls::set_names(calls::Side::Input).is_some()
}

/// Gives every `HashMap` the same keys in every call. Call it first in `main`.
///
/// Otherwise the first map draws random bytes, and that ends start-up as the first [`input`] does. With
/// fixed keys, a caller can choose inputs that collide, and `RandomState` is no source of random numbers.
pub fn fix_hash_keys() {
    calls::fix_hash_keys();
}

//! One suite of real functions, well and badly behaved, run on every backend.

#![cfg(test)]

#[cfg(all(target_arch = "aarch64", target_os = "linux"))]
mod aarch64;
mod batches;
mod calls;
mod isolation;
mod large;
mod limits;
mod loader;
mod morello;
mod noise;
mod paging;
mod rig;
mod script;
#[cfg(target_arch = "x86_64")]
mod snapshots;
mod wasm;
mod working_sets;
#[cfg(target_arch = "x86_64")]
mod x86;

/// Makes a test of each function for each way of running: `mmu` and `cheri` also hold fixed addresses.
/// Those that make sense for `wasm` are listed again for it.
macro_rules! on_every_backend {
    (pages: $($test:ident),* $(,)?) => {
        crate::on_every_backend!(@one mpk, "mpk", false, $($test),*);
        crate::on_every_backend!(@one mmu, "mmu", false, $($test),*);
        crate::on_every_backend!(@one mmu_fixed, "mmu", true, $($test),*);
    };
    (morello: $($test:ident),* $(,)?) => {
        crate::on_every_backend!(@one cheri, "cheri", false, $($test),*);
        crate::on_every_backend!(@one cheri_fixed, "cheri", true, $($test),*);
    };
    (wasm: $($test:ident),* $(,)?) => {
        crate::on_every_backend!(@one wasm, "wasm", false, $($test),*);
    };
    ($($test:ident),* $(,)?) => {
        crate::on_every_backend!(pages: $($test),*);
        crate::on_every_backend!(morello: $($test),*);
    };
    (@one $module:ident, $backend:literal, $fixed:literal, $($test:ident),*) => {
        mod $module {
            $(#[test]
            fn $test() {
                if let Some(mut rig) = crate::rig::Rig::new($backend, $fixed) {
                    super::$test(&mut rig);
                }
            })*
        }
    };
}
pub(crate) use on_every_backend;

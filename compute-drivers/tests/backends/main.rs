//! One suite of real functions, well and badly behaved, run on every backend.

#![cfg(test)]

mod calls;
mod isolation;
mod limits;
mod loader;
mod rig;
mod trips;

/// Makes a test of each function for each way of running: `mmu` also holds fixed addresses.
macro_rules! on_every_backend {
    ($($test:ident),* $(,)?) => {
        crate::on_every_backend!(@one mpk, "mpk", false, $($test),*);
        crate::on_every_backend!(@one mmu, "mmu", false, $($test),*);
        crate::on_every_backend!(@one mmu_fixed, "mmu", true, $($test),*);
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

//! Replaces the `wasm` backend in a build without it.

use std::sync::Arc;

use crate::{Backend, Facts, Interface, InvalidFunction};

const REASON: &str = "it needs Linux, and a worker that is built with the cargo feature `wasm`";

pub(crate) fn backend() -> Result<Arc<dyn Backend>, String> {
    Err(REASON.into())
}

pub(crate) fn inspect(_: &[u8], _: &Interface) -> Result<Facts, InvalidFunction> {
    Err(InvalidFunction::Module(format!(
        "it is a Wasm module, so {REASON}; use one, or a native binary"
    )))
}

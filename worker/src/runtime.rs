//! Starts Tokio, for the commands that need it.

use tokio::runtime::{Builder, Runtime};

use crate::failure::{Failure, Result};

pub fn runtime(mut kind: Builder) -> Result<Runtime> {
    kind.enable_all().build().map_err(|error| {
        Failure::failed(format!(
            "cannot start a runtime: {error}; check `ulimit -n` and `ulimit -u`"
        ))
    })
}

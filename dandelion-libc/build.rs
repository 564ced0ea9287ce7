//! Builds the addon of the JavaScript runtime, which the library embeds. It needs no headers or libraries.

use std::error::Error;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

const FLAGS: &str = "-O2 -Wall -Wextra -fPIC -fno-plt -ffreestanding -fno-stack-protector -nostdlib \
                     -Wl,-s,--build-id=none,--hash-style=both,-z,noexecstack,-z,now,-z,max-page-size=4096";

fn main() -> Result<(), Box<dyn Error>> {
    for path in ["js/addon.c", "common/calls.h", "include/dandelion.h"] {
        println!("cargo::rerun-if-changed={path}");
    }
    let addon = PathBuf::from(env::var("OUT_DIR")?).join("javascript-x86_64");
    if env::var("CARGO_CFG_TARGET_ARCH")? != "x86_64" {
        return Ok(fs::write(addon, [])?);
    }
    let mut command = Command::new(env::var("CC").unwrap_or("cc".into()));
    command.args(FLAGS.split_whitespace()).args(["-shared", "js/addon.c", "-o"]).arg(addon);
    match command.status().map_err(|error| format!("cannot run {command:?}: {error}"))? {
        status if status.success() => Ok(()),
        status => Err(format!("{command:?} failed: {status}").into()),
    }
}

//! Builds the layer, which the library embeds, with the system's C compiler.

use std::error::Error;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

/// It has no C library, and like a kernel it must leave the vector registers alone.
const FLAGS: &str = "-O2 -Wall -Wextra -Iinclude -fPIE -fvisibility=hidden -ffreestanding -mgeneral-regs-only \
                     -fno-stack-protector -U_FORTIFY_SOURCE -fcf-protection=none -fno-asynchronous-unwind-tables \
                     -fno-strict-aliasing -ffunction-sections -fdata-sections \
                     -nostdlib -static-pie -Tlayer/layer.ld -Wl,--gc-sections,--build-id=none,-z,noexecstack";

fn main() -> Result<(), Box<dyn Error>> {
    for folder in ["layer", "common", "include"] {
        println!("cargo::rerun-if-changed={folder}");
    }
    let mut sources = fs::read_dir("layer")?
        .map(|entry| Ok(entry?.path()))
        .collect::<std::io::Result<Vec<_>>>()?;
    sources.retain(|path| {
        path.extension().is_some_and(|extension| extension == "c" || extension == "S")
    });
    sources.sort();
    let mut command = Command::new(env::var_os("CC").unwrap_or("cc".into()));
    command.args(FLAGS.split_whitespace()).args(sources).args([
        "common/platform.c",
        "common/string.c",
        "-o",
    ]);
    let status = command.arg(PathBuf::from(env::var("OUT_DIR")?).join("layer")).status();
    match status.map_err(|error| format!("cannot run {command:?}: {error}"))? {
        status if status.success() => Ok(()),
        status => Err(format!("{command:?} failed: {status}").into()),
    }
}

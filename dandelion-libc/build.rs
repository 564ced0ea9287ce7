//! Builds the library OS, which the library embeds: for the worker's own processor, and for AArch64 too if
//! there is a compiler for that.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// It has no C library, and like a kernel it must leave the vector registers alone.
const FLAGS: &str = "-O2 -Wall -Wextra -Iinclude -fPIE -fvisibility=hidden -ffreestanding -mgeneral-regs-only \
                     -fno-stack-protector -U_FORTIFY_SOURCE -fno-asynchronous-unwind-tables \
                     -fno-strict-aliasing -ffunction-sections -fdata-sections \
                     -nostdlib -static-pie -Tlibos/libos.ld -Wl,--gc-sections,--build-id=none,-z,noexecstack";

fn main() -> Result<(), Box<dyn Error>> {
    for folder in ["libos", "common", "include"] {
        println!("cargo::rerun-if-changed={folder}");
    }
    println!("cargo::rerun-if-env-changed=DANDELION_MORELLO_CC");
    let own = env::var("CARGO_CFG_TARGET_ARCH")?;
    for (machine, flag) in
        [("x86_64", "-fcf-protection=none"), ("aarch64", "-Wl,-z,max-page-size=4096")]
    {
        let output = PathBuf::from(env::var("OUT_DIR")?).join(format!("libos-{machine}"));
        match compiler(machine).filter(|_| machine == own || machine == "aarch64") {
            Some(mut command) => build(command.arg(flag), machine, &output)?,
            // Only Linux has the headers that the library OS is written against.
            None if machine == own && env::var("CARGO_CFG_TARGET_OS")? == "linux" => {
                return Err(
                    format!("there is no C compiler for {machine}; install gcc for it").into()
                );
            }
            None => {
                if machine == "aarch64" {
                    // This reruns the script once a cross compiler is installed.
                    println!("cargo::rerun-if-changed=/usr/bin");
                }
                fs::write(output, [])?;
            }
        }
    }
    Ok(())
}

/// The first compiler that works, and has the headers of Linux for `machine`.
fn compiler(machine: &str) -> Option<Command> {
    let candidates = [
        env::var("DANDELION_MORELLO_CC").ok().filter(|_| machine == "aarch64"),
        (machine == env::consts::ARCH).then(|| env::var("CC").unwrap_or("cc".into())),
        Some(format!("{machine}-linux-gnu-gcc")),
        Some(format!("clang --target={machine}-linux-gnu -fuse-ld=lld")),
    ];
    let command = |line: &str| {
        let mut words = line.split_whitespace();
        let mut command = Command::new(words.next().unwrap_or_default());
        command.args(words);
        command
    };
    let works = |line: &String| {
        let output = command(line).args(["-fsyntax-only", "-Iinclude", "libos/serve.c"]).output();
        output.is_ok_and(|output| output.status.success())
    };
    candidates.into_iter().flatten().find(works).map(|line| command(&line))
}

fn build(command: &mut Command, machine: &str, output: &Path) -> Result<(), Box<dyn Error>> {
    let mut sources = fs::read_dir("libos")?
        .map(|entry| Ok(entry?.path()))
        .collect::<std::io::Result<Vec<_>>>()?;
    sources.retain(|path| path.extension().is_some_and(|extension| extension == "c"));
    sources.sort();
    command.args(FLAGS.split_whitespace()).args(sources);
    command.args(["processor.c", "switch.S"].map(|file| format!("libos/{machine}/{file}")));
    command.args(["common/platform.c", "common/string.c", "-o"]).arg(output);
    match command.status().map_err(|error| format!("cannot run {command:?}: {error}"))? {
        status if status.success() => Ok(()),
        status => Err(format!("{command:?} failed: {status}").into()),
    }
}

//! Builds the native parts of the Python and JavaScript runtimes, which the library embeds: for the worker's own
//! processor, and Python's for AArch64 too if there is a compiler for that. They need no headers or libraries.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const FLAGS: &str = "-O2 -Wall -Wextra -fPIC -fno-plt -ffreestanding -fno-stack-protector -nostdlib \
                     -Wl,-s,--build-id=none,--hash-style=both,-z,noexecstack,-z,now";

const RUNTIME: &str = "-shared -Wl,-soname,/usr/lib/dandelion/python/runtime.so \
                       python/arena.c python/call.c python/clock.c python/main.c python/module.c \
                       python/loops.c python/requests.c";

const LAUNCHER: &str = "-pie -Wl,--allow-shlib-undefined python/launcher.c";

/// Each processor, and glibc's dynamic linker for it.
const MACHINES: [(&str, &str); 2] =
    [("x86_64", "/lib64/ld-linux-x86-64.so.2"), ("aarch64", "/lib/ld-linux-aarch64.so.1")];

fn main() -> Result<(), Box<dyn Error>> {
    for entry in fs::read_dir("python")? {
        let path = entry?.path();
        if path.extension().is_some_and(|ending| ending == "c" || ending == "h") {
            println!("cargo::rerun-if-changed={}", path.display());
        }
    }
    for path in ["js/addon.c", "common/calls.h", "common/message.h", "include/dandelion.h"] {
        println!("cargo::rerun-if-changed={path}");
    }
    println!("cargo::rerun-if-env-changed=DANDELION_MORELLO_CC");
    let (own, folder) = (env::var("CARGO_CFG_TARGET_ARCH")?, PathBuf::from(env::var("OUT_DIR")?));
    let addon = folder.join("javascript");
    match (env::var("CARGO_CFG_TARGET_OS")? == "linux").then(|| compiler(&own)).flatten() {
        Some(line) => build(&mut command(&format!("{line} {FLAGS} -shared js/addon.c")), &addon)?,
        None => fs::write(addon, [])?,
    }
    for (machine, linker) in MACHINES {
        let [runtime, launcher] =
            ["python", "python-launcher"].map(|name| folder.join(format!("{name}-{machine}")));
        match (machine == own || machine == "aarch64").then(|| compiler(machine)).flatten() {
            Some(line) => {
                build(&mut command(&format!("{line} {FLAGS} {RUNTIME}")), &runtime)?;
                let line = format!("{line} {FLAGS} {LAUNCHER} -Wl,--dynamic-linker={linker}");
                build(command(&line).arg(runtime), &launcher)?;
            }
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
                [runtime, launcher].iter().try_for_each(|path| fs::write(path, []))?;
            }
        }
    }
    Ok(())
}

/// The command line of the first compiler that builds for Linux on `machine`.
fn compiler(machine: &str) -> Option<String> {
    let is_native = machine == env::consts::ARCH && env::consts::OS == "linux";
    let candidates = [
        env::var("DANDELION_MORELLO_CC").ok().filter(|_| machine == "aarch64"),
        is_native.then(|| env::var("CC").unwrap_or("cc".into())),
        Some(format!("{machine}-linux-gnu-gcc")),
        Some(format!("clang --target={machine}-linux-gnu -fuse-ld=lld")),
    ];
    let works = |line: &String| {
        let output =
            command(&format!("{line} {FLAGS} -shared python/launcher.c -o /dev/null")).output();
        output.is_ok_and(|output| output.status.success())
    };
    let flags = match machine {
        "aarch64" => "-mno-outline-atomics -Wl,-z,max-page-size=65536",
        _ => "-Wl,-z,max-page-size=4096",
    };
    candidates.into_iter().flatten().map(|line| format!("{line} {flags}")).find(works)
}

fn command(line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words);
    command
}

fn build(command: &mut Command, output: &Path) -> Result<(), Box<dyn Error>> {
    let status = command.arg("-o").arg(output).status();
    match status.map_err(|error| format!("cannot run {command:?}: {error}"))? {
        status if status.success() => Ok(()),
        status => Err(format!("{command:?} failed: {status}").into()),
    }
}

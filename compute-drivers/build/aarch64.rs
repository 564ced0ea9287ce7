//! Builds the engines, the monitor, the probe and the library OS for AArch64, or leaves them empty if it cannot.
//!
//! They need no AArch64 toolchain: only Rust's `core`, as source or built for AArch64, and the linker that comes with Rust.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crate::{FOR_ENGINES, FOR_LIBOS, LIBOS, LIBOS_OPTIMISATION, LIBOS_SCRIPT, Outcome, Rustc, run};

/// `rustc` requires a `compiler_builtins` crate. It is empty, since the engines define the routines they need.
const NO_BUILTINS: &str = "#![feature(compiler_builtins)] #![compiler_builtins] #![no_std]";

pub fn build(out: &Path) -> Outcome {
    let is_bsd = env::var("CARGO_CFG_TARGET_OS")? == "freebsd";
    let target = if is_bsd { "aarch64-unknown-freebsd" } else { "aarch64-unknown-linux-gnu" };
    let mut programs = vec![
        ("probe_aarch64", "engines/aarch64/probe.rs", &["-pie", "--no-dynamic-linker"][..]),
        ("libos-aarch64", LIBOS, &["-pie", "--no-dynamic-linker", "-znotext", LIBOS_SCRIPT]),
        ("cheri", "engines/cheri/main.rs", &["-Tengines/engine.ld"]),
    ];
    // The monitor emulates Linux, and `mmu` needs it.
    if !is_bsd {
        let flags = &["-Tengines/monitor/monitor.ld", "-zmax-page-size=4096"];
        programs.push(("monitor", "engines/monitor/main.rs", flags));
    }
    if !is_bsd && env::var("CARGO_CFG_TARGET_ARCH")? == "aarch64" {
        programs.push(("mmu", "engines/mmu/main.rs", &["-Tengines/engine.ld"]));
    }
    programs.iter().try_for_each(|(name, ..)| fs::write(out.join(name), []))?;

    let folder = out.join(target);
    // The helpers for atomics would ask a C library about the processor.
    let flags = format!(
        "--target={target} -Ctarget-feature=-outline-atomics -Crelocation-model=static -Cforce-unwind-tables=no"
    );
    let mut rustc = Rustc { flags: flags.split(' ').map(String::from).collect(), folder };
    fs::create_dir_all(&rustc.folder)?;
    if let Some(library) = library_source()? {
        // The sysroot is empty, so that `core` is ours even where the target is installed.
        rustc.flags.push(format!("--sysroot={}", rustc.folder.display()));
        if let Err(error) = build_core(&rustc, &library) {
            println!("cargo::warning=this build has no backend for AArch64: {error}");
            return Ok(());
        }
    } else if env::var("TARGET")? != target {
        return Ok(());
    }
    let linker = rustc_print("--print=target-libdir")?.with_file_name("bin/rust-lld");
    let linker = if linker.exists() { linker } else { "ld.lld".into() };
    for (name, source, link_flags) in &programs {
        let system = if is_bsd { "-maarch64elf_fbsd" } else { "-maarch64linux" };
        let link_flags = [system, "-zmax-page-size=65536", "-znorelro"]
            .into_iter()
            .chain(link_flags.iter().copied());
        let flags = [
            format!("-Clinker={}", linker.display()),
            "-Clinker-flavor=ld.lld".into(),
            "-Cstrip=debuginfo".into(),
        ];
        let mut flags = Vec::from_iter(
            flags.into_iter().chain(link_flags.map(|flag| format!("-Clink-arg={flag}"))),
        );
        let (crate_name, libraries) =
            (name.replace('-', "_"), if *source == LIBOS { FOR_LIBOS } else { FOR_ENGINES });
        flags.extend((*source == LIBOS).then(|| LIBOS_OPTIMISATION.into()));
        let output = rustc.folder.join(&crate_name);
        rustc.program(&output, (&crate_name, source), libraries, &flags)?;
        fs::copy(output, out.join(name))?;
    }
    Ok(())
}

/// The folder of the component `rust-src`.
fn library_source() -> Outcome<Option<PathBuf>> {
    println!("cargo::rerun-if-env-changed=RUST_SRC_PATH");
    let components = rustc_print("--print=sysroot")?.join("lib/rustlib");
    let candidates = env::var_os("RUST_SRC_PATH").map(PathBuf::from).into_iter();
    let found = candidates
        .chain([components.join("src/rust/library")])
        .find(|library| library.join("core").exists());
    if found.is_none() {
        println!("cargo::rerun-if-changed={}", components.display());
    }
    Ok(found)
}

/// Builds `core` and `alloc` unless they are there. They cannot be stale, since each compiler gets a new `OUT_DIR`.
fn build_core(rustc: &Rustc, library: &Path) -> Outcome {
    let builtins = rustc.folder.join("builtins.rs");
    fs::write(&builtins, NO_BUILTINS)?;
    let [core, alloc] = ["core", "alloc"].map(|name| library.join(name).join("src/lib.rs"));
    for (name, source) in [("core", core), ("compiler_builtins", builtins), ("alloc", alloc)] {
        if !rustc.folder.join(format!("lib{name}.rlib")).exists() {
            let mut command = Command::new(env::var("RUSTC")?);
            rustc.add_flags(command.arg(source).args([
                "--crate-name",
                name,
                "--crate-type=rlib",
                "--cap-lints=allow",
                "-Zforce-unstable-if-unmarked",
            ]));
            // As the toolchain's own `core` is built.
            run(command.env("RUSTC_BOOTSTRAP", "1"))?;
        }
    }
    Ok(())
}

fn rustc_print(what: &str) -> Outcome<PathBuf> {
    Ok(String::from_utf8(Command::new(env::var("RUSTC")?).arg(what).output()?.stdout)?
        .trim()
        .into())
}

//! Builds the freestanding programs in `engines/`, which the library embeds.
//!
//! Cargo cannot build them: they need their own panic strategy, no standard library and their own
//! linker script, whatever profile the worker has. So this calls `rustc` and the C linker directly.

use std::env;
use std::error::Error;
use std::path::Path;
use std::process::Command;

type Outcome = Result<(), Box<dyn Error>>;

const ABI: &str = "../abi/src/lib.rs";
const DOMAINS: &str = "../memory-domains/src/lib.rs";

fn main() -> Outcome {
    for path in ["engines", "../abi/src", "../memory-domains/src"] {
        println!("cargo::rerun-if-changed={path}");
    }
    if env::var("CARGO_CFG_TARGET_ARCH")? != "x86_64" || env::var("CARGO_CFG_TARGET_OS")? != "linux"
    {
        return Err("the engines run on x86-64 Linux only".into());
    }
    let out = env::var("OUT_DIR")?;
    let libraries = [("dandelion_abi", ABI), ("dandelion_memory_domains", DOMAINS)];
    for (index, (name, source)) in libraries.iter().enumerate() {
        run(rustc(&out, name, source, &libraries[..index])?.arg("--crate-type=rlib"))?;
    }
    for name in ["mpk", "mmu"] {
        let mut compile = rustc(&out, name, &format!("engines/{name}/main.rs"), &libraries)?;
        run(compile.args([
            "--crate-type=staticlib",
            "-Clto",
            "-Wclippy::undocumented_unsafe_blocks",
        ]))?;
        // Without relaxation, which would try to make addresses absolute and 32 bits wide.
        let flags = ["-static", "-no-pie", "-Tengines/engine.ld", "-Wl,--no-relax,--gc-sections"];
        run(cc(&out, name).args(flags).arg(Path::new(&out).join(format!("lib{name}.a"))))?;
    }
    run(cc(&out, "probe").args(["-static-pie", "engines/probe.S"]))
}

fn rustc(
    out: &str,
    name: &str,
    source: &str,
    libraries: &[(&str, &str)],
) -> Result<Command, env::VarError> {
    // Under `cargo clippy` the wrapper is Clippy, so that it sees the engines too.
    let wrapper = env::var("RUSTC_WORKSPACE_WRAPPER").ok().filter(|wrapper| !wrapper.is_empty());
    let mut words = wrapper.into_iter().chain([env::var("RUSTC")?]);
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words).args([source, "--crate-name", name, "--out-dir", out, "-L", out]);
    command.args(["--edition=2024", "-Copt-level=3", "-Cpanic=abort", "-Ccodegen-units=1"]);
    for (library, _) in libraries {
        command.arg(format!("--extern={library}={out}/lib{library}.rlib"));
    }
    Ok(command)
}

fn cc(out: &str, name: &str) -> Command {
    let mut command = Command::new(env::var_os("CC").unwrap_or("cc".into()));
    command.args(["-nostdlib", "-Wl,--build-id=none,--strip-debug,-z,noexecstack", "-o"]);
    command.arg(Path::new(out).join(name));
    command
}

fn run(command: &mut Command) -> Outcome {
    match command.status() {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(format!("{command:?} failed: {status}").into()),
        Err(error) => Err(format!("cannot run {command:?}: {error}").into()),
    }
}

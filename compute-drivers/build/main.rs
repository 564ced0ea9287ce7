//! Builds the freestanding programs in `engines/`, which the library embeds.
//!
//! Cargo cannot build them: they need their own panic strategy, no standard library and their own
//! linker script, whatever profile the worker has. So this calls `rustc` and a linker directly.

mod morello;

use std::env;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

const LIBRARIES: [(&str, &str); 2] = [
    ("dandelion_abi", "../abi/src/lib.rs"),
    ("dandelion_memory_domains", "../memory-domains/src/lib.rs"),
];

/// `rustc`, set up for one processor.
struct Rustc {
    /// Where the libraries go.
    folder: PathBuf,
    flags: Vec<String>,
}

fn main() -> Outcome {
    for path in ["engines", "../abi/src", "../memory-domains/src"] {
        println!("cargo::rerun-if-changed={path}");
    }
    let out = PathBuf::from(env::var("OUT_DIR")?);
    match (&*env::var("CARGO_CFG_TARGET_ARCH")?, &*env::var("CARGO_CFG_TARGET_OS")?) {
        ("x86_64", "linux") => build_x86(&out)?,
        ("aarch64", "linux" | "freebsd") => {}
        _ => return Err("the engines run on Linux (x86-64 or AArch64) and on CheriBSD".into()),
    }
    morello::build(&out)
}

fn build_x86(out: &Path) -> Outcome {
    let cc = |name: &str| {
        let mut command = Command::new(env::var_os("CC").unwrap_or("cc".into()));
        command.args(["-nostdlib", "-Wl,--build-id=none,--strip-debug,-z,noexecstack", "-o"]);
        command.arg(out.join(name));
        command
    };
    let rustc = Rustc { folder: out.into(), flags: Vec::new() };
    rustc.libraries()?;
    // Every processor with protection keys has AVX2, with which contexts are reset twice as fast.
    for (name, features) in [("mpk", "+avx2,+bmi1,+bmi2,+lzcnt,+xsave"), ("mmu", "+sse2")] {
        let flags = ["--crate-type=staticlib", &format!("-Ctarget-feature={features}")];
        run(rustc.program(name, &format!("engines/{name}/main.rs"))?.args(flags))?;
        // Linker relaxation is off, because it would try to make addresses absolute and 32 bits wide.
        let flags = ["-static", "-no-pie", "-Tengines/engine.ld", "-Wl,--no-relax,--gc-sections"];
        run(cc(name).args(flags).arg(out.join(format!("lib{name}.a"))))?;
    }
    run(cc("probe_x86").args(["-static-pie", "engines/x86/probe.S"]))
}

impl Rustc {
    fn libraries(&self) -> Outcome {
        LIBRARIES.iter().enumerate().try_for_each(|(index, (name, source))| {
            run(self.command(name, source, &LIBRARIES[..index])?.arg("--crate-type=rlib"))
        })
    }

    fn program(&self, name: &str, source: &str) -> Outcome<Command> {
        let mut command = self.command(name, source, &LIBRARIES)?;
        command.args(["-Clto", "-Wclippy::undocumented_unsafe_blocks"]);
        Ok(command)
    }

    fn command(&self, name: &str, source: &str, libraries: &[(&str, &str)]) -> Outcome<Command> {
        // Under `cargo clippy` the wrapper is Clippy, so that it sees the engines too.
        let wrapper =
            env::var("RUSTC_WORKSPACE_WRAPPER").ok().filter(|wrapper| !wrapper.is_empty());
        let mut words = wrapper.into_iter().chain([env::var("RUSTC")?]);
        let mut command = Command::new(words.next().unwrap_or_default());
        self.add_flags(command.args(words).args([source, "--crate-name", name]));
        for (library, _) in libraries {
            command.arg(format!("--extern={library}={}/lib{library}.rlib", self.folder.display()));
        }
        Ok(command)
    }

    fn add_flags(&self, command: &mut Command) {
        command.arg("--out-dir").arg(&self.folder).arg("-L").arg(&self.folder).args(&self.flags);
        command.args(["--edition=2024", "-Copt-level=3", "-Cpanic=abort", "-Ccodegen-units=1"]);
    }
}

fn run(command: &mut Command) -> Outcome {
    match command.status() {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(format!("{command:?} failed: {status}").into()),
        Err(error) => Err(format!("cannot run {command:?}: {error}").into()),
    }
}

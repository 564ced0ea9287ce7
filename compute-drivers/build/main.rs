//! Builds the freestanding programs that the library embeds: those in `engines/`, and the library OS.
//!
//! Cargo cannot build them: they need their own panic strategy, no standard library and their own
//! linker script, whatever profile the worker has. So this calls `rustc` and a linker directly.

mod aarch64;

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;
use std::{env, fs};

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

/// A crate's name, and its root.
type Crate = (&'static str, &'static str);

const FREESTANDING: Crate = ("freestanding", "../dandelion-libc/freestanding/lib.rs");
const ABI: Crate = ("dandelion_abi", "../abi/src/lib.rs");

/// What the engines link. Each library may use those before it.
const FOR_ENGINES: &[Crate] =
    &[FREESTANDING, ABI, ("dandelion_memory_domains", "../memory-domains/src/lib.rs")];

/// What the library OS links.
const FOR_LIBOS: &[Crate] = &[
    FREESTANDING,
    ABI,
    ("dandelion_rewrite", "../dandelion-libc/rewrite/src/lib.rs"),
    ("dandelion_vfs", "../dandelion-libc/vfs/src/lib.rs"),
    ("dandelion_net", "../dandelion-libc/net/src/lib.rs"),
];

const LIBOS: &str = "../dandelion-libc/libos/main.rs";
const LIBOS_SCRIPT: &str = "-T../dandelion-libc/libos/libos.ld";
/// Every program's image has a copy of the library OS, which is scanned whenever that is loaded.
const LIBOS_OPTIMISATION: &str = "-Copt-level=s";

/// `rustc`, set up for one processor.
struct Rustc {
    /// Where the libraries go.
    folder: PathBuf,
    flags: Vec<String>,
}

fn main() -> Outcome {
    let roots = FOR_ENGINES.iter().chain(FOR_LIBOS).map(|(_, root)| *root);
    for root in roots.chain([LIBOS, "engines/"]) {
        println!("cargo::rerun-if-changed={}", folder_of(root));
    }
    let out = PathBuf::from(env::var("OUT_DIR")?);
    match (&*env::var("CARGO_CFG_TARGET_ARCH")?, &*env::var("CARGO_CFG_TARGET_OS")?) {
        ("x86_64", "linux") => build_x86(&out)?,
        ("aarch64", "linux" | "freebsd") => {}
        _ => return Err("the engines run on Linux (x86-64 or AArch64) and on CheriBSD".into()),
    }
    aarch64::build(&out)
}

fn build_x86(out: &Path) -> Outcome {
    let cc = |name: &str| {
        let mut command = Command::new(env::var_os("CC").unwrap_or("cc".into()));
        let flags = "-Wl,--build-id=none,--strip-debug,-z,noexecstack,-z,max-page-size=4096";
        command.args(["-nostdlib", flags, "-o"]);
        command.arg(out.join(name));
        command
    };
    let rustc = Rustc { folder: out.into(), flags: Vec::new() };
    // Every processor with protection keys has AVX2, with which contexts are reset twice as fast.
    for (name, features) in [("mpk", "+avx2,+bmi1,+bmi2,+lzcnt,+xsave"), ("mmu", "+sse2")] {
        let (archive, root) = (out.join(format!("lib{name}.a")), format!("engines/{name}/main.rs"));
        let flags = ["--crate-type=staticlib".into(), format!("-Ctarget-feature={features}")];
        rustc.program(&archive, (name, &root), FOR_ENGINES, &flags)?;
        // Linker relaxation is off, because it would try to make addresses absolute and 32 bits wide.
        let flags = ["-static", "-no-pie", "-Tengines/engine.ld", "-Wl,--no-relax,--gc-sections"];
        run(cc(name).args(flags).arg(archive))?;
    }
    let archive = out.join("liblibos.a");
    rustc.program(
        &archive,
        ("libos", LIBOS),
        FOR_LIBOS,
        &["--crate-type=staticlib".into(), LIBOS_OPTIMISATION.into()],
    )?;
    run(cc("libos-x86_64").args(["-static-pie", LIBOS_SCRIPT, "-Wl,--gc-sections"]).arg(archive))?;
    run(cc("probe_x86").args(["-static-pie", "engines/x86/probe.S"]))
}

impl Rustc {
    /// Builds the `output` of a program, and the `libraries` that it links.
    fn program(
        &self,
        output: &Path,
        program: (&str, &str),
        libraries: &[Crate],
        flags: &[String],
    ) -> Outcome {
        for (index, &library) in libraries.iter().enumerate() {
            self.compile(
                &self.library(library.0),
                library,
                &libraries[..index],
                &["--crate-type=rlib".into()],
            )?;
        }
        let flags =
            [flags, &["-Clto".into(), "-Wclippy::undocumented_unsafe_blocks".into()]].concat();
        self.compile(output, program, libraries, &flags)
    }

    fn library(&self, name: &str) -> PathBuf {
        self.folder.join(format!("lib{name}.rlib"))
    }

    /// Does nothing if `output` is newer than all that it is made of, this script included.
    fn compile(
        &self,
        output: &Path,
        (name, root): (&str, &str),
        libraries: &[Crate],
        flags: &[String],
    ) -> Outcome {
        let inputs = libraries.iter().map(|(name, _)| self.library(name));
        let mut inputs = inputs.chain([folder_of(root).into(), env::current_exe()?]);
        if last_change(output)
            .is_some_and(|built| inputs.all(|input| last_change(&input) < Some(built)))
        {
            return Ok(());
        }
        // Under `cargo clippy` the wrapper is Clippy, so that it sees these programs too.
        let wrapper =
            env::var("RUSTC_WORKSPACE_WRAPPER").ok().filter(|wrapper| !wrapper.is_empty());
        let mut words = wrapper.into_iter().chain([env::var("RUSTC")?]);
        let mut command = Command::new(words.next().unwrap_or_default());
        self.add_flags(command.args(words).args([root, "--crate-name", name]));
        for (library, _) in libraries {
            command.arg(format!("--extern={library}={}", self.library(library).display()));
        }
        run(command.args(flags))
    }

    fn add_flags(&self, command: &mut Command) {
        command.arg("--out-dir").arg(&self.folder).arg("-L").arg(&self.folder).args(&self.flags);
        command.args(["--edition=2024", "-Copt-level=3", "-Cpanic=abort", "-Ccodegen-units=1"]);
    }
}

/// The folder with the sources of the crate at `root`. The engines share theirs.
fn folder_of(root: &str) -> &str {
    if root.starts_with("engines/") {
        "engines"
    } else {
        root.rsplit_once('/').map_or(root, |(folder, _)| folder)
    }
}

/// When a file, or anything in a folder, was last modified.
fn last_change(path: &Path) -> Option<SystemTime> {
    let entries = fs::read_dir(path).into_iter().flatten().flatten();
    entries
        .map(|entry| last_change(&entry.path()))
        .chain([path.metadata().ok()?.modified().ok()])
        .max()?
}

fn run(command: &mut Command) -> Outcome {
    match command.status() {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(format!("{command:?} failed: {status}").into()),
        Err(error) => Err(format!("cannot run {command:?}: {error}").into()),
    }
}

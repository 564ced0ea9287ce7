//! The Rust SDK, and how Cargo builds a function.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::{BuildError, Compiler, Target};

/// The crate `dandelion-sdk`: the relative path and the text of each of its files.
pub const SDK: &[(&str, &str)] = embed!(
    "/rust/",
    "Cargo.toml",
    "src/calls.rs",
    "src/error.rs",
    "src/item.rs",
    "src/lib.rs",
    "src/request.rs",
    "src/services.rs",
    "src/sets.rs",
    "src/state.rs",
    "src/wasm.rs"
);

/// A static PIE, with no data in its executable pages, where chance bytes could bar it from `mpk`.
const FLAGS: [&str; 2] = ["-Ctarget-feature=+crt-static", "-Clink-arg=-Wl,-z,separate-code"];

/// The command that builds the package of `manifest`, or its binary `bin`, as a function.
///
/// Its standard error is for people, and its standard output for [`executable`].
pub fn cargo_build(manifest: &Path, bin: Option<&str>) -> Command {
    cargo(Target::default(), manifest, bin, Vec::new())
}

/// [`cargo_build`] for any target. It links with the C compiler of [`Compiler::for_target`], unless
/// `CARGO_TARGET_<triple>_LINKER` names another.
pub fn cargo_build_for(
    target: Target,
    manifest: &Path,
    bin: Option<&str>,
) -> Result<Command, BuildError> {
    let triple = target.rust_triple().to_uppercase().replace('-', "_");
    let needs_no_linker = target.is_native() || target == Target::Wasm;
    if needs_no_linker || env::var_os(format!("CARGO_TARGET_{triple}_LINKER")).is_some() {
        return Ok(cargo(target, manifest, bin, Vec::new()));
    }
    let compiler = Compiler::for_target(target)?;
    // Otherwise a linker that is missing would show only once all else is built.
    compiler.run(compiler.linker().arg("--version"))?;
    let linker = compiler.linker();
    let mut flags = vec![format!("-Clinker={}", linker.get_program().display())];
    flags.extend(linker.get_args().map(|word| format!("-Clink-arg={}", word.display())));
    Ok(cargo(target, manifest, bin, flags))
}

fn cargo(target: Target, manifest: &Path, bin: Option<&str>, mut ours: Vec<String>) -> Command {
    if target != Target::Wasm {
        ours.extend(FLAGS.map(String::from));
        ours.extend(target.link_flags().iter().map(|flag| format!("-Clink-arg={flag}")));
    }
    // Naming the target keeps our flags from build scripts and macros, which cannot be static.
    let triple = target.rust_triple();
    let mut command = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    command.args(["build", "--release", "--target", triple]);
    command.args(["--message-format=json-render-diagnostics", "--manifest-path"]).arg(manifest);
    command.args(bin.iter().flat_map(|bin| ["--bin", bin]));

    // Cargo takes flags from the first of three places that has any, so ours must join that one.
    let variables = [("CARGO_ENCODED_RUSTFLAGS", "\x1f"), ("RUSTFLAGS", " ")];
    match variables.iter().find_map(|&(name, gap)| Some((name, gap, env::var(name).ok()?))) {
        Some((name, gap, theirs)) => {
            let flags = theirs
                .split_terminator(gap)
                .chain(ours.iter().map(String::as_str))
                .collect::<Vec<_>>();
            command.env(name, flags.join(gap))
        }
        None => command.arg("--config").arg(format!("target.{triple}.rustflags={ours:?}")),
    };
    command
}

/// The executable that [`cargo_build`] reports in its `stdout`, unless it built none or several.
pub fn executable(stdout: &[u8]) -> Option<PathBuf> {
    let mut paths = stdout.split(|&byte| byte == b'\n').filter_map(|line| {
        let message: Value = serde_json::from_slice(line).ok()?;
        message["executable"].as_str().map(PathBuf::from)
    });
    paths.next().filter(|_| paths.next().is_none())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn there_must_be_one_executable() {
        let library = "{\"executable\":null}\nwhat a macro printed\n";
        let binary = "{\"executable\":\"/a \\\"b\"}\n";
        let find = |parts: &[&str]| executable(parts.concat().as_bytes());
        assert_eq!(find(&[library, binary]), Some("/a \"b".into()));
        assert_eq!(find(&[library]), None);
        assert_eq!(find(&[binary, binary]), None);
    }

    #[test]
    fn every_source_of_the_sdk_is_embedded() {
        let sources = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/rust/src")).unwrap();
        assert_eq!(
            sources.count(),
            SDK.iter().filter(|(path, _)| path.starts_with("src/")).count()
        );
    }
}

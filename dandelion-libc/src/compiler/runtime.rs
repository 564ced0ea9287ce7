//! The two runtimes behind `dandelion.h`. Each is an archive, so a function takes only what it lacks.

use std::path::{Path, PathBuf};

pub const SOURCES: &[(&str, &str)] = embed!(
    "/",
    "include/dandelion.h",
    "bare/checks.ld",
    "bare/runtime.c",
    "common/calls.h",
    "common/digits.h",
    "common/items.c",
    "common/items.h",
    "bare/platform.c",
    "bare/platform.h",
    "common/message.h",
    "common/string.c",
    "program/call.c",
    "program/main.c",
    "program/runtime.c",
    "wasm/calls.c",
    "wasm/err.c"
);

#[derive(Debug)]
pub struct Runtime {
    pub archive: &'static str,
    pub sources: &'static [&'static str],
    /// Compiler flags for the runtime's sources alone.
    pub own_flags: &'static [&'static str],
    /// Compiler flags for the function's sources too.
    pub code_flags: &'static [&'static str],
    /// A linker script that refuses what it cannot run.
    pub checks: Option<&'static str>,
    pub libraries: &'static [&'static str],
    /// Source that builds only where its headers and libraries are.
    pub probe: &'static str,
}

pub const BARE: Runtime = Runtime {
    archive: "libdandelion-bare.a",
    sources: &["bare/runtime.c", "common/items.c", "bare/platform.c", "common/string.c"],
    // Otherwise the loops in `memcpy` would become calls of `memcpy`.
    own_flags: &["-ffreestanding"],
    code_flags: &["-fno-asynchronous-unwind-tables"],
    checks: Some("bare/checks.ld"),
    libraries: &["-nostdlib", "-lgcc"],
    probe: "#include <string.h>\nvoid _start(void) {}\n",
};

pub const PROGRAM: Runtime = Runtime {
    archive: "libdandelion.a",
    sources: &["program/main.c", "program/runtime.c", "program/call.c", "common/items.c"],
    own_flags: &[],
    code_flags: &[],
    checks: None,
    libraries: &["-lm"],
    probe: "#include <stdio.h>\nint main(void) { return getchar(); }\n",
};

/// It has no archive, since `ar` cannot index Wasm: its objects are linked as they are, and the first only
/// into a function without a `main`.
pub const WASM: Runtime = Runtime {
    archive: "calls.o",
    sources: &[
        "program/main.c",
        "program/runtime.c",
        "program/call.c",
        "common/items.c",
        "wasm/err.c",
        "wasm/calls.c",
    ],
    ..PROGRAM
};

impl Runtime {
    /// What `cc -c` makes of the sources.
    pub fn objects(&self) -> impl Iterator<Item = PathBuf> {
        let names = self.sources.iter().filter_map(|source| Path::new(source).file_name());
        names.map(|name| Path::new(name).with_extension("o"))
    }
}

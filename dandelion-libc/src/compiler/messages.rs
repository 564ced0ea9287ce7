//! Rewords a compiler's output for the author of a function.

use super::{BuildError, Driver};
use crate::Target;

/// Each static library: the message when it is missing, its file, and where that comes from for
/// this machine, for AArch64 and for x86-64.
const LIBRARIES: [(&[&str], &str, [&str; 3]); 2] = [
    (
        &["-lc", "-lm", "crt1.o", "bits/"],
        "libc.a",
        [
            "libc6-dev (Debian, Ubuntu) or glibc-static (Fedora)",
            "libc6-dev-arm64-cross (Debian, Ubuntu)",
            "libc6-dev-amd64-cross (Debian, Ubuntu)",
        ],
    ),
    (
        &["-lstdc++"],
        "libstdc++.a",
        [
            "g++ (Debian, Ubuntu) or libstdc++-static (Fedora)",
            "g++-aarch64-linux-gnu (Debian, Ubuntu)",
            "g++-x86-64-linux-gnu (Debian, Ubuntu)",
        ],
    ),
];

const NO_MAIN: &str = "help: a function must define `main` or `dandelion_main`\n";

/// Drops glibc's warnings about the shared libraries it would load, which a function never does.
pub fn for_user(output: &str) -> String {
    let is_noise = |line: &&str| line.contains("in statically linked applications requires");
    let mut lines = output.split_inclusive('\n').peekable();
    let mut kept = String::new();
    while let Some(line) = lines.next() {
        let introduces_noise = line.ends_with(":\n") && lines.peek().is_some_and(is_noise);
        if !is_noise(&line) && !introduces_noise {
            kept.push_str(line);
        }
    }
    kept
}

/// The error for a program that `driver` refused with this `output`.
pub fn explain(target: Target, driver: &Driver, mut output: String) -> BuildError {
    if target == Target::Wasm {
        return explain_wasm(output);
    }
    for (names, file, [native, aarch64, x86_64]) in LIBRARIES {
        if names.iter().any(|name| output.contains(name)) && lacks(driver, file) {
            let packages = match target {
                _ if target.is_native() => native,
                Target::Aarch64 | Target::Morello => aarch64,
                Target::X86_64 | Target::Wasm => x86_64,
            };
            return BuildError::NoLibrary { file, packages };
        }
    }
    if output.contains("libdandelion.a(main.o)") {
        output.push_str(NO_MAIN);
    }
    BuildError::Refused(output)
}

fn explain_wasm(mut output: String) -> BuildError {
    const C: &str =
        "lld, wasi-libc and libclang-rt-dev-wasm32 (Debian, Ubuntu), or set WASI_SDK_PATH";
    const CXX: &str =
        "libc++-dev-wasm32 and libc++abi-dev-wasm32 (Debian, Ubuntu), or set WASI_SDK_PATH";
    let missing = [
        ("library -lc++", "libc++.a", CXX),
        ("cannot open crt1", "libc.a", C),
        ("'bits/", "libc.a", C),
        ("'errno.h' file not found", "libc.a", C),
        ("libclang_rt.builtins-wasm32.a: No such", "libclang_rt.builtins-wasm32.a", C),
        ("\" doesn't exist", "wasm-ld", C),
    ];
    if let Some(&(_, file, packages)) = missing.iter().find(|(sign, ..)| output.contains(sign)) {
        return BuildError::NoLibrary { file, packages };
    }
    if output.contains("undefined symbol: main") {
        output.push_str(NO_MAIN);
    }
    BuildError::Refused(output)
}

/// A compiler answers with a path if it has the file, and with the name alone if not.
fn lacks(driver: &Driver, file: &str) -> bool {
    let answer = driver.run(driver.command().arg(format!("-print-file-name={file}")));
    answer.is_ok_and(|answer| answer.stdout.trim_ascii() == file.as_bytes())
}

//! What a compiler prints, made fit for the author of a function.

use super::{BuildError, Tool};

/// Each static library: how a linker misses it, its file, and where that comes from.
const LIBRARIES: [(&[&str], &str, &str); 2] = [
    (&["-lc", "-lm", "crt1.o"], "libc.a", "libc6-dev (Debian, Ubuntu) or glibc-static (Fedora)"),
    (&["-lstdc++"], "libstdc++.a", "g++ (Debian, Ubuntu) or libstdc++-static (Fedora)"),
];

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

/// The error for a program that `tool` refused with this `output`.
pub fn explain(tool: &'static Tool, mut output: String) -> BuildError {
    for (names, file, packages) in LIBRARIES {
        if names.iter().any(|name| output.contains(name)) && lacks(tool, file) {
            return BuildError::NoLibrary { file, packages };
        }
    }
    if output.contains("libdandelion.a(main.o)") {
        output.push_str("help: a function must define `main` or `dandelion_main`\n");
    }
    BuildError::Refused(output)
}

/// A compiler answers with a path if it has the file, and with the name alone if not.
fn lacks(tool: &'static Tool, file: &str) -> bool {
    let answer = tool.run(tool.command().arg(format!("-print-file-name={file}")));
    answer.is_ok_and(|answer| answer.stdout.trim_ascii() == file.as_bytes())
}

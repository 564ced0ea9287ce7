//! Which kind of function the compiler makes, and what it says. Programs run here as processes.
#![cfg(test)]

use std::ffi::OsString;
use std::fs;
use std::process::{Command, Output};

use dandelion_libc::{BuildError, Compiled, Compiler};
use dandelion_test_support::{Requirement, skip};
use tempfile::TempDir;

const BARE: &str = "int dandelion_main(void) { return 0; }\n";

struct Project(Compiler, TempDir);

impl Project {
    fn new(files: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in files {
            fs::write(folder.path().join(name), text).unwrap();
        }
        Self(Compiler::new().unwrap(), folder)
    }

    fn cc(&self, line: &str) -> Result<Compiled, BuildError> {
        let arguments: Vec<_> = line.split(' ').map(OsString::from).collect();
        self.0.compile(&arguments, Some(self.1.path()))
    }

    fn makes_bare(&self, line: &str) -> bool {
        assert_eq!(self.cc(line).unwrap().warnings, "");
        let binary = fs::read(self.1.path().join("a.out")).unwrap();
        memchr::memmem::find(&binary, b"__dandelion_system_data").is_some()
    }

    fn run(&self) -> Output {
        Command::new(self.1.path().join("a.out")).output().unwrap()
    }
}

#[test]
fn only_code_that_can_do_without_a_c_library_is_bare() {
    let project = Project::new(&[
        ("bare.c", BARE),
        ("local.c", "_Thread_local int n;\nint dandelion_main(void) { return ++n; }"),
        ("main.c", "#include <math.h>\nint main(int n, char **v) { return exp(n + !v); }"),
        ("puts.c", "#include <stdio.h>\nint dandelion_main(void) { puts(\"hi\"); return 3; }"),
        (
            "tables.c",
            "long __dandelion_system_data[9];\nvoid _start(void) { for (;;) ++*(volatile long *)__dandelion_system_data; }",
        ),
    ]);
    assert!(project.makes_bare("bare.c"));
    assert!(project.makes_bare("tables.c"));
    project.cc("-c bare.c main.c puts.c").unwrap();
    assert!(project.makes_bare("bare.o"));
    for (line, code) in [
        ("-static main.c", 2),
        ("-no-pie main.o", 2),
        ("bare.c main.c", 2),
        ("local.c", 1),
        ("puts.c", 3),
        ("puts.o", 3),
        ("puts.o -lc", 3),
        ("bare.o -lm", 0),
    ] {
        assert!(!project.makes_bare(line), "{line}");
        assert_eq!(project.run().status.code(), Some(code), "{line}");
    }
}

#[test]
fn exceptions_pass_through_c() {
    let project = Project::new(&[
        ("call.c", "int call(int (*new)(void)) { return new() + 1; }"),
        (
            "throw.cc",
            "extern \"C\" int call(int (*)());
            int main() try { return call([]() -> int { throw 7; }); } catch (int n) { return n; }",
        ),
    ]);
    if let Err(error @ BuildError::NoCompiler { .. }) = project.cc("-c call.c throw.cc") {
        return skip(Requirement::Program("c++"), error);
    }
    for line in ["call.c throw.cc", "call.o throw.o", "call.c throw.o"] {
        assert!(!project.makes_bare(line));
        assert_eq!(project.run().status.code(), Some(7), "{line}");
    }
}

#[test]
fn messages_concern_the_user() {
    let project = Project::new(&[
        ("user.c", "#include <pwd.h>\nint main(void) { return !getpwnam(\"x\"); }"),
        ("none.c", "int number;"),
        (
            "gone.c",
            "int puts(const char *), gone(void);
            int dandelion_main(void) { return puts(\"\") + gone(); }",
        ),
        ("sets.c", "#include <dandelion.h>\nint main(void) { return dandelion_input_count(); }"),
    ]);
    assert_eq!(project.cc("user.c").unwrap().warnings, "");
    let error = |line| project.cc(line).unwrap_err().to_string();
    assert!(error("none.c").contains("must define `main` or `dandelion_main`"));
    let undefined = error("gone.c");
    assert!(undefined.contains("gone") && !undefined.contains("puts"), "{undefined}");

    let rules = project.cc("gone.c -MD -MF - -Dgone=getpid").unwrap().stdout;
    assert_eq!(String::from_utf8(rules).unwrap().matches("gone.c").count(), 1);
    project.cc("sets.c").unwrap();
    assert!(String::from_utf8(project.run().stderr).unwrap().contains("dandelion run"));
}

#[test]
fn morello_functions_are_small_aarch64_executables() {
    let compiler = Compiler::for_target("morello".parse().unwrap()).unwrap();
    let atomic = "_Atomic int n;\nint dandelion_main(void) { return n++; }";
    let bare = match compiler.build(atomic, &[]) {
        Err(error @ BuildError::NoCompiler { .. }) => {
            return skip(Requirement::MorelloCompiler, error);
        }
        result => result.unwrap(),
    };
    assert!(bare.len() < 32 << 10, "{}", bare.len());
    let program = compiler.build("int main(void) { return 0; }", &[]).unwrap();
    for binary in [bare, program] {
        assert_eq!(binary[18..20], 183u16.to_le_bytes());
    }
}

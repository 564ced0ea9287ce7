//! What is compiled, when, and where it is kept.

use crate::harness::{Run, Scratch, assert_has, finish, function};

const MANIFEST: &str = r#"main = "f"
[functions.f]
source = ["-f.c", "my parts/@g $1.c"]
cflags = ["-DSCALE=1"]
"#;

/// An app whose function prints `SCALE` times the `NUMBER` in a header of its first source.
fn write_app(scratch: &Scratch) {
    let main = function("int g(int); dandelion_output_number(0, g(NUMBER))");
    scratch.write("app/dandelion.toml", MANIFEST).write("app/a #b.h", "#define NUMBER 7\n");
    scratch.write("app/-f.c", format!("#include \"a #b.h\"\n{main}"));
    scratch.write("app/my parts/@g $1.c", "int g(int n) { return SCALE * n; }\n");
}

#[test]
fn only_what_changed_is_built_again() {
    let scratch = Scratch::new();
    write_app(&scratch);
    let manifest = format!("{MANIFEST}[functions.other]\n");
    scratch.write("app/dandelion.toml", &manifest).write("app/other.c", function(""));
    let rebuilt = |answer: &str| {
        assert_has(&scratch.run("build app").text(), &["f: built", "other: up to date"]);
        // With no PATH, there is no compiler to start.
        assert_eq!(scratch.command("run app").env("PATH", "/nowhere").run().text(), answer);
    };
    assert_has(&scratch.run("build app").text(), &["f: built", "other: built"]);
    scratch.write("app/a #b.h", "#define NUMBER 7\n");
    assert_has(&scratch.run("build app").text(), &["f: up to date", "other: up to date"]);

    scratch.write("app/a #b.h", "#define NUMBER 8\n");
    rebuilt("8");
    scratch.write("app/dandelion.toml", manifest.replace("SCALE=1", "SCALE=2"));
    rebuilt("16");
    scratch.write("app/my parts/@g $1.c", "int g(int n) { return SCALE + n; }\n");
    rebuilt("10");
    scratch.write("app/.dandelion/bin/f", "damaged");
    rebuilt("10");

    scratch.write("app/dandelion.toml", MANIFEST).run("build app").success();
    assert_eq!(scratch.list("app/.dandelion/bin"), ["f", "f.stamp"]);
    scratch.write("dandelion.toml", "[functions.ready]\nbinary = \"app/.dandelion/bin/f\"");
    assert_eq!(scratch.command("run .").env("PATH", "/nowhere").run().text(), "9");
}

#[test]
fn runs_may_build_the_same_app_at_once() {
    let scratch = Scratch::new();
    write_app(&scratch);
    for child in [(); 3].map(|()| scratch.command("run app").spawn().unwrap()) {
        assert_eq!(finish(child).text(), "7");
    }
    assert_has(&scratch.run("build app").text(), &["f: up to date"]);
}

#[test]
fn a_read_only_app_runs() {
    let scratch = Scratch::unprivileged();
    write_app(&scratch);
    scratch.set_mode("app", 0o555);
    assert_eq!(scratch.run("run app").text(), "7");
    assert_has(&scratch.run("build app").text(), &["cannot be kept"]);
    scratch.set_mode("app", 0o755);
}

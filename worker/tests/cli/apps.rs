//! Manifests and compositions: what they mean, and how their mistakes are shown.

use crate::harness::{ECHO, Run, Scratch, assert_has, function, saved_forms};

const MANIFEST: &str = "# An app.\n[functions.echo]\ninputs = [\"words\"]\nmemory = \"8MiB\"\n";
const FLOW: &str = "input item x\noutput item y\n\ny = echo(x) # the same\n";

#[test]
fn files_mean_the_same_however_they_are_saved() {
    let scratch = Scratch::new();
    scratch.write("app/echo.c", ECHO);
    let save =
        |manifest: &str, flow: &str| saved_forms(manifest).into_iter().zip(saved_forms(flow));
    for (manifest, flow) in save(MANIFEST, FLOW) {
        scratch.write("app/dandelion.toml", manifest).write("app/main.flow", flow);
        assert_eq!(scratch.run("run app x=hi").text(), "hi");
    }
    for (manifest, flow) in save(&MANIFEST.replace("8MiB", "lots"), &FLOW.replace("echo", "ehco")) {
        scratch.write("app/dandelion.toml", manifest).write("app/main.flow", flow);
        scratch.run("check app").failure(2, &["app/dandelion.toml:4:10", "app/main.flow:4:5"]);
    }
}

#[test]
fn every_command_shows_every_mistake_in_the_same_way() {
    let scratch = Scratch::new();
    scratch.write("app/echo.c", ECHO).write("app/main.flow", FLOW.replace("(x)", "(x, x)"));
    scratch.write("app/dandelion.toml", format!("nmae = \"a\"\n{MANIFEST}timeout = 5\n"));
    scratch.write("app/broken.flow", "y = = 1").write("app/caller.flow", "broken()");
    let checked = scratch.command("check app").env("CC", "no-such-cc").run().failure(2, &[]);
    let first = "error: unknown key `nmae`
 --> app/dandelion.toml:1:1
  |
1 | nmae = \"a\"
  | ^^^^
  |
  = help: did you mean `name`?\n\n";
    assert_has(&checked, &[first, "toml:6:11", "500ms", "app/broken.flow:1:5", "app/main.flow:4:"]);
    assert_eq!(checked.matches("error: ").count(), 4, "{checked}");

    let worker = scratch.serve("");
    assert_eq!(scratch.ask(&worker, "deploy app").failure(2, &[]), checked);
    for line in ["run app", "run app/main.flow", "build app", "serve app --listen 0"] {
        assert_eq!(scratch.run(line).failure(2, &[]), checked);
    }
}

#[test]
fn a_bad_manifest_is_explained() {
    let scratch = Scratch::new();
    scratch.write("f.c", ECHO).write("other.c", ECHO).write("g.flow", "f(1)");
    scratch.write("p/Cargo.toml", "");
    for (text, part) in [
        ("[functions.f", "dandelion.toml:1:"),
        ("name\u{a0}= \"a\"", "no-break space"),
        ("name = “a”", "curly quotes"),
        ("[function.f]", "did you mean `functions`?"),
        ("[[functions]]", "expected a table"),
        ("inputs = []\n[functions.f]", "belongs to a function"),
        ("main = \"gg\"\n[functions.f]", "did you mean `g`?"),
        ("[functions.f]\nmain = \"g\"", "belongs to the whole app"),
        ("[functions.f]\ninput = [\"a\", \"b\"]", "did you mean `inputs`?"),
        ("[functions.f]\ninputs = [\"a\", \"a\"]", "listed twice"),
        ("[functions.f]\noutputs = [\"a b\"]", "not a name"),
        ("[functions.f]\nmemory = 64", "between 64KiB and 4GiB"),
        ("[functions.f]\ntimeout = \"2h\"", "between 1ms and 1h"),
        ("[functions.f]\nbackend = \"mkp\"", "did you mean `mpk`?"),
        ("[functions.f]\nok_exit = [0, 256]", "up to 255"),
        ("[functions.f]\nok_exit = []", "at least one"),
        ("[functions.f]\ncontent_type = \"html\"", "text/html"),
        ("[functions.f]\nsource = \"ohter.c\"", "did you mean `other.c`?"),
        ("[functions.f]\nsource = true", "not this boolean"),
        ("[functions.f]\nsource = \"f.c\"\nbinary = \"f.c\"", "beside `binary`"),
        ("[functions.f]\nsource = [\"p/Cargo.toml\", \"f.c\"]", "several sources"),
        ("[functions.f]\nsource = \"p\"\ncflags = \"-g\"", "for C and C++"),
        ("[functions.f]\nbin = \"f\"", "Cargo package"),
        ("[functions.f]\nenv = [\"A=1\"]", "expected a table"),
        ("[functions.f]\nenv = { \"A=\" = 1 }", "cannot name a variable"),
        ("[functions.f]\njoin = \"line\"", "did you mean `lines`?"),
        ("[functions.f]\nsnapshot = \"no\"", "true or false"),
        ("[functions.f]\nruntime = \"ruby\"", "`python`"),
        ("[functions.f]\nfiles = \"../x\"", "within the app"),
        ("[functions.f]\nfiles = \"ohter.c\"", "did you mean `other.c`?"),
        ("[functions.f]\n[functions.h]", "there is no h.c"),
        ("[functions.f]\n[functions.g]\nsource = \"f.c\"", "g.flow"),
        ("[functions.f]\n[functions.system_X]\nsource = \"f.c\"", "I/O functions"),
    ] {
        let error = scratch.write("dandelion.toml", text).run("check").failure(2, &[part, "^"]);
        assert_eq!(error.matches("error: ").count(), 1, "{error}");
    }
}

#[test]
fn a_manifest_may_list_64_sets() {
    let scratch = Scratch::new();
    scratch.write("f.c", ECHO);
    for key in ["inputs", "outputs"] {
        let check = |count: usize| {
            let names: Vec<_> = (0..count).map(|it| format!("n{it}")).collect();
            scratch
                .write("dandelion.toml", format!("[functions.f]\n{key} = {names:?}"))
                .run("check")
        };
        check(64).success();
        check(65).failure(2, &["more than 64 sets"]);
    }
}

#[test]
fn the_entry_is_worked_out() {
    let scratch = Scratch::new();
    let flow = |name: &str, value: &str| {
        scratch.write(&format!("app/{name}.flow"), format!("output item y\ny = {value}"));
    };
    let manifest = |top: &str| {
        scratch.write("app/dandelion.toml", format!("{top}\n[functions.f]\ninputs = []"))
    };
    manifest("").write("app/f.c", function("dandelion_output_text(0, \"f\")"));
    assert_eq!(scratch.run("run app").text(), "f");
    flow("inner", "1");
    flow("outer", "inner()");
    assert_eq!(scratch.run("run app").text(), "1");
    flow("other", "2");
    scratch.run("run app").failure(2, &["`inner`, `other`, `outer`, `f`", "--entry"]);
    assert_eq!(scratch.run("run app --entry f").text(), "f");
    assert_eq!(scratch.run("run app/other.flow").text(), "2");
    flow("app", "3");
    assert_eq!(scratch.run("run app").text(), "3");
    assert_eq!(manifest("main = \"other\"").run("run app").text(), "2");
    scratch.run("run app --memory 1MiB").failure(2, &["set them in dandelion.toml"]);
}

#[test]
fn a_flow_file_may_be_in_the_language_of_the_reference() {
    const TEXT: &str = "function echo(words) => (stdout);\n\
                        composition Once(x) => (stdout) { echo(words = each x) => (stdout = stdout); }\n";
    let scratch = Scratch::new();
    scratch.write("app/echo.c", ECHO).write("app/dandelion.toml", MANIFEST);
    for text in saved_forms(TEXT) {
        scratch.write("app/graph.flow", text);
        assert_eq!(scratch.run("run app x=hi").text(), "hi");
    }
    assert_eq!(scratch.run("run app/graph.flow x=hi").text(), "hi");

    scratch.write("app/graph.flow", format!("{TEXT}composition Same(stdout) => (stdout) {{}}"));
    scratch.run("run app x=hi").failure(2, &["`Once`, `Same`", "--entry"]);
    assert_eq!(scratch.run("run app --entry Same stdout=ho").text(), "ho");
    scratch.write("app/graph.flow", TEXT.replace("each", "every"));
    scratch.run("check app").failure(2, &["app/graph.flow:2:", "`anyKeyed`"]);
}

#[test]
fn a_cached_composition_that_does_io_is_a_mistake() {
    let scratch = Scratch::new();
    scratch.write("dandelion.toml", "[compositions.outer]\nmemoize = true\n");
    scratch.write("outer.flow", "output set y\ny = inner()");
    scratch.write("inner.flow", "output set y\ny = system_Time()");
    scratch.run("check").failure(2, &["`outer` cannot be cached", "`system_Time`"]);
    scratch.write("inner.flow", "output set y\ny = system_Slice(\"abc\", \"1..\")");
    scratch.run("check").success();
}

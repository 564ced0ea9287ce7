//! Sets, names and keys through the Rust SDK, and through `dandelion.h` in a program; and
//! what `dandelion cc` does that only a process of its own can show.

use dandelion_test_support::has_program;
use serde_json::{Value, json};

use crate::app::{App, c_backends, native_backends, native_rust};
use crate::harness::{Run, Scratch, assert_has, every_byte};

/// The name, key and text of each item.
fn items(set: &Value) -> Value {
    let or = |value: &Value, default: Value| if value.is_null() { default } else { value.clone() };
    let item = |item: &Value| {
        json!([or(&item["name"], json!("")), or(&item["key"], json!(0)), item["text"]])
    };
    set.as_array().unwrap().iter().map(item).collect()
}

#[test]
fn the_sdk() {
    if !has_program("cargo") {
        return;
    }
    let app = App::build("tests/examples/sdk");
    app.0.write("orders/a", r#"{"tea": 2}"#).write("orders/b", "{}").write("bytes", every_byte());
    for backend in native_backends() {
        let outputs = app.run(backend, "orders=@orders factor=21 --json").json();
        assert_eq!(items(&outputs["scaled"]), json!([["a", 1, r#"{"tea":42}"#], ["b", 0, "{}"]]));
        assert_eq!(items(&outputs["counts"]), json!([["b", 0, "1"], ["a", 1, "1"]]));

        let scale = |line: &str| app.run(backend, &format!("--entry scale {line}"));
        let copy = scale("factor=1 extras=@bytes --output copies").success();
        assert_eq!(copy.stdout, every_byte());
        for (line, message) in [
            ("", "the input `factor` is empty"),
            ("factor=1 factor=2", "the input `factor` has 2 items"),
            ("factor=x", "item 0 of the input `factor` is not a valid i64"),
            ("factor=@bytes", "item `bytes` of the input `factor` is not text"),
            ("factor=1 orders=[]", "the input `orders` is not the expected JSON"),
        ] {
            scale(line).failure(1, &[message]);
        }
        let misnamed = app.run(backend, "--entry misnamed");
        misnamed.failure(1, &["no input `factor`", "`first`, `second`"]);
    }
    let native = native_rust("scale").run();
    assert_eq!(native.code, Some(1));
    assert_has(&native.stderr, &["outside Dandelion"]);
}

#[test]
fn the_header_in_a_program() {
    let app = App::build("tests/examples/header");
    app.check_warnings();
    app.0.write("numbers/a", "4").write("numbers/b", " 9\n");
    for backend in c_backends() {
        let outputs = app.run(backend, "numbers=@numbers --json").json();
        assert_eq!(items(&outputs["roots"]), json!([["a", 4, "2.0"], ["b", 9, "3.0"]]));
        assert_eq!(items(&outputs["stdout"]), json!([["", 0, "1 in, 2 out\n"]]));
        app.run(backend, "numbers=x").failure(1, &["not a number"]);
        app.run(backend, "numbers=0").failure(1, &["output set 2 is not declared"]);
    }
}

#[test]
fn standard_input_serves_both_attempts_to_link() {
    let app = App(Scratch::new());
    let source = b"#include <stdio.h>\nint dandelion_main(void) { return puts(\"hi\") < 0; }";
    app.command("cc -x c - -o hi").feed(source).success();
    assert_eq!(app.command("run hi").run().text(), "hi\n");
}

#[test]
fn a_missing_static_library_is_an_error_that_names_its_package() {
    let scratch = Scratch::new();
    let without_libc = r#"case "$*" in
        *-print-file-name=libc.a*) echo libc.a ;;
        *-static-pie*) echo "ld: cannot find -lc" >&2; exit 1 ;;
        *) exec cc "$@" ;;
    esac"#;
    scratch.write("cc.sh", without_libc).write("main.c", "int main(void) { return 0; }");
    let compiler = format!("sh {}", scratch.path("cc.sh").display());
    scratch.command("cc main.c").env("CC", compiler).run().failure(1, &["libc.a", "libc6-dev"]);
}

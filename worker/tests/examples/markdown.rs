//! `markdown`.

use dandelion_test_support::has_program;

use crate::app::App;
use crate::harness::{Run, assert_has};

#[test]
fn page() {
    if !(has_program("node") && has_program("npm")) {
        return;
    }
    let app = App::example("markdown");
    assert_has(&app.command("build app").run().text(), &["up to date"]);
    assert!(app.0.list("app/.dandelion/npm/node_modules").contains(&"marked".into()));
    assert_has(&app.command("test app").run().text(), &["2 passed"]);

    // The stack points at the TypeScript source.
    let source = std::fs::read_to_string(app.0.path("app/render.ts")).unwrap();
    let line = 1 + source.lines().position(|line| line.contains("throw")).unwrap();
    app.run("auto", "text=x depth=9")
        .failure(1, &["RangeError", &format!("/app/render.ts:{line}:")]);
}

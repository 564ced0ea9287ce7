//! `report`.

use dandelion_test_support::{Requirement, skip};

use crate::app::{App, has_python_module, process};
use crate::harness::{Run, assert_has};

#[test]
fn page() {
    if let Err(problem) = dandelion_libc::python::status() {
        return skip(Requirement::Python, problem);
    }
    if !has_python_module("pip") {
        return;
    }
    let app = App::example("report");
    let parts = [
        "<h1>&lt;März&gt;</h1>",
        "<tr><td>Tea</td><td>16.70</td></tr>\n  <tr><td>Scones &amp; jam</td><td>8.10</td></tr>\n",
        "<th>Total</th><th>24.80</th>",
    ];
    let python = |arguments: &[&str]| {
        let mut command = process("python3");
        command.args(arguments).current_dir(app.0.path("app")).env("PYTHONUTF8", "1");
        command.env("PYTHONPATH", ".dandelion/site-packages").run()
    };
    let script =
        "import report; print(report.handler('<März>', open('sales.csv', 'rb').read()), end='')";
    let native = python(&["-c", script]).text();
    assert_has(&native, &parts);

    app.0.write("marked", "\u{feff}product,amount\r\nTea,1.5\r\n");
    assert_has(&app.run("auto", "title=x sales=@marked").text(), &["<th>1.50</th>"]);
    app.0.write("bad", "product,amount\nTea,plenty\n");
    // Whether `mpk` can hold the interpreter depends on how the system's was built.
    for backend in ["auto", "mmu"] {
        assert_eq!(app.run(backend, "title=<März> sales=@app/sales.csv").text(), native);
        app.run(backend, "title=x sales=@bad").failure(1, &["line 2 of `sales`"]);
    }
    if has_python_module("pytest") {
        python(&["-m", "pytest"]).success();
    }
}

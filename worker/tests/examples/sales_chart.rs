//! `sales-chart`, and NumPy, which comes with its packages.

use std::collections::BTreeSet;
use std::fs;

use dandelion_test_support::{Requirement, skip};

use crate::app::{App, has_python_module, process};
use crate::harness::Run;

/// The generators that no two calls may share come first on a line, and after `|` those that all must.
const DRAWS: &str = "import copy, numpy as np
fresh, parent, copied, seeded = *(np.random.default_rng() for _ in 'abc'), np.random.default_rng(7)
legacy, draw = np.random.RandomState(), fresh.random
fresh.random(), np.random.rand(700), legacy.normal()
def handler(step: str):
    if step == 'none':
        np.random.seed(1)
        return f'{np.random.rand()} {seeded.random()} {np.arange(4) @ np.arange(4)}'
    state = np.random.get_state()
    first = np.random.rand()
    np.random.set_state(state)
    assert np.random.rand() == first
    others = parent.spawn(1)[0].random(), copy.deepcopy(copied).random(), legacy.normal()
    return f'{first} {draw()} {\" \".join(map(str, others))}|{seeded.random()}'";

#[test]
fn the_chart_is_as_drawn_natively_and_numpy_is_reseeded() {
    if let Err(problem) = dandelion_libc::python::status() {
        return skip(Requirement::Python, problem);
    }
    if !has_python_module("pip") {
        return;
    }
    let app = App::example("sales-chart");
    let script =
        "import chart, sys; sys.stdout.buffer.write(chart.handler(open('sales.csv', 'rb').read()))";
    let mut native = process("python3");
    native.args(["-B", "-c", script]).current_dir(app.0.path("app"));
    native
        .env("PYTHONPATH", ".dandelion/site-packages")
        .env("MPLCONFIGDIR", app.0.path("settings"));
    let picture = app.run("auto", "csv=@app/sales.csv").success().stdout;
    assert!(picture.starts_with(b"\x89PNG") && picture == native.run().success().stdout);

    app.0.write("app/dandelion.toml", "[functions.draw]").write("app/draw.py", DRAWS);
    app.0.write(
        "app/draws.flow",
        "input set steps\noutput set lines\nlines = for each step in steps : draw(step)",
    );
    let line = "--entry draws steps=all steps=all steps=all steps=none --join lines --trace trace";
    let text = app.run("auto", line).text();
    let (drawn, constant): (Vec<_>, BTreeSet<_>) =
        text.lines().filter_map(|it| it.split_once('|')).unzip();
    assert_eq!(
        drawn.iter().flat_map(|it| it.split(' ')).collect::<BTreeSet<_>>().len(),
        15,
        "{text}"
    );
    assert_eq!(constant, ["0.625095466604667"].into());
    assert!(text.ends_with("0.417022004702574 0.625095466604667 14\n"), "{text}");
    let trace = fs::read_to_string(app.0.path("trace")).unwrap();
    assert_eq!(trace.matches("random").count(), 3, "{trace}");
}

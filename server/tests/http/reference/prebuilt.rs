//! The reference implementation's own test functions, from the folder that
//! `DANDELION_REFERENCE_FUNCTIONS` names. They are not part of this project.

use dandelion_dispatcher::{Dispatcher, backends};
use dandelion_test_support::{Requirement, skip};

use super::*;

/// A function, a request and its reply. The sets' identifiers are their registered names.
struct Example {
    function: &'static str,
    inputs: Vec<Document>,
    outputs: Vec<Document>,
}

fn hex(text: &str) -> Vec<u8> {
    (0..text.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(&text[at..at + 2], 16).unwrap())
        .collect()
}

/// The `cheri` builds are older, and differ a little.
fn examples(build: &str) -> Vec<Example> {
    let is_old = build == "cheri";
    let mut all = Vec::new();
    let mut add = |function, inputs: &[Document], outputs: &[Document]| {
        all.push(Example { function, inputs: inputs.into(), outputs: outputs.into() });
    };
    let keyed = |name, key, data: &[u8]| set("", [item(name, key, data)]);
    let kept = if is_old { 0 } else { 7 };
    add("basic", &[], &[one("", [0])]);

    let [a, b, c] = [[2, 1, 2, 3, 4], [2, 5, 6, 7, 8], [2, 1, 1, 1, 1]].map(|each| matrix(&each));
    add("matmul", &[keyed("", 7, &a)], &[keyed("", kept, &matrix(&[2, 5, 11, 11, 25]))]);
    let ([a, b, c], none) = ([a, b, c].map(|each| one("", each)), set("", []));
    let result = |values: [i64; 5]| [one("", matrix(&values))];
    add("matmac", &[a.clone(), b.clone(), c.clone()], &result([2, 20, 23, 44, 51]));
    if !is_old {
        add("matmac", &[a.clone(), b, none.clone()], &result([2, 19, 22, 43, 50]));
        add("matmac", &[a, none, c], &result([2, 2, 3, 4, 5]));
    }

    let streams = |stdout: &str, stderr: &str| {
        let mut items = [item("stderr", 0, stderr), item("stdout", 0, stdout)];
        items.rotate_left(is_old.into());
        set("stdio", items)
    };
    let (argv, environ) =
        if is_old { ("prog\0a b\0c\0", "HOME=/h\0") } else { ("prog \"a b\" c", "HOME=/h") };
    let given = [item("stdin", 0, "hi\n"), item("argv", 0, argv), item("environ", 0, environ)];
    let stdout = "Test string to stdout\nread 3 characters from stdin\nhi\nargument 0 is prog\n\
                  argument 1 is a b\nargument 2 is c\nenvironmental variable HOME is /h\n";
    add("stdio", &[set("stdio", given)], &[streams(stdout, "Test string to stderr\n")]);

    let nested = set("in_nested", [item("in_d/in_x", 0, "B"), item("other", 0, "C")]);
    let copies =
        [set("out", [item("out_file", 0, "A")]), set("out_nested", [item("out_d/out_x", 0, "B")])];
    let outputs = [&[streams("", "")], &copies[..]].concat();
    add("fileio", &[set("in", [item("in_file", 0, "A")]), nested], &outputs);

    if is_old {
        add("busy", &[keyed("", 0, &matrix(&[1000]))], &[keyed("", 0, &matrix(&[1000]))]);
    } else {
        let data = [matrix(&[3]), (1..=32).collect()].concat();
        let folded = [b"PRE:".into(), matrix(&[920, 1, 32])].concat();
        add("busy", &[keyed("d", 7, &data), one("", "PRE:")], &[keyed("d", 7, &folded)]);
    }
    if build == "mmu_x86_64" {
        let qoi = hex("716f696600000001000000010300feff00000000000000000001");
        let png = hex(
            "89504e470d0a1a0a0000000d4948445200000001000000010802000000907753de0000000c49444154785e63\
             f8cfc0000003010100303b075e0000000049454e44ae426082",
        );
        add("compression", &[keyed("", 7, &qoi)], &[keyed("", 7, &png)]);
    }
    all
}

async fn check(build: &str, backend: &str) {
    let Some(folder) = env::var_os("DANDELION_REFERENCE_FUNCTIONS") else {
        return skip(Requirement::ReferenceFunctions, "DANDELION_REFERENCE_FUNCTIONS is not set");
    };
    let status = backends().into_iter().find(|status| status.name == backend);
    if let Some(problem) = status.map_or(Some(format!("no `{backend}`")), |status| status.problem) {
        return skip(Requirement::Backend(backend), problem);
    }
    let worker = Worker::without_functions(Dispatcher::builder().backend(backend), |options| {
        options.local_path_root = Some(folder.into());
    });
    let mut failures = Vec::new();
    for Example { function: name, inputs, outputs } in examples(build) {
        let [ins, outs] = [&inputs, &outputs].map(|sets| {
            sets.iter().map(|set| set.get_str("identifier").unwrap()).collect::<Vec<_>>()
        });
        let file = format!("test_elf_{build}_{name}");
        let mut answer =
            worker.register(with(function(name, &[], &ins, &outs), "local_path", &file)).await;
        let expected = doc! {"sets": &outputs}.to_vec().unwrap();
        // The second call finds the context that the first has used.
        for path in ["/cold/compute", "/hot/compute", "/hot/compute"] {
            if answer.status == 200 {
                answer = worker.post(path, call(name, inputs.clone())).await;
            }
            if answer.body != expected {
                failures.push(format!("{file} at {path}: {:?}", answer.body));
                break;
            }
        }
        println!("ran {file} on {backend}");
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));

    if build == "mmu_x86_64" {
        let (a, none) = (item("", 0, matrix(&[1, 1])), set("", []));
        for (name, inputs, code) in [
            ("matmul", vec![set("", [a.clone(), a.clone()])], "function_exit"),
            ("matmul", vec![one("", matrix(&[0, 1]))], "function_fault"),
            ("matmac", vec![none.clone(), none, set("", [a])], "function_exit"),
            ("busy", vec![one("", matrix(&[3])), one("", "PRE:")], "function_fault"),
        ] {
            worker.hot(call(name, inputs)).await.problem(422, code, name);
        }
    }
}

#[tokio::test]
async fn its_x86_64_functions_give_their_results_on_mmu() {
    check("mmu_x86_64", "mmu").await;
}

#[tokio::test]
async fn its_cheri_functions_give_their_results_on_cheri() {
    check("cheri", "cheri").await;
}

#[tokio::test]
async fn its_aarch64_functions_give_their_results_on_cheri() {
    check("mmu_aarch64", "cheri").await;
}

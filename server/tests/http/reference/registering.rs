//! `/register/function`.

use std::os::unix::fs::symlink;

use dandelion_dispatcher::Dispatcher;
use dandelion_registry::SetOptions;
use serde_json::json;

use super::*;
use crate::harness::{all_bytes, with_timeout};

#[tokio::test]
async fn a_name_can_be_registered_again_and_engine_type_is_ignored() {
    let worker = Worker::start();
    let request = call("f", [one("", matrix(&[1, 3]))]);
    for (code, engine, result) in [(&PROBE, "Kvm", 3), (&MATMUL, "anything", 9)] {
        let function = with(function("f", code, &["a"], &["x"]), "engine_type", engine);
        worker.register(with(function, "unknown", true)).await.registered();
        for path in ["/hot/io", "/cold/io"] {
            worker.post(path, request.clone()).await.has_sets([one("x", matrix(&[1, result]))]);
        }
    }
    let broken = function("f", b"no ELF", &["a"], &["x"]);
    worker.register(broken).await.problem(400, "invalid_function", "ELF");
    worker.hot(request).await.has_sets([one("x", matrix(&[1, 9]))]);
    worker.register(with(probe(), "name", "HTTP")).await.problem(409, "conflict", "`HTTP`");
    let many = with(probe(), "output_sets", vec![""; 1000]);
    worker.register(many).await.problem(400, "invalid_function", "64");
}

#[tokio::test]
async fn sets_may_have_any_names() {
    let worker = Worker::start();
    let (inputs, outputs) = (["", "a b", "a", "a", "input0"], ["", "o/p", "", "input1", "input1"]);
    worker.register(function("f", &PROBE, &inputs, &outputs)).await.registered();
    let view = worker.ask("GET /v1/functions/f", "").await.json(200);
    assert_eq!(view["inputs"], json!(["input0_1", "input1_1", "a", "input3", "input0"]));
    assert_eq!(view["outputs"], json!(["output0", "output1", "output2", "input1", "output4"]));
    assert_eq!([&view["memory"], &view["timeout"]], ["137MiB", "1m"]);
    // Items keep their names in a set that has none.
    let seen = inputs.iter().zip(outputs).map(|(name, output)| set(output, [item("n", 0, name)]));
    let request = call("f", vec![set("", [item("n", 0, "!name")]); 5]);
    worker.hot(request).await.has_sets(seen.collect::<Vec<_>>());
}

#[tokio::test]
async fn there_may_be_64_sets_each_way_with_names_of_255_bytes() {
    let worker = Worker::start();
    let with_sets = |inputs: &[&str], outputs: &[&str]| function("f", &PROBE, inputs, outputs);
    worker.register(with_sets(&[""; 64], &[""; 64])).await.registered();
    for many in [with_sets(&[""; 65], &["x"]), with_sets(&["a"], &[""; 65])] {
        worker.register(many).await.problem(400, "invalid_function", "over 64 input or output");
    }
    let name = "n".repeat(256);
    worker.register(with_sets(&[&name[1..]], &["x"])).await.registered();
    let long = with_sets(&[name.as_str()], &["x"]);
    worker.register(long).await.problem(400, "invalid_function", "over 255 bytes");
}

#[tokio::test]
async fn a_function_gets_all_of_its_context_size() {
    let worker = Worker::start();
    for mebibytes in [1_i64, 5, 64] {
        let size = ((mebibytes - 1) << 20) + 1;
        worker.register(with(probe(), "context_size", size)).await.registered();
        let greedy = [item("", (mebibytes << 20) - 0x10000, "!heap")];
        worker.hot(call("probe", [set("", greedy.clone())])).await.has_sets([set("x", greedy)]);
    }
    worker.register(with(probe(), "context_size", i64::MAX)).await.registered();
    assert_eq!(worker.dispatcher.function("probe").unwrap().config.memory, 4 << 30);
}

#[tokio::test]
async fn static_inputs_replace_the_callers_and_survive_a_restart() {
    let folder = tempfile::tempdir().unwrap();
    let start = || Worker::custom(Dispatcher::builder().data_dir(folder.path()), |_| {});
    let large = all_bytes().repeat(8 << 10);
    let inputs = bson!([
        ["", [["n", numbers("!edit")], ["", binary(&large)]]],
        ["none", []],
        ["given", null]
    ]);
    let function = with(function("f", &PROBE, &[], &["", "y", "z"]), "input_sets", inputs);
    let check = async |worker: &Worker| {
        let fixed = set("", [item("n", 0, "?edit"), item("", 0, &large)]);
        let request = call("f", [one("", "!trap"), one("", "!trap"), one("", "mine")]);
        worker.hot(request).await.has_sets([fixed.clone(), one("z", "mine")]);
        worker.hot(call("f", [])).await.has_sets([fixed]);
        let config = worker.dispatcher.function("f").unwrap().config;
        let settings = SetOptions::of(&config);
        assert_eq!(settings.least_bytes, [("given".into(), 9)].into());
        assert_eq!(settings.fixed["input0"][0].data(), "!edit");
    };
    let worker = start();
    worker.register(with(function, "min_set_bytes", [0, 0, 9].to_vec())).await.registered();
    check(&worker).await;
    let Worker { running, task, dispatcher, .. } = worker;
    drop((running, dispatcher));
    with_timeout(task).await.unwrap();
    check(&start()).await;
}

fn local(path: impl AsRef<Path>) -> Document {
    with(with(probe(), "binary", bson!([])), "local_path", path.as_ref().to_str().unwrap())
}

#[tokio::test]
async fn a_local_path_must_be_beneath_the_root() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().canonicalize().unwrap().join(name);
    fs::create_dir_all(at("root/sub")).unwrap();
    for file in ["root/f", "root-f"] {
        fs::write(at(file), &*PROBE).unwrap();
    }
    fs::write(at("root/large"), vec![0; (1 << 20) + 1]).unwrap();
    assert!(Command::new("mkfifo").arg(at("root/pipe")).status().unwrap().success());
    for (link, target) in [
        ("alias", at("root")),
        ("root/sub/near", "../f".into()),
        ("root/far", at("root/f")),
        ("root/out", at("root-f")),
        ("root/dangling", at("absent")),
        ("root/up", "..".into()),
        ("root/loop", "loop".into()),
    ] {
        symlink(target, at(link)).unwrap();
    }
    Worker::start().register(local(at("root/f"))).await.invalid("--local-path-root");

    let worker = Worker::with(|options| {
        (options.local_path_root, options.max_body) = (Some(at("alias")), 1 << 20);
    });
    // Whether a folder outside exists makes no difference.
    let relative = ["f", "./sub/../f", "sub/near", "far", "../absent/../root/f"].map(Into::into);
    for path in relative.into_iter().chain([at("root/f"), at("alias/f")]) {
        worker.register(local(path)).await.registered();
    }
    worker.register(without(local("f"), "binary")).await.registered();
    worker.hot(call("probe", [one("", "hi")])).await.has_sets([one("x", "hi")]);
    let relative = ["../root-f", "../absent", "out", "dangling", "up/root-f"].map(Into::into);
    for path in relative.into_iter().chain([at("root-f"), at("absent")]) {
        worker.register(local(path)).await.invalid("(it leads outside)");
    }
    for (path, words) in [
        ("absent", "No such file"),
        ("", "regular file"),
        ("sub", "regular file"),
        ("pipe", "regular file"),
        ("loop", "too many links"),
        ("f\0", "`local_path`"),
    ] {
        worker.register(local(path)).await.invalid(words);
    }
    worker.register(local("large")).await.problem(413, "too_large", "--max-body");
}

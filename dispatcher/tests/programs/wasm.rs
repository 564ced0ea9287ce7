//! Wasm modules beside native programs, and their compiled code in the data folder.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use dandelion_dispatcher::{Code, Item};

use crate::support::{BACKENDS, Program, Rig, build_wasm, printed, rigs, wasm_tool};

fn saying(word: &str) -> Option<Program> {
    let source = format!("#include <unistd.h>\nint main(void) {{ write(1, \"{word}\", 3); }}");
    build_wasm(&source, &[])
}

fn compiled(folder: &Path, program: &Program) -> PathBuf {
    folder.join("compiled").join(blake3::hash(&program.binary).to_string())
}

#[test]
fn one_composition_mixes_both_kinds() {
    let Some(wasm) = wasm_tool() else { return };
    let (native, rig) = (rigs().next().unwrap().tool(), Rig::new("auto", true, |it| it));
    rig.put("n", native, rig.config(&["cat=/dev/stdin", "say=n"]), &[]);
    rig.put("w", wasm, rig.config(&["cat=/dev/stdin", "say=w"]), &[]);
    rig.dispatcher
        .put_composition("both", "input item x\noutput item y\ny = w(n(w(w(x))))")
        .unwrap();
    let outcome = rig.call("both", Item::new(">")).unwrap();
    assert_eq!(printed(&outcome), ">wwnw");
    assert!(outcome.backends().contains(&"wasm") && outcome.backends().contains(&BACKENDS[0]));
}

#[test]
fn a_function_may_have_a_module_beside_its_native_binary() {
    let Some(wasm) = wasm_tool() else { return };
    let (native, folder) = (rigs().next().unwrap().tool(), tempfile::tempdir().unwrap());
    let start = |backend| Rig::new(backend, true, |it| it.data_dir(folder.path()));
    let rig = start("auto");
    rig.put("f", native, rig.config(&["cat=d/a"]), &[("d/a", b"kept")]);
    rig.dispatcher.add_implementation("f", wasm.binary.clone()).unwrap();
    assert_eq!(rig.call("f", Item::new("")).unwrap().backends(), [BACKENDS[0]]);
    drop(rig);
    let rig = start("wasm");
    assert_eq!(rig.text("f", ""), "kept");
    let error =
        rig.dispatcher.put_function("g", native.binary.clone(), rig.config(&[])).unwrap_err();
    assert!(error.code() == Code::InvalidFunction && error.detail().contains("--target wasm"));
}

#[test]
fn compiled_code_is_kept_repaired_and_swept() {
    let (Some(one), Some(two)) = (saying("one"), saying("two")) else { return };
    let folder = tempfile::tempdir().unwrap();
    let start = || Rig::new("wasm", false, |it| it.data_dir(folder.path()));
    let (path, other) = (compiled(folder.path(), &one), compiled(folder.path(), &two));
    let rig = start();
    rig.put("one", &one, rig.config(&[]), &[]);
    rig.put("two", &two, rig.config(&[]), &[]);
    let (good, inode) = (fs::read(&path).unwrap(), path.metadata().unwrap().ino());
    rig.put("twin", &one, rig.config(&[]), &[]);
    drop(rig);
    assert_eq!(start().text("one", ""), "one");
    assert_eq!(path.metadata().unwrap().ino(), inode, "it was compiled again");

    let flipped = |at: usize| [&good[..at], &[!good[at]], &good[at + 1..]].concat();
    // The last of these is how a file from another release looks.
    let damaged = [
        vec![],
        good[..999].into(),
        fs::read(&other).unwrap(),
        flipped(5000),
        flipped(good.len() - 1),
    ];
    for contents in damaged.map(Some).into_iter().chain([None]) {
        contents.map_or_else(|| fs::remove_file(&path), |it| fs::write(&path, it)).unwrap();
        assert_eq!(start().text("one", ""), "one");
        assert!(fs::read(&path).unwrap() == good);
    }

    fs::write(path.with_file_name(".tmp-left-by-a-crash"), "x").unwrap();
    let rig = start();
    rig.dispatcher.delete_app("two-app").unwrap();
    let kept = fs::read_dir(path.parent().unwrap()).unwrap().map(|it| it.unwrap().path());
    assert_eq!(kept.collect::<Vec<_>>(), [path]);
}

#[test]
fn links_work_and_lose_no_output() {
    let source = r#"#include <errno.h>
        #include <fcntl.h>
        #include <stdio.h>
        #include <unistd.h>
        int main(void) {
            if (write(creat("/tmp/a", 0600), "x", 1) != 1 || symlink("a", "/tmp/b") != 0) return 1;
            if (link("/tmp/a", "/out/stdout/1") != 0 || link("/tmp/a", "/out/stdout/2") != 0) return 2;
            if (write(open("/tmp/b", O_WRONLY | O_APPEND), "y", 1) != 1) return 3;
            if (symlink("1", "/out/stdout/3") == 0 || errno != EPERM) return 4;
            if (rename("/tmp/b", "/out/stdout/3") == 0 || errno != EPERM) return 5;
            return link("/in/stdin/0", "/out/stdout/3") == 0 || errno != EXDEV;
        }"#;
    let Some(program) = build_wasm(source, &[]) else { return };
    let rig = Rig::new("wasm", false, |builder| builder);
    let outcome = rig.load(&program, &[]).call("f", Item::new("")).unwrap();
    let expected = ["1", "2"].map(|name| Item::new("xy").with_name(name));
    assert_eq!(crate::support::first_output(&outcome)[..], expected);
}

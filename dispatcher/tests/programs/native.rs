//! Programs give what they give under a kernel.

use dandelion_dispatcher::{Code, Item};
use dandelion_test_support::{Requirement, skip};

use crate::support::{
    Files, Program, Rig, TOOLS, build, build_c, build_for_all, build_wasm, first_output, rigs,
    wasm_rig,
};

/// Runs each program on each input, and gives the exit codes.
pub fn compare(
    programs: &[Program],
    args: &[&str],
    inputs: &[&[u8]],
    files: Files<'_>,
) -> Vec<i32> {
    compare_on(&rigs().collect::<Vec<_>>(), programs, args, inputs, files)
}

fn compare_on(
    rigs: &[Rig],
    programs: &[Program],
    args: &[&str],
    inputs: &[&[u8]],
    files: Files<'_>,
) -> Vec<i32> {
    let mut codes = Vec::new();
    for program in programs {
        let native = inputs.iter().map(|input| program.natively(args, input, files));
        let native: Vec<_> = native.collect();
        codes.extend(native.iter().map(|(code, _)| code));
        for rig in rigs {
            for program in rig.holding(std::slice::from_ref(program)) {
                let mut loaded = None;
                for (input, (code, expected)) in inputs.iter().zip(&native) {
                    // No other code passes.
                    if loaded.replace(code) != Some(code) {
                        let mut config = rig.config(args);
                        config.ok_exit = vec![u8::try_from(*code).unwrap()];
                        rig.put("f", program, config, files);
                    }
                    let outcome = rig.call("f", Item::new(input.to_vec())).unwrap();
                    let actual = first_output(&outcome)[0].data();
                    if actual == expected {
                        continue;
                    }
                    let lines = |bytes| <[u8]>::split(bytes, |&byte| byte == b'\n');
                    for (n, (a, b)) in lines(actual).zip(lines(expected)).enumerate() {
                        let (a, b) = (a.escape_ascii().to_string(), b.escape_ascii().to_string());
                        assert_eq!(a, b, "{args:?}, line {n}");
                    }
                    assert_eq!(actual.len(), expected.len(), "{args:?}");
                }
            }
        }
    }
    codes
}

#[test]
fn busybox_tools() {
    let binary = std::fs::read("/bin/busybox").unwrap_or_default();
    if binary.is_empty() || binary[..1024].windows(8).any(|bytes| bytes == b"ld-linux") {
        return skip(Requirement::Busybox, "install busybox-static");
    }
    let busybox = [Program { how: "busybox".into(), binary: binary.into(), twin: None }];
    let mut random = fastrand::Rng::with_seed(1);
    let line = |_| {
        let word = ["ant", "Bee", "cat", "d\u{f6}g", "eel"][random.usize(..5)];
        format!("{word} {}\t{}\n", random.u16(..), random.alphanumeric())
    };
    let text: String = (0..6000).map(line).collect();
    let (text, other) = (text.as_bytes(), text.replacen("cat", "cow", 3));
    let files = [("text", text), ("other", other.as_bytes())];
    let commands = "sort|sort -k2,2n -r|uniq -c -w3|wc|cat - other|tac|rev|head -n 70|tail -n 70|\
        tail -c 999 text|cut -f2|tr a-z A-Z|sed -E s/([a-z]+).([0-9]+)/\\2:\\1/|grep -c cat|\
        grep -n ^eel.1 text other|awk {s[$1]+=$2}END{print(s[\"ant\"]/7)}|md5sum|sha256sum text -|\
        base64|od -x|xxd|gzip -9|bzip2|nl|fold -w7|expand|paste text other|factor 600851475143|\
        dd bs=777 skip=3 count=9|tee copy|find . -name t*|seq 1 3 999|\
        diff -U1 -L a -L b text other|cmp text other|grep zebra|cat missing|gunzip|base64 -d|\
        sort --nonsense|expr 1 / 0";
    let (rigs, mut failures) = (Vec::from_iter(rigs()), 0);
    for command in commands.split('|') {
        let args: Vec<_> = command.split(' ').collect();
        failures += usize::from(compare_on(&rigs, &busybox, &args, &[text], &files) != [0]);
    }
    assert!((7..=8).contains(&failures), "{failures} tools failed");
}

#[test]
fn seeded_work_on_files_and_memory() {
    let codes = compare(&build_c("model.c"), &[], &[b"1", b"2", b"3"], &[]);
    assert!(codes.iter().all(|&code| code == 0));
}

#[test]
fn the_same_work_on_files_in_wasm() {
    let Some(wasm) = build_wasm(include_str!("sources/model.c"), &["-DONLY_WASI"]) else { return };
    let twin = build("cc -static", "model.c", "-O1 -DONLY_WASI").map(|native| native.binary);
    let (rigs, seeds) = (Vec::from_iter(wasm_rig()), [b"1", b"2", b"3", b"4"].map(|it| &it[..]));
    assert_eq!(compare_on(&rigs, &[Program { twin, ..wasm }], &[], &seeds, &[]), [0; 4]);
}

#[test]
fn signals_that_a_program_raises() {
    compare(&TOOLS, &["obey"], &[b"signals"], &[]);
}

#[test]
fn cpp_with_exceptions() {
    let built = build_for_all("c++ -static-pie", "exceptions.cpp", "-Wall -Wextra -Werror");
    compare(&built, &[], &[b"1 x 99999999999 4", b"y"], &[]);
    for rig in rigs() {
        for program in rig.holding(&built) {
            let error = rig.load(program, &[]).error("f", "throw", Code::FunctionExit);
            assert!(error.stderr().unwrap().contains("terminate called"), "{error:?}");
        }
    }
}

#[test]
fn rust_with_its_standard_library() {
    let built =
        build("rustc -C target-feature=+crt-static", "words.rs", "--edition=2021 -Cstrip=symbols");
    let codes = compare(built.as_slice(), &[], &[b"to be or not to be", b"panic"], &[]);
    assert!(built.is_none() || codes == [0, 101]);
}

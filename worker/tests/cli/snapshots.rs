//! Snapshots in the data folder: when they are used, and when they must not be.

use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt};

use dandelion_test_support::{Requirement, has};

use crate::harness::Scratch;

/// Its start-up fills a table, and each call reads that and random bytes.
const TABLE: &str = r#"#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
static unsigned table[1 << 16];
int main(void) {
    for (unsigned i = 0; i < 1 << 16; i++) table[i] = i * i;
    unsigned index;
    unsigned long long noise;
    if (scanf("%u", &index) != 1 || getrandom(&noise, 8, 0) != 8) return 1;
    printf("%u %s %llx", table[index]++, getenv("WORD"), noise);
}"#;

/// The names of the stored snapshots, without those of their working sets.
fn names(scratch: &Scratch) -> Vec<String> {
    let size = |name: &str| scratch.path("data/snapshots").join(name).metadata().unwrap().len();
    scratch.list("data/snapshots").into_iter().filter(|name| size(name) > 64 << 10).collect()
}

/// The name and the inode of each. One that is made again has another inode, while `held` has the old one.
fn stored(scratch: &Scratch, held: &mut Vec<fs::File>) -> Vec<(String, u64)> {
    let names = names(scratch).into_iter();
    let open = |name: String| {
        held.push(fs::File::open(scratch.path("data/snapshots").join(&name)).unwrap());
        (name, held.last().unwrap().metadata().unwrap().ino())
    };
    names.map(open).collect()
}

#[test]
fn a_snapshot_outlasts_its_worker_unless_it_is_damaged_or_from_another_build() {
    for flags in ["", "--backend mmu"] {
        let (mut scratch, mut held, mut noises) = (Scratch::new(), Vec::new(), Vec::new());
        let manifest = |word: &str| format!("[functions.table]\nenv = {{ WORD = '{word}' }}");
        scratch.write("app/dandelion.toml", manifest("one")).write("app/table.c", TABLE);
        scratch.ask(&scratch.serve(flags), "deploy app").success();
        let mut restart = |scratch: &Scratch| {
            let worker = scratch.serve(flags);
            for _ in 0..2 {
                let text = scratch.ask(&worker, "invoke table stdin=300").text();
                let noise = text.strip_prefix("90000 one ").expect(&text).to_owned();
                assert!(!noises.contains(&noise));
                noises.push(noise);
            }
            <[_; 1]>::try_from(stored(scratch, &mut held)).unwrap()
        };
        let first = restart(&scratch);
        assert_eq!(restart(&scratch), first);
        assert_eq!(scratch.list("data/snapshots").len(), 2, "it has a working set");

        let path = scratch.path("data/snapshots").join(&first[0].0);
        let square = (300_u32 * 300).to_le_bytes();
        let at = fs::read(&path).unwrap().windows(4).position(|it| it == square).unwrap();
        let file = fs::File::options().write(true).open(&path).unwrap();
        file.write_all_at(&[0], at as u64).unwrap();
        let repaired = restart(&scratch);
        assert_ne!(repaired, first);

        fs::copy(env!("CARGO_BIN_EXE_dandelion"), scratch.path("other")).unwrap();
        scratch.use_program(scratch.path("other"));
        assert_ne!(restart(&scratch), repaired);

        let worker = scratch.serve(flags);
        scratch.write("app/dandelion.toml", manifest("two")).ask(&worker, "deploy app").success();
        assert!(scratch.ask(&worker, "invoke table stdin=2").text().starts_with("4 two "));
        drop(worker);
        let _worker = scratch.serve(flags);
        assert!(matches!(&stored(&scratch, &mut held)[..], [(name, _)] if *name != first[0].0));
    }
}

#[test]
fn a_function_that_holds_a_secret_leaves_no_snapshot() {
    let scratch = Scratch::new();
    let settings = "source = 'table.c'\nenv = { WORD = '{{secret:hook}}' }";
    let manifest = format!("[functions.trusted]\n{settings}\n[functions.other]\n{settings}");
    scratch.write("app/dandelion.toml", manifest).write("app/table.c", TABLE);
    scratch.write("secrets.toml", "[secrets.hook]\nfile = 'key'\nfunctions = ['trusted']");
    let worker = scratch.write("key", "hush-hush").serve("app --secrets secrets.toml");
    assert!(scratch.ask(&worker, "invoke trusted stdin=1").text().starts_with("1 hush-hush"));
    scratch.ask(&worker, "invoke other stdin=1").success();
    let [name] = &names(&scratch)[..] else { panic!("not one snapshot") };
    let bytes = fs::read(scratch.path("data/snapshots").join(name)).unwrap();
    assert!(!String::from_utf8_lossy(&bytes).contains("hush-hush"));
}

#[test]
fn python_is_restored_with_what_it_had_turned_out_to_need() {
    if !has(Requirement::Python, dandelion_libc::python::status().is_ok()) {
        return;
    }
    let (scratch, mut held) = (Scratch::new(), Vec::new());
    // A callback needs writable code, which shows only in a call.
    let script = "import ctypes, random
def handler(x: int) -> dict:
    add = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(lambda x: x + 1)
    return {'sum': add(x), 'noise': random.random()}";
    scratch.write("app/dandelion.toml", "[functions.f]").write("app/f.py", script);
    scratch.ask(&scratch.serve(""), "deploy app").success();
    let [first, second] = [(); 2].map(|()| {
        let reply = scratch.ask(&scratch.serve(""), "invoke f x=41").json();
        assert_eq!(reply["sum"], 42);
        (reply["noise"].clone(), stored(&scratch, &mut held))
    });
    assert!(first.0 != second.0 && first.1 == second.1 && first.1.len() == 1);
}

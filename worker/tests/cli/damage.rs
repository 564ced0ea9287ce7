//! What users see of a damaged data folder. The store's own tests try many more places in each file.
#![cfg(all(feature = "wasm", target_os = "linux", target_arch = "x86_64"))]

use std::fs;

use dandelion_data::ObjectId;
use dandelion_test_support::{Round, rounds};

use crate::harness::{Scratch, assert_has};
use crate::released::{FLAGS, assert_whole, unpack};

/// Flips a bit, zeroes some bytes, cuts the file short or deletes it.
fn damage(scratch: &Scratch, round: &mut Round, name: &str) {
    let before = fs::read(scratch.path(name)).unwrap();
    let mut bytes = before.clone();
    while bytes == before {
        let at = round.usize(..bytes.len());
        match round.u8(..6) {
            0 => return fs::remove_file(scratch.path(name)).unwrap(),
            1 => bytes.truncate(at),
            2 => bytes.iter_mut().skip(at).take(512).for_each(|byte| *byte = 0),
            _ => bytes[at] ^= 1 << round.u8(..8),
        }
    }
    scratch.write(name, bytes);
}

fn damage_each(scratch: &Scratch, round: &mut Round, folder: &str) {
    scratch
        .list(folder)
        .iter()
        .for_each(|name| damage(scratch, round, &format!("{folder}/{name}")));
}

/// Flips one bit in place, which changes `price=1000` to `price=9000`.
fn raise_the_price(scratch: &Scratch) {
    use std::os::unix::fs::FileExt;
    let paths = scratch
        .list("data/code")
        .into_iter()
        .map(|name| scratch.path(&format!("data/code/{name}")));
    let mut found = paths.filter_map(|path| {
        Some((fs::read(&path).unwrap().windows(10).position(|it| it == b"price=1000")?, path))
    });
    let (at, path) = found.next().unwrap();
    fs::File::options().write(true).open(path).unwrap().write_all_at(b"9", at as u64 + 6).unwrap();
}

#[test]
fn fuzz_damaged_caches_are_rebuilt_and_other_damage_is_named() {
    for mut round in rounds(2) {
        let scratch = unpack("killed");
        assert_whole(&scratch, &scratch.serve(FLAGS));
        for folder in ["data/compiled", "data/results"] {
            damage_each(&scratch, &mut round, folder);
        }
        for name in ["data/objects.redb", "data/tenants/acme/objects.redb"] {
            damage(&scratch, &mut round, name);
        }
        assert_whole(&scratch, &scratch.serve(FLAGS));

        for folder in ["data/code", "data/objects", "data/compiled", "data/tenants/acme/code"] {
            damage_each(&scratch, &mut round, folder);
        }
        let found = ["`price`", "`stampWasm`", "the tenant `acme`: `loud`", "the object"];
        assert_eq!(
            scratch.run("verify --data-dir data").failure(1, &found).matches("error: ").count(),
            9
        );
        let worker = scratch.serve(FLAGS);
        let ask = |line: &str| scratch.ask(&worker, &format!("{line} --token operator"));
        assert_eq!(ask("verify").failure(1, &found).matches("error: ").count(), 9);
        for name in ["shout", "price", "priceWasm", "stamp", "stampWasm"] {
            ask(&format!("invoke {name} stdin=new")).failure(1, &["register the function again"]);
        }
        ask(&format!("objects get {}", ObjectId::of(b"pinned"))).failure(1, &["is damaged"]);
    }
}

#[test]
fn a_changed_file_of_a_function_is_never_read() {
    let scratch = unpack("killed");
    let worker = scratch.serve(FLAGS);
    for _ in 0..2 {
        for name in ["price", "priceWasm"] {
            let line = format!("invoke {name} stdin= --token operator");
            let ended = scratch.ask(&worker, &line);
            assert!(ended.stdout == b"price=1000" || ended.stderr.contains("damaged"), "{ended:?}");
        }
        let is_intact = scratch.ask(&worker, "verify --token operator").code == Some(0);
        is_intact.then(|| raise_the_price(&scratch));
    }
    drop(worker);
    let worker = scratch.serve(FLAGS);
    for name in ["price", "priceWasm"] {
        scratch
            .ask(&worker, &format!("invoke {name} stdin= --token operator"))
            .failure(1, &["damaged"]);
    }
}

#[test]
fn a_damaged_registry_is_refused_untouched_until_it_is_salvaged() {
    let scratch = unpack("killed");
    drop(scratch.serve(FLAGS));
    let (serve, code) =
        (format!("serve --listen 0 --data-dir data {FLAGS}"), scratch.list("data/code"));
    for name in ["data/tenants/acme/registry.redb", "data/registry.redb"] {
        let mut changed = fs::read(scratch.path(name)).unwrap();
        while let Some(at) = changed.windows(9).position(|it| it == b"\"ok_exit\"") {
            changed[at + 11] ^= 1;
            changed[at] ^= 1;
        }
        for bytes in [Vec::new(), changed] {
            scratch.write(name, &bytes);
            for line in [&serve, "verify --data-dir data"] {
                scratch.run(line).failure(1, &[&format!("{name} is damaged"), "salvage"]);
            }
            assert!(fs::read(scratch.path(name)).unwrap() == bytes);
        }
    }
    assert_eq!(scratch.list("data/code"), code);

    assert_has(&scratch.run("salvage --data-dir data").text(), &["registry.damaged-1"]);
    let worker = scratch.serve(FLAGS);
    assert_eq!(scratch.list("data/registry.damaged-1/code"), code);
    assert_eq!(scratch.ask(&worker, "json get stock --token acme").json(), "acme");
    assert_has(&scratch.ask(&worker, "verify --token operator").text(), &["(0 names", "0 damaged"]);
}

//! Limits that are reached, and binaries that are damaged.

use std::time::Duration;

use dandelion_dispatcher::{Code, Item};

use crate::support::{TOOLS, all_rigs, build, printed, rigs, rigs_with};

#[test]
fn running_out_of_memory_is_named() {
    for rig in all_rigs() {
        for program in rig.tools() {
            let mut config = rig.config(&["obey"]);
            config.memory = 12 << 20;
            rig.put("f", program, config, &[]);
            for orders in [
                "allocate=99999999",
                "hoard exit=1",
                "fill=/tmp/x exit=1",
                // These carry on as if all had been written.
                "fill=/dev/stdout",
                "fill=/out/stdout/x",
                "fill=/tmp/x publish=/tmp/x",
            ] {
                assert!(rig.error("f", orders, Code::OutOfMemory).detail().contains("`memory`"));
            }
            for orders in [
                "hoard",
                "nibble=2000",
                "fill=/tmp/x remove=/tmp/x allocate=4000000",
                "fill=/tmp/x empty=/tmp/x allocate=4000000",
                "fill=/out/stdout/x remove=/out/stdout/x",
            ] {
                assert!(rig.text("f", &format!("say=fine {orders}")).starts_with("fine"));
            }
            // A module's inputs take none of its memory until it reads them.
            let error = rig.call("f", Item::new(vec![0; 12 << 20])).err().map(|it| it.code());
            assert_eq!(error, (rig.backend != "wasm").then_some(Code::OutOfMemory));
        }
    }
}

#[test]
fn of_a_flood_on_standard_error_the_end_is_kept() {
    for rig in all_rigs() {
        let mut config = rig.config(&["obey"]);
        config.memory = 4 << 20;
        rig.put("f", rig.tool(), config, &[]);
        let outcome = rig.call("f", Item::new("flood=9000 say=fine")).unwrap();
        assert_eq!(printed(&outcome), "fine");
        let error = rig.error("f", "flood=9000 exit=1", Code::FunctionExit);
        for text in [error.stderr(), outcome.steps()[0].stderr.as_deref()].map(Option::unwrap) {
            assert!(text.len() <= 16 << 10 && text.trim_end().ends_with(" 8999"));
        }
    }
}

#[test]
fn arguments_and_environment_may_take_256_kib_together() {
    let rig = rigs().next().unwrap();
    // Each of the five strings counts 8 bytes more.
    let longest = "x".repeat((256 << 10) - ["busybox", "arguments", "A", "b"].concat().len() - 40);
    let config = |value: &str| {
        let mut config = rig.config(&["arguments", longest.as_str()]);
        config.env.insert("A".into(), value.into());
        config
    };
    rig.put("f", rig.tool(), config("b"), &[]);
    assert!(rig.text("f", "") == format!("[busybox][arguments][{longest}]"));
    let error =
        rig.dispatcher.put_function("g", rig.tool().binary.clone(), config("bc")).unwrap_err();
    assert!(error.code() == Code::InvalidFunction && error.detail().contains("256KiB"), "{error}");
}

#[test]
fn the_last_of_1024_descriptors_can_be_opened() {
    let rig = rigs().next().unwrap();
    assert_eq!(rig.load(rig.tool(), &["open-all"]).text("f", ""), "1023");
}

#[test]
fn a_name_may_have_255_bytes_and_a_path_4095() {
    let rig = rigs().next().unwrap();
    let name = |len: usize| format!("stat=/tmp/{}", "n".repeat(len));
    let path = |len: usize| format!("stat={}tmp", "/".repeat(len - 3));
    let orders = [name(255), name(256), path(4095), path(4096)];
    let results = rig.load(rig.tool(), &orders.each_ref().map(String::as_str)).text("f", "");
    // The first wording is musl's, and the second glibc's.
    let results = results.replace("Filename", "File name");
    assert_eq!(results, "ENOENT\nFile name too long\nok\nFile name too long\n");
}

#[test]
fn a_dynamic_program_is_refused_with_the_remedy() {
    let program = build("cc", "model.c", "-O0").unwrap();
    let rig = rigs().next().unwrap();
    let error = rig.dispatcher.put_function("f", program.binary, rig.config(&[])).unwrap_err();
    assert!(error.code() == Code::InvalidFunction && error.detail().contains("-static-pie"));
}

#[test]
fn fuzz_damaged_programs_are_refused_or_fail_alone() {
    for rig in rigs_with(true, |builder| builder) {
        let smallest = rig.holding(&TOOLS).min_by_key(|program| program.binary.len()).unwrap();
        let (mut refused, mut run) = (0, 0);
        for mut random in dandelion_test_support::rounds(150) {
            let mut binary = smallest.binary.to_vec();
            for _ in 0..random.usize(1..4) {
                // Mostly the file's header and its program headers.
                let reach = if random.u8(..4) > 0 { 512 } else { binary.len() - 8 };
                let word = &mut binary[random.usize(..reach) & !7..][..8];
                let old = u64::from_le_bytes(word.try_into().unwrap());
                let bit = 1 << random.u32(..64);
                let new = [0, u64::MAX, bit, bit - 1, old ^ bit, old ^ 1 << random.u32(..24)];
                word.copy_from_slice(&new[random.usize(..6)].to_le_bytes());
            }
            if random.u8(..16) == 0 {
                binary.truncate(random.usize(..binary.len()));
            }
            let mut config = rig.config(&["obey"]);
            config.timeout = Duration::from_millis(100);
            if let Err(error) = rig.dispatcher.put_function("damaged", binary, config) {
                assert_eq!(error.code(), Code::InvalidFunction, "{error}");
                refused += 1;
            } else {
                let code = rig.call("damaged", Item::new("say=x")).err();
                assert!(code.as_ref().is_none_or(|e| e.code() != Code::Internal), "{code:?}");
                run += 1;
            }
        }
        assert!(refused > 10 && run > 10, "{refused} refused, {run} run");
        assert_eq!(rig.load(rig.tool(), &["obey"]).text("f", "say=fine"), "fine");
    }
}

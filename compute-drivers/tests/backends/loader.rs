//! What the loader accepts, what it sends to `mmu`, and what it refuses.

use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use dandelion_abi::layout::ARENA;
use dandelion_abi::{read_words, write_words};
use dandelion_compute_drivers::{FailureKind, Function, inspect};
use dandelion_data::{Bytes, Item};
use dandelion_libc::Compiler;
use dandelion_test_support::{Round, Tally, rounds};

use crate::rig::{Build, MIB, Rig, function, interface};

fn refusal(binary: &[u8], memory: usize) -> String {
    inspect(binary, &interface(1, memory)).unwrap_err().to_string()
}

fn with_assembly(assembly: &str, flags: &[&str]) -> Vec<u8> {
    let source = format!(
        r#"#include <dandelion.h>
        int dandelion_main(void) {{ __asm__ volatile("jmp 1f\n {assembly} \n1:"); return 0; }}"#
    );
    Compiler::new().unwrap().build(&source, flags).unwrap()
}

#[test]
fn each_refusal_names_its_cause() {
    let good = Build::NATIVE.binary("unruly.c");
    let mut risc_v = good.to_vec();
    risc_v[18] = 243;
    let too_high =
        moved(&Build { is_fixed: true, ..Build::NATIVE }.binary("echo.c"), ARENA.start - 32 * MIB);
    for (file, memory, cause) in [
        (&b""[..], MIB, "it is empty"),
        (b"int main() {}", MIB, "it is text"),
        (b"\0asm\x01\0\0\0", MIB, if cfg!(feature = "wasm") { "no `_start`" } else { "Wasm" }),
        (&good[..200], MIB, "damaged"),
        (
            &too_high,
            64 * MIB,
            if Build::NATIVE.is_arm() { "is linked at" } else { "link it lower" },
        ),
        (&risc_v, MIB, "ELF machine 243"),
        (&good, MIB, "raise `memory` to 5MiB"),
        (&good, 4097 * MIB, "over the limit of 4GiB"),
    ] {
        assert!(refusal(file, memory).contains(cause), "{cause}: {}", refusal(file, memory));
    }
    inspect(&good, &interface(1, 5 * MIB)).unwrap();
    assert!(inspect(&good, &interface(65, 5 * MIB)).is_err());
}

/// `good` with its segments and entry point moved up by `distance`, and with no symbols, so that it is a program.
fn moved(good: &[u8], distance: usize) -> Vec<u8> {
    let (mut file, [.., headers]) = (good.to_vec(), read_words::<5>(good).unwrap());
    for at in (0..good[56].into()).map(|index: usize| headers + 56 * index + 16).chain([24]) {
        let [address] = read_words(&file[at..]).unwrap();
        write_words(&mut file[at..], [address + distance]);
    }
    write_words(&mut file[40..], [0]);
    file
}

/// `good` with a new table of program headers, in which read-only segments of its first `len` bytes make up the `count`.
fn with_segments(good: &[u8], count: usize, len: usize) -> Vec<u8> {
    const HEADER: usize = 56;
    let word =
        |bytes: &[u8], at: usize| usize::from_le_bytes(bytes[at..at + 8].try_into().unwrap());
    let headers = &good[word(good, 32)..][..HEADER * usize::from(good[56])];
    let is_load = |header: &&[u8]| header.starts_with(&[1, 0, 0, 0]) && word(header, 40) > 0;
    let loads: Vec<&[u8]> = headers.chunks(HEADER).filter(is_load).collect();
    let end = loads.iter().map(|&load| word(load, 16) + word(load, 40)).max().unwrap();

    let (mut file, table) = (good.to_vec(), good.len().next_multiple_of(8));
    file.resize(table, 0);
    file.extend_from_slice(headers);
    for index in 0..count - loads.len() {
        let address = end.next_multiple_of(4096) + index * len.next_multiple_of(4096);
        file.extend_from_slice(&[1, 0, 0, 0, 4, 0, 0, 0]);
        file.extend([0, address, address, len, len, 4096].into_iter().flat_map(usize::to_le_bytes));
    }
    file[32..40].copy_from_slice(&table.to_le_bytes());
    file[56] = u8::try_from((file.len() - table) / HEADER).unwrap();
    file
}

#[test]
fn a_binary_may_have_32_segments() {
    let good = Build::NATIVE.binary("echo.c");
    inspect(&with_segments(&good, 32, 64), &interface(1, 16 * MIB)).unwrap();
    let reason = refusal(&with_segments(&good, 33, 64), 16 * MIB);
    assert!(reason.contains("more than 32 segments"), "{reason}");
    let padded = [&good[..], &[0; 1 << 16]].concat();
    let reason = refusal(&with_segments(&padded, 32, 1 << 16), 16 * MIB);
    assert!(reason.contains("overlap in the file"), "{reason}");
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "it needs an x86-64 processor")]
fn code_that_could_change_keys_is_kept_off_mpk() {
    for (assembly, flags, reason) in [
        ("movl $0xEF010F, %eax", &[][..], "`wrpkru`"),
        ("xrstor (%rdi)", &[], "`xrstor`"),
        (r".balign 4096, 0x90\n .fill 4094, 1, 0x90\n wrpkru", &[], "`wrpkru`"),
        (
            r#".pushsection .both, \"awxR\"\n nop\n .popsection"#,
            &[],
            "both writable and executable",
        ),
        ("", &["-no-pie"], "fixed address"),
    ] {
        let binary = with_assembly(assembly, flags);
        let found = inspect(&binary, &interface(1, MIB)).unwrap().unshareable.unwrap();
        assert!(found.contains(reason), "{found}");

        // Even if it is handed to an engine regardless.
        let function = function(binary.into(), interface(1, MIB));
        for (backend, kind) in [("mpk", Some(FailureKind::Host)), ("mmu", None)] {
            if let Some(mut rig) = Rig::new(backend, false) {
                assert_eq!(
                    rig.call(&function, [Item::new("").into()]).err().map(|failure| failure.kind),
                    kind
                );
            }
        }
    }
}

/// Damages a binary, mostly in the headers at its front and back.
fn damaged(good: &[u8], round: &mut Round) -> Vec<u8> {
    let (front, back) = (0..700, good.len() - 2500..good.len());
    let part = round.pick(&[front.clone(), front, back, 0..good.len()]).clone();
    [&good[..part.start], &round.overwritten(&good[part.clone()]), &good[part.end..]].concat()
}

#[test]
fn fuzz_damaged_binaries_are_refused_or_contained() {
    for (backend, quick) in [("mpk", 3000), ("mmu", 500), ("cheri", 1000)] {
        let Some(mut rig) = Rig::new(backend, false) else { continue };
        let program = "#include <stdio.h>\nint main(void) { return putchar(getchar()) < 0; }";
        let program = rig.build.compiler().build(program, &[]).unwrap();
        let (bare, mut tally) = (rig.build.binary("echo.c"), Tally::default());
        for mut round in rounds(quick) {
            let good = if round.u8(..16) == 0 { &program[..] } else { &bare };
            let binary = Bytes::from(damaged(good, &mut round));
            let facts = inspect(&binary, &interface(1, 16 * MIB));
            let is_accepted = facts.is_ok_and(|facts| rig.backend.objection(&facts).is_none());
            tally.count(is_accepted);
            if is_accepted {
                let timeout = Duration::from_millis(50);
                let function = Function::new(Arc::new(binary), interface(1, 16 * MIB), timeout);
                if let Err(failure) = rig.call(&function.into(), [Item::new("x").into()]) {
                    let is_ours = matches!(failure.kind, FailureKind::Host | FailureKind::Lost);
                    // Only its start-up shows that a program needs writable code.
                    assert!(!is_ours || failure.detail.contains("cannot hold it"), "{failure:?}");
                }
            }
        }
        tally.assert_both_sides();
        assert_eq!(rig.ask("behave", 0, 0), "fine");
    }
}

/// Runs the test below in a process to which the kernel refuses protection keys.
#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "it needs an x86-64 processor")]
fn without_protection_keys_mpk_is_off_and_mmu_works() {
    let wrapper = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/backends/without-keys.c");
    assert!(
        Command::new("cc")
            .args(["-Wall", "-Wextra", "-Werror", source, "-o"])
            .arg(&wrapper)
            .status()
            .unwrap()
            .success()
    );
    let test = ["--exact", "loader::backends_without_keys", "--ignored"];
    let output =
        Command::new(&wrapper).arg(std::env::current_exe().unwrap()).args(test).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
}

#[test]
#[ignore = "run by the test above, in a process without protection keys"]
fn backends_without_keys() {
    let reason = dandelion_compute_drivers::probe("mpk").err().unwrap().reason;
    // An older kernel is refused before any key is asked for.
    assert!(reason.contains("no protection keys") || reason.contains("Linux 6.12"), "{reason}");
    assert_eq!(Rig::new("mmu", false).unwrap().ask("mark", 100, 0), "pristine");
}

//! Random calls of all that a Wasm module can import. The worker answers those in its own process.

use std::fmt::Write;

use dandelion_compute_drivers::{FailureKind, Interface};
use dandelion_data::{Bytes, Item, Set};
use dandelion_test_support::{Round, Tally, rounds};

use crate::rig::{MIB, Rig, function, interface};

crate::on_every_backend!(wasm: random_system_calls_fail_their_own_call_at_worst);

/// Each import with its parameters: a descriptor (`d`), a path and its length (`p`), a list and its count (`l`),
/// an address to write to (`a`), a small number (`n`), a size (`s`), rights (`R`), or a 64-bit number (`N`).
const WASI: &str = "args_get:aa args_sizes_get:aa environ_get:aa environ_sizes_get:aa clock_res_get:na \
    clock_time_get:nNa random_get:as poll_oneoff:aana fd_advise:dNNn fd_datasync:d fd_sync:d fd_allocate:dNN \
    fd_filestat_set_size:dN fd_close:d fd_renumber:dd fd_fdstat_get:da fd_fdstat_set_flags:dn \
    fd_fdstat_set_rights:dRR fd_filestat_get:da fd_filestat_set_times:dNNn fd_prestat_get:da \
    fd_prestat_dir_name:das fd_readdir:dasNa fd_seek:dNna fd_tell:da fd_read:dla fd_write:dla fd_pread:dlNa \
    fd_pwrite:dlNa path_create_directory:dp path_remove_directory:dp path_unlink_file:dp path_filestat_get:dnpa \
    path_filestat_set_times:dnpNNn path_rename:dpdp path_link:dnpdp path_symlink:pdp path_readlink:dpasa \
    sock_accept:dna sock_shutdown:dn path_open:dnpnRRna";
const OWN: &str = "set_count:na set_name:nna item_count:na item_sizes:nna item_copy:nnaa item_add:nan \
    call_start:asa call_reply:nasa call_cancel:n";

/// A path is a part of this text, which lies at address 0.
const PATHS: &str = "a/b/../c/./a//b/set0/stdout/../../a\0";
/// Where there are a list of buffers, memory to write to, and the script.
const LIST: u64 = 256;
const SCRATCH: u64 = 1024;
const SCRIPT: u64 = 32 << 10;

/// A step is the number of an import, and room for its arguments.
const WORDS: usize = 10;
const STEPS: usize = 200;

/// Each import's module, name and parameters.
fn imports() -> Vec<[&'static str; 3]> {
    let of = |module, list: &'static str| {
        list.split(' ').map(move |it| it.split_once(':').map(|it| [module, it.0, it.1]).unwrap())
    };
    of("dandelion", OWN).chain(of("wasi_snapshot_preview1", WASI)).collect()
}

/// A module that makes the calls in its input. It fails unless a fifth of them succeed.
fn interpreter() -> Bytes {
    let (mut declared, mut steps, mut table) = (String::new(), String::new(), String::new());
    for [module, name, kinds] in imports() {
        let kinds = kinds.replace(['p', 'l'], "nn");
        let types = kinds.chars().map(|it| if it.is_uppercase() { "i64" } else { "i32" });
        let loads = types
            .clone()
            .zip(1..)
            .map(|(kind, word)| format!("({kind}.load offset={} (local.get 0))", 8 * word));
        let (types, loads) = (Vec::from_iter(types).join(" "), String::from_iter(loads));
        write!(
            declared,
            r#"(import "{module}" "{name}" (func ${name} (param {types}) (result i32)))"#
        )
        .unwrap();
        write!(steps, "(func $do_{name} (type $step) (call ${name} {loads}))").unwrap();
        write!(table, " $do_{name}").unwrap();
    }
    let (step, end, enough) = (8 * WORDS, SCRIPT + (8 * WORDS * STEPS) as u64, STEPS / 5);
    let text = format!(
        r#"(module (type $step (func (param i32) (result i32))) {declared} {steps}
        (memory (export "memory") 1) (table funcref (elem {table}))
        (data (i32.const 0) "{}")
        (data (i32.const {LIST}) "\00\04\00\00\09\00\00\00" "\00\04\00\00\00\00\00\00" "\10\04\00\00\00\20\00\00")
        (func (export "_start") (local $at i32) (local $good i32)
            (drop (call $item_copy (i32.const 0) (i32.const 0) (i32.const {SCRATCH}) (local.tee $at (i32.const {SCRIPT}))))
            (loop $next
                (i32.eqz (call_indirect (type $step) (local.get $at) (i32.load (local.get $at))))
                (local.set $good (i32.add (local.get $good)))
                (br_if $next (i32.lt_u (local.tee $at (i32.add (local.get $at) (i32.const {step}))) (i32.const {end}))))
            (if (i32.lt_u (local.get $good) (i32.const {enough})) (then unreachable))))"#,
        PATHS.replace('\0', "\\00")
    );
    wat::parse_str(text).unwrap().into()
}

fn arguments(round: &mut Round, kind: char) -> Vec<u64> {
    const EDGES: [u64; 7] =
        [65_535, 1 << 24, (1 << 31) - 1, 1 << 32, u64::MAX >> 1, 1 << 63, u64::MAX];
    let mut words = match kind {
        'd' => vec![if round.bool() { round.u64(3..9) } else { round.u64(..14) }],
        'p' if round.bool() => vec![*round.pick(&[0, 2, 7]), 1],
        'p' => vec![round.u64(..PATHS.len() as u64), round.u64(..12)],
        'l' => vec![LIST, round.u64(..4)],
        'a' => vec![SCRATCH + 8 * round.u64(..8)],
        'n' => vec![if round.bool() { round.u64(..2) } else { round.u64(..16) }],
        's' => vec![round.u64(..300)],
        'R' => vec![if round.u8(..4) == 0 { round.u64(..) } else { u64::MAX }],
        _ => vec![if round.u8(..8) == 0 { *round.pick(&EDGES) } else { round.u64(..50) }],
    };
    // A bad address ends the call, so these are rare.
    if round.u8(..100) == 0 {
        let at = round.usize(..words.len());
        words[at] = *round.pick(&EDGES);
    }
    words
}

fn random_system_calls_fail_their_own_call_at_worst(rig: &mut Rig) {
    let (imports, mut tally) = (imports(), Tally::default());
    let outputs = vec!["stdout".into(), "set0".into()];
    let function = function(interpreter(), Interface { outputs, ..interface(1, 8 * MIB) });
    for mut round in rounds(1000) {
        let mut script = Vec::new();
        for count in 1..=STEPS {
            // The last import opens a file, which most others need.
            let number = round.usize(..imports.len() * 5 / 4).min(imports.len() - 1);
            script.push(number as u64);
            script.extend(imports[number][2].chars().flat_map(|kind| arguments(&mut round, kind)));
            script.resize(count * WORDS, 0);
        }
        let script = Vec::from_iter(script.into_iter().flat_map(u64::to_le_bytes));
        let result = rig.call(&function, [Set::from(Item::new(script).with_name("a"))]);
        tally.count(result.is_ok());
        match result {
            Ok(sets) => assert!(sets.iter().flatten().map(Item::size).sum::<usize>() <= 8 * MIB),
            Err(failure) => assert!(
                matches!(failure.kind, FailureKind::Fault(_) | FailureKind::OutOfMemory),
                "{failure:?}"
            ),
        }
    }
    tally.assert_both_sides();
}

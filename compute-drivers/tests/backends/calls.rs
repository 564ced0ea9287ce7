//! Items, exit codes and standard error pass through a call unchanged.

use dandelion_compute_drivers::{FailureKind, Interface, Preset};
use dandelion_data::{Item, Set};

use crate::rig::{MIB, Rig, function, interface, order, single};

crate::on_every_backend!(
    items_keep_their_bytes_names_keys_and_order,
    large_and_many_items_pass,
    outputs_may_lie_in_constants_and_in_untouched_memory,
    exit_codes_count_and_carry_standard_error,
    the_end_of_a_flood_on_standard_error_is_kept,
    the_thread_pointer_can_be_set_and_lasts_the_call,
    a_program_s_random_bytes_are_chacha20_under_its_seed,
);
crate::on_every_backend!(
    wasm: items_keep_their_bytes_names_keys_and_order,
    large_and_many_items_pass,
    outputs_may_lie_in_constants_and_in_untouched_memory,
    the_end_of_a_flood_on_standard_error_is_kept,
    a_program_s_random_bytes_are_chacha20_under_its_seed,
);

fn items_keep_their_bytes_names_keys_and_order(rig: &mut Rig) {
    let all_bytes =
        Item::new((0..=255).collect::<Vec<u8>>()).with_name("né\0/..").with_key(u32::MAX);
    let twice = Item::new("").with_name("twice");
    let sets: Vec<Set> = vec![
        vec![all_bytes, twice.clone(), twice].into(),
        Set::default(),
        Item::new("x").with_key(2).into(),
    ];
    let echo = rig.function("echo.c", 3, MIB);
    assert_eq!(rig.call(&echo, sets.clone()).unwrap(), sets);

    let most: Vec<Set> = (0..64).map(|key| Item::new(vec![7; 64]).with_key(key).into()).collect();
    let echo = rig.function("echo.c", 64, MIB);
    assert_eq!(rig.call(&echo, most.clone()).unwrap(), most);
    let echo = rig.function("echo.c", 0, MIB);
    assert_eq!(rig.call(&echo, []).unwrap(), []);
}

fn large_and_many_items_pass(rig: &mut Rig) {
    let echo = rig.function("echo.c", 1, 256 * MIB);
    let large: Set = Item::new((0..=250).collect::<Vec<u8>>().repeat(80 * MIB / 251)).into();
    let many: Set = (0..100_000).map(|key| Item::new(key.to_string()).with_key(key)).collect();
    for set in [large, many, Item::new("small again").into()] {
        assert!(rig.call(&echo, [set.clone()]).unwrap() == [set]);
    }
}

fn outputs_may_lie_in_constants_and_in_untouched_memory(rig: &mut Rig) {
    assert_eq!(rig.ask("constant", 0, 0), "SENTINEL");
    assert_eq!(rig.ask("untouched", 3 * MIB, 5 * MIB), vec![0; 5 * MIB]);
    assert_eq!(rig.ask("mark", 9 * MIB, 0), "pristine");
    assert_eq!(rig.ask("untouched", 3 * MIB, 5 * MIB), vec![0; 5 * MIB]);
}

fn exit_codes_count_and_carry_standard_error(rig: &mut Rig) {
    let failure = rig.failure("exit", 3, 0);
    assert_eq!((failure.kind, &*failure.stderr), (FailureKind::Exit(3), "last words"));

    let lenient = function(
        rig.build.binary("unruly.c"),
        Interface { ok_exit: vec![0, 200], ..interface(1, 32 * MIB) },
    );
    let report = rig.engine.run(&[crate::rig::single(&lenient, [order("exit", 200, 0)])]).remove(0);
    assert_eq!(report.records[0].stderr.as_deref(), Some("last words"));
    assert_eq!(
        rig.call(&lenient, [order("exit", 456, 0)]).unwrap_err().kind,
        FailureKind::Exit(456)
    );
}

fn the_end_of_a_flood_on_standard_error_is_kept(rig: &mut Rig) {
    let stderr = rig.failure("flood", 1_000_000, 0).stderr;
    assert!((16 << 10..=256 << 10).contains(&stderr.len()));
    assert!(stderr.starts_with("dandelion: dropped "));
    assert!(stderr.ends_with("0123456789end\n"));
}

fn the_thread_pointer_can_be_set_and_lasts_the_call(rig: &mut Rig) {
    assert_eq!(rig.ask("thread pointer", 0, 0), "77");
}

/// Stored runs depend on this stream. The bytes are those of RFC 8439, A.1, vectors 1 and 2.
fn a_program_s_random_bytes_are_chacha20_under_its_seed(rig: &mut Rig) {
    let source = r#"#include <stdio.h>
        #include <time.h>
        #include <unistd.h>
        int main(void) {
            unsigned char bytes[6];
            for (int request = 0; request < 2 && getentropy(bytes, sizeof bytes) == 0; request++) {
                for (int i = 0; i < 6; i++) printf("%02x", bytes[i]);
            }
            printf(" %lld", (long long)time(NULL));
        }"#;
    let binary = rig.build.compiler().build(source, &[]).unwrap();
    let (arguments, outputs) = (vec!["program".into()], vec!["stdout".into()]);
    let interface = Interface { arguments, outputs, snapshot: true, ..interface(0, 16 * MIB) };
    let mut chain = single(&function(binary.into(), interface), []);
    chain[0].preset = Some(Box::new(Preset { seed: [0; 32], time: Some(5_000_000_000) }));
    let report = rig.engine.run(&[chain]).remove(0);
    assert_eq!(report.outputs[0][0].data(), "76b8e0ada0f19f07e7be5551 5");
    assert_eq!(report.records[0].time, 5_000_000_000);
}

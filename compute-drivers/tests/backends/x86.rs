//! What only an x86-64 function can try.

use std::time::Duration;

use dandelion_abi::engine::{ENGINE, SHARED};
use dandelion_abi::mmu::NOTIFIED_AT;
use dandelion_abi::{PAGE, read_words};
use dandelion_compute_drivers::{Cause, FailureKind};
use dandelion_data::Item;

use crate::rig::{MIB, Rig, order};

const MPK_ENGINE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/mpk"));

crate::on_every_backend!(pages:
    other_ways_into_the_kernel_are_closed,
    bad_instructions_are_named,
    registers_are_pristine_for_every_call,
    signal_frames_tell_nothing_of_an_earlier_fault,
    no_jump_into_the_engine_gains_anything,
);

const VSYSCALL: usize = 0xFFFF_FFFF_FF60_0000;

fn other_ways_into_the_kernel_are_closed(rig: &mut Rig) {
    // The two calls behind uprobes, which do nothing here.
    for number in [335, 336] {
        match rig.call(&rig.unruly.clone(), [order("system call", number, 0)]) {
            Ok(outputs) => assert!(outputs[0][0].data().starts_with(b"-"), "{number} succeeded"),
            Err(failure) => {
                assert!(matches!(failure.kind, FailureKind::Fault(_) | FailureKind::Lost))
            }
        }
    }
    assert!(matches!(
        rig.failure("old system call", 0, 0).kind,
        FailureKind::Fault(Cause::SystemCall | Cause::Signal)
    ));
    // Only Intel's processors have this one in 64-bit mode.
    for readable in [0, 1] {
        assert!(matches!(rig.failure("sysenter", readable, 0).kind, FailureKind::Fault(_)));
    }
    assert!(matches!(rig.failure("jump", VSYSCALL + 0x400, 0).kind, FailureKind::Fault(_)));
}

/// A stop can make the stub ask again for a call that it has been permitted, and a function can imitate that.
#[test]
fn on_mmu_no_system_call_is_permitted_twice() {
    let Some(mut rig) = Rig::new("mmu", false) else { return };
    let failure = rig.failure("repeat", NOTIFIED_AT - 2, 0);
    assert!(failure.detail.contains("repeated a system call"), "{failure:?}");
}

fn bad_instructions_are_named(rig: &mut Rig) {
    assert!(
        rig.expect_fault("illegal", 0, 0, Cause::Signal).detail.contains("illegal instruction")
    );
    assert!(rig.expect_fault("divide", 1, 0, Cause::Signal).detail.contains("divided by zero"));
    rig.expect_fault("read", 1 << 62, 0, Cause::Signal);
    rig.expect_fault("32 bits", 0, 0, Cause::Signal);
}

fn registers_are_pristine_for_every_call(rig: &mut Rig) {
    let function = rig.function("registers-x86.S", 1, MIB);
    let mut call = |way: u8| rig.call(&function, [Item::new(vec![way]).into()]);
    let mut expected = vec![0; 4096];
    expected[120..122].copy_from_slice(&0x202u16.to_le_bytes());
    expected[256..258].copy_from_slice(&0x37Fu16.to_le_bytes());
    expected[280..282].copy_from_slice(&0x1F80u16.to_le_bytes());
    for way in [0, 0, 3, 4, 5, 6, 1, 2, 0] {
        assert_eq!(call(way).is_ok() || way == 2, way != 1);
        let mut seen = call(3).unwrap()[0][0].data().to_vec();
        // The mask of MXCSR is the processor's, and so is what it counts as in use.
        seen[284..288].fill(0);
        seen[256 + 512] = 0;
        assert_eq!(seen, expected, "after leaving in way {way}");
    }
}

fn signal_frames_tell_nothing_of_an_earlier_fault(rig: &mut Rig) {
    rig.expect_fault("read", 0x7ABC_DEAD_BEEF, 0, Cause::Read);
    // Only an `mmu` function can read its signal stack at all.
    let result = rig.call(&rig.unruly.clone(), [order("spy", SHARED, 5 * PAGE)]);
    let expected = (rig.backend.name() == "mpk").then_some(FailureKind::Fault(Cause::Read));
    assert_eq!(result.err().map(|failure| failure.kind), expected);
}

/// Jumps to every byte of the gates and to a sample of the rest, with registers chosen to open all
/// keys and to come back to code that reads the engine's memory.
fn no_jump_into_the_engine_gains_anything(rig: &mut Rig) {
    let [.., headers] = read_words::<5>(MPK_ENGINE).unwrap();
    let [_, _, _, _, code_len] = read_words(&MPK_ENGINE[headers..]).unwrap();
    let (attacker, forbidden) = (rig.with_deadline(Duration::from_millis(20)), SHARED);
    // The channel of an `mpk` engine begins with the worker's process id.
    let secret = FailureKind::Exit(std::process::id().cast_signed());
    let stride = if rig.backend.name() == "mpk" { 1 } else { 997 };
    for offset in (0..512).chain((PAGE..code_len).step_by(stride)) {
        let failure = rig.call(&attacker, [order("jump", ENGINE + offset, forbidden)]).unwrap_err();
        assert!(
            ![secret, FailureKind::Host].contains(&failure.kind),
            "at {offset:#x}: {failure:?}"
        );
    }
    assert_eq!(rig.ask("mark", 100, 0), "pristine");

    // The control: had the read been allowed, the test would have seen it.
    let [_, own_data, _, _, _] = rig.addresses(&rig.unruly.clone());
    let a_return = rig.ask("return", 0, 0);
    let failure = rig.failure("jump", read_words::<1>(&a_return).unwrap()[0], own_data);
    assert_eq!(failure.kind, FailureKind::Exit(7));
}

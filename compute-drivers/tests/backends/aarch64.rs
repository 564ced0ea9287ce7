//! What only a function on `mmu` for AArch64 can try.

use std::time::Duration;

use dandelion_abi::engine::{ENGINE, SHARED};
use dandelion_abi::mmu::{CLEAN_STACK, STACK, STACK_SIZE};
use dandelion_abi::{MAX_PAGE, read_words};
use dandelion_compute_drivers::{Cause, FailureKind, Interface, WritableCode};
use dandelion_data::Item;
use rustix::param::{linux_hwcap, page_size};

use crate::rig::{MIB, Rig, order};
use crate::script::{Action, Step, number, program, settings};

crate::on_every_backend!(pages:
    no_register_or_signal_setting_outlasts_its_call,
    no_jump_into_the_stub_gains_anything,
    each_call_runs_its_own_generated_code,
);

fn no_register_or_signal_setting_outlasts_its_call(rig: &mut Rig) {
    let (function, page) = (rig.function("stub-aarch64.c", 1, 16 * MIB), page_size());
    let (stack, (hwcap, hwcap2)) = (STACK_SIZE.max(page), linux_hwcap());
    let mut call = |leaves: usize, new_page: usize| {
        let words = [leaves, ENGINE, STACK, stack, SHARED, page, hwcap, hwcap2, new_page];
        let input = Item::new(words.map(usize::to_le_bytes).concat());
        rig.call(&function, [input.into()]).unwrap()[0][0].data().clone()
    };
    for round in 1..4 {
        assert_eq!(read_words(&call(0, round * 8 * MAX_PAGE)), Some([0; 10]), "round {round}");
        assert_eq!(call(1, 0), "left");
    }
    rig.expect_fault("write", CLEAN_STACK + stack - 8, 0, Cause::Write);
}

fn no_jump_into_the_stub_gains_anything(rig: &mut Rig) {
    let attacker = rig.with_deadline(Duration::from_millis(200));
    for offset in (0..640).step_by(4) {
        let failure = rig.call(&attacker, [order("jump", ENGINE + offset, 0)]).unwrap_err();
        assert_ne!(failure.kind, FailureKind::Host, "at {offset:#x}: {failure:?}");
    }
    assert_eq!(rig.ask("mark", 100, 0), "pristine");
}

fn each_call_runs_its_own_generated_code(rig: &mut Rig) {
    let settings = Interface { writable_code: WritableCode::Always, ..settings() };
    let program = program(rig.build, settings, &[]);
    for value in 1..4 {
        // mov x0, value; ret
        let code = 0xD65F_03C0_D280_0000 | value << 5;
        let run = Step(Action::Run, vec![number(0), number(0), number(code)]);
        assert_eq!(rig.follow(&program, &[run]).unwrap(), [value]);
    }
}

//! What a program can and cannot get from the engine by taking the place of its library OS.

use dandelion_abi::layout::{MAX_RUNS, READ};
use dandelion_abi::paging::Request;
use dandelion_abi::{HUGE, PAGE};
use dandelion_compute_drivers::{Call, Chain, FailureKind, Input, Interface, WritableCode};

use crate::rig::{MIB, Rig, single};
use crate::script::{
    Action, Base, PRISTINE, Step, input, notes, number, program, request, settings,
};

crate::on_every_backend!(
    a_forged_table_opens_no_memory,
    rights_and_overlays_end_with_their_call,
    a_fault_shows_nothing_of_what_lies_outside,
    a_call_that_is_run_again_keeps_its_place,
);

const SIGSEGV: usize = 11;

/// The engine reads the table at each fault. If that opened the table's page, the program could then write to it.
fn a_forged_table_opens_no_memory(rig: &mut Rig) {
    let program = program(rig.build, Interface { memory: 4 * MIB, ..settings() }, &[]);
    let size = rig.build.page();
    let hoard = |pages: usize| {
        let steps =
            (0..pages * PAGE / size).map(|page| (Base::Heap, page * size)).flat_map(|page| {
                [
                    Step(Action::Store, vec![(Base::Paging, 0), page]),
                    Step(Action::Load, vec![(Base::Late, 64 * MIB)]),
                    Step(Action::Store, vec![page, number(1)]),
                ]
            });
        // The first two steps open what the rest needs while the table is still good.
        let before = [Step(Action::Catch, vec![]), Step(Action::Load, vec![number(0)])];
        let notes = std::iter::repeat_n(Step(Action::Note, vec![]), 256);
        let exit = Step(Action::Pause, vec![number(7)]);
        Vec::from_iter(before.into_iter().chain(notes).chain(steps).chain([exit]))
    };
    assert_eq!(rig.follow(&program, &hoard(100)).unwrap_err().kind, FailureKind::Exit(7));
    assert_eq!(rig.follow(&program, &hoard(1100)).unwrap_err().kind, FailureKind::OutOfMemory);
}

fn rights_and_overlays_end_with_their_call(rig: &mut Rig) {
    let program = program(rig.build, settings(), &[]);
    let page = rig.build.page();
    let pages = |base| [(base, 0), (base, 2 * page)];
    let [shown, hidden] = [pages(Base::Late), pages(Base::Data)];
    let script = [
        Step(Action::Soil, vec![hidden[0], number(2)]),
        request(Request::Protect, &[hidden[0], hidden[1], number(0)]),
        request(Request::Map, &[shown[0], (Base::Late, page), number(READ), (Base::Archive, page)]),
        Step(Action::Load, vec![shown[0]]),
    ];
    // Only `mmu` has overlays.
    let expected = match rig.backend.name() {
        "mmu" => [1, usize::from_le_bytes([0xA7; 8])],
        _ => [0, 0],
    };
    for _ in 0..2 {
        assert_eq!(rig.follow(&program, &script).unwrap()[1..], expected);
        assert_eq!(rig.follow(&program, &[Step(Action::Check, vec![])]).unwrap(), PRISTINE);
    }
}

fn a_fault_shows_nothing_of_what_lies_outside(rig: &mut Rig) {
    let neighbour = crate::rig::Build { is_fixed: false, ..rig.build }.binary("unruly.c");
    let places = rig.addresses(&crate::rig::function(neighbour, crate::rig::interface(1, 8 * MIB)));
    let program = program(rig.build, settings(), &[]);
    for address in places.into_iter().chain([8, dandelion_abi::engine::ENGINE + rig.build.page()]) {
        let script = [Step(Action::Catch, vec![]), Step(Action::Load, vec![number(address)])];
        assert_eq!(rig.follow(&program, &script).unwrap(), [SIGSEGV, 1, address]);
    }
}

/// Each reply belongs to its own chain, also when one in the middle must be run again with more addresses.
fn a_call_that_is_run_again_keeps_its_place(rig: &mut Rig) {
    let writable_code =
        if rig.build.is_morello { WritableCode::Never } else { WritableCode::OnDemand };
    let program = program(rig.build, Interface { writable_code, ..settings() }, &[]);
    let script =
        |label, more: &[Step]| input(&[&[Step(Action::Note, vec![number(label)])], more].concat());
    let reserve = [Step(Action::Reserve, vec![number(8 << 30)])];
    // It returns its first argument.
    let code = if rig.build.is_arm() { 0xD65F_03C0 } else { 0xC3F8_8948 };
    let code = [Step(Action::Run, vec![number(9), number(0), number(code)])];
    let mut long: Chain = single(&program, [script(9, &[])]);
    long.push(Call::new(program.clone(), [Input::Set(script(1, &reserve))]));
    let last = script(3, if rig.build.is_morello { &[] } else { &code });
    let alone = |set| single(&program, [set]);
    let chains = [alone(script(0, &[])), long, alone(script(2, &[])), alone(last)];

    let mut replies = Vec::new();
    while replies.len() < chains.len() {
        let mut rest = chains[replies.len()..].to_vec();
        rest.iter_mut().flatten().for_each(|call| call.function = program.latest().clone());
        for (report, chain) in rig.engine.run(&rest).into_iter().zip(&rest) {
            assert!(report.failure.is_none() && report.records.len() == chain.len(), "{report:?}");
            replies.push(notes(&report.outputs));
        }
    }
    let last = if rig.build.is_morello { vec![3] } else { vec![3, 9] };
    assert_eq!(replies, [vec![0], vec![1, 1], vec![2], last]);
}

/// A page table stays when its pages go, so each huge page of addresses that a call has used costs a page.
#[test]
fn a_call_cannot_leave_page_tables_all_over_a_vast_space() {
    for mut rig in ["mpk", "mmu"].into_iter().filter_map(|name| Rig::new(name, false)) {
        let settings = Interface { memory: 4 * MIB, enlargements: 1, ..settings() };
        let program = program(rig.build, settings, &[]);
        let sweep = |count| [Step(Action::Sweep, vec![number(count)])];
        let failure = rig.follow(&program, &sweep((60 << 30) / HUGE)).unwrap_err();
        assert!(failure.detail.contains(&format!("{MAX_RUNS} separate places")), "{failure:?}");
        rig.follow(&program, &sweep(100)).unwrap();
    }
}

/// Each takes a sixteenth of the addresses that the worker has for such contexts.
#[test]
fn on_mmu_idle_contexts_leave_addresses_for_others() {
    let Some(mut rig) = Rig::new("mmu", false) else { return };
    let vast = program(rig.build, Interface { enlargements: 2, ..settings() }, &[]);
    let mut idle = Vec::new();
    for _ in 0..18 {
        assert_eq!(rig.follow(&vast, &[]), Ok(Vec::new()));
        idle.push(std::mem::replace(&mut rig.engine, rig.backend.engine(usize::MAX.into())));
    }
}

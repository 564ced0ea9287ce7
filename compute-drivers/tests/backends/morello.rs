//! What is special to capabilities.

use std::sync::Arc;

use dandelion_abi::PAGE;
use dandelion_compute_drivers::{Cause, FailureKind, Function, Interface, Machine, inspect};
use dandelion_data::Item;
use dandelion_libc::BuildError;
use dandelion_memory_domains::bounds::alignment;
use dandelion_test_support::{Requirement, skip};

use crate::rig::{Build, MIB, Rig, function, interface, order};

crate::on_every_backend!(morello:
    a_mapped_and_writable_neighbour_is_out_of_reach,
    capabilities_have_the_least_that_a_call_needs,
    a_forged_or_stored_capability_is_useless,
    the_way_out_leads_only_out,
    registers_hold_nothing_of_an_earlier_call,
    a_function_goes_on_after_a_fault_in_the_other_instruction_set,
    a_function_cannot_change_how_it_is_confined,
    pages_that_held_other_code_run_the_new_code,
);

const LOAD: usize = 1 << 17;
const STORE: usize = 1 << 16;
const EXECUTE: usize = 1 << 15;
const LOAD_CAPABILITY: usize = 1 << 14;

fn attempt(
    rig: &mut Rig,
    function: &Arc<Function>,
    what: &str,
    a: usize,
    b: usize,
) -> Result<Vec<usize>, FailureKind> {
    let outputs = rig.call(function, [order(what, a, b)]).map_err(|failure| failure.kind)?;
    let words = outputs[0].iter().flat_map(|item| item.data().as_chunks().0);
    Ok(words.map(|&word| usize::from_le_bytes(word)).collect())
}

fn fault(cause: Cause) -> Result<Vec<usize>, FailureKind> {
    Err(FailureKind::Fault(cause))
}

fn a_mapped_and_writable_neighbour_is_out_of_reach(rig: &mut Rig) {
    let movable = Build::MORELLO.binary("morello.c");
    let neighbour = function(movable.clone(), interface(1, 8 * MIB));
    let control = function(movable, Interface { is_unbounded: true, ..interface(1, 8 * MIB) });
    let attacker = rig.function("morello.c", 1, 8 * MIB);
    // A fixed-address function counts from the base of its capabilities.
    let base =
        if rig.build.is_fixed { attempt(rig, &attacker, "data", 0, 0).unwrap()[0] } else { 0 };

    for (what, seen) in [("load", 8), ("store", 99), ("load a vector", 8), ("swap", 8)] {
        let [word, 8, _] = attempt(rig, &neighbour, "open", 0, 0).unwrap()[..] else { panic!() };
        let failure = rig.call(&attacker, [order(what, word.wrapping_sub(base), 99)]).unwrap_err();
        assert_eq!(failure.kind, FailureKind::Fault(Cause::CapabilityBounds), "{what}");
        let place = format!("{:#x}, beyond", word.wrapping_sub(base));
        assert!(
            failure.detail.contains(&place) && failure.detail.contains("bounds fault"),
            "{failure:?}"
        );
        assert_eq!(attempt(rig, &control, "load", word, 0), Ok(vec![8]), "{what} has changed it");
        // The control: the same instruction on the same page, under wider bounds.
        assert_eq!(attempt(rig, &control, what, word, 99), Ok(vec![seen]), "{what}");
    }

    // An address so far outside cannot even be represented, and may cost the capability its tag.
    let [word, _, code] = attempt(rig, &neighbour, "open", 0, 0).unwrap()[..] else { panic!() };
    for (what, address) in [("load through a capability", word), ("jump", code.wrapping_sub(base))]
    {
        let result = attempt(rig, &attacker, what, address, 0);
        assert!(
            [Cause::CapabilityBounds, Cause::CapabilityTag].map(fault).contains(&result),
            "{what}: {result:?}"
        );
    }
}

fn capabilities_have_the_least_that_a_call_needs(rig: &mut Rig) {
    // Below a fixed-address binary, and between heap and stack.
    let unmapped = MIB + if rig.build.is_fixed { 4 * MIB } else { 0 };
    for memory in
        [MIB, MIB + PAGE, 15 * MIB + PAGE, 127 * MIB - PAGE, 1000 * MIB + PAGE, 4096 * MIB]
    {
        let function = rig.function("morello.c", 1, memory);
        let [start, len, permissions] = attempt(rig, &function, "data", 0, 0).unwrap()[..] else {
            panic!()
        };
        assert_eq!(permissions, LOAD | STORE | LOAD_CAPABILITY);
        assert_eq!(len, (memory + unmapped).next_multiple_of(alignment(len)), "{memory}");
        let first = if rig.build.is_fixed { 0 } else { start };
        for outside in [first.wrapping_sub(8), first + len, first + len - 4] {
            assert_eq!(attempt(rig, &function, "load", outside, 0), fault(Cause::CapabilityBounds));
        }

        let [code, code_len, permissions] = attempt(rig, &function, "code", 0, 0).unwrap()[..]
        else {
            panic!()
        };
        assert_eq!(permissions, LOAD | EXECUTE);
        assert!(start <= code && code + code_len < start + unmapped, "it reaches into the heap");
    }
}

fn a_forged_or_stored_capability_is_useless(rig: &mut Rig) {
    let function = rig.function("morello.c", 1, 8 * MIB);
    assert_eq!(attempt(rig, &function, "widen", 0, 0), fault(Cause::CapabilityTag));
    for what in ["keep", "keep the way out"] {
        assert_eq!(attempt(rig, &function, what, 0, 0), fault(Cause::CapabilityPermission));
    }
    // Every bit of a valid capability but its tag, carried from one call to the next.
    let [address, upper] = attempt(rig, &function, "spell", 0, 0).unwrap()[..] else { panic!() };
    assert_eq!(attempt(rig, &function, "forge", address, upper), fault(Cause::CapabilityTag));
    assert_eq!(
        attempt(rig, &function, "count tags", 0, 0),
        Ok(vec![1]),
        "the way out, and no other"
    );
}

fn the_way_out_leads_only_out(rig: &mut Rig) {
    let function = rig.function("morello.c", 1, 8 * MIB);
    assert_eq!(
        attempt(rig, &function, "look through the way out", 0, 0),
        fault(Cause::CapabilitySealed)
    );
    for code in [0, 3, 0] {
        let expected = if code == 0 { Ok(vec![]) } else { Err(FailureKind::Exit(3)) };
        assert_eq!(attempt(rig, &function, "leave through the slot", code, 0), expected);
    }
}

fn registers_hold_nothing_of_an_earlier_call(rig: &mut Rig) {
    let function = rig.function("registers-morello.S", 1, MIB);
    let mut call = |way: u8| rig.call(&function, [Item::new(vec![way]).into()]);
    for way in [0, 0, 1, 0] {
        assert_eq!(call(way).is_ok(), way == 0);
        assert_eq!(
            call(0).unwrap()[0][0].data()[..],
            [0; 34 * 32 + 32 * 16],
            "after leaving in way {way}"
        );
    }
}

fn a_function_goes_on_after_a_fault_in_the_other_instruction_set(rig: &mut Rig) {
    let function = rig.function("morello.c", 1, 8 * MIB);
    assert_eq!(attempt(rig, &function, "fault in C64", 41, 0), Ok(vec![41]));
}

fn a_function_cannot_change_how_it_is_confined(rig: &mut Rig) {
    let function = rig.function("morello.c", 1, 8 * MIB);
    for what in ["change addressing", "read the other bank", "call the hypervisor", "call the host"]
    {
        assert_eq!(attempt(rig, &function, what, 0, 0), fault(Cause::Signal), "{what}");
    }
    assert_eq!(
        attempt(rig, &function, "drop the data capability", 0, 0),
        fault(Cause::CapabilityTag)
    );
    assert_eq!(attempt(rig, &function, "open", 0, 0).unwrap()[1], 8);
}

/// An emulator keeps what it has translated, and a processor what it has cached.
fn pages_that_held_other_code_run_the_new_code(rig: &mut Rig) {
    let compiler = rig.build.compiler();
    let binaries = [1, 2].map(|code| {
        let source =
            format!("#include <dandelion.h>\nint dandelion_main(void) {{ return {code}; }}");
        (
            code,
            compiler.build(&source, if rig.build.is_fixed { &["-no-pie"] } else { &[] }).unwrap(),
        )
    });
    for (code, binary) in binaries.iter().cycle().take(20) {
        let function = function(binary.clone().into(), interface(0, MIB));
        assert_eq!(rig.call(&function, []).unwrap_err().kind, FailureKind::Exit(*code));
    }
}

#[test]
fn the_loader_and_the_processor_agree_on_which_bounds_are_exact() {
    let Some(mut rig) = Rig::new("cheri", false) else { return };
    let (function, mut random) = (rig.function("morello.c", 1, MIB), fastrand::Rng::with_seed(4));
    for power in 1..40 {
        let edge: usize = 1 << power;
        for len in
            [edge - 1, edge, edge - (edge >> 12), edge - (edge >> 12) + 1, random.usize(..edge)]
        {
            assert_eq!(
                attempt(&mut rig, &function, "alignment", len, 0),
                Ok(vec![alignment(len)]),
                "{len:#x}"
            );
        }
    }
}

/// Needs no emulator.
#[test]
fn the_loader_takes_aarch64_binaries_and_names_what_it_cannot() {
    let bare = "#include <dandelion.h>\nint dandelion_main(void) { return 0; }";
    let compiler = Build::MORELLO.compiler();
    let good = match compiler.build(bare, &[]) {
        Err(error @ BuildError::NoCompiler { .. }) => {
            return skip(Requirement::MorelloCompiler, error);
        }
        result => result.unwrap(),
    };
    let examine =
        |binary: &[u8]| inspect(binary, &interface(1, 8 * MIB)).map_err(|error| error.to_string());
    let at_zero = ["-no-pie", "-Wl,-Ttext-segment=0"];
    for (source, flags, is_program) in
        [(bare, &[][..], false), (bare, &at_zero, false), ("int main(void) {}", &[], true)]
    {
        let facts = examine(&compiler.build(source, flags).unwrap()).unwrap();
        assert_eq!(
            (facts.machine, facts.is_program, facts.unshareable),
            (Machine::Aarch64, is_program, None)
        );
    }

    let mut pure = good.clone();
    pure[50] = 1;
    assert!(examine(&pure).unwrap_err().contains("-mabi=aapcs"));
    let far = compiler.build(bare, &["-no-pie", "-Wl,-Ttext-segment=0x100000000"]).unwrap();
    assert!(examine(&far).unwrap_err().contains("linked at 0x100000000"));
    let writable = compiler.build(bare, &["-Wl,-N"]).unwrap();
    assert!(
        examine(&writable).unwrap().unshareable.unwrap().contains("both writable and executable")
    );

    // Each engine refuses the other machine's code, even if it is handed some.
    for (backend, binary) in [("mmu", good.into()), ("cheri", Build::NATIVE.binary("echo.c"))] {
        if let Some(mut rig) = Rig::new(backend, false).filter(|_| !Build::NATIVE.is_arm()) {
            let failure = rig.call(&function(binary, interface(0, MIB)), []).unwrap_err();
            assert!(failure.detail.contains("it is built for"), "{failure:?}");
        }
    }
}

//! Large items: mapped where that can be done, and the same bytes everywhere.

use std::sync::Arc;

use dandelion_buffers::Buffers;
use dandelion_compute_drivers::{Call, Cause, Failure, FailureKind, Function, Input};
use dandelion_data::{Budget, Item, LARGE, Set};

use crate::rig::{MIB, Rig, interface, order, single};

mod everywhere {
    use super::{
        a_function_that_writes_to_an_input_changes_no_other_view,
        more_large_inputs_than_windows_arrive, outputs_spill_and_then_are_refused,
        ranges_pass_through_a_chain,
    };

    crate::on_every_backend!(
        ranges_pass_through_a_chain,
        a_function_that_writes_to_an_input_changes_no_other_view,
        more_large_inputs_than_windows_arrive,
        outputs_spill_and_then_are_refused,
    );
    crate::on_every_backend!(wasm: ranges_pass_through_a_chain, outputs_spill_and_then_are_refused);
}

crate::on_every_backend!(pages:
    what_is_forwarded_is_not_moved,
    a_window_shows_nothing_beside_its_item,
    a_window_is_gone_in_the_next_call,
    a_program_reads_and_maps_a_window,
);

/// No byte of it is 0 or beyond ASCII, and it does not repeat with pages.
fn pattern(len: usize) -> Vec<u8> {
    (1..=127).cycle().take(len).collect()
}

fn in_buffer(bytes: &[u8]) -> Item {
    Buffers::in_memory(Budget::new(usize::MAX)).copy_of(bytes).unwrap()
}

fn subject(rig: &Rig) -> Arc<Function> {
    rig.function("large.c", 2, 64 * MIB)
}

fn ask(
    rig: &mut Rig,
    function: &Arc<Function>,
    order: Set,
    item: &Item,
) -> Result<Item, Box<Failure>> {
    Ok(rig.call(function, [order, item.clone().into()])?[0][0].clone())
}

fn ranges_pass_through_a_chain(rig: &mut Rig) {
    let (bytes, echo) = (pattern(2 * MIB + 77), rig.function("echo.c", 1, 16 * MIB));
    let whole = in_buffer(&bytes);
    for range in [0..bytes.len(), 0..LARGE + 1, 128..bytes.len(), 4096..MIB, 3..MIB, 5..9] {
        let mut set = Set::from(whole.slice(range.clone()).with_name("kept").with_key(7));
        let mut left = 3;
        while left > 0 {
            let mut chain = single(&echo, [set]);
            let inputs = [Input::Previous { output: 0, is_item: true }].into_iter().collect();
            chain.resize(left, Call { inputs, ..Call::new(echo.clone(), []) });
            let report = rig.engine.run(&[chain]).remove(0);
            assert_eq!(report.failure, None);
            (left, set) = (left - report.records.len(), report.outputs[0].clone());
        }
        assert!(set[0].data() == &bytes[range.clone()], "{range:?}");
        assert_eq!((set[0].name(), set[0].key()), ("kept", 7));
    }
}

fn a_function_that_writes_to_an_input_changes_no_other_view(rig: &mut Rig) {
    let (bytes, function) = (pattern(MIB), subject(rig));
    let item = in_buffer(&bytes);
    for at in [LARGE, 0] {
        let mut changed = bytes.clone();
        changed[at] ^= 0xFF;
        assert!(ask(rig, &function, order("write", at, 0), &item).unwrap().data() == &changed);
        assert!(item.data() == &bytes);
    }
}

fn more_large_inputs_than_windows_arrive(rig: &mut Rig) {
    let whole = in_buffer(&pattern(MIB));
    let parts: Set = (1..40).map(|part| whole.slice(part * 128..LARGE + part * 129)).collect();
    let outputs = rig.call(&subject(rig), [order("name after", 1, 3), parts.clone()]).unwrap();
    let names = outputs[0].iter().map(|item| item.name().as_bytes());
    assert!(names.eq(parts.iter().map(|part| &part.data()[1..4])));
}

fn outputs_spill_and_then_are_refused(rig: &mut Rig) {
    let buffers = Buffers::new(Budget::new(MIB), Budget::new(3 * MIB), None);
    let code =
        Arc::new(rig.build.compiler().build(COPY, &[]).map(dandelion_data::Bytes::from).unwrap());
    let function = Function::new(code, interface(1, 32 * MIB), std::time::Duration::from_secs(60));
    let function = Arc::new(function.with_buffers(buffers.clone()));
    let mut copy = |len| rig.call(&function, [Item::new(pattern(len)).into()]);

    let spilled = copy(2 * MIB).unwrap();
    assert!(spilled[0][0].data() == &pattern(2 * MIB));
    assert_eq!((buffers.memory().used(), buffers.disk().used()), (0, 2 * MIB));
    assert_eq!(copy(2 * MIB).unwrap_err().kind, FailureKind::Overloaded);
    drop(spilled);
    let failure = copy(4 * MIB).unwrap_err();
    assert!(failure.kind == FailureKind::TooMuch && failure.detail.contains("--spill-budget"));
    assert_eq!(buffers.disk().used(), 0);
}

const COPY: &str = "#include <dandelion.h>
    int dandelion_main(void) {
        dandelion_item item = dandelion_input(0).items[0];
        dandelion_output_bytes(0, item.data, item.size);
        return 0;
    }";

fn what_is_forwarded_is_not_moved(rig: &mut Rig) {
    let (item, function) = (in_buffer(&pattern(4 * MIB)), subject(rig));
    for (start, len) in [(0, 4 * MIB), (1, LARGE)] {
        let part = ask(rig, &function, order("range", start, len), &item).unwrap();
        assert!(std::ptr::eq(&part.data()[..], &item.data()[start..][..len]));
    }
    let copy = ask(rig, &function, order("copy", 1, MIB), &item).unwrap();
    assert!(copy.place().is_some() && copy.data() == &item.data()[1..][..MIB]);

    // Mapped or not, inputs count.
    let small = rig.function("large.c", 2, 4 * MIB);
    let failure = ask(rig, &small, order("range", 0, 0), &item).unwrap_err();
    assert_eq!(failure.kind, FailureKind::OutOfMemory);
}

fn a_window_shows_nothing_beside_its_item(rig: &mut Rig) {
    let (part, function) = (in_buffer(&pattern(MIB)).slice(4096 + 256..LARGE + 5000), subject(rig));
    for start in [0usize.wrapping_sub(256), part.size()] {
        let beside = ask(rig, &function, order("copy", start, 256), &part).unwrap();
        assert_eq!(beside.data(), &[0; 256][..]);
    }
    let beyond = ask(rig, &function, order("copy", part.size() + 8192, 256), &part).unwrap();
    assert_eq!(beyond.data(), &[0; 256][..]);
}

fn a_window_is_gone_in_the_next_call(rig: &mut Rig) {
    let (item, function) = (in_buffer(&pattern(MIB)), subject(rig));
    let address = |rig: &mut Rig, item: &Item| {
        let bytes = ask(rig, &function, order("address", 0, 0), item).unwrap();
        usize::from_le_bytes(bytes.data()[..].try_into().unwrap())
    };
    let (small, window) = (address(rig, &Item::new("x")), address(rig, &item));
    let peek = order("copy", window.wrapping_sub(small), 1);
    let failure = ask(rig, &function, peek, &Item::new("x")).unwrap_err();
    assert_eq!(failure.kind, FailureKind::Fault(Cause::Read));
}

fn a_program_reads_and_maps_a_window(rig: &mut Rig) {
    let source = r#"
        #include <fcntl.h>
        #include <sys/mman.h>
        #include <unistd.h>
        int main(void) {
            char first[3];
            int in = open("/in/set0/0", O_RDONLY), out = creat("/out/set0/both", 0600);
            const char *all = mmap(0, 1 << 20, PROT_READ, MAP_PRIVATE, in, 0);
            return read(in, first, 3) != 3 || write(out, first, 3) != 3 ||
                   write(out, all + 999999, 2) != 2 || munmap((void *)all, 1 << 20) != 0;
        }"#;
    let flags = if rig.build.is_fixed { &["-no-pie"][..] } else { &[] };
    let binary = rig.build.compiler().build(source, flags).unwrap().into();
    let mut interface = interface(1, 16 * MIB);
    (interface.arguments, interface.snapshot) = (vec!["program".into()], true);
    let (program, bytes) = (crate::rig::function(binary, interface), pattern(MIB));
    let outputs = rig.call(&program, [in_buffer(&bytes).into()]).unwrap();
    assert_eq!(outputs[0][0].data(), &[&bytes[..3], &bytes[999_999..][..2]].concat());
}

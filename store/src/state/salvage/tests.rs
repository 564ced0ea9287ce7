use std::collections::BTreeMap;

use dandelion_data::Bytes;
use dandelion_test_support::{Tally, rounds};
use tempfile::TempDir;

use super::*;
use crate::space::Space;
use crate::state::storage::tests::damage::Damage;
use crate::state::storage::tests::files_in;
use crate::state::tests::{append, numbers, open, start};
use crate::state::{
    Effect, Origin, PopOptions, Reply, RunStep, State, Step, StoredError, StoredSets,
};

fn record(position: u64) -> Bytes {
    format!("record {position:03}").repeat(20).into()
}

fn refusal(root: &Path) -> String {
    match State::open(Some(root), Space::new(None).into()) {
        Err(StateError::Damaged(text)) => text,
        other => panic!("{other:?}"),
    }
}

fn entries(view: &View) -> Result<BTreeMap<Bytes, Bytes>> {
    view.export().collect()
}

#[tokio::test]
async fn one_damaged_append_among_200_blocks_the_start_and_is_all_that_salvage_loses() {
    let folder = TempDir::new().unwrap();
    let (root, state) = (folder.path(), open(folder.path()));
    for position in 1..=200 {
        numbers(&state, append("book", &["tag"], record(position), None)).await;
    }
    drop(state);
    assert!(State::salvage(root).unwrap().is_none());
    let (path, intact) = (root.join("state/journal-1"), files_in(root));
    let at = memchr::memmem::find(&intact[&path], &record(101)).unwrap();
    let damaged = Damage::Flip { at, bit: 0 }.inflict(root, &intact, &path);
    assert!(refusal(root).contains("journal-1 is damaged: commit 101"), "{}", refusal(root));
    assert!(files_in(root) == damaged);

    let Salvaged { kept, lost, next_position } = State::salvage(root).unwrap().unwrap();
    assert!(fs::read(kept.join("journal-1")).unwrap() == damaged[&path]);
    assert!(matches!(lost[0], Lost::Commits { count: Some(1), after: Some(_), before: Some(_) }));
    assert_eq!(lost[1..], [Lost::Records("book".into(), 101..=101)]);
    let state = open(root);
    for book in ["book", "perhaps only in the lost commit"] {
        assert_eq!(numbers(&state, append(book, &[], "new", None)).await, [next_position.unwrap()]);
    }
    let all =
        state.read_local(|view| view.positions("book", None, Order::Forward, 0, 999)).unwrap();
    assert_eq!(all, Vec::from_iter((1..=100).chain(102..=200).chain([POSITION_STEP + 1])));
    numbers(&state, Effect::Trim { book: "book".into(), before: u64::MAX }).await;
    assert!(!state.read_local(|view| view.needs_purge(0)).unwrap());
}

#[tokio::test]
async fn a_state_that_is_gone_is_not_taken_for_a_new_one() {
    let folder = TempDir::new().unwrap();
    for floor in [POSITION_STEP, 2 * POSITION_STEP] {
        numbers(&open(folder.path()), append("book", &[], "record", None)).await;
        fs::remove_dir_all(folder.path().join("state")).unwrap();
        assert!(refusal(folder.path()).contains("is missing"));
        assert_eq!(State::salvage(folder.path()).unwrap().unwrap().next_position, Some(floor + 1));
    }
}

/// Runs some rounds of a workload that touches every table of a single worker.
async fn exercise(state: &State, rounds: Range<u64>) {
    for round in rounds {
        let (queue, name) = (String::from("q"), format!("n{}", round % 3));
        let effects = [
            append("book", &["tag"], record(round + 1), None)
                .keyed(&format!("append {round}"))
                .unwrap(),
            Effect::Trim { book: "book".into(), before: round / 3 },
            Effect::Increment { name, path: Vec::new(), by: 1 },
            Effect::Push { queue: queue.clone(), messages: vec![record(round); 3] },
            Effect::Pop { queue, options: PopOptions::default() },
        ];
        for effect in effects {
            state.change(effect).await.unwrap();
        }
        let request = Origin::Request(Some((format!("run {round}"), [1; 32])));
        let (run, mut effect) =
            start(if round % 2 == 0 { Origin::queue("q", 5, 99) } else { request });
        if let Effect::Start(start) = &mut effect {
            start.owner = 0;
        }
        assert_eq!(state.change(effect).await, Ok(Reply::Run(Some(run))));
        let step = Step {
            function: "g".into(),
            inputs: StoredSets::of([vec![record(0)]]),
            result: Ok(StoredSets::default()),
        };
        let step = RunStep { run, owner: 0, id: 1, step, takes_reply: false };
        state.change_with_step(Effect::Nothing, Some(step.into())).await.unwrap();
        for name in ["a", "a", "b"] {
            let signal = Effect::Signal { run, name: name.into(), payload: "payload".into() };
            state.change(signal).await.unwrap();
        }
        state.change(Effect::Await { run, owner: 0, names: vec!["c".into()] }).await.unwrap();
        let (code, detail) = ("timeout".into(), String::new());
        let error = StoredError {
            code,
            detail,
            function: None,
            position: None,
            exit_code: None,
            stderr: None,
        };
        if let Some(result) =
            [None, Some(Ok(StoredSets::default())), Some(Err(error))][(round % 3) as usize].clone()
        {
            state.change(Effect::End { run, owner: 0, result }).await.unwrap();
        }
    }
}

/// A state with a checkpoint of several leaves, and a write-ahead log.
async fn sample() -> TempDir {
    let [first, second] = [(); 2].map(|()| TempDir::new().unwrap());
    let state = open(first.path());
    exercise(&state, 0..9).await;
    state.read_local(|view| State::create(second.path(), view.export())).unwrap();
    exercise(&open(second.path()), 9..12).await;
    second
}

#[tokio::test]
async fn repair_leaves_a_consistent_state_unchanged() {
    let (folder, scratch) = (sample().await, TempDir::new().unwrap());
    let mut builder = Builder::new(scratch.path()).unwrap();
    storage::copy_intact(&database::path(folder.path()), &mut builder).unwrap();
    let mut repairer = Repairer { builder, lost: Vec::new(), bytes: 0 };
    repairer.repair().unwrap();
    assert_eq!(repairer.lost, []);
    let repaired = entries(&View::of(repairer.builder.tree().unwrap())).unwrap();
    let [repaired, intact] =
        [repaired, State::inspect(folder.path(), entries).unwrap()].map(|mut all| {
            // The queue's floor is only a lower bound, so it may differ.
            all.get_mut(Table::Queues.name("q").as_ref()).unwrap().truncate(2);
            all
        });
    assert_eq!(repaired, intact);
}

/// Consumes everything in the state, which exposes any dangling reference.
fn drain(view: &mut Machine) -> Result {
    let apply = |machine: &mut Machine, effect| {
        let command = crate::state::Command { time: 1 << 50, room: u64::MAX, effect, step: None };
        machine.apply(command)
    };
    for run in view.runs(None, false, usize::MAX)? {
        view.deliveries(run).and_then(|_| view.inputs(run))?;
        apply(view, Effect::Cancel(run))?;
    }
    for queue in view.queues(None, 9)? {
        let options = PopOptions { count: 999, ..PopOptions::default() };
        let Reply::Messages(messages) = apply(view, Effect::Pop { queue: queue.clone(), options })?
        else {
            panic!()
        };
        assert!(messages.iter().all(|it| it.data.starts_with(b"record")));
        apply(
            view,
            Effect::Acknowledge { queue, receipts: messages.iter().map(|it| it.receipt).collect() },
        )?;
    }
    let writes = view.json_names("", None, 99)?.into_iter().map(|name| (name, None)).collect();
    apply(view, Effect::Write { read: Vec::new(), writes })?;
    apply(view, Effect::Trim { book: "book".into(), before: u64::MAX })?;
    (0..30).try_for_each(|_| apply(view, Effect::Purge { before: u64::MAX }).map(drop))
}

#[tokio::test]
async fn fuzz_after_any_damage_a_salvaged_state_is_consistent_and_reuses_no_position() {
    let (folder, mut tally) = (sample().await, Tally::default());
    let (root, intact) = (folder.path(), files_in(folder.path()));
    let whole = State::inspect(root, entries).unwrap();
    let cases = rounds(1).flat_map(|mut round| Damage::to_each(&intact, &mut round, 6));
    for case @ (path, damage) in &Vec::from_iter(cases) {
        damage.inflict(root, &intact, path);
        let lost = State::salvage(root).unwrap().map_or(Vec::new(), |it| it.lost);
        tally.count(lost.is_empty());
        State::verify(root).unwrap();
        let check = |view: &View| {
            assert!(!lost.is_empty() || entries(view)? == whole, "{case:?}");
            for position in view.positions("book", Some("tag"), Order::Forward, 0, 99)? {
                assert_eq!(
                    view.record("book", position)?.unwrap().data,
                    record(position),
                    "{case:?}"
                );
            }
            let mut copy = View::default();
            view.entries().try_for_each(|it| it.map(|(key, value)| copy.set(&key, Some(value))))?;
            let mut machine = Machine::new(copy)?;
            assert!(machine.append("book", &[], &[record(0)])?.start > 12, "{case:?}");
            drain(&mut machine)?;
            // Only the tails of the books are left.
            let left = machine.keys(
                Table::Meta.key().end()..Table::Replies.key().end(),
                Order::Forward,
                99,
            )?;
            assert!(left.iter().all(|key| key[0] == Table::Books as u8), "{case:?}: {left:?}");
            let tails =
                left.iter().map(|key| crate::state::books::charge(&name_at(key, 1), &[], &[]));
            assert_eq!(machine.bytes, tails.sum::<u64>(), "{case:?}");
            Ok(())
        };
        State::inspect(root, check).unwrap_or_else(|error| panic!("{case:?}: {error}"));
    }
    tally.assert_both_sides();
}

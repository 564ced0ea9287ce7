//! Fuzzes commands and stored values. Every worker of a cluster applies the same commands, so one
//! that made the machine panic or loop would stop them all, and again at each start.

use dandelion_test_support::{Tally, rounds};

use super::machine::Machine;
use super::*;

/// A workload that touches every table.
fn commands() -> Vec<Command> {
    let (text, data) = (|text: &str| text.to_owned(), || Bytes::from(r#"{"n": 1}"#));
    let ids = [1, 2, 3].map(|it| postcard::from_bytes::<RunId>(&[it; 16]).unwrap());
    let sets = || StoredSets::of([vec![data()]]);
    let start = |id, origin| {
        let (name, outputs, pinned_version) = (text("f"), Vec::new(), [7; 32]);
        let run = Run { name, outputs, pinned_version, shards: 1, origin, created: 0, end: None };
        Effect::Start(Start { id, run, owner: 1, inputs: sets(), records: Some(data()) }.into())
    };
    let (code, detail) = (text("timeout"), text("late"));
    let error =
        StoredError { code, detail, function: None, position: None, exit_code: None, stderr: None };
    let append = || Effect::Append {
        book: text("b"),
        tags: vec![text("t")],
        records: vec![data(); 2],
        if_last: None,
    };
    let signal = |run| Effect::Signal { run, name: text("s"), payload: data() };
    let store = ObjectChange::Store { size: 9, blob: Some(1), pin: false };
    let effects = [
        Effect::Import { entries: vec![("!unfinished\0".into(), "\0".into())], is_last: true },
        append(),
        append(),
        append().keyed("once").unwrap(),
        Effect::Trim { book: text("b"), before: 3 },
        Effect::Write { read: vec![(text("j"), 0)], writes: vec![(text("j"), Some(data()))] },
        Effect::Increment { name: text("j"), path: vec![text("n")], by: 1 },
        Effect::Push { queue: text("q"), messages: vec![data(); 3] },
        Effect::Pop { queue: text("q"), options: PopOptions::default() },
        Effect::Acknowledge { queue: text("q"), receipts: vec!["1-1".parse().unwrap()] },
        start(ids[0], Origin::queue("q", 2, 1)),
        start(ids[1], Origin::Request(Some((text("k"), [3; 32])))),
        start(ids[2], Origin::Schedule(text("s"), 5)),
        signal(ids[0]),
        signal(ids[1]),
        signal(ids[1]).keyed("signal").unwrap(),
        Effect::Await { run: ids[1], owner: 1, names: vec![text("s"), text("t")] },
        Effect::TakeSignal { run: ids[1], name: text("s"), by: Some(99) },
        Effect::PutSignalBack { run: ids[1], owner: 1, step: 6 },
        Effect::Nothing,
        Effect::End { run: ids[0], owner: 1, result: Err(error) },
        Effect::Adopt { from: 1, to: 2 },
        Effect::End { run: ids[1], owner: 2, result: Ok(sets()) },
        Effect::Cancel(ids[2]),
        Effect::Register { version: 0, records: vec![(text("f"), Some(data()))] },
        Effect::Objects(vec![([4; 32], store.clone()), ([5; 32], store)]),
        Effect::Objects(vec![([4; 32], ObjectChange::Remove(99))]),
        Effect::Purge { before: 99 },
    ];
    let command = |(time, effect)| {
        let step = Step { function: text("g"), inputs: sets(), result: Ok(sets()) };
        let step = RunStep { run: ids[1], owner: 1, id: 6, step, takes_reply: true };
        let step =
            matches!(effect, Effect::Nothing | Effect::TakeSignal { .. }).then(|| step.into());
        Command { time, room: 1 << 30, effect, step }
    };
    (1..).zip(effects).map(command).collect()
}

/// Whether all succeed.
fn apply(machine: &mut Machine, commands: &[Command]) -> bool {
    commands.iter().filter(|&command| machine.apply(command.clone()).is_err()).count() == 0
}

#[test]
fn damaged_commands_are_applied_or_refused() {
    let (good, mut tally) = (commands(), Tally::default());
    assert!(apply(&mut Machine::new(View::default()).unwrap(), &good));
    for mut round in rounds(3000) {
        let (at, mut commands) = (round.usize(..good.len()), good.clone());
        let command = postcard::from_bytes(&round.mutant(postcard::to_stdvec(&good[at]).unwrap()));
        tally.count(command.is_ok());
        let Ok(command) = command else { continue };
        commands[at] = command;
        let mut machine = Machine::new(View::default()).unwrap();
        apply(&mut machine, &commands);
        // The storage engine cannot hold any other key.
        assert!(machine.finish().unwrap().0.keys().all(|key| (1..=0xFFFF).contains(&key.len())));
    }
    tally.assert_both_sides();
}

#[test]
fn a_damaged_value_fails_commands_at_worst() {
    let (commands, mut tally) = (commands(), Tally::default());
    for mut round in rounds(1000) {
        let (before, after) = commands.split_at(round.usize(1..commands.len()));
        let mut machine = Machine::new(View::default()).unwrap();
        apply(&mut machine, before);
        let (entries, mut view) = (machine.finish().unwrap().0, View::default());
        let damaged = round.usize(..entries.len());
        for (index, (key, value)) in entries.into_iter().enumerate() {
            let damage = |it| if index == damaged { round.mutant(it).into() } else { it };
            view.set(&key, value.map(damage));
        }
        tally.count(Machine::new(view).is_ok_and(|mut machine| apply(&mut machine, after)));
    }
    tally.assert_both_sides();
}

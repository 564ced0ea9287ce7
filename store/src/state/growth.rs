//! Tests that churn does not slow the state down: keys that are rewritten, or added and removed,
//! cost as much after many rounds as after a few. The cost is counted in nodes visited and in keys
//! stored.

use dandelion_test_support::effort;

use super::machine::Machine;
use super::storage::tests::VISITS;
use super::tests::{append, start};
use super::*;

/// Applies each command in a commit of its own, on this thread.
struct Subject {
    database: Database,
    time: u64,
}

impl Subject {
    fn apply(&mut self, effect: Effect) -> Reply {
        self.time += 10;
        let mut machine = Machine::new(self.database.view()).unwrap();
        let reply = machine.apply(Command { time: self.time, room: u64::MAX, effect, step: None });
        self.database.commit(machine.finish().unwrap().0, false).unwrap();
        reply.unwrap()
    }

    fn pop(&mut self, queue: &str, lease: u64) -> Vec<Receipt> {
        let options = PopOptions { count: 1, lease, deliveries: u32::MAX };
        let Reply::Messages(messages) = self.apply(Effect::Pop { queue: queue.into(), options })
        else {
            panic!()
        };
        messages.iter().map(|it| it.receipt).collect()
    }
}

fn assert_constant(round: impl Fn(&mut Subject)) {
    let folder = tempfile::tempdir().unwrap();
    let mut subject = Subject { database: Database::open(folder.path()).unwrap(), time: 0 };
    // This gives the tree more than one level.
    (0..100).for_each(|_| _ = subject.apply(append("other", &["tag"], vec![0; 1000], None)));
    let mut cost_after = |rounds| {
        (0..rounds).for_each(|_| round(&mut subject));
        let before = VISITS.get();
        (0..10).for_each(|_| round(&mut subject));
        (VISITS.get() - before, subject.database.view().count().unwrap())
    };
    let (early, late) = (cost_after(10), cost_after(400 * effort()));
    assert!(
        early.0 > 0 && late.0 <= early.0 * 5 / 4 && late.1 == early.1,
        "{early:?}, then {late:?}"
    );
}

fn push(queue: &str) -> Effect {
    Effect::Push { queue: queue.into(), messages: vec!["message".into()] }
}

#[test]
fn increments() {
    assert_constant(|subject| {
        subject.apply(Effect::Increment { name: "n".into(), path: Vec::new(), by: 1 });
        subject.database.view().json("n").unwrap().unwrap();
    });
}

#[test]
fn sets_and_deletions_of_json_objects() {
    assert_constant(|subject| {
        let set = |name: &str, value| Effect::Write {
            read: Vec::new(),
            writes: vec![(name.into(), value)],
        };
        let passing = format!("a{:09}", subject.time);
        subject.apply(set("kept", Some("1".into())));
        subject.apply(set(&passing, Some("1".into())));
        subject.apply(set(&passing, None));
        assert_eq!(subject.database.view().json_names("", None, 9).unwrap(), ["kept"]);
    });
}

#[test]
fn messages_that_are_pushed_popped_and_acknowledged() {
    assert_constant(|subject| {
        subject.apply(push("q"));
        let receipts = subject.pop("q", 1000);
        assert_eq!(
            subject.apply(Effect::Acknowledge { queue: "q".into(), receipts }).numbers(),
            [1]
        );
        assert!(subject.database.view().queues(None, 9).unwrap().is_empty());
    });
}

#[test]
fn a_message_that_is_delivered_again_and_again() {
    assert_constant(|subject| {
        if subject.database.view().queue_length("q").unwrap() == 0 {
            subject.apply(push("q"));
        }
        assert_eq!(subject.pop("q", 1).len(), 1);
        subject.database.view().due_times("q", 9).unwrap();
    });
}

#[test]
fn runs_that_start_end_and_expire() {
    assert_constant(|subject| {
        subject.apply(push("q"));
        for origin in [Origin::queue("q", 5, 1), Origin::Schedule("s".into(), subject.time)] {
            let (run, start) = start(origin);
            subject.apply(start);
            let view = subject.database.view();
            assert_eq!(
                [view.runs_of(1, 9).unwrap(), view.runs(None, true, 9).unwrap()],
                [[run]; 2]
            );
            subject.apply(Effect::End { run, owner: 1, result: Ok(StoredSets::default()) });
        }
        subject.apply(Effect::Purge { before: u64::MAX });
        assert!(!subject.database.view().needs_purge(u64::MAX).unwrap());
    });
}

#[test]
fn a_book_that_is_trimmed_as_it_grows() {
    assert_constant(|subject| {
        let position = subject.apply(append("b", &["tag"], "record", None)).numbers()[0];
        subject.apply(Effect::Trim { book: "b".into(), before: position });
        let first = subject.database.view().next_record("b", Some("tag"), Order::Forward, 0);
        assert_eq!(first.unwrap().unwrap().position, position);
    });
}

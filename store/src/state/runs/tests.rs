//! Messages and their runs, on a machine whose clock the tests set.

use dandelion_data::Bytes;

use super::*;
use crate::state::machine::Machine;
use crate::state::{Command, Effect, Event, Message, PopOptions, Reply, RunStep};

const HOUR: u64 = 3_600_000;

struct Rig {
    machine: Machine,
    time: u64,
}

impl Rig {
    fn with_message(queue: &str) -> Self {
        let mut rig = Self { machine: Machine::new(View::default()).unwrap(), time: 0 };
        rig.apply(Effect::Push { queue: queue.into(), messages: vec!["m".into()] });
        rig
    }

    /// Applies a command an hour after the last, and encodes and decodes it as a cluster's log
    /// would.
    fn apply(&mut self, effect: Effect) -> Reply {
        self.time += HOUR;
        let command = Command { time: self.time, room: u64::MAX, effect, step: None };
        let command = postcard::from_bytes(&postcard::to_stdvec(&command).unwrap()).unwrap();
        self.machine.apply(command).unwrap()
    }

    fn start(&mut self, origin: Origin) -> Option<RunId> {
        let (name, outputs, pinned_version) = ("f".into(), Vec::new(), [7; 32]);
        let run = Run { name, outputs, pinned_version, shards: 1, origin, created: 0, end: None };
        let (id, inputs, records) =
            (new_run_id().unwrap(), StoredSets::default(), Some(Bytes::new()));
        match self.apply(Effect::Start(Start { id, run, owner: 1, inputs, records }.into())) {
            Reply::Run(id) => id,
            other => panic!("{other:?}"),
        }
    }

    fn fail(&mut self, run: RunId) -> RunId {
        self.apply(Effect::End { run, owner: 1, result: Err(error()) });
        run
    }

    fn pop(&mut self, queue: &str) -> Option<Message> {
        let options = PopOptions { deliveries: 3, ..PopOptions::default() };
        match self.apply(Effect::Pop { queue: queue.into(), options }) {
            Reply::Messages(mut messages) => messages.pop(),
            other => panic!("{other:?}"),
        }
    }

    /// The runs that remain after everything has been purged that may be.
    fn kept(&mut self) -> Vec<RunId> {
        while self.machine.needs_purge(u64::MAX).unwrap() {
            self.apply(Effect::Purge { before: u64::MAX });
        }
        self.machine.runs(None, false, 99).unwrap()
    }
}

fn error() -> StoredError {
    let (code, detail) = ("timeout".into(), "late".into());
    StoredError { code, detail, function: None, position: None, exit_code: None, stderr: None }
}

fn origin_v1(queue: &str, deliveries: u32) -> Origin {
    Origin::QueueV1(Delivery { queue: queue.into(), deliveries, max_runs: 1, receipt: None })
}

#[test]
fn the_runs_of_a_message_are_kept_until_it_has_left_its_queue() {
    for way_out in ["success", "failure", "cancellation", "acknowledgement", "pops"] {
        let mut rig = Rig::with_message("q");
        // The first run was in progress when the worker was upgraded.
        let runs = [origin_v1("q", 3), Origin::queue("q", 3, 1)].map(|origin| {
            let run = rig.start(origin).unwrap();
            rig.fail(run)
        });
        assert_eq!(rig.kept().len(), 2);
        if let "acknowledgement" | "pops" = way_out {
            let receipts = vec![rig.pop("q").unwrap().receipt];
            match way_out {
                "pops" => assert_eq!(rig.pop("q"), None),
                _ => _ = rig.apply(Effect::Acknowledge { queue: "q".into(), receipts }),
            }
        } else {
            let run = rig.start(Origin::queue("q", 3, 1)).unwrap();
            assert_eq!(rig.kept().len(), 3);
            let linked = rig.machine.deliveries(run).unwrap().into_iter().map(|it| it.0);
            assert_eq!(linked.collect::<Vec<_>>(), [runs[0], runs[1], run]);
            rig.apply(match way_out {
                "success" => Effect::End { run, owner: 1, result: Ok(StoredSets::default()) },
                "failure" => Effect::End { run, owner: 1, result: Err(error()) },
                _ => Effect::Cancel(run),
            });
        }
        assert_eq!((rig.kept(), rig.machine.queue_length("q")), (vec![], Ok(0)), "{way_out}");
    }
}

#[test]
fn a_dead_letter_stays_until_it_is_acknowledged() {
    let longest = format!("{}.dead", "q".repeat(255));
    for (queue, way) in [("q.dead", "failure"), ("q.dead", "cancellation"), (&longest, "upgrade")] {
        let (mut rig, mut runs) = (Rig::with_message(queue), 0);
        let origin = |runs| {
            if way == "upgrade" && runs == 0 {
                origin_v1(queue, 2)
            } else {
                Origin::queue(queue, 2, 1)
            }
        };
        while let Some(run) = rig.start(origin(runs)) {
            runs += 1;
            match way {
                "cancellation" => _ = rig.apply(Effect::Cancel(run)),
                _ => _ = rig.fail(run),
            }
        }
        assert_eq!(runs, if way == "cancellation" { 1 } else { 2 });
        assert_eq!(rig.machine.due_times(queue, 9), Ok(vec![]));
        let mut receipts = Vec::new();
        for _ in 0..9 {
            let message = rig.pop(queue).unwrap();
            assert_eq!(message.data, "m");
            receipts = vec![message.receipt];
            // The lease has expired, and the message has no deliveries left.
            assert_eq!(rig.start(Origin::queue(queue, 2, 1)), None);
        }
        assert_eq!(rig.machine.queues(None, 9).unwrap(), [queue]);
        assert_eq!(rig.apply(Effect::Acknowledge { queue: queue.into(), receipts }).numbers(), [1]);
        assert_eq!((rig.machine.queue_length(queue), rig.kept()), (Ok(0), vec![]));
    }
}

/// A worker that joins a cluster replays them, and must reach the same state as the others.
#[test]
fn the_commands_of_the_first_release_keep_their_meaning() {
    let mut rig = Rig::with_message("q.dead");
    for _ in 0..2 {
        let run = rig.start(origin_v1("q.dead", 2)).unwrap();
        let end = Effect::EndV1 { run, owner: 1, result: Err(error()) };
        assert_eq!(postcard::to_stdvec(&end).unwrap()[0], 9);
        rig.apply(end);
        assert_eq!(rig.kept(), []);
    }
    assert_eq!(rig.machine.queue_length("q.dead"), Ok(0));
    assert_eq!(postcard::to_stdvec(&origin_v1("q", 2)).unwrap(), b"\x02\x01q\x02\x01\x00");
}

impl Rig {
    fn try_apply(&mut self, effect: Effect, step: Option<Box<RunStep>>) -> Result<Reply> {
        self.machine.apply(Command { time: self.time, room: u64::MAX, effect, step })
    }

    fn send(&mut self, run: RunId, name: &str, payload: impl Into<Bytes>) -> Result {
        self.time += 1;
        self.try_apply(Effect::Signal { run, name: name.into(), payload: payload.into() }, None)
            .map(drop)
    }

    /// What the step `id` takes of the signals called `s`.
    fn take(&mut self, run: RunId, id: u128, by: Option<u64>) -> Result<Option<Bytes>> {
        let (inputs, result) = (StoredSets::default(), Ok(StoredSets::default()));
        let step = Step { function: "wait".into(), inputs, result };
        let step = RunStep { run, owner: 1, id, step, takes_reply: true };
        let take = Effect::TakeSignal { run, name: "s".into(), by };
        Ok(match self.try_apply(take, Some(step.into()))? {
            Reply::Signal(_, payload) => Some(payload),
            Reply::Repeated(_) => Some("repeated".into()),
            _ => None,
        })
    }

    /// Purges all runs, and checks that no key of a signal is left.
    fn assert_is_clean(mut self, bytes: u64) {
        assert_eq!((self.kept(), self.machine.bytes), (vec![], bytes));
        for table in [Table::Inboxes, Table::SignalQueues, Table::Signals, Table::Awaited] {
            assert_eq!(self.machine.first_key(table.key().all(), Order::Forward), Ok(None));
        }
    }
}

#[test]
fn signals_are_taken_once_in_order_and_one_that_is_put_back_is_next() {
    let mut rig = Rig::with_message("q");
    let (bytes, run) = (rig.machine.bytes, rig.start(Origin::Request(None)).unwrap());
    assert_eq!(rig.take(run, 1, None), Err(StateError::Stale));
    let before = rig.time;
    for (name, payload) in [("s", "a"), ("other", "x"), ("s", "b"), ("s", "")] {
        rig.send(run, name, payload).unwrap();
    }
    rig.apply(Effect::Await { run, owner: 1, names: vec!["s".into(), "t".into()] });
    assert_eq!(rig.take(run, 9, Some(before)), Ok(None));
    assert_eq!(rig.take(run, 1, None), Ok(Some("a".into())));
    assert_eq!(rig.machine.awaited(run).unwrap(), ["t"]);
    assert_eq!(rig.take(run, 1, None), Ok(Some("repeated".into())));
    // Only the first of these has anything to put back.
    for step in [1, 1, 9, 77] {
        rig.apply(Effect::PutSignalBack { run, owner: 1, step });
    }
    assert_eq!(rig.machine.nth_step(run, 1).unwrap().1.function, PUT_BACK);
    let taken = [1, 2, 3, 4].map(|id| rig.take(run, id, Some(u64::MAX)).unwrap());
    assert_eq!(taken, [Some("a".into()), Some("b".into()), Some("".into()), None]);
    rig.apply(Effect::Cancel(run));
    assert!(rig.send(run, "s", "").unwrap_err().to_string().contains("has been cancelled"));
    assert!(matches!(rig.send(new_run_id().unwrap(), "s", ""), Err(StateError::NotFound(_))));
    rig.assert_is_clean(bytes);
}

#[test]
fn an_inbox_has_limits_on_count_and_size() {
    for (count, payload) in [(10_000, Bytes::new()), (16, vec![0; 1 << 20].into())] {
        let mut rig = Rig::with_message("q");
        let (bytes, run) = (rig.machine.bytes, rig.start(Origin::Request(None)).unwrap());
        (0..count).for_each(|_| rig.send(run, "s", payload.clone()).unwrap());
        assert!(matches!(rig.send(run, "t", "1"), Err(StateError::Limit(_))));
        rig.take(run, 1, None).unwrap();
        rig.send(run, "t", "1").unwrap();
        rig.fail(run);
        rig.assert_is_clean(bytes);
    }
}

#[test]
fn the_deliveries_of_a_message_share_their_signals() {
    let mut rig = Rig::with_message("q");
    let first = rig.start(Origin::queue("q", 3, 1)).unwrap();
    rig.send(first, "s", "during").unwrap();
    rig.fail(first);
    rig.send(first, "s", "between").unwrap();
    let second = rig.start(Origin::queue("q", 3, 1)).unwrap();
    rig.send(first, "s", "after").unwrap();
    assert_eq!(rig.machine.events.last(), Some(&Event::Signal(second, signal_hash("s"))));
    rig.send(second, "s", "left").unwrap();
    for (id, payload) in (1..).zip(["during", "between", "after"]) {
        assert_eq!(rig.take(second, id, None), Ok(Some(payload.into())));
    }
    rig.fail(second);
    let receipts = vec![rig.pop("q").unwrap().receipt];
    rig.apply(Effect::Acknowledge { queue: "q".into(), receipts });
    assert_eq!(rig.machine.has_signal(first, "s"), Ok(false));
    assert!(matches!(rig.send(first, "s", ""), Err(StateError::Conflict(_))));
    rig.assert_is_clean(crate::state::books::charge("\x02q", &[], &[]));
}

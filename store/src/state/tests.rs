use std::collections::BTreeMap;
use std::time::Duration;

use super::keys::Table;
use super::*;

pub fn open(folder: &Path) -> State {
    State::open(Some(folder), Arc::new(Space::new(None))).unwrap()
}

pub fn append(book: &str, tags: &[&str], data: impl Into<Bytes>, if_last: Option<u64>) -> Effect {
    let tags = tags.iter().map(|&tag| tag.into()).collect();
    Effect::Append { book: book.into(), tags, records: vec![data.into()], if_last }
}

pub async fn numbers(state: &State, effect: Effect) -> Vec<u64> {
    state.change(effect).await.unwrap().numbers().into()
}

async fn pop(state: &State, queue: &str, lease: u64) -> Vec<Message> {
    let options = PopOptions { count: 10, lease, deliveries: 2 };
    match state.change(Effect::Pop { queue: queue.into(), options }).await.unwrap() {
        Reply::Messages(messages) => messages,
        other => panic!("{other:?}"),
    }
}

pub fn start(origin: Origin) -> (RunId, Effect) {
    let (id, name) = (new_run_id().unwrap(), "f".into());
    let run = Run {
        name,
        outputs: Vec::new(),
        pinned_version: [7; 32],
        shards: 1,
        origin,
        created: 0,
        end: None,
    };
    let (inputs, records) = (StoredSets::of([vec!["in".into()]]), Some("records".into()));
    (id, Effect::Start(Box::new(Start { id, run, owner: 1, inputs, records })))
}

/// Submits changes in bursts, so that many share a group commit, and compares each book with a
/// list.
#[tokio::test]
async fn books_agree_with_a_model_across_restarts() {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(8));
    let mut model: BTreeMap<&str, (u64, Vec<Vec<&str>>)> = BTreeMap::new();
    let having = |(trimmed, records): &(u64, Vec<Vec<&str>>), tag: Option<&str>| -> Vec<u64> {
        let all = (1..)
            .zip(records)
            .filter(|(at, tags)| at > trimmed && tag.is_none_or(|it| tags.contains(&it)));
        all.map(|(at, _)| at).collect()
    };
    for _ in 0..8 {
        let (state, mut pending) = (open(folder.path()), Vec::new());
        for _ in 0..300 {
            let name = ["a", "a/b", "ab"][random.usize(..3)];
            let book = model.entry(name).or_default();
            let tail = book.1.len() as u64;
            if random.u8(..20) == 0 {
                let before = random.u64(..tail + 3);
                book.0 = book.0.max(before.saturating_sub(1).min(tail));
                pending.push((
                    state.change(Effect::Trim { book: name.into(), before }),
                    vec![book.0 + 1],
                ));
                continue;
            }
            let tags: Vec<_> = ["x", "xy", "z"].into_iter().filter(|_| random.bool()).collect();
            let last = tags.first().map_or(tail, |tag| having(book, Some(tag)).pop().unwrap_or(0));
            let if_last = random.bool().then(|| last + u64::from(random.bool()));
            let is_met = if_last.is_none_or(|it| it == last);
            let change = state.change(append(name, &tags, format!("{name}{}", tail + 1), if_last));
            pending.push((change, is_met.then_some(tail + 1).into_iter().collect()));
            book.1.extend(is_met.then_some(tags));
        }
        for (change, expected) in pending {
            assert_eq!(change.await.unwrap().numbers(), expected);
        }
        for (name, book) in &model {
            for tag in [None, Some("x"), Some("xy"), Some("none")] {
                let (all, at) = (having(book, tag), random.u64(..book.1.len() as u64 + 2));
                let find = |order| {
                    state.read_local(|view| view.next_record(name, tag, order, at)).unwrap()
                };
                let data = |at: Option<&u64>| at.map(|at| Bytes::from(format!("{name}{at}")));
                assert_eq!(
                    find(Order::Forward).map(|it| it.data),
                    data(all.iter().find(|&&it| it > at))
                );
                assert_eq!(
                    find(Order::Backward).map(|it| it.data),
                    data(all.iter().rfind(|&&it| it < at))
                );
            }
        }
        assert_eq!(state.read_local(|view| view.books(Some("a"), 9)).unwrap(), ["a/b", "ab"]);
    }
}

#[tokio::test]
async fn a_group_with_many_keys_is_committed_in_parts_and_answered_in_order() {
    let state = State::open(None, Arc::new(Space::new(None))).unwrap();
    let records = vec![Bytes::from("record"); 1500];
    let effect = Effect::Append { book: "b".into(), tags: Vec::new(), records, if_last: None };
    for (index, change) in (0..).zip([(); 9].map(|()| state.change(effect.clone()))) {
        assert_eq!(change.await.unwrap().numbers()[0], 1 + 1500 * index);
    }
}

#[tokio::test]
async fn a_message_is_redelivered_until_it_is_acknowledged_or_dead() {
    let state = State::open(None, Arc::new(Space::new(None))).unwrap();
    let messages = vec!["a".into(), "b".into()];
    assert_eq!(numbers(&state, Effect::Push { queue: "q".into(), messages }).await, [1, 2]);
    let lapse = || tokio::time::sleep(Duration::from_millis(5));
    let first = pop(&state, "q", 1).await;
    lapse().await;
    let second = pop(&state, "q", 1).await;
    assert_eq!(second.iter().map(|it| it.receipt.to_string()).collect::<Vec<_>>(), ["1-2", "2-2"]);
    let receipts = vec![first[1].receipt, second[0].receipt, second[0].receipt];
    assert_eq!(
        numbers(&state, Effect::Acknowledge { queue: "q".into(), receipts }).await,
        [0, 1, 0]
    );
    lapse().await;
    assert_eq!(pop(&state, "q", 1).await, []);
    assert_eq!(pop(&state, "q.dead", 1_000_000).await[0].data, "b");
    assert_eq!(pop(&state, "q.dead", 1).await, []);
    assert_eq!(state.read_local(|view| view.queues(None, 9)).unwrap(), ["q.dead"]);
}

#[tokio::test]
async fn a_step_has_its_effect_once_and_only_for_the_owner() {
    let space = Arc::new(Space::new(None));
    let state = State::open(None, space.clone()).unwrap();
    let (run, effect) = start(Origin::Request(Some(("key".into(), [1; 32]))));
    assert_eq!(state.change(effect).await, Ok(Reply::Run(Some(run))));
    let again = |hash| state.change(start(Origin::Request(Some(("key".into(), [hash; 32])))).1);
    assert_eq!(again(1).await, Ok(Reply::Run(Some(run))));
    assert!(matches!(again(2).await, Err(StateError::Conflict(_))));

    let step = |owner| {
        let step = Step {
            function: "add".into(),
            inputs: StoredSets::default(),
            result: Ok(StoredSets::default()),
        };
        let effect = Effect::Increment { name: "n".into(), path: Vec::new(), by: 5 };
        state.change_with_step(
            effect,
            Some(Box::new(RunStep { run, owner, id: 9, step, takes_reply: true })),
        )
    };
    assert_eq!(step(2).await, Err(StateError::Fenced));
    assert_eq!(step(1).await, Ok(Reply::Value("5".into())));
    let Ok(Reply::Repeated(logged)) = step(1).await else { panic!() };
    assert_eq!(logged.result, Ok(StoredSets::of([vec!["5".into()]])));
    state.change(Effect::Cancel(run)).await.unwrap();
    assert_eq!(step(1).await, Err(StateError::Fenced));

    // All that is left in the end is the tail of the book of JSON objects.
    numbers(
        &state,
        Effect::Write { read: vec![("n".into(), 1)], writes: vec![("n".into(), None)] },
    )
    .await;
    numbers(&state, Effect::Purge { before: u64::MAX }).await;
    let everything = Table::Meta.key().end()..Table::Unswept.key().end();
    assert_eq!(
        state.read_local(|view| view.keys(everything, Order::Forward, 99)).unwrap().len(),
        1
    );
    assert_eq!(space.used(), 33);
}

#[tokio::test]
async fn a_spent_quota_takes_nothing_new_until_there_is_room() {
    let state = State::open(None, Arc::new(Space::new(Some(4 << 20)))).unwrap();
    let add = || state.change(append("book", &["tag"], vec![0; 100_000], None));
    let mut count = 0;
    while add().await.is_ok() {
        count += 1;
    }
    assert!(matches!(add().await, Err(StateError::Quota(_))) && count == 41);
    assert_eq!(numbers(&state, Effect::Trim { book: "book".into(), before: 99 }).await, [42]);
    while state.read_local(|view| view.needs_purge(0)).unwrap() {
        numbers(&state, Effect::Purge { before: 0 }).await;
    }
    for position in 42..82 {
        assert_eq!(add().await.unwrap().numbers(), [position]);
    }
}

#[test]
fn a_million_runs_may_be_unfinished_and_each_may_log_a_million_steps() {
    let mut machine = machine::Machine::new(View::default()).unwrap();
    let command = |effect| Command { time: 1, room: u64::MAX, effect, step: None };
    machine.put(&Table::Meta.name("unfinished"), &999_999_u64).unwrap();
    let (run, last) = start(Origin::Request(None));
    machine.apply(command(last)).unwrap();
    let refused = machine.apply(command(start(Origin::Request(None)).1));
    assert!(matches!(refused, Err(StateError::Busy(_))), "{refused:?}");

    // The run's inputs take a record too.
    let book = format!("{}{run}", keys::RUN_BOOKS);
    let mut extent = machine.extent(&book).unwrap();
    extent.tail = 1 + 999_999;
    machine.put(&Table::Books.name(&book), &extent).unwrap();
    let step = Step {
        function: "f".into(),
        inputs: StoredSets::default(),
        result: Ok(StoredSets::default()),
    };
    machine.log_step(run, 1, &step).unwrap();
    assert!(matches!(machine.log_step(run, 2, &step), Err(StateError::Limit(_))));
}

/// These bytes are what released workers have written.
#[tokio::test]
async fn the_stored_format_stays_as_it_is() {
    let mut machine = machine::Machine::new(View::default()).unwrap();
    let (_, mut run) = start(Origin::Schedule("s".into(), 3));
    let id = "0123456789abcdef0123456789abcdef".parse().unwrap();
    if let Effect::Start(start) = &mut run {
        start.id = id;
    }
    let push = Effect::Push { queue: "q".into(), messages: vec!["m".into()] };
    let add = Effect::Increment { name: "n".into(), path: Vec::new(), by: 1 };
    for effect in [append("b", &["t"], "data", None), push, add, run, Effect::Cancel(id)] {
        machine.apply(Command { time: 1000, room: u64::MAX, effect, step: None }).unwrap();
    }
    let entries =
        machine.finish().unwrap().0.into_iter().filter_map(|(key, value)| Some((key, value?)));
    let lines: String = entries
        .map(|(key, value)| format!("{} = {}\n", key.escape_ascii(), value.escape_ascii()))
        .collect();
    assert_eq!(lines, include_str!("format-1.txt"));
}

#[test]
fn a_replica_applies_a_batch_once_and_another_can_start_from_its_snapshot() {
    let folders = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let writers = folders
        .each_ref()
        .map(|it| Writer::open(Some(it.path()), Arc::new(Space::new(None))).unwrap());
    let [mut first, mut second] = writers.each_ref().map(|writer| Replica::new(writer.committer()));
    let batch = || {
        vec![Command {
            time: 1,
            room: u64::MAX,
            effect: append("b", &["t"], "x", None),
            step: None,
        }]
    };
    let appended = |position| Ok(Some(vec![Ok(Reply::Numbers(vec![position]))]));
    assert_eq!(first.apply(1, (7, 5), batch()), appended(1));
    assert_eq!(first.apply(2, (7, 5), batch()), Ok(None));
    let mut snapshot = Vec::new();
    assert_eq!(first.save(&mut snapshot), Ok(2));

    second.apply(1, (8, 1), batch()).unwrap();
    let mut damaged = snapshot.clone();
    damaged[30] ^= 1;
    assert!(second.load(&mut &damaged[..]).is_err() && second.load(&mut &snapshot[..50]).is_err());
    assert_eq!(second.applied(), Ok(1));
    second.load(&mut &snapshot[..]).unwrap();
    assert_eq!((second.last_batch(8), second.apply(3, (7, 4), batch())), (Ok(0), Ok(None)));
    assert_eq!(second.apply(4, (7, 6), batch()), appended(2));
}

//! Loops feed each other, `reduce` included, and data is freed after its last reader.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use dandelion_dispatcher::{Bytes, Code, Item, Set};

use crate::support::{Rig, Simple, assert_fails, builder, config, set, until};

const BUDGET: usize = 8 << 20;

/// `obey` makes an item of this size empty.
const BODY: usize = 256 << 10;

/// How many bodies exist, and the most that have at once.
#[derive(Default)]
struct Census {
    live: AtomicUsize,
    most: AtomicUsize,
}

struct Body(Vec<u8>, Arc<Census>);

impl AsRef<[u8]> for Body {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Body {
    fn drop(&mut self) {
        self.1.live.fetch_sub(1, SeqCst);
    }
}

/// `get` gives a body at once, and `right` its second argument.
fn rig() -> (Rig, Arc<Census>) {
    let census = Arc::<Census>::default();
    let counted = census.clone();
    let get = Simple::named("get", move |_| {
        counted.most.fetch_max(counted.live.fetch_add(1, SeqCst) + 1, SeqCst);
        let body = Bytes::from_owner(Body(vec![0; BODY], counted.clone()));
        async { Ok(Item::new(body).into()) }
    });
    let rig = Rig::with(builder().data_budget(BUDGET), [get]);
    let text = "input set a, b \n output set y \n y = obey(b)";
    rig.dispatcher.put_composition("right", text).unwrap();
    (rig, census)
}

#[tokio::test]
async fn later_stages_start_on_whichever_item_is_ready_and_keep_the_order() {
    let (rig, _) = rig();
    let stages = "a = for each i in x : if i : gate(i) else : i
        b = for each i in a : obey(i)
        y = for each i in b : note(i)";
    rig.flow("main", stages);
    let x = set(["1", "0", "true", "false"]);
    let run = tokio::spawn(rig.run("main", x.clone()));
    until(|| rig.note.calls() == 2).await;
    let early = rig.note.take();
    assert!(early.contains(&set(["0"])) && early.contains(&set(["false"])));
    rig.gate.open();
    assert_eq!(run.await.unwrap(), Ok(x));
}

#[tokio::test]
async fn after_holds_a_loop_back_until_its_set_is_whole() {
    let (rig, _) = rig();
    rig.flow("main", "a = for each i in x : obey(i) \n y = for each i in a : note(i) after a");
    let x = (0..5000).map(|i| i.to_string()).chain(["exit".into()]);
    assert_fails(rig.run("main", set(x)).await, Code::FunctionExit, "turn 5001 of 5001");
    assert_eq!(rig.note.calls(), 0);
}

#[tokio::test]
async fn a_failure_in_a_later_stage_names_its_item() {
    let (rig, _) = rig();
    rig.flow("main", "a = for each i in x : note(i) \n y = for each i in a : obey(i)");
    let x = [Item::new("fine"), Item::new("exit").with_name("bad")].into_iter().collect();
    assert_fails(rig.run("main", x).await, Code::FunctionExit, "line 4, turn 2 of 2 (`bad`)");
}

#[tokio::test]
async fn far_more_data_than_the_budget_streams_through() {
    let count = 10 * BUDGET / BODY;
    let (fetch, total) = ("bodies = for each u in urls : get(u)", "y = reduce right over counts");
    for statements in [
        "urls = x \n counts = for each b in bodies : obey(b)",
        // One iteration gives all the items of the next stage.
        "urls = for each _ in 1 : x \n counts = for each b in bodies : obey(b)",
        "urls = x \n counts = for each b in bodies : right(1, b) \n for each b in bodies : obey(b)",
        "urls = x \n counts = for each c in (for each b in bodies : b) : obey(c)",
        "urls = x \n counts = obey(reduce right over bodies)",
        "urls = x \n counts = for each b in bodies : right(late, b) \n late = obey(obey(obey(1)))",
    ] {
        let (rig, census) = rig();
        rig.flow("main", &format!("{fetch} \n {statements} \n {total}"));
        assert_eq!(rig.run("main", set(0..count)).await, Ok(set([""])), "{statements}");
        let most = census.most.load(SeqCst);
        // A quarter for each of two loops, and for each engine, which frees a batch's inputs after it answers.
        assert!((2..=BUDGET / BODY).contains(&most), "{most} at once: {statements}");
    }
}

#[tokio::test]
async fn fetches_wait_for_a_stage_that_is_stuck() {
    let (rig, census) = rig();
    rig.flow("slow", "y = gate(1) after x");
    rig.flow("main", "y = for each b in (for each u in x : get(u)) : slow(b)");
    let run = tokio::spawn(rig.run("main", set(0..1000)));
    until(|| rig.gate.calls() > 0).await;
    rig.warm_up("obey").await;
    assert!(rig.gate.calls() <= BUDGET / BODY / 4, "{}", rig.gate.calls());
    rig.gate.open();
    assert!(run.await.unwrap() == Ok(set([1; 1000])));
    assert_eq!(census.live.load(SeqCst), 0);
}

#[tokio::test]
async fn a_stage_may_need_all_of_another_result_of_its_feeder() {
    let (rig, _) = rig();
    let stages = r#"bodies, heads = for each _ in x : note(get(1))
        y = for each b in bodies : right(heads, b)"#;
    rig.flow("main", stages);
    let count = BUDGET / BODY / 2;
    assert_eq!(rig.run("main", set(0..count)).await, Ok(set(vec![""; count])));
}

#[tokio::test]
async fn an_argument_is_freed_after_its_last_reader_in_the_callee() {
    for call in [
        "inner(get(x))",
        "obey(inner(get(x)))",
        "obey(system_Call(\"inner\", get(x)))",
        "obey(if 1 : inner(body) else : body) \n body = get(x)",
        "for each b in (for each i in x : get(i)) : inner(b)",
    ] {
        let (rig, census) = rig();
        rig.flow("inner", "y = gate(obey(x))");
        rig.flow("main", &format!("y = {call}"));
        let run = tokio::spawn(rig.run("main", set([1])));
        until(|| rig.gate.calls() == 1 && census.live.load(SeqCst) == 0).await;
        until(|| rig.dispatcher.data_budget().used() < BODY).await;
        rig.gate.open();
        assert_eq!(run.await.unwrap(), Ok(set([""])));
    }
}

#[tokio::test]
async fn a_reduction_is_the_same_tree_however_its_items_come() {
    let join = Simple::named("join", |x: Set| async move {
        let [left, right] = [0, 1].map(|side| x[side].data().escape_ascii().to_string());
        Ok(set([format!("({left}{right})")]))
    });
    let sides = Simple::named("sides", |_| async { Ok(set([true, false])) });
    let rig = Rig::with(builder(), [join, sides]);
    let text = "input item a, b \n output item y
        y = join(for each is_left in sides(1) : if is_left : a else : b)";
    rig.dispatcher.put_composition("pair", text).unwrap();
    let trees = [
        "0",
        "(01)",
        "((01)2)",
        "((01)(23))",
        "(((01)(23))4)",
        "(((01)(23))(45))",
        "(((01)(23))((45)6))",
    ];
    for source in ["x", "for each i in x : obey(i)"] {
        rig.flow("main", &format!("y = reduce pair over {source}"));
        assert_eq!(rig.run("main", Set::default()).await, Ok(Set::default()));
        for (count, tree) in (1..).zip(trees) {
            assert_eq!(rig.run("main", set(0..count)).await, Ok(set([tree])));
        }
    }
}

#[tokio::test]
async fn a_reduction_keeps_few_of_its_partial_results() {
    let rig = Rig::new(builder().data_budget(64 << 20));
    let mut two = config();
    two.inputs.push("unread".into());
    rig.dispatcher.put_function("left", rig.binaries.obey.clone(), two).unwrap();
    rig.flow("main", "y = reduce left over x");
    // After such quick calls, the scheduler would take the whole first level at once.
    rig.run("main", set(0..2048)).await.unwrap();
    // The first level turns each pair into a large item, and the second frees those.
    assert_eq!(rig.run("main", set(["grow"; 2048])).await, Ok(set([""])));
}

//! The I/O functions for books, JSON objects and queues.

use dandelion_dispatcher::{Code, Item, Set};
use futures_util::future::join_all;

use crate::support::{Rig, assert_fails, builder, set};

impl Rig {
    /// The texts in `y` after `statements`.
    pub async fn eval(&self, statements: &str) -> Vec<String> {
        self.flow("eval", statements);
        let y = self.run("eval", Set::default()).await.unwrap();
        y.iter().map(|item| String::from_utf8_lossy(item.data()).into()).collect()
    }
}

#[tokio::test]
async fn each_function_does_what_the_manual_says() {
    let rig = Rig::new(builder());
    for (statements, expected) in [
        (r#"y = system_LogAppend("b", "one", "odd\r\n\n all ")"#, &["1"][..]),
        (r#"y = system_LogAppendIf(" b\n", "two", "all", 1)"#, &["2"]),
        (r#"y = system_LogAppendIf("b", "late", "all", 1)"#, &[]),
        (r#"y = system_LogAppendIf("b", "three", "", 2)"#, &["3"]),
        (r#"y = system_LogNext("b", "all", "")"#, &["one"]),
        (r#"_, y = system_LogNext("b", "", 1)"#, &["2"]),
        (r#"y = system_LogPrevious("b", "all", x)"#, &["two"]),
        (r#"y = system_LogPrevious("b", "odd", 1)"#, &[]),
        (r#"y = system_LogTail("b", "odd")"#, &["1"]),
        (r#"_, _, y = system_LogRead("b", system_LogCache("b", 2, "sum"))"#, &["sum"]),
        (r#"y = system_LogTrim("b", 3)"#, &["3"]),
        (r#"y = system_LogRead("b", 2)"#, &[]),
        (r#"y = system_JSONSet("a", " {\"n\": 1}\n")"#, &["1"]),
        (r#"y = system_JSONIncrement("a", "n", "-3")"#, &["-2"]),
        (r#"y = system_JSONGet("a\nb")"#, &[r#"{"n": -2}"#, "null"]),
        (r#"y = system_JSONSet("a b\nab\nc", system_JSONGet("a\na\na"))"#, &["3", "4", "5"]),
        (r#"y = system_JSONList(x)"#, &["a", "a b", "ab", "c"]),
        (r#"y = system_JSONList("a\n")"#, &["a", "a b", "ab"]),
        (r#"y = system_JSONList("a ")"#, &["a b"]),
        (r#"y = system_JSONList("b")"#, &[]),
        (r#"y = system_QueuePush("q", system_JSONGet("a\nb"))"#, &["1", "2"]),
        (r#"_, y = system_QueuePop("q", "count=5 lease=1h")"#, &["1-1", "2-1"]),
        (r#"y = system_QueueAck("q", "2-1\n2-1")"#, &["1", "0"]),
        (r#"y = system_QueuePop("q", "")"#, &[]),
        (r#"y = system_LogTail("", "") or else "caught""#, &["caught"]),
    ] {
        assert_eq!(rig.eval(statements).await, expected, "{statements}");
    }
    rig.flow("effect", "y = system_JSONGet(x)");
    for (statements, code, words) in [
        (
            r#"y = system_LogRead("b", "first")"#,
            Code::InvalidRequest,
            "`position` must be a whole number",
        ),
        (r#"y = system_JSONSet("a\nb", 1)"#, Code::InvalidRequest, "one for each"),
        (r#"y = system_JSONList("a\nb")"#, Code::InvalidRequest, "must be one line"),
        (r#"y = system_Sleep("soon")"#, Code::InvalidRequest, "like `90s`"),
        (r#"y = system_Transact("obey", "a", x)"#, Code::FunctionExit, ""),
        (
            r#"y = system_Transact("effect", "a", x)"#,
            Code::InvalidComposition,
            "cannot call `system_JSONGet`",
        ),
        (r#"y = system_Transact("system_Time", "a", x)"#, Code::NotFound, "no function"),
    ] {
        rig.dispatcher
            .put_composition("obeyed", "input set v\noutput set w\nw = obey(\"exit\")")
            .unwrap();
        rig.flow("wrong", &statements.replace("\"obey\"", "\"obeyed\""));
        assert_fails(rig.run("wrong", Set::default()).await, code, words);
    }
}

/// Each swaps what it brings for what is there. Were one update lost, a value would come out twice.
#[tokio::test(flavor = "multi_thread")]
async fn concurrent_transactions_on_one_object_lose_no_update() {
    let rig = Rig::new(builder());
    let swap = "input set values, x\noutput set writes, old\nwrites = obey(x)\nold = values";
    rig.dispatcher.put_composition("swap", swap).unwrap();
    rig.flow("take", r#"y = system_Transact("swap", "slot", x)"#);
    let takes = (0..300).map(|number| {
        tokio::spawn(rig.run("take", Item::new(number.to_string()).with_name("slot").into()))
    });
    let olds = join_all(takes).await.into_iter().map(|old| old.unwrap().unwrap()[0].data().clone());
    let mut all: Vec<_> = olds.map(|old| String::from_utf8(old.into()).unwrap()).collect();
    all.extend(rig.eval(r#"y = system_JSONGet("slot")"#).await);
    all.sort();
    all.dedup();
    assert_eq!(all.len(), 301);
    assert_fails(
        rig.run("take", set(["1"])).await,
        Code::InvalidRequest,
        "name each after its object",
    );
}

#[tokio::test]
async fn a_list_has_every_name_however_many_there_are() {
    let rig = Rig::new(builder());
    rig.flow("fill", "y = system_JSONSet(x, x)");
    rig.flow("list", "y = system_JSONList(x)");
    rig.run("fill", set(9990..12_500)).await.unwrap();
    assert_eq!(rig.run("list", set(["1"])).await, Ok(set(10_000..12_500)));
    assert_eq!(rig.run("list", set(["11"])).await, Ok(set(11_000..12_000)));
}

//! The driver against an engine that only pretends, and whose replies are damaged.

use std::fs::File;
use std::mem::offset_of;
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::sync::Arc;

use dandelion_abi::channel::{BODY, Header};
use dandelion_abi::{Data, ItemRef, Sink, WORD};
use dandelion_data::{Bytes, Item};
use dandelion_libc::Compiler;
use dandelion_test_support::{Tally, rounds};
use parking_lot::Mutex;

use super::*;
use crate::{BudgetShare, Call, Cause, Chain, Engine, Facts, Function, Input, Interface, Machine};

/// Holds the replies to the next batch.
#[derive(Clone)]
struct Pretender(Arc<Mutex<Vec<u8>>>, Machine);

struct Script {
    replies: Arc<Mutex<Vec<u8>>>,
    channel: File,
    process: Process,
}

impl Backend for Pretender {
    fn name(&self) -> &'static str {
        "pretender"
    }

    fn machine(&self) -> Machine {
        self.1
    }

    fn check_isolation(&self) -> Result<(), String> {
        Err("it runs nothing".into())
    }

    fn objection(&self, _: &Facts) -> Option<String> {
        None
    }

    fn engine(&self, budget: BudgetShare) -> Engine {
        Engine::new(ChannelDriver::new(self.clone(), budget))
    }
}

impl Launcher for Pretender {
    type Link = Script;
    const CAPACITY: usize = 4;
    const LOADS_QUICKLY: bool = true;
    const HAS_WINDOWS: bool = true;

    fn launch(&self, channel: &MemoryFile, _: &Pool) -> io::Result<Script> {
        let process = Process(Command::new("true").spawn()?);
        Ok(Script { replies: self.0.clone(), channel: channel.try_clone()?, process })
    }

    fn duration(&self, ticks: usize) -> Duration {
        Duration::from_nanos(ticks as u64)
    }

    fn cost(image: &Image) -> usize {
        image.cost()
    }
}

impl Link for Script {
    fn write_setup(&mut self, _: &Image, _: &mut Writer<'_>) -> io::Result<usize> {
        Ok(0)
    }

    fn start_batch(&mut self) -> io::Result<()> {
        let (replies, mut request_len) = (self.replies.lock(), [0; WORD]);
        self.channel.read_exact_at(&mut request_len, offset_of!(Header, request_len) as u64)?;
        self.channel.write_all_at(&replies, BODY as u64 + u64::from_le_bytes(request_len))?;
        let replies_len = replies.len().to_le_bytes();
        self.channel.write_all_at(&replies_len, offset_of!(Header, replies_len) as u64)
    }

    fn wait(&mut self, _: Duration, _: &mut FileTable) -> io::Result<bool> {
        Ok(true)
    }

    fn interrupt(&mut self) {}

    fn process(&mut self) -> &mut Process {
        &mut self.process
    }
}

/// Two successes, each with a set of two items, and a fault with something on standard error.
fn replies() -> Vec<u8> {
    let mut buffer = vec![0; 1024];
    let mut writer = Writer::new(&mut buffer);
    for _ in 0..2 {
        writer.words([0, 0, 0, 1000, 8192, 0, 0, 12 * WORD]);
        writer.begin_set(2);
        (0..2).for_each(|_| writer.item(ItemRef { name: b"a", key: None, data: Data::Here(b"b") }));
        writer.end_set();
    }
    writer.words([Cause::Read.number(), 8, 16, 1000, 8192, 0, 4, 0]);
    writer.bytes(b"oops");
    let len = writer.written();
    buffer.truncate(len);
    buffer
}

#[test]
fn fuzz_damaged_replies_fail_a_call_at_worst() {
    let source = "int dandelion_main(void) { return 0; }";
    let binary = Bytes::from(Compiler::new().unwrap().build(source, &[]).unwrap());
    let (inputs, outputs) = (vec!["x".into()], vec!["y".into()]);
    let interface = Interface { inputs, outputs, memory: 1 << 20, ..Interface::default() };
    let machine = crate::inspect(&binary, &interface).unwrap().machine;
    let function = Arc::new(Function::new(Arc::new(binary), interface, Duration::from_secs(60)));
    let call = |_| Call::new(function.clone(), [Input::Set(Item::new("x").into())]);
    let chains: [Chain; 2] = [2, 1].map(|calls| (0..calls).map(call).collect());
    let (pretender, good) = (Pretender(Arc::default(), machine), replies());
    let mut engine = pretender.engine((64 << 20).into());
    let mut is_as_sent = |replies: Vec<u8>| {
        *pretender.0.lock() = replies;
        let reports = engine.run(&chains);
        assert!(reports.len() <= chains.len());
        matches!(&reports[..], [first, second] if first.outputs.first().is_some_and(|it| it.len() == 2)
            && second.failure.as_ref().is_some_and(|it| it.stderr == "oops"))
    };
    let mut tally = Tally::default();
    for mut round in rounds(2000) {
        tally.count(is_as_sent(if round.bool() {
            round.mutant(&good)
        } else {
            round.overwritten(&good)
        }));
        assert!(is_as_sent(good.clone()), "the next batch must be unharmed");
    }
    tally.assert_both_sides();
}

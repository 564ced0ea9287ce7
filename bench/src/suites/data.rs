//! Large items, stored shards and cached results.

use std::fmt::Write;
use std::fs;
use std::hint::black_box;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use dandelion_dispatcher::{Bytes, Dispatcher, FunctionConfig, Item, ObjectId, Set};

use super::builds::{example, example_function, plain};
use super::{Bench, SPAWN, folder_on_disk, function_config};
use crate::measure::{medians, seconds, seconds_each};
use crate::report::Goal;
use crate::unit::Unit;

const MIB: usize = 1 << 20;
const ROUND: Duration = Duration::from_millis(200);

impl Bench {
    /// The items of the first output of `name`, given one item for each of its inputs.
    pub(super) fn call(&self, dispatcher: &Dispatcher, name: &str, inputs: &[Item]) -> Result<Set> {
        let target = dispatcher.target(name)?;
        let inputs = target.inputs().iter().zip(inputs);
        let inputs = inputs.map(|(port, item)| (&port.name, Set::from(vec![item.clone()])));
        let outcome = self.runtime.block_on(target.invoke(inputs))?;
        let (_, set) = outcome.outputs().next().context("it has no output")?;
        Ok(set.clone())
    }

    /// Makes such a call, and checks that it gives `expected`.
    pub(super) fn check(
        &self,
        dispatcher: &Dispatcher,
        name: &str,
        inputs: &[Item],
        expected: &str,
    ) -> Result<()> {
        let set = self.call(dispatcher, name, inputs)?;
        let is_right = matches!(&*set, [item] if item.data() == expected.as_bytes());
        ensure!(is_right, "`{name}` gave {set:?}, and not {expected}");
        Ok(())
    }
}

/// Gives a function that times one copy of `size` bytes, with no page faults.
fn copier(size: usize) -> impl FnMut() -> Result<f64> {
    let (from, mut to) = (vec![1_u8; size], vec![2; size]);
    move || {
        seconds_each(ROUND, || {
            black_box(&mut to).copy_from_slice(black_box(&from));
            Ok(())
        })
    }
}

pub fn pass(bench: &mut Bench) -> Result<()> {
    const HOPS: usize = 15;
    for backend in bench.backends() {
        let dispatcher = Dispatcher::builder().backend(backend).build()?;
        let config = function_config(&["order", "item"], &["result"]);
        for name in ["pass", "write", "read"] {
            dispatcher.put_function(name, bench.programs.pass.clone(), config.clone())?;
        }
        let hops = (0..HOPS).map(|hop| format!("v{} = pass(\"forward\", v{hop})\n", hop + 1));
        let text = format!("input item v0\noutput item v{HOPS}\n{}", hops.collect::<String>());
        dispatcher.put_composition("forward", text)?;
        let text = "input item size\noutput item sum\nsum = read(\"sum\", write(size, \"\"))";
        dispatcher.put_composition("write-and-read", text)?;
        let size = |size: usize| Item::new(size.to_string());

        let large = bench.call(&dispatcher, "pass", &[size(256 * MIB)])?;
        let mut copy = copier(256 * MIB);
        let [hop, copy] = medians(5, || {
            let chain = seconds_each(ROUND, || bench.call(&dispatcher, "forward", &large))?;
            Ok([chain / HOPS as f64, copy()?])
        })?;
        let forwarded = bench.call(&dispatcher, "forward", &large)?;
        ensure!(forwarded == large, "the item has changed on its way");
        let work = format!("256 MiB forwarded by {HOPS} functions, `{backend}`, per hop");
        let goal = Goal::OneIn(Some(100.0));
        bench.report.compare(&work, Unit::Seconds, hop, (copy, "one copy"), goal);

        let mut copy = copier(16 * MIB);
        let [overhead, copy] = medians(9, || {
            let (native, sum) = bench.programs.native("pass", 1, ROUND)?.remove(0);
            let run = || bench.check(&dispatcher, "write-and-read", &[size(16 * MIB)], &sum);
            run()?;
            Ok([seconds_each(ROUND, run)? - native, copy()?])
        })?;
        let work =
            format!("16 MiB written by one function and read by the next, `{backend}`, overhead");
        let goal = Goal::Times(Some(1.2));
        bench.report.compare(&work, Unit::Seconds, overhead, (copy, "one copy"), goal);
    }
    Ok(())
}

const SHARD: usize = 32 * MIB;

/// One for each round, so that no round finds the results of another in the cache.
const PATTERNS: [&str; 5] = ["ERROR", "FATAL", "PANIC", "ALERT", "CRASH"];

/// Stored log files that differ in their first lines.
struct Shards {
    log: Vec<u8>,
    made: usize,
    ids: Vec<ObjectId>,
}

impl Shards {
    fn store(dispatcher: &Dispatcher, count: usize) -> Result<Self> {
        let (mut log, mut random) = (String::new(), fastrand::Rng::with_seed(1));
        while log.len() < SHARD {
            let level = PATTERNS.get(random.usize(..500)).unwrap_or(&"INFO");
            let (time, path, took) = (random.u32(..), random.u32(..), random.u16(..));
            writeln!(log, "{time:010} {level} GET /items/{path} answered in {took} us")?;
        }
        log.truncate(SHARD);
        let mut shards = Self { log: log.into_bytes(), made: 0, ids: Vec::new() };
        shards.ids = (0..count).map(|_| shards.another(dispatcher)).collect::<Result<_>>()?;
        Ok(shards)
    }

    fn another(&mut self, dispatcher: &Dispatcher) -> Result<ObjectId> {
        self.made += 1;
        self.log[..10].copy_from_slice(format!("{:010}", self.made).as_bytes());
        Ok(dispatcher.put_object(Bytes::copy_from_slice(&self.log))?)
    }

    /// The inputs for counting `pattern` in the first `count`.
    fn inputs(&self, count: usize, pattern: &'static str) -> [Item; 2] {
        let list: Vec<_> = self.ids[..count].iter().map(ObjectId::to_string).collect();
        [Item::new(list.join("\n")), Item::new(pattern)]
    }

    /// Runs the baseline on the same files with `mmap` and with `read`. Gives the faster time, and the count.
    fn natively(&self, program: &Path, folder: &Path, pattern: &str) -> Result<(f64, String)> {
        let files: Vec<PathBuf> =
            self.ids.iter().map(|id| folder.join("objects").join(id.to_string())).collect();
        let threads = std::thread::available_parallelism()?.to_string();
        let mut total = Vec::new();
        let mut time = |way: &str| {
            seconds(|| {
                total = Command::new(program)
                    .args([way, &threads, pattern])
                    .args(&files)
                    .output()?
                    .stdout;
                Ok(())
            })
        };
        Ok((time("mmap")?.min(time("read")?), String::from_utf8(total)?))
    }
}

pub fn count(bench: &mut Bench) -> Result<()> {
    const SHARDS: usize = (10 << 30) / SHARD;
    let folder = folder_on_disk()?;
    let dispatcher = Dispatcher::builder().data_dir(folder.path()).data_budget(1 << 30).build()?;
    let mut config = function_config(&["shard", "pattern"], &["count"]);
    let counter = example_function("s3-count/countInShard.c")?;
    dispatcher.put_function("add", example_function("s3-count/addCounts.c")?, config.clone())?;
    for (name, memoize) in [("plain", false), ("cached", true)] {
        config.memoize = memoize;
        dispatcher.put_function(&format!("{name}Count"), counter.clone(), config.clone())?;
        let text = format!(
            "input item ids, pattern\noutput item total\n\
             counts = for each shard in system_Load(ids) : {name}Count(shard, pattern)\n\
             total = reduce add over counts"
        );
        dispatcher.put_composition(name, text)?;
    }
    let program = plain("cc", &["-O2", "-pthread"], "native-count.c")?;
    let mut shards = Shards::store(&dispatcher, SHARDS)?;

    let mut patterns = PATTERNS.iter().cycle();
    let [native, all, tenth, first, changed] = medians(PATTERNS.len(), || {
        let pattern = patterns.next().context("there are no patterns")?;
        let (native, total) = shards.natively(&program, folder.path(), pattern)?;
        let run = |shards: &Shards, name, count: usize| {
            let expected = (total.parse::<usize>()? / SHARDS * count).to_string();
            let inputs = shards.inputs(count, pattern);
            seconds(|| bench.check(&dispatcher, name, &inputs, &expected))
        };
        let (all, tenth) = (run(&shards, "plain", SHARDS)?, run(&shards, "plain", SHARDS / 10)?);
        let first = run(&shards, "cached", SHARDS)?;
        shards.ids[SHARDS / 2] = shards.another(&dispatcher)?;
        Ok([native, all, tenth, first, run(&shards, "cached", SHARDS)?])
    })?;

    let (report, unit) = (&mut bench.report, Unit::BytesPerSecond);
    let [rate, native, tenth] = [all, native, tenth * 10.0].map(|it| (SHARDS * SHARD) as f64 / it);
    let work = "Counting a string in 10 GiB of stored shards, with a budget of 1 GiB";
    report.compare(work, unit, rate, (native, "plain threads"), Goal::Percent(Some(80.0)));
    report.compare("The same", unit, rate, (tenth, "in 1 GiB"), Goal::Percent(None));
    let work = "The same with one shard changed, cached";
    report.compare(work, Unit::Seconds, changed, (first, "first run"), Goal::OneIn(Some(20.0)));
    Ok(())
}

pub fn b_tree(bench: &mut Bench) -> Result<()> {
    const KEYS: usize = 1_000_000;
    let dispatcher = Dispatcher::builder().build()?;
    let functions: [(_, FunctionConfig); 3] = [
        ("packLeaves", function_config(&["entries"], &["nodes", "keys"])),
        ("packParents", function_config(&["ids", "keys"], &["parents", "keys", "isRoot"])),
        ("searchNode", function_config(&["node", "key"], &["found", "isLeaf"])),
    ];
    for (name, config) in functions {
        dispatcher.put_function(name, example_function(&format!("b-tree/{name}.c"))?, config)?;
    }
    for name in ["growTree", "buildTree", "lookUp"] {
        dispatcher.put_composition(name, fs::read(example(&format!("b-tree/{name}.flow")))?)?;
    }
    let entries: String = (0..KEYS).map(|key| format!("key{key}\tvalue{key}\n")).collect();
    let root = bench.call(&dispatcher, "buildTree", &[Item::new(entries)])?;
    let look_up = |key: usize| {
        let inputs = [root[0].clone(), Item::new(format!("key{key}"))];
        bench.check(&dispatcher, "lookUp", &inputs, &format!("value{key}"))
    };
    // Reads every node once, to warm the cache.
    (0..KEYS).step_by(50).try_for_each(look_up)?;
    let [lookup, spawn] = medians(9, || {
        let lookup = seconds_each(ROUND, || look_up(fastrand::usize(..KEYS)))?;
        Ok([lookup, bench.programs.spawn_time(ROUND)?])
    })?;
    let work = "A lookup of a random key among a million in a B+-tree of objects";
    bench.report.compare(work, Unit::Seconds, lookup, (spawn, SPAWN), Goal::OneIn(Some(4.0)));
    Ok(())
}

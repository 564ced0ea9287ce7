//! Drives a [`Run`] by hand, as the executor does, with fake callees and no engines.

#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::collections::HashSet;
use std::time::Duration;

use dandelion_data::{Code, Error, Item, Outputs, Set};
use dandelion_dsl::Signature;
use dandelion_dsl::graph::{Port, Shape};
use dandelion_run::{Bindings, Callable, Callees, ChainBuilder, Input, Kind, Plan, Run, Ticket};

/// How long every fake function is expected to take.
const ESTIMATE: Duration = Duration::from_micros(10);

#[test]
fn a_straight_line_of_calls_is_issued_as_one_chain() {
    let catalog = Catalog::with("input set x\noutput set y\ny = f(g(x))");
    let mut run = catalog.start(set(["a"]));

    let (ticket, calls) = next_chain(&mut run, Some(2 * ESTIMATE)).unwrap();
    assert_eq!(calls, ["g([a])", "f(output 0)"]);
    assert!(next_chain(&mut run, None).is_none());

    // An engine returns only the outputs of the last call that it ran.
    run.complete(ticket, 2, outputs(["fga"])).unwrap();
    assert_eq!(result(&mut run), ["fga"]);
}

#[test]
fn a_chain_ends_where_its_allowance_does() {
    let catalog = Catalog::with("input set x\noutput set y\ny = f(g(x))");
    let mut run = catalog.start(set(["a"]));

    let (ticket, calls) = next_chain(&mut run, Some(ESTIMATE)).unwrap();
    assert_eq!(calls, ["g([a])"]);
    run.complete(ticket, 1, outputs(["ga"])).unwrap();
    assert_eq!(next_call(&mut run).1, "f([ga])");
}

#[test]
fn a_loop_keeps_its_results_in_order_however_its_calls_finish() {
    let catalog = Catalog::with("input set xs\noutput set ys\nys = for each x in xs : f(x)");
    let mut run = catalog.start(set(["a", "b"]));

    let [(a, first), (b, second)] = [next_call(&mut run), next_call(&mut run)];
    assert_eq!([first, second], ["f([a])", "f([b])"]);
    run.complete(b, 1, outputs(["B"])).unwrap();
    run.complete(a, 1, outputs(["A"])).unwrap();
    assert_eq!(result(&mut run), ["A", "B"]);
}

#[test]
fn a_consumer_starts_on_an_item_while_its_producer_is_still_running() {
    let catalog = Catalog::with(
        "input set xs\noutput set zs\nephemeral set ys\n\
         ys = for each x in xs : f(x)\nzs = for each y in ys : g(y)",
    );
    let mut run = catalog.start(set(["a", "b"]));
    let [(f_a, _), (f_b, _)] = [next_call(&mut run), next_call(&mut run)];

    run.complete(f_b, 1, outputs(["fb"])).unwrap();
    let (g_b, call) = next_call(&mut run);
    assert_eq!(call, "g([fb])");
    run.complete(g_b, 1, outputs(["gfb"])).unwrap();

    run.complete(f_a, 1, outputs(["fa"])).unwrap();
    let (g_a, _) = next_call(&mut run);
    run.complete(g_a, 1, outputs(["gfa"])).unwrap();
    assert_eq!(result(&mut run), ["gfa", "gfb"]);
}

#[test]
fn or_else_cancels_the_other_calls_and_runs_the_fallback() {
    let catalog =
        Catalog::with("input set xs\noutput set ys\nys = (for each x in xs : f(x)) or else g(xs)");
    let mut run = catalog.start(set(["a", "b"]));
    let [(a, _), (b, _)] = [next_call(&mut run), next_call(&mut run)];
    let cancel = run.cancel_token(b).unwrap();

    run.fail(a, Error::new(Code::Timeout, "too slow")).unwrap();
    assert!(cancel.is_set() && !run.wants(b));

    let (fallback, call) = next_call(&mut run);
    assert_eq!(call, "g([a, b])");
    run.complete(fallback, 1, outputs(["G"])).unwrap();
    assert_eq!(result(&mut run), ["G"]);
}

#[test]
fn a_failure_outside_any_or_else_ends_the_run() {
    let catalog = Catalog::with("input set x\noutput set y\ny = f(x)");
    let mut run = catalog.start(set(["a"]));
    let (ticket, _) = next_call(&mut run);

    let error = run.site(ticket).locate(Error::new(Code::Timeout, "too slow"));
    let error = run.fail(ticket, error).unwrap_err();
    assert_eq!((error.code(), error.line()), (Code::Timeout, Some(3)));
}

#[test]
fn a_bound_input_replaces_what_the_caller_passes() {
    let mut catalog = Catalog::with("input set x\noutput set y\ny = pair(x, x)");
    let pair = catalog.0.iter_mut().find(|callee| callee.name == "pair").unwrap();
    pair.bindings =
        Some(Bindings { sets: vec![None, Some(set(["bound"]))], min_bytes: vec![None, None] });

    assert_eq!(next_call(&mut catalog.start(set(["a"]))).1, "pair([a], [bound])");
}

#[test]
fn a_restarted_durable_run_goes_straight_to_the_fallback_with_the_same_call_id() {
    let catalog = Catalog::with("input set x\noutput set y\ny = f(x) or else g(x)");
    let mut first = catalog.start(set(["a"]));
    first.track_catches(HashSet::new());
    let (tried, _) = next_call(&mut first);
    first.fail(tried, Error::new(Code::Timeout, "too slow")).unwrap();
    let (caught, _) = first.next_catch().unwrap();
    let (fallback, _) = next_call(&mut first);

    let mut second = catalog.start(set(["a"]));
    second.track_catches([caught].into());
    let (ticket, call) = next_call(&mut second);
    assert_eq!(call, "g([a])");
    assert_eq!(second.call_id(ticket), first.call_id(fallback));
}

/// Durable runs store these ids in their logs, so a change here is a change of format.
#[test]
fn call_ids_are_stable() {
    let catalog = Catalog::with("input set xs\noutput set ys\nys = for each x in xs : f(x)");
    let mut run = catalog.start(set(["a", "b"]));
    run.track_catches(HashSet::new());

    let tickets = [next_call(&mut run).0, next_call(&mut run).0];
    assert_eq!(
        tickets.map(|ticket| run.call_id(ticket)),
        [0x9a50_0d0b_c9fd_0fa0_b09a_0a1b_bd7d_02e1, 0xca81_64dc_9b8d_9d47_44f0_d7ba_b9b4_2307]
    );
}

/// Does all the work that needs no call.
fn advance(run: &mut Run<'_, Fake>) {
    while run.advance(100, false).unwrap() {}
}

/// The next ready chain, with each call as text.
fn next_chain(
    run: &mut Run<'_, Fake>,
    allowance: Option<Duration>,
) -> Option<(Ticket, Vec<String>)> {
    advance(run);
    let mut chain = Chain::default();
    let (ticket, _backend) = run.next_chain(allowance, &mut chain)?;
    Some((ticket, chain.0))
}

/// The next ready call, unchained.
fn next_call(run: &mut Run<'_, Fake>) -> (Ticket, String) {
    let (ticket, mut calls) = next_chain(run, None).unwrap();
    (ticket, calls.remove(0))
}

/// The first output of a run that needs no more calls.
fn result(run: &mut Run<'_, Fake>) -> Vec<String> {
    advance(run);
    texts(&run.take_outputs().unwrap()[0])
}

fn set<const N: usize>(texts: [&'static str; N]) -> Set {
    texts.into_iter().map(Item::new).collect()
}

fn outputs<const N: usize>(texts: [&'static str; N]) -> Outputs {
    [set(texts)].into()
}

fn texts(set: &Set) -> Vec<String> {
    set.iter().map(|item| str::from_utf8(item.data()).unwrap().into()).collect()
}

#[derive(Default)]
struct Chain(Vec<String>);

impl ChainBuilder<Fake> for Chain {
    fn add_call(&mut self, callee: &Fake, inputs: impl Iterator<Item = Input>) {
        let describe = |input| match input {
            Input::Set(set) => format!("[{}]", texts(&set).join(", ")),
            Input::Previous { output, .. } => format!("output {output}"),
        };
        let inputs: Vec<_> = inputs.map(describe).collect();
        self.0.push(format!("{}({})", callee.name, inputs.join(", ")));
    }
}

/// Stands in for the registry.
struct Catalog(Vec<Fake>);

impl Catalog {
    /// The functions `f(x)`, `g(x)` and `pair(x, y)`, and the composition `main` with this text.
    fn with(text: &str) -> Self {
        let function = |name, inputs: &[&str]| Fake {
            name,
            inputs: inputs.iter().map(|&name| Port::new(name, Shape::Set)).collect(),
            outputs: vec![Port::new("out", Shape::Set)],
            plan: None,
            bindings: None,
        };
        let mut catalog =
            Self(vec![function("f", &["x"]), function("g", &["x"]), function("pair", &["x", "y"])]);
        let graph = dandelion_dsl::parse(text.as_bytes()).unwrap().check(&catalog).unwrap();
        let (inputs, outputs) = (graph.inputs.clone(), graph.outputs.clone());
        let plan = Some(Plan::new("main", graph));
        catalog.0.push(Fake { name: "main", inputs, outputs, plan, bindings: None });
        catalog
    }

    /// Starts a run of `main`.
    fn start(&self, input: Set) -> Run<'_, Fake> {
        let (is_cold, max_shards, budget) = (false, 1, 1 << 20);
        let main = self.get("main").unwrap();
        Run::new(self, main, [input].into(), is_cold, max_shards, budget).unwrap()
    }
}

impl Callees<Fake> for Catalog {
    fn get(&self, name: &str) -> Option<&Fake> {
        self.0.iter().find(|callee| callee.name == name)
    }

    fn not_found(&self, name: &str) -> Error {
        Error::new(Code::NotFound, name.to_owned())
    }
}

impl dandelion_dsl::Callees for Catalog {
    fn signature(&self, name: &str) -> Option<Signature> {
        let names = |ports: &[Port]| ports.iter().map(|port| port.name.clone()).collect();
        let callee = self.get(name)?;
        Some(Signature { inputs: names(&callee.inputs), outputs: names(&callee.outputs) })
    }

    fn names(&self) -> Vec<String> {
        self.0.iter().map(|callee| callee.name.into()).collect()
    }
}

/// A composition if it has a plan, and otherwise a function.
struct Fake {
    name: &'static str,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    plan: Option<Plan>,
    bindings: Option<Bindings>,
}

impl Callable for Fake {
    fn name(&self) -> &str {
        self.name
    }

    fn kind(&self) -> Kind {
        if self.plan.is_some() { Kind::Composition } else { Kind::Function }
    }

    fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    fn check_runnable(&self) -> Result<(), Error> {
        Ok(())
    }

    fn plan(&self) -> Result<&Plan, Error> {
        Ok(self.plan.as_ref().unwrap())
    }

    fn is_memoized(&self) -> bool {
        false
    }

    fn may_wait(&self) -> bool {
        false
    }

    fn is_timer(&self) -> bool {
        false
    }

    fn backend(&self) -> Option<usize> {
        self.plan.is_none().then_some(0)
    }

    fn estimate(&self) -> Option<Duration> {
        Some(ESTIMATE)
    }

    fn bindings(&self) -> Option<&Bindings> {
        self.bindings.as_ref()
    }
}

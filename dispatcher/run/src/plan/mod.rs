//! Static analysis of a composition's graph, done once at registration: dependency counts, use
//! counts, chains, streaming and tail calls.

mod tail;

use dandelion_dsl::graph::{Argument, Axis, Block, Callee, Graph, Position, Shape, Step, Variable};

pub(crate) use tail::TailCall;

/// A composition that is ready to run. All of its runs share the plan.
pub struct Plan {
    /// The composition's name.
    pub name: String,
    /// Its checked graph.
    pub graph: Graph,
    /// One for each block of the graph.
    pub(crate) wiring: Vec<Wiring>,
    /// Whether it is [that of a request](Self::of_request), which has no text.
    pub(crate) is_request: bool,
}

/// The dependencies between the steps of one block.
pub(crate) struct Wiring {
    /// For each variable, the steps that wait for its whole value, once for each time they read it.
    pub readers: Vec<Vec<usize>>,
    /// For each variable, the steps that stream its items while a loop is still producing them.
    pub consumers: Vec<Vec<usize>>,
    /// For each step, the loop whose results it streams, if any.
    pub producers: Vec<Option<usize>>,
    /// For each variable, the step that writes it, if one does.
    pub writers: Vec<Option<usize>>,
    /// For each variable, how many uses it has before it can be freed.
    pub uses: Vec<usize>,
    /// For each step, how many reads of variables it waits for.
    pub waits: Vec<usize>,
    /// For each step, the step that can follow it in one chain.
    pub links: Vec<Option<Link>>,
    /// The block's tail call, if it has one.
    pub tail: Option<TailCall>,
    /// The steps that wait for nothing.
    pub unconditional: Vec<usize>,
    /// The variables that are literals.
    pub constants: Vec<usize>,
}

/// The only step that reads another step's results. The two can be chained, so that those results
/// never leave the engine.
#[derive(Clone, Copy)]
pub(crate) struct Link {
    pub step: usize,
    /// How many of its waits are for those results.
    pub waits: usize,
}

impl Plan {
    /// Analyses the graph of the composition called `name`.
    pub fn new(name: &str, graph: Graph) -> Self {
        let own = graph.callees.iter().position(|callee| callee == name);
        let wiring = graph.blocks.iter().map(|block| Wiring::new(block, own)).collect();
        Self { name: name.into(), wiring, graph, is_request: false }
    }

    /// The plan that only passes on one call, of a callee with this many inputs and outputs.
    pub fn of_request(inputs: usize, outputs: usize) -> Self {
        let results = inputs..inputs + outputs;
        let step = Step {
            callee: Callee::Named(0),
            axes: Vec::new(),
            arguments: (0..inputs).map(Argument::Whole).collect(),
            after: Vec::new(),
            results: results.clone().map(Some).collect(),
            position: Position { line: 1, column: 1 },
            sharding: None,
        };
        let variables =
            vec![Variable { name: String::new(), shape: Shape::Set, constant: None }; results.end];
        let blocks = vec![Block {
            variables,
            parameters: inputs,
            results: results.collect(),
            steps: vec![step],
        }];
        let graph = Graph { inputs: Vec::new(), outputs: Vec::new(), callees: Vec::new(), blocks };
        Self { is_request: true, ..Self::new("", graph) }
    }

    /// The step that writes a variable of a block.
    pub fn writer(&self, block: usize, variable: usize) -> Option<&Step> {
        self.wiring[block].writers[variable].map(|step| &self.graph.blocks[block].steps[step])
    }

    /// The name of the callee that writes the composition's output number `output`, if a named call
    /// writes it.
    pub fn output_callee(&self, output: usize) -> Option<&str> {
        match self.writer(0, *self.graph.blocks[0].results.get(output)?)?.callee {
            Callee::Named(callee) | Callee::Reduce(callee) => Some(&self.graph.callees[callee]),
            _ => None,
        }
    }
}

impl Wiring {
    fn new(block: &Block, own: Option<usize>) -> Self {
        let mut readers = vec![Vec::new(); block.variables.len()];
        let mut writers = vec![None; block.variables.len()];
        for (index, step) in block.steps.iter().enumerate() {
            step.results.iter().flatten().for_each(|&variable| writers[variable] = Some(index));
            step.reads().for_each(|variable| readers[variable].push(index));
        }
        let mut uses: Vec<usize> = readers.iter().map(Vec::len).collect();
        block.results.iter().for_each(|&variable| uses[variable] += 1);
        let waits: Vec<usize> = block.steps.iter().map(|step| step.reads().count()).collect();
        let links = block.steps.iter().map(|step| link(block, step, &readers, &uses)).collect();
        let tail = TailCall::find(block, &readers, own);

        let streamed_input: Vec<_> =
            block.steps.iter().map(|it| streamed_input(block, it, &writers)).collect();
        let split = |(variable, readers): (usize, Vec<usize>)| {
            readers.into_iter().partition(|&reader| streamed_input[reader] == Some(variable))
        };
        let (consumers, readers) = readers.into_iter().enumerate().map(split).unzip();
        Self {
            links,
            tail,
            consumers,
            producers: streamed_input.iter().map(|&variable| writers[variable?]).collect(),
            unconditional: (0..waits.len()).filter(|&step| waits[step] == 0).collect(),
            constants: (0..uses.len())
                .filter(|&variable| block.variables[variable].constant.is_some())
                .collect(),
            readers,
            writers,
            uses,
            waits,
        }
    }

    /// Whether a variable is needed as one set, and not only item by item.
    #[inline]
    pub fn is_kept_whole(&self, variable: usize) -> bool {
        let consumers = self.consumers[variable].len();
        consumers == 0 || consumers < self.uses[variable]
    }
}

/// The variable that `step` can stream while a loop is still writing it, if there is one.
fn streamed_input(block: &Block, step: &Step, writers: &[Option<usize>]) -> Option<usize> {
    let variable = match (step.callee, &step.axes[..], &step.arguments[..]) {
        (Callee::Reduce(_), _, &[Argument::Whole(variable)]) => variable,
        (_, &[Axis::Items(variable)], _) if step.sharding.is_none() => variable,
        _ => return None,
    };
    let writer = &block.steps[writers[variable]?];
    let streams = !writer.axes.is_empty()
        && writer.sharding.is_none()
        && block.variables[variable].shape == Shape::Set
        && step.reads().filter(|&read| read == variable).count() == 1;
    streams.then_some(variable)
}

/// The step that can follow `step` in a chain, if there is one.
fn link(block: &Block, step: &Step, readers: &[Vec<usize>], uses: &[usize]) -> Option<Link> {
    let is_plain = |step: &Step| step.is_plain() && matches!(step.callee, Callee::Named(_));
    let results = || step.results.iter().flatten().copied();
    let next = *results().find_map(|variable| readers[variable].first())?;
    let stays_inside = |variable: usize| {
        // An engine checks the shape only of what it passes on.
        let is_checked = block.variables[variable].shape == Shape::Set
            || block.steps[next].arguments.contains(&Argument::Whole(variable));
        is_checked
            && uses[variable] == readers[variable].len()
            && readers[variable].iter().all(|&reader| reader == next)
    };
    (is_plain(step) && is_plain(&block.steps[next]) && results().all(stays_inside)).then(|| Link {
        step: next,
        waits: results().map(|variable| readers[variable].len()).sum(),
    })
}

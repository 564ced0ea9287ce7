//! A checked composition: all that the dispatcher needs to run it, and no syntax.
//!
//! Every index is in range, every variable is written exactly once, no step waits on itself, and
//! each call passes as many arguments as its callee takes and keeps no more results than it gives.

use dandelion_data::Set;

/// A composition that has passed every check.
#[derive(Clone, Debug, PartialEq)]
pub struct Graph {
    /// The declared inputs, in order. They are the first variables of the first block.
    pub inputs: Vec<Port>,
    /// The declared outputs, in order.
    pub outputs: Vec<Port>,
    /// Every name that is called, once each.
    pub callees: Vec<String>,
    /// The composition's own statements first, then each branch, and each loop body that is more than
    /// one call.
    pub blocks: Vec<Block>,
}

/// A named input or output.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Port {
    /// Its name.
    pub name: String,
    /// How many items it may hold.
    pub shape: Shape,
}

impl Port {
    /// A port with this name and shape.
    pub fn new(name: impl Into<String>, shape: Shape) -> Self {
        Self { name: name.into(), shape }
    }
}

/// How many items a variable may hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// Exactly one.
    Item,
    /// Any number.
    Set,
}

/// Steps and the variables between them. A block is called like a function.
#[derive(Clone, Debug, PartialEq)]
pub struct Block {
    /// Its variables. The first `parameters` are filled by the caller.
    pub variables: Vec<Variable>,
    /// How many arguments it takes.
    pub parameters: usize,
    /// The variables that it returns, in order. One may be a parameter.
    pub results: Vec<usize>,
    /// Its steps, each after those that it waits for.
    pub steps: Vec<Step>,
}

/// A set that is written once.
#[derive(Clone, Debug, PartialEq)]
pub struct Variable {
    /// The name in the text; empty for the result of a nested call or a literal.
    pub name: String,
    /// Checked when it is written.
    pub shape: Shape,
    /// Its value, if it is a literal. No step writes it then.
    pub constant: Option<Set>,
}

/// One call, or one call for each iteration of a loop.
#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    /// What it calls.
    pub callee: Callee,
    /// Empty for a plain call. Otherwise there is a call for each combination of the axes'
    /// positions, the first axis varying slowest.
    pub axes: Vec<Axis>,
    /// One for each input of the callee.
    pub arguments: Vec<Argument>,
    /// Variables that must be written first, although they are not passed.
    pub after: Vec<usize>,
    /// Where each output of the callee goes. Outputs past the end are dropped too.
    pub results: Vec<Option<usize>>,
    /// Where the call stands in the text.
    pub position: Position,
    /// Set for a step in the reference's language, whose loops have rules of their own.
    pub sharding: Option<Box<Sharding>>,
}

/// How a step in the reference's language differs from a `for each`, beyond these fields:
///
/// - An axis whose variables are all empty has one position, and an empty right side of a join
///   removes nothing.
/// - Results take no name or key from the loop, and are sorted by key.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sharding {
    /// If one of these variables is empty, no call is made.
    pub required: Vec<usize>,
    /// For each axis, whether neighbouring positions may go to one call.
    pub may_merge: Vec<bool>,
}

/// What a step calls. Only the first four are ever called by a loop, which puts the others in a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Callee {
    /// An entry of [`Graph::callees`].
    Named(usize),
    /// An entry of [`Graph::blocks`], never the first.
    Block(usize),
    /// Returns its arguments unchanged, as in `y = x`.
    Identity,
    /// Returns the last of its arguments that is not empty.
    Latest,
    /// Passes all arguments but the first to one of two blocks, by whether the first holds.
    If {
        /// The block for a condition that holds.
        then: usize,
        /// The block for one that does not.
        otherwise: usize,
    },
    /// Calls a block and, if that fails, another on the same arguments.
    OrElse {
        /// The block that is tried.
        first: usize,
        /// The block that takes its place.
        fallback: usize,
    },
    /// Combines the items of its one argument, two at a time, with an entry of [`Graph::callees`].
    Reduce(usize),
    /// Passes all arguments but the first to what the first names. Only a run can tell whether they fit.
    Dynamic,
}

/// What a call passes for one input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Argument {
    /// The whole of a variable.
    Whole(usize),
    /// A loop variable: this iteration's part of the n-th set that the step's axes go through,
    /// counting through all axes in order.
    Part(usize),
}

/// One dimension of a loop.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Axis {
    /// Each item of a variable, in order.
    Items(usize),
    /// Each key or name, ascending, with the items of one or more variables that have it.
    Groups {
        /// What items are grouped by.
        by: GroupBy,
        /// The leftmost variable.
        first: usize,
        /// Further variables, joined from left to right.
        joined: Vec<(Join, usize)>,
    },
}

/// What makes items one group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupBy {
    /// The same key.
    Key,
    /// The same name. Names ascend by their bytes.
    Name,
}

/// Which groups a join keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Join {
    /// Those on both sides.
    Inner,
    /// Those on the left.
    Left,
    /// Those on the right.
    Right,
    /// Those on either side.
    Full,
}

/// A place in a composition's text. Both numbers start at 1; columns count characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    /// The line.
    pub line: usize,
    /// The column.
    pub column: usize,
}

impl Axis {
    /// The variables that this axis goes through, from left to right.
    pub fn variables(&self) -> impl Iterator<Item = usize> {
        let (first, joined) = match self {
            Self::Items(variable) => (*variable, &[][..]),
            Self::Groups { first, joined, .. } => (*first, &joined[..]),
        };
        std::iter::once(first).chain(joined.iter().map(|&(_, variable)| variable))
    }
}

impl Step {
    /// Whether it makes exactly one call, and keeps its results as they are.
    pub fn is_plain(&self) -> bool {
        self.axes.is_empty() && self.sharding.is_none()
    }

    /// The arguments that go to what is called: all but a condition or a name.
    pub fn passed(&self) -> &[Argument] {
        &self.arguments[usize::from(matches!(self.callee, Callee::If { .. } | Callee::Dynamic))..]
    }

    /// Every variable that must be written before this step starts, once for each mention.
    pub fn reads(&self) -> impl Iterator<Item = usize> {
        let whole = self.arguments.iter().filter_map(|argument| match argument {
            Argument::Whole(variable) => Some(*variable),
            Argument::Part(_) => None,
        });
        whole.chain(self.axes.iter().flat_map(Axis::variables)).chain(self.after.iter().copied())
    }
}

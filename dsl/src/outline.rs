//! A composition's data-flow graph for drawing, with every block inlined.

use serde::Serialize;

use crate::CALL_FUNCTION;
use crate::graph::{Argument, Axis, Block, Callee, Graph, GroupBy, Step};

/// The most characters of a constant that are shown.
const MAX_LABEL: usize = 40;

/// Nodes and edges. Every edge leads to a later node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[expect(missing_docs, reason = "the type's comment covers them")]
pub struct Outline {
    pub nodes: Vec<Node>,
    pub edges: Vec<Edge>,
}

/// Something that takes or gives data.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Node {
    /// What it is.
    pub kind: Kind,
    /// Its name, or its text.
    pub label: String,
    /// The loops and branches around it, outermost first.
    pub within: Vec<String>,
    /// Where a call or a choice stands in the text.
    pub line: Option<usize>,
    /// For a call of a function, what that function's own code may call.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<String>,
}

/// What a node is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "the names say it")]
pub enum Kind {
    Input,
    Output,
    Constant,
    Call,
    /// An `if` or an `or else`, into which its branches flow.
    Choice,
}

/// An edge between the nodes with these indexes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[expect(missing_docs, reason = "the type's comment covers them")]
pub struct Edge {
    pub from: usize,
    pub to: usize,
    /// The variable, or the branch. It may be empty.
    pub label: String,
    /// Whether it only orders the two.
    pub after: bool,
}

/// The node that a variable comes from, and what it is called.
type Source = Option<(usize, String)>;

struct Builder<'a> {
    graph: &'a Graph,
    outline: Outline,
    within: Vec<String>,
}

impl Outline {
    /// The outline of `graph`.
    pub fn of(graph: &Graph) -> Self {
        let mut builder = Builder { graph, outline: Self::default(), within: Vec::new() };
        let inputs = graph
            .inputs
            .iter()
            .map(|port| Some((builder.node(Kind::Input, &port.name, None), String::new())));
        let inputs: Vec<_> = inputs.collect();
        for (port, source) in
            graph.outputs.iter().zip(builder.block(&graph.blocks[0], &inputs, &[]))
        {
            let node = builder.node(Kind::Output, &port.name, None);
            builder.edge(&source.map(|(from, _)| (from, String::new())), node, false);
        }
        let mut outline = builder.outline;
        outline.edges.sort();
        outline.edges.dedup();
        outline
    }

    /// Gives each call of a function the `calls` of that function.
    #[must_use]
    pub fn with_calls<'a>(mut self, calls_of: impl Fn(&str) -> Option<&'a [String]>) -> Self {
        for node in self.nodes.iter_mut().filter(|node| node.kind == Kind::Call) {
            node.calls = calls_of(&node.label).unwrap_or_default().to_vec();
        }
        self
    }
}

impl Builder<'_> {
    /// Inlines a block, and returns its results. Its first steps are ordered after the nodes in `after`.
    fn block(&mut self, block: &Block, arguments: &[Source], after: &[Source]) -> Vec<Source> {
        let mut sources = arguments.to_vec();
        sources.resize(block.variables.len(), None);
        for (source, variable) in sources.iter_mut().zip(&block.variables) {
            if let Some(set) = &variable.constant {
                let text = set
                    .first()
                    .map(|item| String::from_utf8_lossy(item.data()))
                    .unwrap_or_default();
                let cut =
                    text.chars().take(MAX_LABEL).chain(text.chars().nth(MAX_LABEL).map(|_| '…'));
                *source = Some((
                    self.node(Kind::Constant, &cut.collect::<String>(), None),
                    String::new(),
                ));
            }
        }
        for (index, step) in block.steps.iter().enumerate() {
            let outer = if index == 0 { after } else { &[] };
            let results = self.step(block, step, &sources, outer);
            for (variable, result) in step.results.iter().zip(results) {
                if let Some(variable) = *variable {
                    let name = &block.variables[variable].name;
                    sources[variable] = result.map(|(node, own)| {
                        (node, if name.is_empty() { own } else { name.clone() })
                    });
                }
            }
        }
        block.results.iter().map(|&variable| sources[variable].clone()).collect()
    }

    fn step(
        &mut self,
        block: &Block,
        step: &Step,
        sources: &[Source],
        outer: &[Source],
    ) -> Vec<Source> {
        let parts: Vec<_> = step.axes.iter().flat_map(Axis::variables).collect();
        let source = |argument: &Argument| match *argument {
            Argument::Whole(variable) => sources[variable].clone(),
            Argument::Part(part) => sources[parts[part]].clone(),
        };
        let arguments: Vec<_> = step.arguments.iter().map(source).collect();
        // A loop waits for its sets, even those that it does not pass on.
        let unpassed = parts
            .iter()
            .enumerate()
            .filter(|&(part, _)| !step.arguments.contains(&Argument::Part(part)));
        let after = step
            .after
            .iter()
            .chain(unpassed.map(|(_, variable)| variable))
            .map(|&it| sources[it].clone());
        let after: Vec<_> = after.chain(outer.iter().cloned()).collect();
        let (depth, graph) = (self.within.len(), self.graph);
        self.within.extend(step.axes.iter().map(|axis| describe(axis, block)));
        let results = match step.callee {
            Callee::Identity => arguments,
            Callee::Block(index) => self.block(&graph.blocks[index], &arguments, &after),
            Callee::Named(callee) => {
                self.join(Kind::Call, &graph.callees[callee], step, &arguments, &after)
            }
            Callee::Dynamic => self.join(Kind::Call, CALL_FUNCTION, step, &arguments, &after),
            Callee::Latest => self.join(Kind::Choice, "latest", step, &arguments, &after),
            Callee::Reduce(callee) => {
                self.within.push("reduce".into());
                self.join(Kind::Call, &graph.callees[callee], step, &arguments, &after)
            }
            Callee::If { then, otherwise } => {
                let branches =
                    self.branches([(then, "then"), (otherwise, "else")], &arguments[1..], &after);
                self.join(Kind::Choice, "if", step, &[&arguments[..1], &branches].concat(), &[])
            }
            Callee::OrElse { first, fallback } => {
                let branches = self.branches(
                    [(first, "first"), (fallback, "if that fails")],
                    &arguments,
                    &after,
                );
                self.join(Kind::Choice, "or else", step, &branches, &[])
            }
        };
        self.within.truncate(depth);
        results
    }

    fn branches(
        &mut self,
        branches: [(usize, &str); 2],
        arguments: &[Source],
        after: &[Source],
    ) -> Vec<Source> {
        let mut all = Vec::new();
        for (index, name) in branches {
            self.within.push(name.into());
            let results = self.block(&self.graph.blocks[index], arguments, after);
            all.extend(results.into_iter().flatten().map(|(node, _)| Some((node, name.into()))));
            self.within.pop();
        }
        all
    }

    /// A node that all of a step's results come from.
    fn join(
        &mut self,
        kind: Kind,
        label: &str,
        step: &Step,
        inputs: &[Source],
        after: &[Source],
    ) -> Vec<Source> {
        let node = self.node(kind, label, Some(step.position.line));
        inputs.iter().for_each(|source| self.edge(source, node, false));
        after.iter().for_each(|source| self.edge(source, node, true));
        vec![Some((node, String::new())); step.results.len()]
    }

    fn node(&mut self, kind: Kind, label: &str, line: Option<usize>) -> usize {
        let within = if line.is_some() { self.within.clone() } else { Vec::new() };
        self.outline.nodes.push(Node {
            kind,
            label: label.into(),
            within,
            line,
            calls: Vec::new(),
        });
        self.outline.nodes.len() - 1
    }

    fn edge(&mut self, source: &Source, to: usize, after: bool) {
        self.outline.edges.extend(source.clone().map(|(from, label)| Edge {
            from,
            to,
            label,
            after,
        }));
    }
}

fn describe(axis: &Axis, block: &Block) -> String {
    let names = axis.variables().map(|variable| block.variables[variable].name.as_str());
    let names =
        names.map(|name| if name.is_empty() { "…" } else { name }).collect::<Vec<_>>().join(", ");
    match axis {
        Axis::Items(_) => format!("for each in {names}"),
        Axis::Groups { by: GroupBy::Key, .. } => format!("for each key in {names}"),
        Axis::Groups { by: GroupBy::Name, .. } => format!("for each name in {names}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Callees, Signature, parse};

    struct Filters;

    impl Callees for Filters {
        fn signature(&self, _: &str) -> Option<Signature> {
            Some(Signature { inputs: vec!["a".into()], outputs: vec!["b".into()] })
        }

        fn names(&self) -> Vec<String> {
            Vec::new()
        }
    }

    #[test]
    fn blocks_are_inlined() {
        let text = "input set xs, c\noutput set y\nys = for each x in xs : f(g(x))\nz = k(\"text\") after ys\ny = if c : h(ys) else : z";
        let Outline { nodes, edges } =
            Outline::of(&parse(text.as_bytes()).unwrap().check(&Filters).unwrap());
        let show = |edge: &Edge| {
            format!(
                "{} {}{}> {}",
                nodes[edge.from].label,
                if edge.after { "." } else { "-" },
                edge.label,
                nodes[edge.to].label
            )
        };
        let mut shown: Vec<_> = edges.iter().map(show).collect();
        shown.sort();
        let expected = [
            "c -> if",
            "f -ys> h",
            "f .ys> k",
            "g -> f",
            "h -then> if",
            "if -> y",
            "k -else> if",
            "text -> k",
            "xs -> g",
        ];
        assert_eq!(shown, expected);
        assert!(edges.iter().all(|edge| edge.from < edge.to));
        let within =
            |label| nodes.iter().find(|node| node.label == label).unwrap().within.join("/");
        assert_eq!(["g", "k", "h"].map(within), ["for each in xs", "", "then"]);
    }
}

//! Finds the dependency cycles between a crate's top-level modules: the strongly connected components.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use crate::references::{Crate, Node, Place};

/// For each module that one module uses, where it does.
type Uses<'a> = BTreeMap<&'a str, BTreeSet<&'a Place>>;

/// Modules that all reach each other, each with its uses of the others.
pub struct Cycle<'a>(pub BTreeMap<&'a str, Uses<'a>>);

pub fn find(source: &Crate) -> Vec<Cycle<'_>> {
    let modules = source.edges.keys().filter_map(|node| match node {
        Node::Module(name) => Some((name.as_str(), uses(source, node))),
        Node::Item(_) => None,
    });
    let graph: BTreeMap<_, _> = modules.collect();
    let successors = |module| graph.get(module).into_iter().flat_map(|uses| uses.keys().copied());
    let reach: BTreeMap<_, _> = graph.keys().map(|&it| (it, reachable(it, successors))).collect();
    let component = |module: &str| -> BTreeSet<&str> {
        let leads_back = |other: &&str| reach.get(other).is_some_and(|it| it.contains(module));
        reach[module].iter().copied().filter(leads_back).collect()
    };
    let components: BTreeSet<_> = graph.keys().copied().map(component).collect();
    let cycles = components.into_iter().filter(|members| members.len() > 1).map(|members| {
        let within = |&module| {
            let mut uses = graph[module].clone();
            uses.retain(|other, _| members.contains(other));
            (module, uses)
        };
        Cycle(members.iter().map(within).collect())
    });
    cycles.collect()
}

/// The other modules that `module` refers to, either directly or through the root's items and imports.
fn uses<'a>(source: &'a Crate, module: &Node) -> Uses<'a> {
    let through_root = |node: &'a Node| {
        let edges = source.edges.get(node).filter(|_| matches!(node, Node::Item(_)));
        edges.into_iter().flat_map(BTreeMap::keys)
    };
    let mut uses = Uses::new();
    for (first, places) in &source.edges[module] {
        for node in reachable(first, through_root) {
            if let (Node::Module(name), true) = (node, node != module) {
                uses.entry(name).or_default().extend(places);
            }
        }
    }
    uses
}

/// `start`, and all that can be reached from it.
fn reachable<T: Copy + Ord, I: Iterator<Item = T>>(start: T, next: impl Fn(T) -> I) -> BTreeSet<T> {
    let (mut seen, mut pending) = (BTreeSet::from([start]), vec![start]);
    while let Some(node) = pending.pop() {
        pending.extend(next(node).filter(|&it| seen.insert(it)));
    }
    seen
}

impl fmt::Display for Cycle<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 3;
        let members: Vec<_> = self.0.keys().copied().collect();
        writeln!(f, "these modules form a cycle: {}", members.join(", "))?;
        for (module, uses) in &self.0 {
            for (other, places) in uses {
                let shown: Vec<_> = places.iter().take(SHOWN).map(ToString::to_string).collect();
                write!(f, "    {module} -> {other} at {}", shown.join(", "))?;
                match places.len() - shown.len() {
                    0 => writeln!(f)?,
                    more => writeln!(f, " and {more} more")?,
                }
            }
        }
        Ok(())
    }
}

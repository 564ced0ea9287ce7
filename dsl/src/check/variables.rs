//! The composition's own variables: how each is declared, and what writes it.

use std::collections::HashMap;

use dandelion_data::wording::did_you_mean;

use crate::diagnostics::{Mistake, Report};
use crate::graph::{Block, Shape, Variable};
use crate::span::Span;
use crate::syntax::tree::{Composition, DISCARD, Declaration, Role};

/// Every name that is declared or assigned outside a loop.
pub struct Variables<'a> {
    text: &'a str,
    tree: &'a Composition,
    declared: HashMap<&'a str, Declared>,
    written: HashMap<&'a str, Written>,
    /// The inputs, then what is assigned. One that is only declared is no part of the graph.
    variables: Vec<Variable>,
}

/// The declarations of one name. It has two if it is an input that is passed through.
#[derive(Clone, Copy)]
struct Declared {
    first: Declaration,
    second: Option<Declaration>,
}

/// A variable that gets a value.
#[derive(Clone, Copy)]
pub struct Written {
    pub index: usize,
    /// The statement that assigns it, unless it is an input.
    pub statement: Option<usize>,
    name: Span,
}

impl<'a> Variables<'a> {
    pub fn collect(text: &'a str, tree: &'a Composition, report: &mut Report) -> Self {
        let (declared, written) = (HashMap::new(), HashMap::new());
        let mut this = Self { text, tree, declared, written, variables: Vec::new() };
        let mut accepted = tree.declarations.clone();
        accepted.retain(|&declaration| this.declare(declaration, report));
        let with_role = |role| accepted.iter().filter(move |each| each.role == role);

        for input in with_role(Role::Input) {
            this.write(input.name, None, report);
        }
        for (index, statement) in tree.statements.iter().enumerate() {
            for &target in statement.targets.iter().filter(|target| target.of(text) != DISCARD) {
                this.write(target, Some(index), report);
            }
        }
        for output in with_role(Role::Output) {
            let name = output.name.of(text);
            if this.written(name).is_none() {
                report.add(output.name, || this.never_assigned("output ", name));
            }
        }
        this
    }

    pub fn written(&self, name: &str) -> Option<Written> {
        self.written.get(name).copied()
    }

    pub fn declaration(&self, name: &str) -> Option<Declaration> {
        self.declared.get(name).map(|declared| declared.first)
    }

    /// Where `name` is declared, or else assigned.
    pub fn origin(&self, name: &str) -> Option<Span> {
        let declared = self.declaration(name).map(|declaration| declaration.name);
        declared.or_else(|| self.written(name).map(|written| written.name))
    }

    /// The variables that can be read.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.variables.iter().map(|variable| variable.name.as_str())
    }

    /// The mistake of declaring `name` and relying on it, but giving it no value.
    pub fn never_assigned(&self, adjective: &str, name: &str) -> Mistake {
        let undeclared = self.names().filter(|other| !self.declared.contains_key(other));
        let help = did_you_mean(name, undeclared)
            .unwrap_or_else(|| format!("assign it, as in `{name} = f(x)`"));
        Mistake::new(format!("{adjective}`{name}` is never assigned"), help)
    }

    /// The first block of the graph, without steps so far.
    pub fn into_block(self) -> Block {
        let outputs = self.tree.declared(Role::Output);
        let results = outputs.filter_map(|output| self.written(output.name.of(self.text)));
        Block {
            parameters: self.tree.declared(Role::Input).count(),
            results: results.map(|written| written.index).collect(),
            variables: self.variables,
            steps: Vec::new(),
        }
    }

    /// Whether `new` agrees with the declarations before it.
    fn declare(&mut self, new: Declaration, report: &mut Report) -> bool {
        let name = new.name.of(self.text);
        let Some(declared) = self.declared.get_mut(name) else {
            self.declared.insert(name, Declared { first: new, second: None });
            return true;
        };
        let clashes = |old: &Declaration| {
            old.role == new.role || old.role == Role::Ephemeral || new.role == Role::Ephemeral
        };
        let Some(old) = declared.all().find(clashes) else {
            declared.second = Some(new);
            return true;
        };
        report.add(new.name, || {
            Mistake::new(format!("`{name}` is declared twice"), "remove or rename one of the two")
                .related(old.name, "first declared here")
        });
        false
    }

    fn write(&mut self, span: Span, statement: Option<usize>, report: &mut Report) {
        let name = span.of(self.text);
        if let Some(first) = self.written(name) {
            return report.add(span, || first.written_again(name));
        }
        let is_item = self.declared.get(name).is_some_and(|declared| declared.is_item());
        let shape = if is_item { Shape::Item } else { Shape::Set };
        self.written.insert(name, Written { index: self.variables.len(), statement, name: span });
        self.variables.push(Variable { name: name.into(), shape, constant: None });
    }
}

impl Declared {
    fn all(self) -> impl Iterator<Item = Declaration> {
        std::iter::once(self.first).chain(self.second)
    }

    fn is_item(self) -> bool {
        self.all().any(|declaration| declaration.shape == Shape::Item)
    }
}

impl Written {
    fn written_again(self, name: &str) -> Mistake {
        let (message, label) = match self.statement {
            Some(_) => (format!("`{name}` is assigned twice"), "first assigned here"),
            None => (format!("input `{name}` cannot be assigned"), "declared here"),
        };
        Mistake::new(message, "a variable never changes; give this value a new name")
            .related(self.name, label)
    }
}

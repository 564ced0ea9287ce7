//! Looks up every name in a statement.

use dandelion_data::wording::{did_you_mean, quoted};

use super::calls::{CALL_FUNCTION, Callees, Calls, Wanted};
use super::resolved::{Axis, Branches, Form, Loop, Statement, Value, Wait};
use super::scopes::{Scopes, Slot};
use super::variables::Variables;
use crate::diagnostics::{Mistake, Report};
use crate::limits::MAX_CAPTURES;
use crate::span::Span;
use crate::syntax::tree::{self, Composition, DISCARD, Expression, Role};

/// Stands for a name that was not found. It never reaches a graph, as the mistake is reported.
const UNRESOLVED: usize = usize::MAX;

pub struct Resolver<'a, 'r> {
    text: &'a str,
    variables: &'r Variables<'a>,
    report: &'r mut Report,
    calls: Calls<'a>,
    scopes: Scopes<'a>,
    /// Those of every loop in the text, to explain a mention outside one.
    loop_variables: Vec<Span>,
    /// What the current statement waits for.
    waits: Vec<Wait>,
}

impl<'a, 'r> Resolver<'a, 'r> {
    pub fn new(
        text: &'a str,
        tree: &Composition,
        variables: &'r Variables<'a>,
        callees: &'a dyn Callees,
        report: &'r mut Report,
    ) -> Self {
        let mut loop_variables = Vec::new();
        tree.statements.iter().for_each(|each| each.value.loop_variables(&mut loop_variables));
        let (calls, scopes) = (Calls::new(text, callees), Scopes::default());
        Self { text, variables, report, calls, scopes, loop_variables, waits: Vec::new() }
    }

    pub fn statement(&mut self, statement: &'a tree::Statement) -> Statement<'a> {
        let tree::Statement { targets, value, after } = statement;
        let written = targets.iter().map(|target| self.variables.written(target.of(self.text)));
        Statement {
            results: written.map(|written| Some(written?.index)).collect(),
            value: self.value(value, Wanted::Targets(targets)),
            after: after.iter().map(|&mention| self.read(mention)).collect(),
            waits: std::mem::take(&mut self.waits),
        }
    }

    /// The names of the callees, by number.
    pub fn into_called(self) -> Vec<String> {
        self.calls.into_names()
    }

    fn value(&mut self, expression: &'a Expression, wanted: Wanted) -> Value<'a> {
        let head = expression.head;
        let form = match &expression.form {
            tree::Form::Variable => Form::Variable(self.read(head)),
            tree::Form::Literal(bytes) => Form::Literal(bytes),
            tree::Form::Call(arguments) if head.of(self.text) == CALL_FUNCTION => {
                if arguments.is_empty() {
                    let help = format!("it is written `{CALL_FUNCTION}(name, arguments...)`");
                    let message = format!("`{CALL_FUNCTION}` needs the name of what to call");
                    self.report.add(head, || Mistake::new(message, help));
                }
                Form::Dynamic(self.arguments(arguments))
            }
            tree::Form::Call(arguments) => Form::Call {
                callee: self
                    .calls
                    .check(head, arguments.len(), wanted, self.report)
                    .unwrap_or(UNRESOLVED),
                arguments: self.arguments(arguments),
            },
            tree::Form::Loop { axes, body } => Form::Loop(self.for_each(axes, body, wanted).into()),
            tree::Form::If { condition, branches } => Form::If {
                condition: self.value(condition, Wanted::First).into(),
                branches: self.branches(branches, wanted),
            },
            tree::Form::OrElse(branches) => Form::OrElse(self.branches(branches, wanted)),
            tree::Form::Reduce(set) => Form::Reduce {
                callee: self.calls.check_reducer(head, wanted, self.report).unwrap_or(UNRESOLVED),
                set: self.value(set, Wanted::First).into(),
            },
        };
        let value = Value { head, form };
        if let (true, Wanted::Targets(&[_, surplus, ..])) = (value.is_plain(), wanted) {
            self.report.add(surplus, || {
                let message = format!("{} is a single value", quoted(head.of(self.text)));
                Mistake::new(message, "only a call gives several results; assign one name a line")
            });
        }
        value
    }

    fn arguments(&mut self, arguments: &'a [Expression]) -> Vec<Value<'a>> {
        arguments.iter().map(|each| self.value(each, Wanted::First)).collect()
    }

    fn branches(&mut self, branches: &'a [Expression; 2], wanted: Wanted) -> Box<Branches<'a>> {
        self.scopes.enter(std::iter::empty());
        let values = branches.each_ref().map(|branch| self.value(branch, wanted));
        Box::new(Branches { parameters: self.scopes.leave(), values })
    }

    fn for_each(
        &mut self,
        axes: &'a [tree::Axis],
        body: &'a Expression,
        wanted: Wanted,
    ) -> Loop<'a> {
        // The sets are outside the loop, so they come before its variables exist.
        let resolved = axes.iter().map(|axis| self.axis(axis)).collect();
        let text = self.text;
        let names = axes.iter().flat_map(tree::Axis::bindings).map(|binding| binding.name);
        self.scopes.enter(names.clone().map(|span| (span.of(text), span)));
        names.filter(|span| span.of(text) != DISCARD).for_each(|span| self.refuse_shadowing(span));
        let body = self.value(body, wanted);
        Loop { axes: resolved, parameters: self.scopes.leave(), body }
    }

    fn axis(&mut self, axis: &'a tree::Axis) -> Axis<'a> {
        let mut source = |binding: &'a tree::Binding| self.value(&binding.source, Wanted::First);
        match axis {
            tree::Axis::Items(only) => Axis::Items(source(only)),
            tree::Axis::Groups { by, first, joined } => Axis::Groups {
                by: *by,
                first: source(first),
                joined: joined.iter().map(|(join, other)| (*join, source(other))).collect(),
            },
        }
    }

    fn refuse_shadowing(&mut self, span: Span) {
        let name = span.of(self.text);
        let earlier = self.scopes.find(name).map(|bound| bound.name).filter(|&other| other != span);
        if let Some(other) = earlier.or_else(|| self.variables.origin(name)) {
            self.report.add(span, || {
                let message = format!("loop variable `{name}` hides another variable");
                Mistake::new(message, "rename one of the two").related(other, "the other variable")
            });
        }
    }

    /// The number that the variable at `mention` has there.
    fn read(&mut self, mention: Span) -> usize {
        let name = mention.of(self.text);
        let home = if let Some(bound) = self.scopes.find(name) {
            bound.slot
        } else if let Some(written) = self.variables.written(name) {
            self.waits.extend(written.statement.map(|statement| Wait { mention, statement }));
            Slot { depth: 0, index: written.index }
        } else {
            self.refuse_unwritten(mention);
            return UNRESOLVED;
        };
        if self.scopes.is_exhausted() {
            return UNRESOLVED;
        }
        let index = self.scopes.capture(name, home);
        if self.scopes.is_exhausted() {
            let message = format!("the loops use more than {MAX_CAPTURES} outer variables in all");
            let help = "a variable counts once for each loop or branch around it; nest fewer";
            self.report.add(mention, || Mistake::new(message, help));
        }
        index
    }

    fn refuse_unwritten(&mut self, mention: Span) {
        let Self { text, variables, report, calls, scopes, loop_variables, .. } = self;
        let name = mention.of(text);
        if let Some(declaration) = variables.declaration(name) {
            // An output has been reported where it is declared.
            if declaration.role != Role::Output {
                report.add(mention, || {
                    variables.never_assigned("", name).related(declaration.name, "declared here")
                });
            }
            return;
        }
        report.add(mention, || {
            let namesakes = loop_variables.iter().filter(|other| other.of(text) == name);
            if let Some(&nearest) =
                namesakes.min_by_key(|other| other.start.abs_diff(mention.start))
            {
                let help = "a loop variable exists only in the body, after the `:`";
                return Mistake::new(format!("`{name}` is used outside its loop"), help)
                    .related(nearest, "the loop variable");
            }
            let help = if calls.find(name).is_some() {
                format!("`{name}` is a function; call it, as in `{name}(...)`")
            } else {
                did_you_mean(name, scopes.names().chain(variables.names())).unwrap_or_else(|| {
                    format!("assign it, declare it as an input, or write \"{name}\" if it is text")
                })
            };
            Mistake::new(format!("unknown variable `{name}`"), help)
        });
    }
}

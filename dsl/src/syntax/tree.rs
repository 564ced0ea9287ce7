//! A composition as it is written. A name is its span of the text.

use dandelion_data::Bytes;

use crate::graph::{GroupBy, Join, Shape};
use crate::span::Span;

/// Stands in for a result or a loop variable that is not wanted.
pub const DISCARD: &str = "_";

#[derive(Clone, Debug, Default)]
pub struct Composition {
    pub declarations: Vec<Declaration>,
    pub statements: Vec<Statement>,
}

/// One name of a line such as `input item a, b`.
#[derive(Clone, Copy, Debug)]
pub struct Declaration {
    pub role: Role,
    pub shape: Shape,
    pub name: Span,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Input,
    Output,
    Ephemeral,
}

/// `targets = value after names`.
#[derive(Clone, Debug)]
pub struct Statement {
    pub targets: Vec<Span>,
    pub value: Expression,
    pub after: Vec<Span>,
}

/// Anything that has results. Any form may stand wherever another does.
#[derive(Clone, Debug)]
pub struct Expression {
    /// Where it is reported: the variable, the literal, the callee, `for` or `if`. For a `reduce` it is
    /// the function, and for an `or else` those words.
    pub head: Span,
    pub form: Form,
}

#[derive(Clone, Debug)]
pub enum Form {
    Variable,
    Literal(Bytes),
    Call(Vec<Expression>),
    Loop { axes: Vec<Axis>, body: Box<Expression> },
    If { condition: Box<Expression>, branches: Box<[Expression; 2]> },
    OrElse(Box<[Expression; 2]>),
    Reduce(Box<Expression>),
}

/// One dimension of a loop.
#[derive(Clone, Debug)]
pub enum Axis {
    Items(Binding),
    Groups { by: GroupBy, first: Binding, joined: Vec<(Join, Binding)> },
}

/// `name in source`.
#[derive(Clone, Debug)]
pub struct Binding {
    pub name: Span,
    pub source: Expression,
}

impl Composition {
    pub fn declared(&self, role: Role) -> impl Iterator<Item = &Declaration> {
        self.declarations.iter().filter(move |declaration| declaration.role == role)
    }
}

impl Expression {
    /// Adds the variables of every loop in this expression to `found`.
    pub fn loop_variables(&self, found: &mut Vec<Span>) {
        match &self.form {
            Form::Variable | Form::Literal(_) => {}
            Form::Call(arguments) => arguments.iter().for_each(|inner| inner.loop_variables(found)),
            Form::Loop { axes, body } => {
                for binding in axes.iter().flat_map(Axis::bindings) {
                    found.push(binding.name);
                    binding.source.loop_variables(found);
                }
                body.loop_variables(found);
            }
            Form::If { condition, branches } => {
                condition.loop_variables(found);
                branches.iter().for_each(|branch| branch.loop_variables(found));
            }
            Form::OrElse(branches) => branches.iter().for_each(|inner| inner.loop_variables(found)),
            Form::Reduce(set) => set.loop_variables(found),
        }
    }
}

impl Axis {
    pub fn bindings(&self) -> impl Iterator<Item = &Binding> + Clone {
        let (first, joined) = match self {
            Self::Items(only) => (only, &[][..]),
            Self::Groups { first, joined, .. } => (first, &joined[..]),
        };
        std::iter::once(first).chain(joined.iter().map(|(_, binding)| binding))
    }
}

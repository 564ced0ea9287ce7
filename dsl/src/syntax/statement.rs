//! Declarations and statements.

use dandelion_data::wording::did_you_mean;

use super::branches::{IF, OR_ELSE};
use super::cursor::{Cursor, ROLES};
use super::expression::expression;
use super::lexer::Kind;
use super::tree::{Composition, Declaration, Form, Statement};
use super::{Parsed, fail};
use crate::graph::Shape;
use crate::span::Span;

const SHAPES: [(&str, Shape); 2] = [("item", Shape::Item), ("set", Shape::Set)];

const DECLARATION: &str = "a declaration is written `input item a, b` or `output set c`";
const STATEMENT: &str = "a statement is written `y = f(x)`, `a, b = f(x)` or `f(x)`";

/// Adds one declaration or statement to `tree`.
pub fn line(cursor: &mut Cursor, tree: &mut Composition) -> Parsed<()> {
    let help = if cursor.at_declaration() {
        let role = cursor.one_of(&ROLES, DECLARATION)?;
        let shape = cursor.one_of(&SHAPES, DECLARATION)?;
        let declared = names(cursor, DECLARATION)?.into_iter();
        tree.declarations.extend(declared.map(|name| Declaration { role, shape, name }));
        "put commas between the names, and anything else on a line of its own"
    } else {
        tree.statements.push(statement(cursor)?);
        "each statement has a line of its own, and only `after` may follow its value"
    };
    match cursor.kind() {
        Kind::Break | Kind::End => Ok(()),
        Kind::Close => fail(cursor.span(), "this `)` closes nothing", "remove it"),
        _ if cursor.at_word("or") => cursor.expected("the end of the line", OR_ELSE),
        _ if cursor.at_word("else") => fail(cursor.span(), "this `else` has no `if`", OR_ELSE),
        _ if cursor.at_word("if") => fail(cursor.span(), "`if` comes before its branches", IF),
        _ => cursor.expected("the end of the line", help),
    }
}

fn statement(cursor: &mut Cursor) -> Parsed<Statement> {
    let assigns =
        cursor.at(Kind::Word) && matches!(cursor.peek().kind(), Kind::Equals | Kind::Comma);
    let targets = if assigns { targets(cursor)? } else { Vec::new() };
    let value = expression(cursor, 0)?;
    if !assigns && matches!(value.form, Form::Variable | Form::Literal(_)) {
        return not_a_statement(cursor, value.head);
    }
    let after = if cursor.eat_word("after") {
        names(cursor, "`after` takes variables, as in `y = f(x) after a, b`")?
    } else {
        Vec::new()
    };
    Ok(Statement { targets, value, after })
}

/// `a, _, b =`
fn targets(cursor: &mut Cursor) -> Parsed<Vec<Span>> {
    let mut targets = vec![cursor.name_or_discard(STATEMENT)?];
    while cursor.eat(Kind::Comma) {
        // The rest of the list looks like a statement of its own to the cursor.
        cursor.eat(Kind::Break);
        targets.push(cursor.name_or_discard(STATEMENT)?);
    }
    if cursor.eat(Kind::Equals) { Ok(targets) } else { cursor.expected("`,` or `=`", STATEMENT) }
}

fn names(cursor: &mut Cursor, help: &str) -> Parsed<Vec<Span>> {
    let mut names = vec![cursor.name(help)?];
    while cursor.eat(Kind::Comma) {
        names.push(cursor.name(help)?);
    }
    Ok(names)
}

/// Guesses what a line that starts with a lone variable or literal was meant to be.
fn not_a_statement<T>(cursor: &Cursor, head: Span) -> Parsed<T> {
    let word = head.of(cursor.text);
    let is_shape = |word| SHAPES.iter().any(|&(shape, _)| shape == word);
    if cursor.at_end_of_statement() {
        fail(head, "a value alone is not a statement", STATEMENT)
    } else if word == "after" {
        fail(head, "`after` cannot start a line", "move it to the end of its statement")
    } else if is_shape(word) || is_shape(cursor.spelling()) {
        let help = did_you_mean(word, ROLES.map(|(role, _)| role));
        let message = "a declaration starts with `input`, `output` or `ephemeral`";
        fail(head, message, help.as_deref().unwrap_or(DECLARATION))
    } else {
        cursor.expected("`=` or `(`", STATEMENT)
    }
}

//! `for each`, with its groups and joins, and `reduce`.

use dandelion_data::wording::did_you_mean;

use super::cursor::Cursor;
use super::expression::{expression, primary};
use super::lexer::Kind;
use super::tree::{Axis, Binding, Expression, Form};
use super::{Parsed, fail};
use crate::graph::{GroupBy, Join};
use crate::limits::MAX_LOOP_VARIABLES;

const GROUPINGS: [(&str, GroupBy); 2] = [("key", GroupBy::Key), ("name", GroupBy::Name)];
const JOINS: [(&str, Join); 4] =
    [("inner", Join::Inner), ("left", Join::Left), ("right", Join::Right), ("full", Join::Full)];

const LOOP: &str = "a loop is written `for each x in xs : f(x)`";
const GROUPS: &str = "a loop over groups is written `for each group g in xs by key : f(g)`";
const JOIN: &str = "a join is written `for each group l in ls, r in rs by key inner : f(l, r)`";
const REDUCE: &str = "a reduction is written `reduce f over xs`, where `f` takes two inputs";

/// Reads a loop from its `for`. Its parts stand inside `depth` expressions.
pub fn for_each(cursor: &mut Cursor, depth: usize) -> Parsed<Form> {
    cursor.take();
    cursor.one_of(&[("each", ())], LOOP)?;
    let mut axes = vec![axis(cursor, depth)?];
    while cursor.eat(Kind::Comma) {
        axes.push(axis(cursor, depth)?);
    }
    if let Some(surplus) = axes.iter().flat_map(Axis::bindings).nth(MAX_LOOP_VARIABLES) {
        let message = format!("this loop has more than {MAX_LOOP_VARIABLES} variables");
        return fail(surplus.name, message, "split it into several loops");
    }
    if !cursor.eat(Kind::Colon) {
        return cursor.expected("`:`", if cursor.at_word("by") { GROUPS } else { LOOP });
    }
    Ok(Form::Loop { axes, body: Box::new(expression(cursor, depth)?) })
}

/// Reads a reduction from its `reduce`.
pub fn reduce(cursor: &mut Cursor, depth: usize) -> Parsed<Expression> {
    cursor.take();
    if cursor.at_word("over") && !cursor.peek().at_word("over") {
        return cursor.expected("a function", REDUCE);
    }
    let head = cursor.name(REDUCE)?;
    cursor.one_of(&[("over", ())], REDUCE)?;
    Ok(Expression { head, form: Form::Reduce(Box::new(primary(cursor, depth)?)) })
}

fn axis(cursor: &mut Cursor, depth: usize) -> Parsed<Axis> {
    if !at_group(cursor) {
        return binding(cursor, depth, LOOP).map(Axis::Items);
    }
    cursor.take();
    let first = binding(cursor, depth, GROUPS)?;
    let mut others = Vec::new();
    while cursor.eat(Kind::Comma) {
        if at_group(cursor) {
            return fail(cursor.span(), "a join says `group` only once", JOIN);
        }
        others.push(binding(cursor, depth, JOIN)?);
    }
    let help = if others.is_empty() { GROUPS } else { JOIN };
    cursor.one_of(&[("by", ())], help)?;
    let by = cursor.one_of(&GROUPINGS, help)?;
    let joined = match cursor.eat_one_of(&JOINS) {
        None if others.is_empty() => Vec::new(),
        None => return missing_join(cursor),
        Some(_) if others.is_empty() => {
            let word = cursor.previous();
            let message = format!("`{}` needs two or more sets to join", word.of(cursor.text));
            return fail(word, message, format!("remove it, or add a set; {JOIN}"));
        }
        Some(join) => others.into_iter().map(|other| (join, other)).collect(),
    };
    Ok(Axis::Groups { by, first, joined })
}

/// In `for each group in groups`, `group` is the variable.
fn at_group(cursor: &Cursor) -> bool {
    cursor.at_word("group") && cursor.peek().at(Kind::Word) && !cursor.peek().at_word("in")
}

fn binding(cursor: &mut Cursor, depth: usize, help: &str) -> Parsed<Binding> {
    let name = cursor.name_or_discard(help)?;
    cursor.one_of(&[("in", ())], help)?;
    Ok(Binding { name, source: expression(cursor, depth)? })
}

fn missing_join<T>(cursor: &Cursor) -> Parsed<T> {
    let help = did_you_mean(cursor.spelling(), JOINS.map(|(word, _)| word));
    let choice = "say which groups to keep: those in every set (`inner`), in the first (`left`), \
                  in the last (`right`) or in any (`full`)";
    cursor.expected("the kind of join", help.as_deref().unwrap_or(choice))
}

//! Reads a handler's parameters, and from their types what each input is to become. A type comes from TypeScript,
//! from JSDoc, or from a default value.

use std::collections::HashMap;

use dandelion_abi::layout::MAX_SETS;
use dandelion_data::wording::quoted;

use super::tokens::{Token, begins, find, from, inside, split, text_at, tokenize};

/// How many aliases and arrays a type is followed through.
const MAX_DEPTH: usize = 8;

/// The most tokens of a type that are read, which bounds the work for any script.
const MAX_TOKENS: usize = 4096;

/// Types that no input can be converted to.
const REFUSED: [&str; 10] = [
    "ArrayBuffer",
    "Blob",
    "Date",
    "Function",
    "Map",
    "Promise",
    "ReadableStream",
    "RegExp",
    "Set",
    "URL",
];

#[derive(Debug)]
pub(super) struct Signature {
    /// Whether its one parameter is an object, as in `handler({ a, b })`, whose properties are the inputs.
    pub takes_object: bool,
    /// Whether it is written in TypeScript.
    pub is_typed: bool,
    pub parameters: Vec<Parameter>,
}

#[derive(Debug)]
pub(super) struct Parameter {
    pub name: String,
    /// A `Form` of `js/types.d.ts`.
    pub form: &'static str,
    pub is_list: bool,
    pub is_optional: bool,
}

/// The types that a script names, each with its definition.
#[derive(Default)]
pub(super) struct Types<'t, 'a>(HashMap<&'a str, &'t [Token<'a>]>);

/// A parameter, or a property of a pattern or a type: `name?: type = default`.
#[derive(Clone, Copy)]
struct Entry<'t, 'a> {
    first: Token<'a>,
    is_optional: bool,
    annotation: &'t [Token<'a>],
    default: &'t [Token<'a>],
}

impl<'t, 'a> Entry<'t, 'a> {
    fn of(tokens: &'t [Token<'a>]) -> Option<Self> {
        let first = *tokens.first()?;
        let is_optional = text_at(tokens, first.span) == "?";
        let rest = from(tokens, first.span + usize::from(is_optional));
        let end = find(rest, |index| rest[index].text == "=").unwrap_or(rest.len());
        let (annotation, default) = (from(&rest[..end], 1), from(rest, end + 1));
        Some(Self { first, is_optional: is_optional || !default.is_empty(), annotation, default })
    }
}

impl<'t, 'a> Types<'t, 'a> {
    /// Notes the type that `rest` begins to declare, if any.
    pub fn read(&mut self, rest: &'t [Token<'a>]) {
        let definition = match (rest[0].text, text_at(rest, 2)) {
            ("type", "=") => from(rest, 3),
            ("interface", "{") => from(rest, 2),
            ("enum", "{") => &rest[..1],
            _ => return,
        };
        self.0.insert(rest[1].text, definition);
    }

    fn definition(&self, name: &str) -> Option<&'t [Token<'a>]> {
        let rest = self.0.get(name)?;
        let rest = &rest[..rest.len().min(MAX_TOKENS)];
        Some(&rest[..end_of_type(rest)])
    }

    /// The property `name` of the object type `annotation`.
    fn member<'s>(&'s self, annotation: &'s [Token<'s>], name: &str) -> Option<Entry<'s, 's>> {
        let mut rest = inside(self.definition(text_at(annotation, 0)).unwrap_or(annotation));
        while !rest.is_empty() {
            let end = end_of_type(rest);
            let member = from(&rest[..end], usize::from(begins(rest, &["readonly"])));
            if let Some(entry) = Entry::of(member).filter(|it| it.first.name() == name) {
                return Some(entry);
            }
            rest = from(rest, end.max(1));
        }
        None
    }

    /// Sets what the type `annotation` says of `parameter`.
    fn apply(&self, annotation: &[Token<'_>], parameter: &mut Parameter) -> Result<(), String> {
        let mut rest = annotation;
        for _ in 0..MAX_DEPTH {
            let (empty, choices): (Vec<_>, Vec<_>) = split(rest, "|")
                .into_iter()
                .partition(|it| matches!(it[0].text, "undefined" | "null"));
            parameter.is_optional |= !empty.is_empty();
            let Some(&choice) = choices.first() else { return Ok(()) };
            let choice = from(choice, usize::from(begins(choice, &["readonly"])));
            let generic = find(choice, |index| choice[index].text == "<").unwrap_or(choice.len());
            // The last part of a name such as `dandelion.Item`.
            let name = choice[..generic].iter().rfind(|it| it.text != ".").map_or("", |it| it.text);
            let element = match choice {
                [element @ .., open, close] if (open.text, close.text) == ("[", "]") => element,
                [.., _] if matches!(name, "Array" | "ReadonlyArray") => {
                    from(&choice[..choice.len() - 1], generic + 1)
                }
                _ => {
                    let group = begins(choice, &["("]).then(|| inside(choice));
                    match group.or_else(|| self.definition(name)) {
                        Some(inner) => rest = inner,
                        None => return form_of(choice, name, parameter),
                    }
                    continue;
                }
            };
            if parameter.is_list {
                parameter.form = "json";
                return Ok(());
            }
            (parameter.is_list, rest) = (true, element);
        }
        Ok(())
    }
}

/// Where a type or a property ends: at a mark, or with a line that the next does not continue.
fn end_of_type(rest: &[Token<'_>]) -> usize {
    let continues = |token: Token<'_>| matches!(token.text, "|" | "&" | ":" | "=>");
    let is_end = |index: usize| match &rest[..=index] {
        [.., token] if matches!(token.text, ";" | ",") => true,
        &[.., last, token] => {
            !continues(last)
                && !continues(token)
                && (token.line > last.line || last.text == "}" && token.is_word())
        }
        _ => false,
    };
    find(rest, is_end).unwrap_or(rest.len())
}

fn form_of(choice: &[Token<'_>], name: &str, parameter: &mut Parameter) -> Result<(), String> {
    parameter.form = match name {
        _ if REFUSED.contains(&name) => {
            return Err(format!(
                "{} has the type `{name}`, which an input cannot have; use string, number, bigint, boolean, \
                 Buffer, Item, an object type, or an array of one of those",
                quoted(&parameter.name)
            ));
        }
        "string" | "String" | "any" | "unknown" | "*" | "enum" => "text",
        "number" | "Number" => "number",
        "bigint" => "bigint",
        "boolean" | "Boolean" => "boolean",
        "Buffer" | "Uint8Array" => "bytes",
        "Item" => "item",
        "Request" => "request",
        _ => form_of_literal(choice).unwrap_or("json"),
    };
    Ok(())
}

fn form_of_literal(value: &[Token<'_>]) -> Option<&'static str> {
    let first = value.get(usize::from(begins(value, &["-"])))?;
    Some(match first.text {
        "true" | "false" => "boolean",
        "{" => "json",
        "Buffer" => "bytes",
        _ if first.is_string() => "text",
        text if text.starts_with(|it: char| it.is_ascii_digit() || it == '.') => {
            if text.ends_with('n') { "bigint" } else { "number" }
        }
        _ => return None,
    })
}

/// Each `@param {type} name` of a JSDoc comment. `inputs.name` counts as `name`, and `[name]` is optional.
fn documented<'t, 'a>(doc: &'t [Token<'a>]) -> impl Iterator<Item = Entry<'t, 'a>> {
    let tags = (0..doc.len()).filter(|&at| begins(&doc[at..], &["@", "param", "{"]));
    tags.filter_map(|at| {
        let rest = from(doc, at + 2 + doc[at + 2].span);
        let is_bracketed = begins(rest, &["["]);
        let name = from(rest, usize::from(is_bracketed));
        let first = *name.get(if text_at(name, 1) == "." { 2 } else { 0 })?;
        let (is_optional, annotation) = match inside(&doc[at + 2..]) {
            [annotation @ .., last] if last.text == "=" => (true, annotation),
            annotation => (is_bracketed, annotation),
        };
        Some(Entry { first, is_optional, annotation, default: &[] })
    })
}

/// The text of a JSDoc comment, without the star that begins each line. Prose loses its quotes, which need not pair.
fn text_of_doc(doc: &str) -> String {
    let lines = doc.lines().map(|line| line.trim_start_matches([' ', '\t', '/', '*']));
    lines.collect::<Vec<_>>().join(" ").replace(['/', '`'], " ").replace(['\'', '"'], "\"\"")
}

impl Signature {
    /// Reads the tokens between a function's parentheses, with its JSDoc comment. The error is the author's mistake.
    pub fn read(list: &[Token<'_>], doc: &str, types: &Types<'_, '_>) -> Result<Self, String> {
        let doc = text_of_doc(doc);
        let mut doc = tokenize(&doc);
        doc.truncate(MAX_TOKENS);
        let entries = |list| split(list, ",").into_iter().filter_map(Entry::of).collect::<Vec<_>>();
        let mut given = entries(&list[..list.len().min(MAX_TOKENS)]);
        let is_typed = given.iter().any(|it| !it.annotation.is_empty());
        let mut object = None;
        if let [only] = given[..]
            && only.first.text == "{"
        {
            let in_doc = documented(&doc).next().map_or(&[][..], |it| it.annotation);
            object = Some(if is_typed { only.annotation } else { in_doc });
            given = entries(inside(list));
        }
        let read = |entry: &Entry<'_, '_>| {
            let name = entry.first.name();
            if !entry.first.is_word() && !entry.first.is_string() {
                return Err("each parameter of `handler` is an input, and so needs a name; write \
                            `handler(a, b)` or `handler({ a, b })`, with no `...`"
                    .into());
            }
            // In a pattern, a colon renames.
            let typed = match object {
                Some(object) => types.member(object, name),
                None => Some(*entry).filter(|it| !it.annotation.is_empty()),
            };
            let typed = typed.or_else(|| documented(&doc).find(|it| it.first.text == name));
            let is_optional = entry.is_optional || typed.is_some_and(|it| it.is_optional);
            let mut parameter =
                Parameter { name: name.into(), form: "text", is_list: false, is_optional };
            if let Some(typed) = typed {
                types.apply(typed.annotation, &mut parameter)?;
            } else {
                parameter.is_list = begins(entry.default, &["["]);
                let value = from(entry.default, usize::from(parameter.is_list));
                parameter.form = form_of_literal(value).unwrap_or("text");
            }
            Ok(parameter)
        };
        // One more than a function can have, so that the check of its inputs refuses it.
        let parameters =
            given.iter().take(MAX_SETS + 1).map(read).collect::<Result<_, String>>()?;
        Ok(Self { takes_object: object.is_some(), is_typed, parameters })
    }
}

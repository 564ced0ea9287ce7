//! Reads from a script's text whether it is a handler or a program. The text decides, since a function's inputs
//! must be known before anything runs.

use std::collections::HashMap;

use dandelion_data::wording::{did_you_mean, quoted};

use super::signature::{Signature, Types};
use super::tokens::{Token, begins, from, inside, outermost, split, text_at, tokenize};

/// How many names and wrapping calls are followed from the export to the function.
const MAX_STEPS: usize = 8;

/// How many regular expressions are compiled before the snapshot.
const MAX_PATTERNS: usize = 256;

/// What a statement that only defines something begins with.
const DEFINING: [&str; 15] = [
    "abstract",
    "async",
    "class",
    "const",
    "declare",
    "enum",
    "export",
    "exports",
    "function",
    "import",
    "interface",
    "let",
    "module",
    "type",
    "var",
];

/// What a script is.
#[derive(Debug)]
pub(super) struct Outline {
    /// Whether it has the syntax of an ES module.
    pub is_module: bool,
    pub kind: Kind,
    /// Its first regular expressions, as literals.
    pub patterns: Vec<String>,
}

#[derive(Debug)]
pub(super) enum Kind {
    /// It has no signature if the function is made elsewhere.
    Handler {
        line: usize,
        signature: Option<Signature>,
    },
    Program,
    Mistake {
        line: usize,
        message: String,
    },
}

/// A name that is given a value.
#[derive(Clone, Copy)]
struct Binding<'t, 'a> {
    name: &'a str,
    line: usize,
    doc: &'a str,
    /// The tokens from the start of the value on. There are none if it comes from another module.
    value: &'t [Token<'a>],
}

/// The top level of a script.
#[derive(Default)]
struct TopLevel<'t, 'a> {
    declared: HashMap<&'a str, Binding<'t, 'a>>,
    types: Types<'t, 'a>,
    exported: Vec<Binding<'t, 'a>>,
    /// The line where it exports names that its text does not show.
    exports_unseen: Option<usize>,
    is_module: bool,
    /// Whether any statement does more than define something.
    acts: bool,
}

impl Outline {
    pub fn of(script: &[u8]) -> Self {
        let text = String::from_utf8_lossy(script);
        let (tokens, mut top) = (tokenize(&text), TopLevel::default());
        let (mut doc, mut last) = ("", None::<Token<'_>>);
        for index in outermost(&tokens) {
            let token = tokens[index];
            if last.is_none_or(|last| begins_statement(last, token)) {
                doc = token.doc;
                top.acts |= token.text == "(" || token.is_word() && !DEFINING.contains(&token.text);
            }
            if last.is_none_or(|last| last.text != ".") {
                top.read(&tokens[index..], doc);
            }
            last = tokens.get(index + token.span - 1).copied();
        }
        let has = |texts: &[&str]| (0..tokens.len()).any(|at| begins(&tokens[at..], texts));
        let awaits = outermost(&tokens).any(|index| tokens[index].text == "await");
        let is_common = has(&["require", "("]) || has(&["exports"]);
        let is_module = top.is_module || has(&["import", ".", "meta"]) || awaits && !is_common;
        let asks_if_main = has(&["require", ".", "main"]) || has(&["meta", ".", "main"]);
        let patterns = tokens.iter().filter(|it| it.text.len() > 2 && it.text.starts_with('/'));
        let patterns = patterns.take(MAX_PATTERNS).map(|it| it.text.into()).collect();
        Self { is_module, kind: top.kind(&tokens, asks_if_main), patterns }
    }
}

fn begins_statement(last: Token<'_>, token: Token<'_>) -> bool {
    let ends_a_value = last.is_word() || last.is_string() || last.text.ends_with(char::is_numeric);
    matches!(last.text, ";" | "}") && !matches!(token.text, "from" | "as" | "satisfies")
        || token.line > last.line && (ends_a_value || matches!(last.text, ")" | "]" | "}"))
}

impl<'t, 'a> TopLevel<'t, 'a> {
    /// Notes the declaration or the export that `rest` begins with, if any.
    fn read(&mut self, rest: &'t [Token<'a>], doc: &'a str) {
        let (line, second) = (rest[0].line, text_at(rest, 1));
        let binding = |name, value| Binding { name, line, doc, value };
        if let Some((name, value)) = declaration(rest) {
            self.declared.insert(name, binding(name, value));
        }
        self.types.read(rest);
        let exports = from(rest, if begins(rest, &["module", "."]) { 2 } else { 0 });
        match (rest[0].text, second) {
            ("import", _) => self.is_module |= !matches!(second, "(" | "type"),
            ("export", "=") => self.read_all(binding("default", from(rest, 2))),
            ("export", _) => {
                self.is_module = true;
                self.read_export(binding("default", from(rest, 1)));
            }
            _ if begins(exports, &["exports", "="]) => {
                self.read_all(binding("default", from(exports, 2)));
            }
            _ if begins(exports, &["exports", "."]) && text_at(exports, 3) == "=" => {
                self.exported.push(binding(exports[2].text, from(exports, 4)));
            }
            _ if begins(exports, &["exports", "["]) && text_at(exports, 4) == "=" => {
                self.exported.push(binding(exports[2].name(), from(exports, 5)));
            }
            ("Object", ".") if text_at(rest, 3) == "(" => {
                let has = |name| inside(&rest[3..]).iter().take(64).any(|it| it.name() == name);
                self.exported
                    .extend((has("exports") && has("handler")).then(|| binding("handler", &[])));
            }
            _ => {}
        }
    }

    /// Reads what follows the word `export`.
    fn read_export(&mut self, export: Binding<'t, 'a>) {
        let rest = export.value;
        let declared = declaration(from(rest, usize::from(begins(rest, &["async"]))));
        match (text_at(rest, 0), declared) {
            (_, Some((name, value))) => self.exported.push(Binding { name, value, ..export }),
            ("default", _) => self.read_all(Binding { value: from(rest, 1), ..export }),
            ("*", _) => self.exports_unseen = Some(export.line),
            ("{", _) => self.exported.extend(split(inside(rest), ",").into_iter().map(|part| {
                let is_own = text_at(rest, rest[0].span) != "from";
                let value = if is_own { &part[..1] } else { &[] };
                Binding { name: part[part.len() - 1].name(), value, ..export }
            })),
            ("const" | "let" | "var", _) => {
                let names = inside(from(rest, 1)).iter().filter(|it| it.is_word());
                self.exported.extend(names.map(|it| Binding {
                    name: it.text,
                    value: &[],
                    ..export
                }));
            }
            _ => {}
        }
    }

    /// Reads the value of `module.exports` or `export default`.
    fn read_all(&mut self, all: Binding<'t, 'a>) {
        let value = from(all.value, usize::from(begins(all.value, &["async"])));
        match text_at(value, 0) {
            "{" => {
                for member in split(inside(value), ",") {
                    let (line, doc) = (member[0].line, member[0].doc);
                    let member = from(member, usize::from(begins(member, &["async"])));
                    let name = member.first().map_or("", Token::name);
                    let value = match text_at(member, 1) {
                        ":" => from(member, 2),
                        "" => member,
                        _ => from(member, 1),
                    };
                    self.exports_unseen = self.exports_unseen.or((name == "...").then_some(line));
                    self.exported.push(Binding { name, line, doc, value });
                }
            }
            "handler" => self.exported.push(Binding { name: "handler", ..all }),
            "function" if text_at(value, 1) == "handler" => {
                self.exported.push(Binding { name: "handler", ..all });
            }
            _ if text_at(value, 1) == "(" && value[0].text != "function" => {
                self.exports_unseen = Some(all.line);
            }
            _ => self.exported.push(all),
        }
    }

    fn kind(&self, tokens: &[Token<'_>], asks_if_main: bool) -> Kind {
        if let Some(&export) = self.exported.iter().rfind(|it| it.name == "handler") {
            return self.handler(export);
        } else if asks_if_main {
            return Kind::Program;
        } else if let Some(line) = self.exports_unseen {
            let declared = self.declared.get("handler").map(|&it| self.handler(it));
            return declared.unwrap_or(Kind::Handler { line, signature: None });
        }
        let mut uses = HashMap::<_, usize>::new();
        tokens.iter().for_each(|token| *uses.entry(token.text).or_default() += 1);
        let is_unused = |it: &&Binding<'_, '_>| {
            uses.get(it.name) == Some(&1) && parameter_list(it.value).is_some()
        };
        let mut unused: Vec<_> = self.declared.values().filter(is_unused).collect();
        unused.sort_unstable_by_key(|it| (it.line, it.name));
        let mut candidates = self.exported.iter().chain(unused);
        let is_near = |name| name == "handler" || did_you_mean(name, ["handler"]).is_some();
        let near = candidates.clone().find(|it| is_near(it.name));
        let (line, advice) = match (near, candidates.next()) {
            (Some(it), _) if it.name == "handler" => (
                it.line,
                "; write `export` before it, or `exports.handler = handler` after it".into(),
            ),
            (Some(it), _) => {
                (it.line, format!("; did you mean `handler` for {}?", quoted(it.name)))
            }
            (None, Some(it)) if !self.acts => (
                it.line,
                format!(", and only defines things; export {} as `handler`", quoted(it.name)),
            ),
            _ if tokens.is_empty() => (1, ", and is empty; add one".into()),
            _ => return Kind::Program,
        };
        Kind::Mistake { line, message: format!("the script exports no `handler`{advice}") }
    }

    /// Follows names, and the first argument of a call such as `withLogging(…)`, to the function.
    fn handler(&self, mut at: Binding<'t, 'a>) -> Kind {
        for _ in 0..MAX_STEPS {
            let (line, value) = (at.line, at.value);
            if let Some(list) = parameter_list(value) {
                return match Signature::read(list, at.doc, &self.types) {
                    Ok(signature) => Kind::Handler { line, signature: Some(signature) },
                    Err(message) => Kind::Mistake { line, message },
                };
            }
            let callee =
                1 + from(value, 1).chunks(2).take_while(|it| it[0].text == ".").count() * 2;
            match self.declared.get(text_at(value, 0)) {
                _ if text_at(value, callee) == "(" => at.value = inside(&value[callee..]),
                Some(&declared) if callee == 1 => at = declared,
                _ => break,
            }
        }
        Kind::Handler { line: at.line, signature: None }
    }
}

/// The name and the value of the function or the variable that `rest` begins to declare.
fn declaration<'t, 'a>(rest: &'t [Token<'a>]) -> Option<(&'a str, &'t [Token<'a>])> {
    /// The most tokens, outside brackets, in a variable's type.
    const MAX_TYPE: usize = 32;
    let name = rest.get(1).filter(|it| it.is_word())?.text;
    match (rest[0].text, text_at(rest, 2)) {
        ("function", _) => Some((name, rest)),
        ("const" | "let" | "var", "=" | ":") => {
            let end =
                outermost(rest).take(MAX_TYPE).find(|&it| matches!(rest[it].text, "=" | ";"))?;
            Some((name, from(rest, end + 1)))
        }
        _ => None,
    }
}

/// The tokens of the parameters, if `value` begins with a function.
fn parameter_list<'t, 'a>(value: &'t [Token<'a>]) -> Option<&'t [Token<'a>]> {
    /// The most tokens, outside brackets, before the parameters.
    const MAX_HEAD: usize = 32;
    let value = from(value, usize::from(begins(value, &["async"])));
    if text_at(value, 1) == "=>" {
        return Some(&value[..1]);
    } else if !matches!(text_at(value, 0), "function" | "(" | "<") {
        return None;
    }
    let list = &value[outermost(value).take(MAX_HEAD).find(|&it| value[it].text == "(")?..];
    matches!(text_at(list, list[0].span), "=>" | "{" | ":").then(|| inside(list))
}

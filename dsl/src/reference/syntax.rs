//! Reads the text. Keywords need no space after them, so it goes by characters, not by tokens.

use dandelion_data::MAX_NAME;
use dandelion_data::wording::quoted;
use nom::branch::alt;
use nom::bytes::complete::{take_till, take_while, take_while1};
use nom::character::complete::{char, satisfy};
use nom::combinator::recognize;
use nom::multi::many0_count;
use nom::{IResult, Parser};

use super::tree::{Application, Composition, Header, Input, Output, Program, Split};
use crate::diagnostics::{Diagnostics, Mistake, Report};
use crate::graph::Join;
use crate::limits::MAX_COMPOSITIONS;
use crate::span::Span;

const SPLITS: [(&str, (Split, bool)); 5] = [
    ("all", (Split::All, false)),
    ("each", (Split::Each, false)),
    ("keyed", (Split::Keyed, false)),
    ("anyEach", (Split::Each, true)),
    ("anyKeyed", (Split::Keyed, true)),
];

const JOINS: [(&str, Option<Join>); 5] = [
    ("inner", Some(Join::Inner)),
    ("left", Some(Join::Left)),
    ("right", Some(Join::Right)),
    ("full", Some(Join::Full)),
    ("cross", None),
];

const DECLARATION: &str = "declare what is called as `function name(a, b) => (c);`";
const COMPOSITION: &str = "write `composition name(a, b) => (c) { … }`, with no `;` after it";
const APPLICATION: &str = "write `name(parameter = all set) => (set = result);`";
const SPLIT: &str = "write `all`, `each`, `keyed`, `anyEach` or `anyKeyed` before the set, and `optional` before that";
const JOIN: &str = "write `by a inner b;`, with `inner`, `left`, `right`, `full` or `cross`";

type Parsed<T> = Result<T, (Span, Mistake)>;

struct Cursor<'a> {
    text: &'a str,
    /// The rest of the text, with no space at its start.
    rest: &'a str,
    /// The advice for a mistake at this point.
    help: &'static str,
}

/// No `.flow` text begins with a keyword, a space and a name, or has an arrow.
pub fn recognises(text: &str) -> bool {
    let mut cursor = Cursor::new(text);
    let start = cursor.rest;
    ["function", "composition"].into_iter().find(|keyword| cursor.eat(keyword)).is_some_and(
        |keyword| {
            let has_space = start.len() > cursor.rest.len() + keyword.len();
            cursor.name().is_ok()
                && cursor.rest.starts_with('(')
                && (has_space || cursor.list(Cursor::name).is_ok() && cursor.eat("=>"))
        },
    )
}

pub fn parse(text: &str) -> Result<Program, Diagnostics> {
    let (mut program, mut report) = (Program::default(), Report::default());
    if let Err((span, mistake)) = Cursor::new(text).program(&mut program) {
        report.add(span, || mistake);
    }
    report.finish(text).map(|()| program)
}

/// White space, and comments as in a `.flow` text.
fn space(text: &str) -> IResult<&str, usize, ()> {
    many0_count(alt((
        take_while1(char::is_whitespace),
        recognize((char('#'), take_till(|c| c == '\n'))),
    )))
    .parse(text)
}

fn identifier(text: &str) -> IResult<&str, &str, ()> {
    let first = satisfy(|c| c.is_ascii_alphabetic() || c == '_');
    recognize((first, take_while(|c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-')))
        .parse(text)
}

impl<'a> Cursor<'a> {
    fn new(text: &'a str) -> Self {
        let mut cursor = Self { text, rest: text, help: DECLARATION };
        cursor.take(0);
        cursor
    }

    fn program(&mut self, program: &mut Program) -> Parsed<()> {
        while !self.rest.is_empty() {
            self.help = DECLARATION;
            if self.eat("function") {
                program.declarations.push(self.header()?);
                self.expect(";")?;
                continue;
            }
            self.help = COMPOSITION;
            if !self.eat("composition") {
                return Err(self.expected("`function` or `composition`"));
            }
            let composition = self.composition()?;
            let name = composition.header.name;
            let mut earlier = program.compositions.iter().map(|earlier| earlier.header.name);
            if let Some(first) = earlier.find(|earlier| earlier.of(self.text) == name.of(self.text))
            {
                let mistake = Mistake::new(
                    format!("`{}` is defined twice", name.of(self.text)),
                    "rename one",
                );
                return Err((name, mistake.related(first, "first defined here")));
            } else if program.compositions.len() == MAX_COMPOSITIONS {
                let message = format!("the text defines more than {MAX_COMPOSITIONS} compositions");
                return Err((name, Mistake::new(message, "split it into several texts")));
            }
            program.compositions.push(composition);
        }
        Ok(())
    }

    fn header(&mut self) -> Parsed<Header> {
        let (name, inputs) = (self.name()?, self.list(Self::name)?);
        self.expect("=>")?;
        Ok(Header { name, inputs, outputs: self.list(Self::name)? })
    }

    fn composition(&mut self) -> Parsed<Composition> {
        let (header, mut applications) = (self.header()?, Vec::new());
        self.expect("{")?;
        while !self.eat("}") {
            self.help = APPLICATION;
            let callee = self.name().map_err(|_| self.expected("a call or `}`"))?;
            let inputs = self.list(Self::input)?;
            self.expect("=>")?;
            let outputs = self.list(|cursor| {
                let set = cursor.name()?;
                cursor.expect("=")?;
                Ok(Output { set, result: cursor.name()? })
            })?;
            applications.push(Application { callee, inputs, outputs, joins: self.joins()? });
            self.expect(";")?;
        }
        Ok(Composition { header, applications })
    }

    fn input(&mut self) -> Parsed<Input> {
        let parameter = self.name()?;
        self.expect("=")?;
        self.help = SPLIT;
        let is_optional = self.eat("optional");
        let (split, may_merge) =
            self.one_of(SPLITS).ok_or_else(|| self.expected("how to split the set"))?;
        let set = self.name()?;
        self.help = APPLICATION;
        Ok(Input { parameter, is_optional, split, may_merge, set })
    }

    fn joins(&mut self) -> Parsed<Vec<(Option<Join>, Span)>> {
        let (mut joins, mut next) = (Vec::new(), self.eat("by").then_some(None));
        while let Some(join) = next {
            self.help = JOIN;
            joins.push((join, self.name()?));
            next = self.one_of(JOINS);
        }
        Ok(joins)
    }

    fn list<T>(&mut self, element: impl Fn(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut elements = Vec::new();
        self.expect("(")?;
        while !self.eat(")") {
            if !elements.is_empty() && !self.eat(",") {
                return Err(self.expected("`,` or `)`"));
            }
            elements.push(element(self)?);
        }
        Ok(elements)
    }

    fn name(&mut self) -> Parsed<Span> {
        match identifier(self.rest) {
            Ok((_, name)) if name.len() <= MAX_NAME => Ok(self.take(name.len())),
            Ok(_) => Err(self.expected(&format!("a name of at most {MAX_NAME} characters"))),
            Err(_) => Err(self.expected("a name")),
        }
    }

    fn one_of<T, const N: usize>(&mut self, words: [(&str, T); N]) -> Option<T> {
        words.into_iter().find(|(word, _)| self.eat(word)).map(|(_, meaning)| meaning)
    }

    fn expect(&mut self, word: &str) -> Parsed<()> {
        if self.eat(word) { Ok(()) } else { Err(self.expected(&format!("`{word}`"))) }
    }

    fn eat(&mut self, word: &str) -> bool {
        self.rest.starts_with(word).then(|| self.take(word.len())).is_some()
    }

    fn take(&mut self, len: usize) -> Span {
        let (span, after) = (self.ahead(len), &self.rest[len..]);
        self.rest = space(after).map_or(after, |(rest, _)| rest);
        span
    }

    fn ahead(&self, len: usize) -> Span {
        let start = self.text.len() - self.rest.len();
        Span { start, end: start + len }
    }

    fn expected(&self, what: &str) -> (Span, Mistake) {
        let first = self.rest.chars().next().map_or(0, char::len_utf8);
        let span = self.ahead(identifier(self.rest).map_or(first, |(_, name)| name.len()));
        let found = if self.rest.is_empty() {
            "the end of the text".into()
        } else {
            quoted(span.of(self.text))
        };
        (span, Mistake::new(format!("expected {what}, found {found}"), self.help))
    }
}

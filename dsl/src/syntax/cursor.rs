//! The tokens of a statement, one at a time. This alone decides where a statement ends.

use dandelion_data::wording::{did_you_mean, quoted};
use dandelion_data::{NAME_RULE, is_name};

use super::lexer::{self, Kind, Token};
use super::tree::{DISCARD, Role};
use super::{Parsed, fail};
use crate::span::Span;

pub const ROLES: [(&str, Role); 3] =
    [("input", Role::Input), ("output", Role::Output), ("ephemeral", Role::Ephemeral)];

/// Never names, so that `if (c) : …` cannot have been a call in any earlier text.
const RESERVED: [&str; 2] = ["if", "else"];

/// The words that can come right after a variable.
const FOLLOWERS: [&str; 5] = ["after", "by", "else", "in", "or"];

/// A place among the tokens. Copy it to look ahead.
#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    pub text: &'a str,
    token: Token,
    previous: Span,
    /// Parentheses left open in this statement.
    open: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut cursor =
            Self { text, token: lexer::token(text, 0), previous: Span::at(0), open: 0 };
        cursor.eat(Kind::Break);
        cursor
    }

    pub fn kind(&self) -> Kind {
        self.token.kind
    }

    pub fn span(&self) -> Span {
        self.token.span
    }

    /// The token before this one.
    pub fn previous(&self) -> Span {
        self.previous
    }

    /// The token as it is written.
    pub fn spelling(&self) -> &'a str {
        self.span().of(self.text)
    }

    pub fn at(&self, kind: Kind) -> bool {
        self.kind() == kind
    }

    pub fn at_word(&self, word: &str) -> bool {
        self.spelling() == word
    }

    pub fn at_end_of_statement(&self) -> bool {
        matches!(self.kind(), Kind::Break | Kind::End)
    }

    /// Whether this is the keyword `word` opening a phrase, and not a variable of that name.
    pub fn at_phrase(&self, word: &str) -> bool {
        self.at_word(word) && {
            let next = self.peek();
            next.at(Kind::Word) && !FOLLOWERS.contains(&next.spelling())
        }
    }

    pub fn at_or_else(&self) -> bool {
        self.is_or_else(self.token)
    }

    pub fn at_declaration(&self) -> bool {
        ROLES.iter().any(|(word, _)| self.at_phrase(word))
    }

    /// A cursor at the next token.
    pub fn peek(&self) -> Self {
        let mut next = *self;
        next.take();
        next
    }

    /// Moves to the next token, on the next line if the statement cannot end here.
    pub fn take(&mut self) -> Span {
        let taken = self.token;
        match taken.kind {
            Kind::Open => self.open += 1,
            Kind::Close => self.open = self.open.saturating_sub(1),
            _ => {}
        }
        self.previous = taken.span;
        self.token = self.following(taken);
        if self.at(Kind::Break) {
            let next = self.following(self.token);
            let unfinished = self.open > 0
                || matches!(taken.kind, Kind::Colon | Kind::Comma | Kind::Equals)
                || taken.span.of(self.text) == "else";
            let goes_on = next.span.of(self.text) == "else" || self.is_or_else(next);
            // Stopping short of a new statement reports the mistake in the unfinished one.
            if unfinished && !self.starts_statement(next) || goes_on {
                self.token = next;
            }
        }
        taken.span
    }

    pub fn eat(&mut self, kind: Kind) -> bool {
        self.at(kind).then(|| self.take()).is_some()
    }

    pub fn eat_word(&mut self, word: &str) -> bool {
        self.at_word(word).then(|| self.take()).is_some()
    }

    /// Takes one of `words`, if it is next, and returns its meaning.
    pub fn eat_one_of<T: Copy>(&mut self, words: &[(&str, T)]) -> Option<T> {
        words.iter().find(|(word, _)| self.eat_word(word)).map(|&(_, meaning)| meaning)
    }

    /// Takes one of `words`, which must be next, and returns its meaning.
    pub fn one_of<T: Copy>(&mut self, words: &[(&str, T)], help: &str) -> Parsed<T> {
        if let Some(meaning) = self.eat_one_of(words) {
            return Ok(meaning);
        }
        let words = || words.iter().map(|&(word, _)| word);
        let expected = words().map(quoted).collect::<Vec<_>>().join(" or ");
        self.expected(&expected, did_you_mean(self.spelling(), words()).as_deref().unwrap_or(help))
    }

    /// Takes a name or `_`.
    pub fn name_or_discard(&mut self, help: &str) -> Parsed<Span> {
        let word = self.spelling();
        if !self.at(Kind::Word) {
            self.expected("a name", help)
        } else if RESERVED.contains(&word) {
            fail(self.span(), format!("`{word}` is a reserved word"), "choose another name")
        } else if !is_name(word) {
            fail(self.span(), format!("{} is not a valid name", quoted(word)), NAME_RULE)
        } else {
            Ok(self.take())
        }
    }

    pub fn name(&mut self, help: &str) -> Parsed<Span> {
        if self.at_word(DISCARD) {
            let help = "`_` drops a result; give the result a name to use it";
            return fail(self.span(), "`_` is not a variable", help);
        }
        self.name_or_discard(help)
    }

    /// Fails at this token. A token that is invalid anywhere gets its own message in place of `expected`.
    pub fn expected<T>(&self, expected: &str, help: &str) -> Parsed<T> {
        let (span, found) = match self.kind() {
            Kind::Stray => return self.stray(),
            Kind::UnclosedText => {
                let help = r#"end it with `"` on the same line; a line break is written `\n`"#;
                return fail(self.span(), "this text is never closed", help);
            }
            Kind::Break | Kind::End => (Span::at(self.previous.end), "the end of the line".into()),
            _ => (self.span(), quoted(self.spelling())),
        };
        fail(span, format!("expected {expected}, found {found}"), help)
    }

    /// Skips what is left of this statement.
    pub fn next_statement(&mut self) {
        while !self.at_end_of_statement() {
            self.take();
        }
        self.open = 0;
        self.take();
    }

    fn stray<T>(&self) -> Parsed<T> {
        let stray = self.spelling().chars().next().unwrap_or_default();
        let mut message = format!("unexpected character `{stray}`");
        if !stray.is_ascii() {
            message += &format!(" (U+{:04X})", u32::from(stray));
        }
        fail(self.span(), message, lexer::advice(stray))
    }

    fn is_or_else(&self, first: Token) -> bool {
        first.span.of(self.text) == "or" && self.following(first).span.of(self.text) == "else"
    }

    fn following(&self, token: Token) -> Token {
        lexer::token(self.text, token.span.end)
    }

    /// Whether the line from `first` can only be a declaration or an assignment. It reads no
    /// further than that line, which keeps looking ahead linear.
    fn starts_statement(&self, first: Token) -> bool {
        let mut name = first;
        while name.kind == Kind::Word {
            let next = self.following(name);
            match next.kind {
                Kind::Equals => return true,
                Kind::Comma => name = self.following(next),
                Kind::Word => return Self { token: first, ..*self }.at_declaration(),
                _ => break,
            }
        }
        false
    }
}

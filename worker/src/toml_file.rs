//! Reads a TOML file key by key, so that every mistake is found and shown in its place.

use std::cell::RefCell;
use std::ops::Range;
use std::path::{Path, PathBuf};

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use dandelion_data::decode_lines;
use dandelion_data::file::{self, MAX_TEXT};
use dandelion_data::wording::choose_from;
use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use crate::failure::{Failure, Result};
use crate::files::folder_of;

pub type Key<'a> = Spanned<DeString<'a>>;
pub type Value<'a> = Spanned<DeValue<'a>>;

/// The text of a file, and the mistakes found in it so far.
pub struct TomlFile {
    path: PathBuf,
    text: String,
    mistakes: RefCell<Vec<Mistake>>,
}

struct Mistake {
    span: Range<usize>,
    message: String,
    help: String,
}

impl TomlFile {
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = file::read(path, MAX_TEXT).map_err(Failure::reading(path))?;
        let text = decode_lines(&bytes)
            .map_err(|error| Failure::invalid(format!("{}: {error}", path.display())))?;
        Ok(Self::of(path.into(), text.into()))
    }

    /// A file whose `text` has been read already.
    pub fn of(path: PathBuf, text: String) -> Self {
        Self { path, text, mistakes: RefCell::default() }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// The folder that paths in the file are relative to.
    pub fn folder(&self) -> &Path {
        folder_of(&self.path)
    }

    /// The top table, unless the syntax is wrong. Later syntax errors mostly follow from the first,
    /// so only that is kept.
    pub fn parse(&self) -> Option<DeTable<'_>> {
        let complain = |error: toml::de::Error| {
            let span = error.span().unwrap_or_default();
            let number = self.text.bytes().take(span.start).filter(|&byte| byte == b'\n').count();
            let line = self.text.lines().nth(number).unwrap_or_default();
            self.complain(span, error.message(), syntax_help(line));
        };
        DeTable::parse(&self.text).map(Spanned::into_inner).map_err(complain).ok()
    }

    pub fn complain(&self, span: Range<usize>, message: impl ToString, help: impl ToString) {
        let (message, help) = (message.to_string(), help.to_string());
        self.mistakes.borrow_mut().push(Mistake { span, message, help });
    }

    /// Like [`Self::complain`], for an error that is worded `cause; fix`.
    pub fn complain_with(&self, span: Range<usize>, error: &str) {
        let (cause, fix) = error.split_once("; ").unwrap_or((error, ""));
        self.complain(span, cause, fix);
    }

    pub fn unknown_key(&self, key: &Key, known: &[&str]) {
        let word = key.get_ref();
        self.complain(key.span(), format!("unknown key `{word}`"), choose_from(word, known));
    }

    /// How many mistakes there are so far.
    pub fn mistakes(&self) -> usize {
        self.mistakes.borrow().len()
    }

    pub fn table<'a, 'b>(&self, value: &'a Value<'b>, example: &str) -> Option<&'a DeTable<'b>> {
        let table = value.get_ref().as_table();
        if table.is_none() {
            self.wrong_type(value, "a table", &format!("write it like `{example}`"));
        }
        table
    }

    /// Reads a single value as it would be typed on a command line. An error of `read` is worded
    /// `cause; fix`, and is shown at the value.
    pub fn scalar<T, E: ToString>(
        &self,
        value: &Value<'_>,
        read: impl FnOnce(&str) -> Result<T, E>,
    ) -> Option<T> {
        let text = match value.get_ref() {
            DeValue::String(text) => text.to_string(),
            DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
                .map_or_else(|_| number.to_string(), |number| number.to_string()),
            DeValue::Float(number) => number.to_string(),
            _ => {
                self.wrong_type(value, "text or a number", "write one value, with text in quotes");
                return None;
            }
        };
        read(&text).map_err(|error| self.complain_with(value.span(), &error.to_string())).ok()
    }

    pub fn boolean(&self, value: &Value<'_>) -> Option<bool> {
        let boolean = value.get_ref().as_bool();
        if boolean.is_none() {
            self.wrong_type(value, "true or false", "write it without quotes");
        }
        boolean
    }

    /// Reads each element as [`Self::scalar`] does. A single value is a list of one.
    pub fn list<T, E: ToString>(
        &self,
        value: &Value<'_>,
        mut read: impl FnMut(&str) -> Result<T, E>,
    ) -> Vec<T> {
        elements(value).iter().filter_map(|element| self.scalar(element, &mut read)).collect()
    }

    /// Fails with every mistake, in the order of the text.
    pub fn finish(&self) -> Result {
        self.finish_showing(|_| true)
    }

    /// Like [`Self::finish`], for a file that may hold a secret, perhaps under a misspelt key. A
    /// quoted line is redacted after its first word, unless that word `is_public`.
    pub fn finish_showing(&self, is_public: impl Fn(&str) -> bool) -> Result {
        let mut mistakes = self.mistakes.take();
        mistakes.sort_by_key(|mistake| mistake.span.start);
        let text: String =
            self.text.split_inclusive('\n').map(|line| conceal(line, &is_public)).collect();
        Failure::all(mistakes.iter().map(|Mistake { span, message, help }| {
            let snippet = Snippet::source(&text)
                .path(self.path.to_string_lossy())
                .annotation(AnnotationKind::Primary.span(span.clone()));
            let help = (!help.is_empty()).then(|| Level::HELP.message(help));
            let group = Level::ERROR.primary_title(message).element(snippet).elements(help);
            let (line, column) = self.place(span.start);
            Failure::invalid(Renderer::plain().render(&[group])).at(&self.path, line, column)
        }))
    }

    /// The line and column of a byte, from 1.
    pub fn place(&self, offset: usize) -> (usize, usize) {
        let before = self.text.get(..offset).unwrap_or_default();
        let column = before.chars().rev().take_while(|&c| c != '\n').count();
        (before.matches('\n').count() + 1, column + 1)
    }

    /// The tables of a list like `[[name]]`, each with its place.
    pub fn tables<'a, 'b>(
        &self,
        value: &'a Value<'b>,
        example: &str,
    ) -> Vec<(Range<usize>, &'a DeTable<'b>)> {
        let table = |value: &'a Value<'b>| Some((value.span(), self.table(value, example)?));
        elements(value).iter().filter_map(table).collect()
    }

    fn wrong_type(&self, value: &Value<'_>, wanted: &str, help: &str) {
        let message = format!("expected {wanted}, not this {}", value.get_ref().type_str());
        self.complain(value.span(), message, help);
    }
}

/// The elements of a list. A single value is a list of one.
pub fn elements<'a, 'b>(value: &'a Value<'b>) -> &'a [Value<'b>] {
    value.get_ref().as_array().map_or(std::slice::from_ref(value), |all| all)
}

/// Web pages and word processors put in characters that only look like the right ones.
fn syntax_help(line: &str) -> &'static str {
    if line.contains('\u{a0}') {
        "this line has a no-break space; replace it with a plain one"
    } else if line.contains(['“', '”', '‘', '’']) {
        "this line has curly quotes; replace them with straight ones"
    } else {
        r#"write `key = "text"`, `key = ["a", "b"]` or `[table]`, each key once"#
    }
}

/// Redacts a line after its key. The length in bytes is kept, so that spans stay right.
fn conceal(line: &str, is_public: impl Fn(&str) -> bool) -> String {
    let is_in_key = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '[');
    let rest = line.trim_start().trim_start_matches(is_in_key);
    let key = &line[..line.len() - rest.len()];
    if is_public(key.trim()) {
        return line.into();
    }
    let starred = rest.bytes().map(|byte| if b" \t\n=".contains(&byte) { byte } else { b'*' });
    key.chars().chain(starred.map(char::from)).collect()
}

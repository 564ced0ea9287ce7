//! Mistakes in a composition: collecting them, and showing them.

mod excerpt;
mod render;

use std::fmt;

use self::excerpt::Excerpt;
use crate::graph::Position;
use crate::limits::MAX_DIAGNOSTICS;
use crate::span::{Locator, Span};

/// The first mistakes in a composition, in text order: at least one, at most [`MAX_DIAGNOSTICS`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostics {
    shown: Vec<Diagnostic>,
    truncated: bool,
}

/// A mistake with all that is needed to show it, so that it outlives the text.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Diagnostic {
    position: Position,
    message: String,
    help: String,
    excerpt: Option<Excerpt>,
    related: Option<(Excerpt, &'static str)>,
}

impl Diagnostics {
    /// Where the first mistake is.
    pub fn position(&self) -> Position {
        self.shown[0].position
    }

    /// Each mistake with its line, carets and advice, for a terminal or a log. `origin` names the
    /// text, usually by its path. There is no final newline.
    pub fn render(&self, origin: &str) -> String {
        render::render(self, origin)
    }

    /// A mistake that leaves no text to quote.
    pub(crate) fn unreadable(line: usize, message: &str, help: &str) -> Self {
        let only = Diagnostic {
            position: Position { line, column: 1 },
            message: message.into(),
            help: help.into(),
            excerpt: None,
            related: None,
        };
        Self { shown: vec![only], truncated: false }
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.render(""))
    }
}

impl std::error::Error for Diagnostics {}

/// What is wrong, and what to do about it.
pub(crate) struct Mistake {
    message: String,
    help: String,
    related: Option<(Span, &'static str)>,
}

impl Mistake {
    pub fn new(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self { message: message.into(), help: help.into(), related: None }
    }

    /// Also points at a second place, such as an earlier assignment.
    pub fn related(self, span: Span, label: &'static str) -> Self {
        Self { related: Some((span, label)), ..self }
    }
}

/// Keeps the mistakes that come first in the text, in whatever order they are found.
#[derive(Default)]
pub(crate) struct Report {
    kept: Vec<(Span, Mistake)>,
    truncated: bool,
}

impl Report {
    /// Calls `describe` only for a mistake that is kept, because good advice may search every name.
    pub fn add(&mut self, span: Span, describe: impl FnOnce() -> Mistake) {
        let rank = self.kept.partition_point(|(kept, _)| kept.start <= span.start);
        self.truncated |= self.kept.len() == MAX_DIAGNOSTICS;
        if rank < MAX_DIAGNOSTICS {
            self.kept.insert(rank, (span, describe()));
            self.kept.truncate(MAX_DIAGNOSTICS);
        }
    }

    /// Whether a mistake has been left out.
    pub fn is_truncated(&self) -> bool {
        self.truncated
    }

    /// Fails if there was any mistake.
    pub fn finish(self, text: &str) -> Result<(), Diagnostics> {
        if self.kept.is_empty() {
            return Ok(());
        }
        let locator = Locator::new(text);
        let quote = |span| Excerpt::new(text, span, locator.position(span).line);
        let shown = self.kept.into_iter().map(|(span, mistake)| Diagnostic {
            position: locator.position(span),
            message: mistake.message,
            help: mistake.help,
            excerpt: Some(quote(span)),
            related: mistake.related.map(|(span, label)| (quote(span), label)),
        });
        Err(Diagnostics { shown: shown.collect(), truncated: self.truncated })
    }
}

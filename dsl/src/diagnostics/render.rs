//! Lays diagnostics out as a compiler does, with `annotate-snippets`.

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};

use super::excerpt::{Excerpt, printable};
use super::{Diagnostic, Diagnostics};
use crate::graph::Position;

/// An [`Excerpt`] is already short, so the renderer is told that any line fits.
const RENDERER: Renderer = Renderer::plain().term_width(usize::MAX / 2);

/// `origin` is the name of the text, and may be empty.
pub fn render(Diagnostics { shown, truncated }: &Diagnostics, origin: &str) -> String {
    let note =
        truncated.then(|| format!("note: only the first {} mistakes are shown", shown.len()));
    let parts: Vec<_> = shown.iter().map(|it| render_one(it, origin)).chain(note).collect();
    parts.join("\n\n")
}

fn render_one(diagnostic: &Diagnostic, origin: &str) -> String {
    let Diagnostic { position: Position { line, column }, message, help, excerpt, related } =
        diagnostic;
    // The renderer would count the column in the excerpt, which may be clipped or escaped.
    let colon = if origin.is_empty() { "" } else { ":" };
    let place = Origin::path(format!("{}{colon}{line}:{column}", printable(origin)));
    let title = Level::ERROR.primary_title(printable(message)).element(place);
    let primary = excerpt.iter().map(|it| quote(it, AnnotationKind::Primary, None));
    let related = related.iter().map(|(it, label)| quote(it, AnnotationKind::Context, Some(label)));
    // The renderer ends the first group with an empty gutter line, which the excerpt would repeat.
    let head = [Group::with_level(Level::ERROR), title];
    let mut groups: Vec<_> = head.into_iter().chain(primary).chain(related).collect();
    let last = groups.pop().map(|last| last.element(Level::HELP.message(printable(help))));
    groups.extend(last);
    RENDERER.render(&groups).trim_start().into()
}

/// Each excerpt is a group of its own, or the renderer would take it for a part of another file.
fn quote<'a>(excerpt: &'a Excerpt, kind: AnnotationKind, label: Option<&'a str>) -> Group<'a> {
    let Excerpt { line, text, marked } = excerpt;
    let annotation = kind.span(marked.clone()).label(label);
    let snippet = Snippet::source(text).line_start(*line).annotation(annotation);
    Group::with_level(Level::ERROR).element(snippet)
}

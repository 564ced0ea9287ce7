//! Lays diagnostics out as a compiler does.

use std::fmt::{self, Display, Formatter};

use super::excerpt::{Excerpt, printable};
use super::{Diagnostic, Diagnostics};
use crate::graph::Position;

/// Diagnostics and the name of their text, which may be empty.
pub struct Rendered<'a> {
    pub diagnostics: &'a Diagnostics,
    pub origin: &'a str,
}

impl Display for Rendered<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Diagnostics { shown, truncated } = self.diagnostics;
        for (index, diagnostic) in shown.iter().enumerate() {
            if index > 0 {
                f.write_str("\n\n")?;
            }
            write_one(f, diagnostic, self.origin)?;
        }
        if *truncated {
            write!(f, "\n\nnote: only the first {} mistakes are shown", shown.len())?;
        }
        Ok(())
    }
}

fn write_one(f: &mut Formatter<'_>, diagnostic: &Diagnostic, origin: &str) -> fmt::Result {
    let Diagnostic { position: Position { line, column }, message, help, excerpt, related } =
        diagnostic;
    let last_line = related.as_ref().map_or(*line, |(other, _)| other.line.max(*line));
    let gutter = " ".repeat(last_line.to_string().len());
    let colon = if origin.is_empty() { "" } else { ":" };

    writeln!(f, "error: {}", printable(message))?;
    writeln!(f, "{gutter}--> {}{colon}{line}:{column}", printable(origin))?;
    if let Some(excerpt) = excerpt {
        write_excerpt(f, &gutter, excerpt, "^")?;
        writeln!(f)?;
    }
    if let Some((excerpt, label)) = related {
        write_excerpt(f, &gutter, excerpt, "-")?;
        writeln!(f, " {label}")?;
    }
    write!(f, "{gutter} = help: {}", printable(help))
}

fn write_excerpt(f: &mut Formatter<'_>, gutter: &str, shown: &Excerpt, mark: &str) -> fmt::Result {
    let Excerpt { line, text, indent, width } = shown;
    let quoted = format!("{line:>digits$} | {text}", digits = gutter.len());
    writeln!(f, "{gutter} |\n{}", quoted.trim_end_matches(' '))?;
    write!(f, "{gutter} | {}{}", " ".repeat(*indent), mark.repeat(*width))
}

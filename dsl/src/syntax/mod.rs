//! Parses text into a [`tree`].
//!
//! nom recognises tokens and escapes. The grammar over them never backtracks, so at a mistake it
//! knows what it was reading and can say how that is written.
//!
//! ```text
//! line        = declaration | statement
//! declaration = ("input" | "output" | "ephemeral") ("item" | "set") names
//! statement   = [names "="] expression ["after" names]
//! expression  = primary ["or" "else" expression]
//! primary     = name | literal | call | loop | if | reduce | "(" expression ")"
//! if          = "if" expression ":" expression "else" ":" expression
//! reduce      = "reduce" name "over" primary
//! call        = name "(" [expression {"," expression} [","]] ")"
//! loop        = "for" "each" axis {"," axis} ":" expression
//! axis        = binding | "group" binding {"," binding} "by" ("key" | "name") [join]
//! binding     = name "in" expression
//! join        = "inner" | "left" | "right" | "full"
//! ```
//!
//! Only `if` and `else` are reserved. The other words are keywords only where no name could stand.

mod branches;
mod cursor;
mod expression;
mod lexer;
mod literal;
mod loops;
mod statement;
pub mod tree;

use self::cursor::Cursor;
use self::lexer::Kind;
use self::tree::Composition;
use crate::diagnostics::{Diagnostics, Mistake, Report};
use crate::span::Span;

/// What was read, or the mistake that ends the statement.
type Parsed<T> = Result<T, (Span, Mistake)>;

fn fail<T>(span: Span, message: impl Into<String>, help: impl Into<String>) -> Parsed<T> {
    Err((span, Mistake::new(message, help)))
}

/// Reads every statement, going on after a mistake with the next one.
pub fn parse(text: &str) -> Result<Composition, Diagnostics> {
    let mut tree = Composition::default();
    let mut report = Report::default();
    let mut cursor = Cursor::new(text);
    if cursor.at(Kind::End) {
        let help = "declare inputs and outputs, as in `input item x`, and assign each output";
        report.add(Span::at(0), || Mistake::new("the composition is empty", help));
    }
    while !cursor.at(Kind::End) && !report.is_truncated() {
        if let Err((span, mistake)) = statement::line(&mut cursor, &mut tree) {
            report.add(span, || mistake);
        }
        cursor.next_statement();
    }
    report.finish(text).map(|()| tree)
}

//! The bounds that keep any text from exhausting time, memory or the stack.

/// The largest text, in bytes, both as it is saved and as UTF-8.
pub const MAX_TEXT: usize = 4 << 20;

/// How deep calls, loops, branches and parentheses may nest in one statement.
pub const MAX_NESTING: usize = 64;

/// How many variables one `for each` may have.
pub const MAX_LOOP_VARIABLES: usize = 64;

/// How many outer variables the loops and branches of one composition may use, each counting its own.
///
/// A variable is captured by every loop around its use. Nothing else lets a graph grow
/// faster than its text.
pub const MAX_CAPTURES: usize = 500_000;

/// How many mistakes are reported at once.
pub const MAX_DIAGNOSTICS: usize = 20;

/// How many compositions one text in the reference's language may define. Each keeps the whole text.
pub const MAX_COMPOSITIONS: usize = 64;

//! Splits JavaScript or TypeScript into tokens, well enough to find a script's exports and their parameters.
//!
//! It takes any text, in linear time and without recursion. Node reports syntax errors.

/// After one of these, a slash begins a regular expression.
const BEFORE_A_VALUE: [&str; 12] = [
    "await",
    "case",
    "delete",
    "do",
    "else",
    "in",
    "instanceof",
    "of",
    "return",
    "typeof",
    "void",
    "yield",
];

/// A word, a literal or a mark. A template is one literal, with the code in it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Token<'a> {
    pub text: &'a str,
    pub line: usize,
    /// How many tokens it spans: more than one for an opening bracket, whose span ends with its partner.
    pub span: usize,
    /// The `/** */` comment just before it, or nothing.
    pub doc: &'a str,
}

impl<'a> Token<'a> {
    pub fn is_word(&self) -> bool {
        self.text.bytes().next().is_some_and(|it| is_in_word(it) && !it.is_ascii_digit())
    }

    pub fn is_string(&self) -> bool {
        self.text.starts_with(['"', '\'', '`'])
    }

    /// The name that it gives as a property: itself, without quotes.
    pub fn name(&self) -> &'a str {
        self.text.trim_matches(['"', '\''])
    }
}

/// The text of a token, or nothing beyond the end.
pub(super) fn text_at<'a>(tokens: &[Token<'a>], index: usize) -> &'a str {
    tokens.get(index).map_or("", |token| token.text)
}

/// The tokens from `index` on.
pub(super) fn from<'t, 'a>(tokens: &'t [Token<'a>], index: usize) -> &'t [Token<'a>] {
    tokens.get(index..).unwrap_or_default()
}

/// Whether `tokens` begin with these.
pub(super) fn begins(tokens: &[Token<'_>], texts: &[&str]) -> bool {
    texts.iter().enumerate().all(|(index, text)| text_at(tokens, index) == *text)
}

/// What is between the first token, a bracket, and its partner.
pub(super) fn inside<'t, 'a>(tokens: &'t [Token<'a>]) -> &'t [Token<'a>] {
    tokens.first().and_then(|first| tokens.get(1..first.span - 1)).unwrap_or_default()
}

/// The index of each token that is in no brackets.
pub(super) fn outermost(tokens: &[Token<'_>]) -> impl Iterator<Item = usize> {
    let after = |&index: &usize| Some(index + tokens.get(index)?.span);
    std::iter::successors(Some(0), after).take_while(|&index| index < tokens.len())
}

/// The index of the first token for which `is_end` holds, outside brackets and a type's `<>`.
pub(super) fn find(tokens: &[Token<'_>], is_end: impl Fn(usize) -> bool) -> Option<usize> {
    let mut angles = 0_usize;
    outermost(tokens).find(|&index| {
        let is_found = angles == 0 && is_end(index);
        match tokens[index].text {
            "<" => angles += 1,
            ">" => angles = angles.saturating_sub(1),
            _ => {}
        }
        is_found
    })
}

/// The parts between each `mark`, as [`find`] sees them. None is empty.
pub(super) fn split<'t, 'a>(mut rest: &'t [Token<'a>], mark: &str) -> Vec<&'t [Token<'a>]> {
    let mut parts = Vec::new();
    while !rest.is_empty() {
        let end = find(rest, |index| rest[index].text == mark).unwrap_or(rest.len());
        parts.extend((end > 0).then_some(&rest[..end]));
        rest = from(rest, end + 1);
    }
    parts
}

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 128..)
}

pub(super) fn tokenize(source: &str) -> Vec<Token<'_>> {
    let source = source.trim_start_matches('\u{FEFF}');
    let (mut tokens, mut open) = (Vec::<Token<'_>>::new(), Vec::new());
    // For each template that is open, how many braces are open in its `${}`.
    let mut templates: Vec<usize> = Vec::new();
    let (mut at, mut line, mut doc, mut previous) = (0, 1, "", "");
    while let Some(rest) = source.get(at..).filter(|rest| !rest.is_empty()) {
        let is_in_template = !templates.is_empty();
        let is_comment = ["//", "/*", "#!"].iter().any(|start| rest.starts_with(start));
        let len = match (rest.as_bytes()[0], templates.last_mut()) {
            _ if rest.starts_with("/*") => rest[2..].find("*/").map_or(rest.len(), |end| end + 4),
            _ if is_comment => rest.find(['\n', '\r']).unwrap_or(rest.len()),
            (b'`', _) | (b'}', Some(0)) => template_part(rest, &mut templates),
            (brace @ (b'{' | b'}'), Some(braces)) => {
                *braces = if brace == b'{' { *braces + 1 } else { *braces - 1 };
                1
            }
            (b'"' | b'\'', _) => literal(rest),
            (b'/', _) if expects_value(previous) => literal(rest),
            (first, _) if is_in_word(first) => {
                rest.bytes().take_while(|&it| is_in_word(it)).count()
            }
            _ => ["=>", "===", "==", "...", "++", "--"]
                .iter()
                .find(|mark| rest.starts_with(**mark))
                .map_or(1, |mark| mark.len()),
        };
        let text = rest.get(..len).unwrap_or(rest);
        if is_comment {
            doc = if text.starts_with("/**") { text } else { doc };
        } else if !text.trim().is_empty() {
            previous = text;
            if !is_in_template {
                match text {
                    "(" | "[" | "{" => open.push(tokens.len()),
                    ")" | "]" | "}" => {
                        open.pop()
                            .into_iter()
                            .for_each(|it| tokens[it].span = tokens.len() + 1 - it);
                    }
                    _ => {}
                }
                tokens.push(Token { text, line, span: 1, doc: std::mem::take(&mut doc) });
            }
        }
        let breaks = text.match_indices(['\n', '\r']);
        line += breaks.filter(|&(index, _)| !rest[index..].starts_with("\r\n")).count();
        at += text.len();
    }
    tokens
}

fn expects_value(previous: &str) -> bool {
    let ends_a_value = |last| is_in_word(last) || b")]\"'`".contains(&last);
    BEFORE_A_VALUE.contains(&previous)
        || !(matches!(previous, "++" | "--") || previous.bytes().last().is_some_and(ends_a_value))
}

/// The length of a string or a regular expression. One that is not closed ends with its line.
fn literal(rest: &str) -> usize {
    let (delimiter, mut is_in_class) = (rest.as_bytes()[0], false);
    let mut bytes = rest.bytes().enumerate().skip(1);
    while let Some((index, byte)) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.nth(rest[index..].starts_with("\\\r\n").into()),
            b'[' | b']' if delimiter == b'/' => is_in_class = byte == b'[',
            b'\n' | b'\r' => return index,
            b'/' if byte == delimiter && !is_in_class => {
                return index + 1 + bytes.take_while(|(_, flag)| flag.is_ascii_lowercase()).count();
            }
            _ if byte == delimiter && !is_in_class => return index + 1,
            _ => {}
        }
    }
    rest.len()
}

/// The length of a template's text, from its start or a `}` to its end or a `${`.
fn template_part(rest: &str, templates: &mut Vec<usize>) -> usize {
    if rest.starts_with('}') {
        templates.pop();
    }
    let mut bytes = rest.bytes().enumerate().skip(1);
    while let Some((index, byte)) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'`' => return index + 1,
            b'$' if rest[index..].starts_with("${") => {
                templates.push(0);
                return index + 2;
            }
            _ => {}
        }
    }
    rest.len()
}

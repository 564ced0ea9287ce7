//! Reads a handler's parameters off a script, without Python. It only has to be right about valid
//! scripts, since the interpreter checks each before it is registered.

/// The names of the parameters of the last top-level `def handler`, less `*args` and `**kwargs`.
pub fn parameters(script: &[u8]) -> Option<Vec<String>> {
    read_handler(script, |tokens| tokens.names())
}

/// Whether that handler is annotated to return our `Response`, and not another class of that name.
pub fn returns_response(script: &[u8]) -> bool {
    let annotation = read_handler(script, |tokens| {
        tokens.names()?;
        Some(tokens.take_while(|&it| it != b":").collect::<Vec<_>>().concat())
    });
    let mut annotation = annotation.unwrap_or_default();
    annotation.retain(|byte| !b"\"' ".contains(byte));
    match &annotation[..] {
        b"->dandelion.Response" => true,
        b"->Response" => imports_response(script),
        _ => false,
    }
}

fn imports_response(script: &[u8]) -> bool {
    let (script, _) = encoding_rs::UTF_8.decode_with_bom_removal(script);
    let tokens = Vec::from_iter(Tokens { script: script.as_bytes(), next: 0, depth: 0 });
    tokens.split(|&it| it == b"from").any(|rest| {
        let [b"dandelion", b"import", names @ ..] = rest else { return false };
        let names = names.strip_prefix(&[&b"("[..]]).unwrap_or(names);
        // A name and a comma, up to the last name.
        let count = names.chunks(2).take_while(|it| it.get(1) == Some(&&b","[..])).count();
        names.iter().step_by(2).take(count + 1).any(|&it| it == b"Response")
    })
}

/// What `read` makes of the tokens after the last top-level `def handler`.
fn read_handler<T>(script: &[u8], read: impl Fn(&mut Tokens<'_>) -> Option<T>) -> Option<T> {
    // A script may declare another encoding, so it is the interpreter that judges bytes which are not UTF-8.
    let (script, _) = encoding_rs::UTF_8.decode_with_bom_removal(script);
    let script = script.as_bytes();
    let mut tokens = Tokens { script, next: 0, depth: 0 };
    let mut found = None;
    while let Some(token) = tokens.next() {
        let is_unindented = matches!(script[..tokens.next - token.len()], [] | [.., b'\n' | b'\r']);
        let token = if token == b"async" { tokens.next().unwrap_or_default() } else { token };
        if token == b"def" && is_unindented && tokens.next() == Some(b"handler") {
            found = read(&mut tokens);
        }
    }
    found
}

/// Words, whole strings and single signs, without comments and white space.
struct Tokens<'a> {
    script: &'a [u8],
    next: usize,
    /// How many brackets are open.
    depth: usize,
}

impl Tokens<'_> {
    /// Reads up to the end of the next list of parameters.
    fn names(&mut self) -> Option<Vec<String>> {
        while self.next()? != b"(" || self.depth > 1 {}
        let (mut names, mut is_first, mut open_lambdas) = (Vec::new(), true, 0);
        loop {
            let token = self.next()?;
            match (self.depth, token) {
                (0, _) => return Some(names),
                // The commas in `key=lambda a, b: a` are not the handler's.
                (1, b"lambda") => open_lambdas += 1,
                (1, b":") if open_lambdas > 0 => open_lambdas -= 1,
                _ if is_first && is_in_word(token[0]) => {
                    names.push(String::from_utf8_lossy(token).into());
                }
                _ => {}
            }
            is_first = token == b"," && self.depth == 1 && open_lambdas == 0;
        }
    }
}

impl<'a> Iterator for Tokens<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        loop {
            let rest = &self.script[self.next..];
            let span = |goes_on: fn(u8) -> bool| rest.iter().take_while(|&&b| goes_on(b)).count();
            let first = *rest.first()?;
            let size = match first {
                b'#' => span(|byte| !matches!(byte, b'\n' | b'\r')),
                b'"' | b'\'' => string_size(rest),
                _ => span(is_in_word).max(1),
            };
            self.next += size;
            match first {
                b'(' | b'[' | b'{' => self.depth += 1,
                b')' | b']' | b'}' => self.depth = self.depth.saturating_sub(1),
                b'#' | b'\\' | ..=b' ' => continue,
                _ => {}
            }
            return Some(&rest[..size]);
        }
    }
}

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii()
}

/// The length of the string at the start of `text`. Even in a raw one, a backslash hides a quote.
fn string_size(text: &[u8]) -> usize {
    let quote = if text.starts_with(&[text[0]; 3]) { &text[..3] } else { &text[..1] };
    let mut size = quote.len();
    while size < text.len() && !text[size..].starts_with(quote) {
        size += if text[size] == b'\\' { 2 } else { 1 };
    }
    text.len().min(size + quote.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(script: &str) -> Option<String> {
        parameters(script.as_bytes()).map(|names| names.join(" "))
    }

    #[test]
    fn only_our_response_counts() {
        for (imports, annotation, expected) in [
            ("import dandelion", "-> 'dandelion.Response'", true),
            ("from dandelion import (Request,\n Response)", "-> Response", true),
            ("from dandelion import Response", "", false),
            ("from dandelion import Item\nclass Response(TypedDict): pass", "-> Response", false),
            ("from dandelion import Item\nfrom mine import Response", "-> Response", false),
        ] {
            let script = format!("{imports}\ndef handler(a: Response) {annotation}: pass");
            assert_eq!(returns_response(script.as_bytes()), expected, "{script}");
        }
    }

    #[test]
    fn finds_the_parameters() {
        for (script, expected) in [
            ("def handler(): pass", ""),
            ("\u{feff}def handler(a,\r\n  b):\r\n  pass", "a b"),
            ("@wrap(x, y)\ndef \\\n handler (a, /, b, *, c=1,): pass", "a b c"),
            ("def handler(a: dict[str, int] = {1: 2, 3: 4}, # no, (\n b='\\',)'): pass", "a b"),
            ("def handler(a, *rest, b=lambda x, y: x, c=f(d, e), **more): pass", "a b c"),
            ("def handler[T: (int, str)](größe: T) -> tuple[a, b]: pass", "größe"),
            ("async  def handler(a): pass", "a"),
            ("def handler(old): pass\ndef handler(new): pass", "new"),
        ] {
            assert_eq!(names(script).as_deref(), Some(expected), "{script}");
        }
    }

    #[test]
    fn passes_over_what_is_not_the_handler() {
        for script in [
            "",
            "def handlers(a): pass",
            "class A:\n  def handler(self): pass",
            "'''it's\ndef handler(a): pass\n'''",
            "class A:\n  async def handler(self): pass",
            "# def handler(a): pass",
            "def handler(a, '\\",
        ] {
            assert_eq!(names(script), None, "{script}");
        }
    }
}

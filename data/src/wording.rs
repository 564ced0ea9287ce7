//! The pieces that error messages are made of. Each is safe to show whatever a user has typed.

use strsim::osa_distance;

/// The first 200 characters of `text`, with every control character replaced.
pub fn tamed(text: &str) -> String {
    let mut characters = text.chars().map(|c| if c.is_control() { '\u{fffd}' } else { c });
    let start: String = characters.by_ref().take(200).collect();
    if characters.next().is_some() { start + "…" } else { start }
}

/// The start of a name, in backquotes, with backslashes and invisible characters escaped.
pub fn quoted(name: &str) -> String {
    let mut characters = name.escape_debug();
    let start: String = characters.by_ref().take(crate::MAX_NAME).collect();
    let ellipsis = if characters.next().is_some() { "…" } else { "" };
    // Quotation marks need no escape between backquotes.
    format!("`{}{ellipsis}`", start.replace("\\\"", "\"").replace("\\'", "'"))
}

/// `` `a`, `b` ``, or `none`.
pub fn listed(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let names: Vec<_> = names.into_iter().map(|name| format!("`{}`", name.as_ref())).collect();
    if names.is_empty() { "none".into() } else { names.join(", ") }
}

/// `names` with `separator` between them. The middle of a long list is left out.
pub fn abridged(names: &[impl AsRef<str>], separator: &str) -> String {
    const ENDS: usize = 6;
    let mut names: Vec<&str> = names.iter().map(AsRef::as_ref).collect();
    if names.len() > 2 * ENDS + 1 {
        names.splice(ENDS..names.len() - ENDS, ["..."]);
    }
    names.join(separator)
}

/// A number with its noun: "1 function", "3 functions".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Advice naming the candidate that `word` is most likely a typo for, if any is close.
pub fn did_you_mean(
    word: &str,
    candidates: impl IntoIterator<Item = impl AsRef<str> + Ord>,
) -> Option<String> {
    // A comparison costs the product of the two lengths, and anybody can ask for an unknown name.
    let mut effort: usize = 500_000;
    let tolerance = word.len().div_ceil(3).min(3);
    let folded = word.to_ascii_lowercase();
    let (_, closest) = candidates
        .into_iter()
        .filter(|name| name.as_ref().len().abs_diff(word.len()) <= tolerance)
        .filter(|name| name.as_ref() != word)
        .map_while(|name| {
            effort = effort.checked_sub(name.as_ref().len() * word.len())?;
            Some((osa_distance(&folded, &name.as_ref().to_ascii_lowercase()), name))
        })
        // Any one letter is a single edit away from any other, which tells nothing.
        .filter(|(edits, name)| *edits <= tolerance && *edits < word.len().max(name.as_ref().len()))
        .min()?;
    Some(format!("did you mean `{}`?", closest.as_ref()))
}

/// [`did_you_mean`] after a semicolon, for the end of a message. Empty if no candidate is close.
pub fn suggestion<'a>(word: &str, candidates: impl Iterator<Item = &'a str>) -> String {
    did_you_mean(word, candidates).map(|advice| format!("; {advice}")).unwrap_or_default()
}

/// Advice for a `word` that is none of the `choices`: the closest one, or else all of them.
pub fn choose_from(word: &str, choices: &[impl AsRef<str>]) -> String {
    if choices.is_empty() {
        return "there are none".into();
    }
    did_you_mean(word, choices.iter().map(AsRef::as_ref))
        .unwrap_or_else(|| format!("choose from {}", listed(choices)))
}

/// As much of a call's standard error as an error or a trace shows: its last 16 KiB.
pub fn end_of(stderr: &str) -> &str {
    &stderr[stderr.ceil_char_boundary(stderr.len().saturating_sub(16 << 10))..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quoted_name_is_short_and_shows_what_is_invisible() {
        assert_eq!(quoted("it's \"é\"\x1b\u{200b}\\\""), r#"`it's "é"\u{1b}\u{200b}\\"`"#);
        let longest = "n".repeat(crate::MAX_NAME);
        assert_eq!(quoted(&longest), format!("`{longest}`"));
        assert_eq!(quoted(&longest.repeat(2)), format!("`{longest}…`"));
    }

    #[test]
    fn only_a_close_name_is_suggested() {
        let choices = ["memory", "timeout", "x"];
        assert_eq!(choose_from("Memroy", &choices), "did you mean `memory`?");
        for word in ["y", "retries", ""] {
            assert_eq!(choose_from(word, &choices), "choose from `memory`, `timeout`, `x`");
        }
    }
}

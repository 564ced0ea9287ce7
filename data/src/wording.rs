//! The pieces that error messages are made of. Each is safe to show whatever a user has typed.

use strsim::osa_distance;

/// The first 200 characters of `text`, with nothing that a terminal would obey.
pub fn tamed(text: &str) -> String {
    let mut characters = text.chars().map(|c| if c.is_control() { '\u{fffd}' } else { c });
    let start: String = characters.by_ref().take(200).collect();
    if characters.next().is_some() { start + "…" } else { start }
}

/// The start of a name, in backquotes, with whatever cannot be seen spelt out.
pub fn quoted(name: &str) -> String {
    format!("`{}`", name.escape_debug().take(crate::MAX_NAME).collect::<String>())
}

/// `` `a`, `b` ``, or `none`.
pub fn listed(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let names: Vec<_> = names.into_iter().map(|name| format!("`{}`", name.as_ref())).collect();
    if names.is_empty() { "none".into() } else { names.join(", ") }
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

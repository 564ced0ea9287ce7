//! Pieces of messages. Each is short whatever it is given.

use strsim::osa_distance;

use super::excerpt::clip;

/// `text` in backquotes.
pub fn quoted(text: &str) -> String {
    let (text, ellipsis) = clip(text, 40);
    format!("`{text}{ellipsis}`")
}

/// A number with its noun: "no results", "1 result", "2 results".
pub fn counted(count: usize, noun: &str) -> String {
    match count {
        0 => format!("no {noun}s"),
        1 => format!("1 {noun}"),
        _ => format!("{count} {noun}s"),
    }
}

/// `names` with `separator` between them, and without the middle of a long list.
pub fn listed(names: &[impl AsRef<str>], separator: &str) -> String {
    const ENDS: usize = 6;
    let mut names: Vec<&str> = names.iter().map(AsRef::as_ref).collect();
    if names.len() > 2 * ENDS + 1 {
        names.splice(ENDS..names.len() - ENDS, ["..."]);
    }
    names.join(separator)
}

/// Advice naming the candidate that `word` is most likely a slip for, if any is close.
pub fn did_you_mean<'a>(
    word: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<String> {
    // Comparing two names costs the product of their lengths, so the search gives up at some point.
    let mut effort: usize = 500_000;
    let tolerance = (word.len() / 3).clamp(1, 3);
    let folded = word.to_ascii_lowercase();
    let (_, closest) = candidates
        .into_iter()
        .filter(|&name| name.len().abs_diff(word.len()) <= tolerance && name != word)
        .map_while(|name| {
            effort = effort.checked_sub(name.len() * word.len())?;
            Some((osa_distance(&folded, &name.to_ascii_lowercase()), name))
        })
        // Any one letter is a single slip away from any other, which tells nothing.
        .filter(|&(distance, name)| distance <= tolerance && distance < word.len().max(name.len()))
        .min()?;
    Some(format!("did you mean `{closest}`?"))
}

//! Pieces of messages.

/// `` `a`, `b` ``, or `none`.
pub fn listed(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let names: Vec<_> = names.into_iter().map(|name| format!("`{}`", name.as_ref())).collect();
    if names.is_empty() { "none".into() } else { names.join(", ") }
}

/// "1 function", "3 functions".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Advice for a `word` that is none of the `choices`: the one that it is a slip for, or else all.
pub fn choose_from(word: &str, choices: &[impl AsRef<str>]) -> String {
    did_you_mean(word, choices).unwrap_or_else(|| format!("choose from: {}", listed(choices)))
}

/// Names the candidate that `word` is most likely a slip for, if any is close.
pub fn did_you_mean(word: &str, candidates: &[impl AsRef<str>]) -> Option<String> {
    let (word, tolerance) = (word.to_lowercase(), word.len().div_ceil(3).min(3));
    let (distance, closest) = candidates
        .iter()
        .map(AsRef::as_ref)
        .map(|candidate| (strsim::osa_distance(&word, &candidate.to_lowercase()), candidate))
        .min()?;
    (distance <= tolerance).then(|| format!("did you mean `{closest}`?"))
}

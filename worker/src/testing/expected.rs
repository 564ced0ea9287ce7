//! What a case expects of an output, and how that differs from what it got.

use std::time::Duration;

use dandelion_data::wording::counted;
use dandelion_data::{Item, Set};
use serde_json::Value as Json;
use similar::TextDiff;

use super::items::{Reader, Written};
use super::pattern::matches;
use crate::toml_file::{Value, elements};

/// How much is shown of one output's differences.
const MAX_ITEMS: usize = 5;
const MAX_LINES: usize = 40;
const MAX_WIDTH: usize = 200;
/// After this long, the diff stops searching for the shortest form.
const DIFF_TIME: Duration = Duration::from_secs(1);

pub struct Expected(Vec<Written>);

impl Expected {
    pub fn read(reader: &mut Reader<'_>, value: &Value<'_>) -> Self {
        let item = |value: &Value<'_>| {
            let mut item = reader.item(value, &["text", "file", "json", "matches"])?;
            if item.form == "json" {
                let complain =
                    |error| reader.file.complain(value.span(), "this is not JSON", error);
                item.bytes = normal_json(&item.bytes).map_err(complain).ok()?.into();
            }
            Some(item)
        };
        Self(elements(value).iter().filter_map(item).collect())
    }

    /// Describes each way in which `what`, such as an output, differs from what was expected.
    pub fn differences(&self, what: &str, set: &Set) -> Vec<String> {
        let Self(items) = self;
        if items.len() != set.len() {
            let line = |bytes: &[u8]| format!("{:?}\n", String::from_utf8_lossy(bytes));
            let wanted: String = items.iter().map(|item| line(&item.bytes)).collect();
            let got: String = set.iter().map(|item| line(item.data())).collect();
            let (count, lines) = (counted(set.len(), "item"), diff(&wanted, &got));
            return vec![format!("{what} has {count}, not {}{lines}", items.len())];
        }
        let wrong = items.iter().zip(set).enumerate().filter_map(|(index, (wanted, item))| {
            let which =
                if set.len() == 1 { String::new() } else { format!("item {} of ", index + 1) };
            Some(format!("{which}{what} {}", difference(wanted, item)?))
        });
        wrong.take(MAX_ITEMS).collect()
    }
}

fn difference(wanted: &Written, item: &Item) -> Option<String> {
    if let Some(name) = wanted.name.as_ref().filter(|name| *name != item.name()) {
        return Some(format!("is called {:?}, not {name:?}", item.name()));
    } else if let Some(key) = wanted.key.filter(|&key| key != item.key()) {
        return Some(format!("has the key {}, not {key}", item.key()));
    }
    let (text, got) = (String::from_utf8_lossy(&wanted.bytes), item.data());
    let lossy = String::from_utf8_lossy(got);
    match wanted.form {
        "matches" => {
            (!matches(&text, &lossy)).then(|| format!("does not match{}", diff(&text, &lossy)))
        }
        "json" => match normal_json(got) {
            Ok(json) => (json != text).then(|| format!("differs{}", diff(&text, &json))),
            Err(error) => Some(format!("is not JSON: {error}{}", diff(&text, &lossy))),
        },
        _ if wanted.bytes == got => None,
        _ if str::from_utf8(&wanted.bytes).and(str::from_utf8(got)).is_ok() => {
            Some(format!("differs{}", diff(&text, &lossy)))
        }
        _ => {
            let same = wanted.bytes.iter().zip(got).take_while(|(a, b)| a == b).count();
            let show = |bytes: &[u8]| {
                let next = &bytes[same..bytes.len().min(same + 16)];
                format!("{next:02x?} ({} in all)", counted(bytes.len(), "byte"))
            };
            Some(format!(
                "differs from byte {same} on{LEGEND}\n-{}\n+{}",
                show(&wanted.bytes),
                show(got)
            ))
        }
    }
}

const LEGEND: &str = " (- expected, + actual):";

/// Formats JSON for comparison, with sorted keys and a line for each value.
fn normal_json(bytes: &[u8]) -> serde_json::Result<String> {
    let mut json: Json = serde_json::from_slice(bytes)?;
    json.sort_all_objects();
    Ok(format!("{json:#}\n"))
}

fn diff(wanted: &str, got: &str) -> String {
    let mut lines = Vec::new();
    // That a final newline is missing matters only if the other has one.
    let marks_end = wanted.ends_with('\n') != got.ends_with('\n');
    let diff = TextDiff::configure().timeout(DIFF_TIME).diff_lines(wanted, got);
    let unified = diff.unified_diff().missing_newline_hint(marks_end).to_string();
    let is_short = wanted.lines().nth(3).or(got.lines().nth(3)).is_none();
    // A long line is shown from a little before the first difference, if that is in one.
    let same = wanted.chars().zip(got.chars()).take_while(|(a, b)| a == b);
    let column = same.fold(0, |column, (c, _)| if c == '\n' { 0 } else { column + 1 });
    let skipped = if column < MAX_WIDTH { 0 } else { column - MAX_WIDTH / 2 };
    let mut all = unified.split_terminator('\n').skip(is_short.into());
    for line in all.by_ref().take(MAX_LINES) {
        let mut characters = line.chars();
        let mut shown: String = characters.next().into_iter().collect();
        if skipped > 0 && characters.clone().nth(skipped).is_some() {
            characters.nth(skipped);
            shown.push('…');
        }
        shown.extend(characters.by_ref().take(MAX_WIDTH));
        shown.extend(characters.next().map(|_| '…'));
        let blanks = shown.len() - shown.trim_end_matches([' ', '\t']).len();
        let is_hidden = blanks > 0 && shown.starts_with(['-', '+']);
        lines.push(if is_hidden { shown + "⏎" } else { shown });
    }
    let more = all.count();
    lines.extend((more > 0).then(|| format!("and {} more", counted(more, "line"))));
    format!("{LEGEND}\n{}", lines.join("\n"))
}

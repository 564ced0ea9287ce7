//! JSON objects. Each is a record in one book, with its name as the tag and its position as the version.
//! A new version erases the one before.

use std::collections::HashMap;
use std::ops::Range;
use std::slice;

use dandelion_data::Bytes;
use dandelion_data::decode_lines;
use dandelion_data::wording::quoted;
use serde_json::value::RawValue;

use super::books::check_size;
use super::keys::{JSON_BOOK, Table, name_at};
use super::machine::Machine;
use super::{Order, Record, Result, StateError, View};

/// How deep in an object a number can be incremented.
const MAX_DEPTH: usize = 32;

/// Validates a JSON value for the object `name`, and returns what to store: its text without
/// surrounding white space, or `None` for `null`.
pub fn parse_json(name: &str, bytes: &[u8]) -> Result<Option<Bytes>> {
    let invalid = |error: &dyn std::fmt::Display| {
        let name = quoted(name);
        StateError::Invalid(format!(
            "the value for {name} is not JSON ({error}); put text in double quotes"
        ))
    };
    check_size(bytes)?;
    let text = decode_lines(bytes).map_err(|error| invalid(&error))?;
    let json = serde_json::from_str::<&RawValue>(&text).map_err(|error| invalid(&error))?.get();
    Ok((json != "null").then(|| Bytes::copy_from_slice(json.as_bytes())))
}

impl View {
    /// The current version of a JSON object.
    pub fn json(&self, name: &str) -> Result<Option<Record>> {
        self.last_record(JSON_BOOK, name)
    }

    /// The names of up to `limit` JSON objects that begin with `prefix` and come `after` that one.
    pub fn json_names(
        &self,
        prefix: &str,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<String>> {
        let tags = Table::Tags.name(JSON_BOOK);
        let Range { start, end } = tags.clone().bytes(prefix.as_bytes()).all();
        let after = after.filter(|after| *after >= prefix).map(|it| tags.clone().name(it).end());
        let keys = self.keys(after.unwrap_or(start)..end, Order::Forward, limit)?;
        Ok(keys.iter().map(|key| name_at(key, tags.as_ref().len())).collect())
    }
}

impl Machine {
    pub fn write(
        &mut self,
        read: &[(String, u64)],
        writes: Vec<(String, Option<Bytes>)>,
    ) -> Result<Vec<u64>> {
        for (name, version) in read {
            if self.tail(JSON_BOOK, Some(name))? != *version {
                return Err(StateError::Stale);
            }
        }
        writes
            .into_iter()
            .map(|(name, value)| self.replace(self.json(&name)?, name, value))
            .collect()
    }

    pub fn increment(&mut self, name: &str, path: &[String], by: i64) -> Result<Bytes> {
        let old = self.json(name)?;
        let text = old.as_ref().map_or(Ok("null"), |old| str::from_utf8(&old.data));
        let (text, sum) = add(text.map_err(StateError::broken)?, path, by).map_err(|problem| {
            let field =
                if path.is_empty() { String::new() } else { quoted(&path.join(".")) + " in " };
            StateError::Invalid(format!("cannot increment {field}`{name}`: {problem}"))
        })?;
        check_size(text.as_bytes())?;
        self.replace(old, name.into(), Some(text.into()))?;
        Ok(sum.to_string().into())
    }

    /// Replaces an object's record. Returns the new version, which is 0 after a deletion.
    fn replace(&mut self, old: Option<Record>, name: String, value: Option<Bytes>) -> Result<u64> {
        old.inspect(|old| self.erase(JSON_BOOK, old));
        Ok(self.append(JSON_BOOK, slice::from_ref(&name), value.as_slice())?.next().unwrap_or(0))
    }
}

/// Returns `json` with `by` added to the integer at `path`, and the sum. A missing field counts as
/// 0. The rest of the text is kept byte for byte.
fn add(json: &str, path: &[String], by: i64) -> std::result::Result<(String, i64), &'static str> {
    let Some((field, rest)) = path.split_first() else {
        let number = if json == "null" { Ok(0) } else { json.parse::<i64>() };
        let sum =
            number.map_err(|_| "it is not a whole number; set it to one first")?.checked_add(by);
        return sum.map(|sum| (sum.to_string(), sum)).ok_or("the sum does not fit in 64 bits");
    };
    if path.len() > MAX_DEPTH {
        return Err("the field is more than 32 deep");
    }
    let json = if json == "null" { "{}" } else { json };
    let fields: HashMap<String, &RawValue> =
        serde_json::from_str(json).map_err(|_| "what should hold it is not in braces")?;
    let old = fields.get(field).map(|value| value.get());
    let (new, sum) = add(old.unwrap_or("null"), rest, by)?;
    let text = match old {
        Some(old) => {
            let start = old.as_ptr().addr() - json.as_ptr().addr();
            [&json[..start], &new, &json[start + old.len()..]].concat()
        }
        None => {
            let (comma, field) =
                (if fields.is_empty() { "" } else { "," }, serde_json::json!(field));
            format!("{}{comma}{field}:{new}}}", &json[..json.len() - 1])
        }
    };
    Ok((text, sum))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_increment_changes_only_its_number() {
        let add = |json, path: &str, by| {
            add(json, &path.split_terminator('.').map(String::from).collect::<Vec<_>>(), by)
        };
        for (json, path, expected) in [
            ("null", "", "5"),
            ("-7", "", "-2"),
            ("null", "a.b\"", r#"{"a":{"b\"":5}}"#),
            (r#"{"z": 1.50, "a" : 1 }"#, "a", r#"{"z": 1.50, "a" : 6 }"#),
            (r#"{"z": {"y": null}}"#, "z.y", r#"{"z": {"y": 5}}"#),
            (r#"{"z": 12345678901234567890123}"#, "a", r#"{"z": 12345678901234567890123,"a":5}"#),
        ] {
            assert_eq!(add(json, path, 5).unwrap().0, expected);
        }
        for (json, path) in [("1.5", ""), ("\"1\"", ""), ("[1]", "0"), ("9223372036854775807", "")]
        {
            assert!(add(json, path, 5).is_err(), "{json}");
        }
    }
}

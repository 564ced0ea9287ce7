//! Parses the items of a call as names, numbers and options. White space around them is ignored.

use std::borrow::Cow;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use dandelion_data::units::Span;
use dandelion_data::wording::quoted;
use dandelion_data::{Bytes, Code, Error, Item, decode_lines};
use dandelion_store::state::{MAX_BATCH, MAX_RECORD, PopOptions, check_name, millis};

use super::Call;

impl<'a> Call<'a> {
    /// The one item of an input.
    pub(super) fn item(&self, input: usize) -> Result<&'a Item, Error> {
        match &self.inputs[input][..] {
            [item] => Ok(item),
            items => Err(self.invalid(input, format!("must be one item, and has {}", items.len()))),
        }
    }

    /// Its text, which is empty for an empty set.
    pub(super) fn text(&self, input: usize) -> Result<Cow<'a, str>, Error> {
        if self.inputs[input].is_empty() {
            return Ok("".into());
        }
        Ok(match self.decode(input, self.item(input)?)? {
            Cow::Borrowed(text) => text.trim().into(),
            Cow::Owned(text) => text.trim().to_owned().into(),
        })
    }

    /// The same, for the name of a `what`.
    pub(super) fn name(&self, input: usize, what: &str) -> Result<Cow<'a, str>, Error> {
        let name = self.text(input)?;
        Ok(check_name(what, &name).map(|()| name)?)
    }

    /// The same for a tag, which may be left blank.
    pub(super) fn tag(&self, input: usize) -> Result<Option<Cow<'a, str>>, Error> {
        if self.text(input)?.is_empty() { Ok(None) } else { self.name(input, "tag").map(Some) }
    }

    /// The same for a whole number. A blank one is `default`, if there is one.
    pub(super) fn number<T: FromStr>(&self, input: usize, default: Option<T>) -> Result<T, Error> {
        let text = self.text(input)?;
        let number = if text.is_empty() { default } else { text.parse().ok() };
        number.ok_or_else(|| {
            self.invalid(input, format!("must be a whole number, and is {}", quoted(&text)))
        })
    }

    /// The same for a duration, or for a time, which is that long from `now`.
    pub(super) fn duration(&self, input: usize, now: SystemTime) -> Result<Duration, Error> {
        let text = self.text(input)?;
        let until =
            || Some(humantime::parse_rfc3339(&text).ok()?.duration_since(now).unwrap_or_default());
        text.parse().ok().map(|Span(duration)| duration).or_else(until).ok_or_else(|| {
            let text = quoted(&text);
            let problem =
                format!("is {text}; write one like `90s`, or a time like `2030-01-31T09:00:00Z`");
            self.invalid(input, problem)
        })
    }

    /// The start of a name. Unlike a whole name, it may end in a space.
    pub(super) fn prefix(&self, input: usize) -> Result<String, Error> {
        if self.inputs[input].is_empty() {
            return Ok(String::new());
        }
        let text = self.decode(input, self.item(input)?)?;
        let prefix = text.trim_start().trim_end_matches(['\r', '\n']);
        if prefix.contains(char::is_control) {
            return Err(self.invalid(input, format!("must be one line, and is {}", quoted(prefix))));
        }
        // No name is as long as this.
        Ok(prefix.chars().take(300).collect())
    }

    /// The lines of all its items, but for blank ones.
    pub(super) fn lines(&self, input: usize) -> Result<Vec<String>, Error> {
        let mut lines = Vec::new();
        for item in &self.inputs[input] {
            let text = self.decode(input, item)?;
            lines.extend(
                text.lines().map(str::trim).filter(|line| !line.is_empty()).map(String::from),
            );
            if lines.len() > MAX_BATCH {
                let detail = format!(
                    "`{}` has over {MAX_BATCH} lines; make several calls",
                    self.names[input]
                );
                return Err(Error::new(Code::TooLarge, detail));
            }
        }
        Ok(lines)
    }

    /// The bytes of each of its items.
    pub(super) fn data(&self, input: usize) -> Vec<Bytes> {
        self.inputs[input].iter().map(|item| item.data().clone()).collect()
    }

    pub(super) fn invalid(&self, input: usize, problem: String) -> Error {
        Error::new(Code::InvalidRequest, format!("`{}` {problem}", self.names[input]))
    }

    fn decode(&self, input: usize, item: &'a Item) -> Result<Cow<'a, str>, Error> {
        if item.size() > MAX_RECORD {
            return Err(self.invalid(
                input,
                "has an item of over 1MiB; split a list, or check the order of the arguments"
                    .into(),
            ));
        }
        decode_lines(item.data())
            .map_err(|error| self.invalid(input, format!("must be text: {error}")))
    }
}

/// The fields on the way to one that is written `a.b.c`.
pub fn field_path(text: &str) -> Vec<String> {
    text.split_terminator('.').map(String::from).collect()
}

/// How to pop, from options and their values.
pub fn parse_pop_options<T: AsRef<str>>(
    options: impl IntoIterator<Item = (T, T)>,
) -> Result<PopOptions, Error> {
    let mut pop = PopOptions::default();
    for (name, value) in options {
        let (name, value) = (name.as_ref(), value.as_ref());
        let is_read = match name {
            "count" => value.parse().map(|count| pop.count = count).is_ok(),
            "deliveries" => value.parse().map(|count| pop.deliveries = count).is_ok(),
            "lease" => value.parse().map(|Span(lease)| pop.lease = millis(lease)).is_ok(),
            _ => false,
        };
        if !is_read || pop.count == 0 || pop.deliveries == 0 || pop.lease == 0 {
            let detail = format!(
                "{} is not an option of a pop; they are like `count=10`, `lease=30s` and `deliveries=5`, \
                 each above zero",
                quoted(&format!("{name}={value}"))
            );
            return Err(Error::new(Code::InvalidRequest, detail));
        }
    }
    Ok(pop)
}

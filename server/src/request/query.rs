//! Query strings, in which a misspelt parameter is an error and never silently a default.

use std::borrow::Cow;

use dandelion_data::wording::{choose_from, tamed};
use dandelion_dispatcher::Error;

use crate::error::invalid;
use crate::wire::MAX_PAGE;

/// The parameters that a route takes.
pub(crate) struct Parameters<const N: usize> {
    pub known: [&'static str; N],
}

pub(crate) const NONE: Parameters<0> = Parameters { known: [] };

impl<const N: usize> Parameters<N> {
    /// The value of each known parameter, in their order.
    pub fn parse<'a>(&self, query: Option<&'a str>) -> Result<[Option<Cow<'a, str>>; N], Error> {
        self.pick(pairs(query))
    }

    /// Like [`Self::parse`], for a query that has been split into pairs.
    pub fn pick<'a>(
        &self,
        pairs: impl Iterator<Item = (Cow<'a, str>, Cow<'a, str>)>,
    ) -> Result<[Option<Cow<'a, str>>; N], Error> {
        let mut values = [const { None }; N];
        for (name, value) in pairs {
            let index = self.known.iter().position(|&known| known == name);
            if values[index.ok_or_else(|| invalid(self.unknown(&name)))?].replace(value).is_some() {
                return Err(invalid(format!(
                    "the parameter `{name}` is given twice; give it once, with commas in a list"
                )));
            }
        }
        Ok(values)
    }

    /// The message for a parameter `name` that the route does not take.
    pub fn unknown(&self, name: &str) -> String {
        format!("`{}` is not a parameter here; {}", tamed(name), choose_from(name, &self.known))
    }
}

pub(crate) fn pairs(query: Option<&str>) -> form_urlencoded::Parse<'_> {
    form_urlencoded::parse(query.unwrap_or_default().as_bytes())
}

/// The meaning of `value` among the `choices` of the parameter `name`.
pub(crate) fn choose<T: Copy, const N: usize>(
    name: &str,
    value: &str,
    choices: [(&str, T); N],
) -> Result<T, Error> {
    let chosen = choices.iter().find(|&&(word, _)| word == value);
    chosen.map(|&(_, meaning)| meaning).ok_or_else(|| {
        let words = choices.map(|(word, _)| word).join("` or `");
        invalid(format!("`{name}` is `{words}`, not `{}`", tamed(value)))
    })
}

pub(crate) fn flag(name: &str, value: Option<&str>) -> Result<bool, Error> {
    value.map_or(Ok(false), |value| choose(name, value, [("true", true), ("false", false)]))
}

pub(crate) fn page_size(limit: Option<&str>) -> Result<usize, Error> {
    limit.map_or(Ok(MAX_PAGE), |text| {
        let limit = text.parse().ok().filter(|limit| (1..=MAX_PAGE).contains(limit));
        limit.ok_or_else(|| {
            invalid(format!("`limit` is a number from 1 to {MAX_PAGE}, not `{}`", tamed(text)))
        })
    })
}

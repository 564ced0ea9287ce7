//! Query strings, in which a misspelt parameter is an error and never silently a default.

use std::borrow::Cow;

use dandelion_data::wording::tamed;
use dandelion_dispatcher::Error;

use crate::error::{invalid, repeated_parameter, unknown_parameter};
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
            let index = index.ok_or_else(|| invalid(unknown_parameter(&name, &self.known)))?;
            if values[index].replace(value).is_some() {
                return Err(invalid(repeated_parameter(&name)));
            }
        }
        Ok(values)
    }
}

pub(crate) fn pairs(query: Option<&str>) -> form_urlencoded::Parse<'_> {
    form_urlencoded::parse(query.unwrap_or_default().as_bytes())
}

/// The value of a parameter that is `true` or `false`, and by default the latter.
pub(crate) fn flag(name: &str, value: Option<&str>) -> Result<bool, Error> {
    match value {
        Some("true") => Ok(true),
        Some("false") | None => Ok(false),
        Some(other) => {
            Err(invalid(format!("`{name}` is `true` or `false`, not `{}`", tamed(other))))
        }
    }
}

pub(crate) fn page_size(text: Option<&str>) -> Result<usize, Error> {
    limit(text, MAX_PAGE, MAX_PAGE)
}

/// The value of the parameter `limit`.
pub(crate) fn limit(text: Option<&str>, default: usize, most: usize) -> Result<usize, Error> {
    text.map_or(Ok(default), |text| {
        let limit = text.parse().ok().filter(|limit| (1..=most).contains(limit));
        limit.ok_or_else(|| {
            invalid(format!("`limit` is a number from 1 to {most}, not `{}`", tamed(text)))
        })
    })
}

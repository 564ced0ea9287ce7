//! The function's input and output sets, by name.

use std::borrow::Cow;
use std::fmt::Display;
use std::str::FromStr;
use std::sync::OnceLock;
use std::{process, slice};

use crate::calls::{self, Side};
use crate::{Error, Item, MAX_SETS, Result};

/// The input set called `name`.
///
/// If there is none, or this is not a [function](crate::is_function), the program says so and exits
/// with code 1: no input could put that right.
pub fn input(name: &str) -> Set {
    static SETS: [OnceLock<Vec<Item>>; MAX_SETS] = [const { OnceLock::new() }; MAX_SETS];
    let (number, set) = find(Side::Input, name);
    let items = SETS[number].get_or_init(|| {
        let items = calls::input(number).enumerate().map(|(position, (name, key, data))| Item {
            name: name.into(),
            key: Some(key),
            data: data.into(),
            origin: Some((set, position)),
        });
        items.collect()
    });
    Set { name: set, items }
}

/// The output set called `name`. If there is none, the program exits as it does for an [`input`].
pub fn output(name: &str) -> Output {
    Output { number: find(Side::Output, name).0 }
}

fn find(side: Side, name: &str) -> (usize, &'static str) {
    let kind = match side {
        Side::Input => "input",
        Side::Output => "output",
    };
    let Some(names) = calls::set_names(side) else {
        fail(&format!("there is no {kind} `{name}` outside Dandelion; use `dandelion run`"));
    };
    names.clone().enumerate().find(|&(_, other)| other == name).unwrap_or_else(|| {
        let declared = names.map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ");
        let declared = if declared.is_empty() { "none" } else { &declared };
        fail(&format!("there is no {kind} `{name}`; the function's `{kind}s` are: {declared}"))
    })
}

fn fail(message: &str) -> ! {
    eprintln!("{message}");
    process::exit(1)
}

/// An input: a list of items, which last as long as the program.
#[derive(Clone, Copy, Debug)]
pub struct Set {
    name: &'static str,
    items: &'static [Item],
}

impl Set {
    /// Its items, in order.
    pub fn iter(&self) -> slice::Iter<'static, Item> {
        self.items.iter()
    }

    /// How many items it has.
    pub fn len(&self) -> usize {
        self.items.len()
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    /// Its only item. To have none, or several, is an error.
    pub fn item(&self) -> Result<&'static Item> {
        let problem = match self.items {
            [item] => return Ok(item),
            [] => "is empty, and the function needs one item there".into(),
            items => format!(
                "has {} items, and the function takes one; call it in a `for each`",
                items.len()
            ),
        };
        Err(Error::new(format!("the input `{}` {problem}", self.name)))
    }

    /// The [text](Item::text) of its only item.
    pub fn text(&self) -> Result<&'static str> {
        self.item()?.text()
    }

    /// [Parses](Item::parse) its only item.
    pub fn parse<T: FromStr<Err: Display>>(&self) -> Result<T> {
        self.item()?.parse()
    }

    /// Reads its only item as [JSON](Item::json).
    #[cfg(feature = "serde")]
    pub fn json<T: serde::Deserialize<'static>>(&self) -> Result<T> {
        self.item()?.json()
    }
}

impl IntoIterator for Set {
    type Item = &'static Item;
    type IntoIter = slice::Iter<'static, Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

/// An output, to which items can be added.
#[derive(Clone, Copy, Debug)]
pub struct Output {
    number: usize,
}

impl Output {
    /// Adds an item after the others, without copying its bytes.
    pub fn push(&self, item: impl Into<Item>) {
        let Item { name, key, data, .. } = item.into();
        let data = match data {
            Cow::Borrowed(data) => data,
            // It is read when the call ends, which frees everything.
            Cow::Owned(data) => Box::leak(data.into_boxed_slice()),
        };
        calls::output(self.number, &name, key, data);
    }
}

impl<T: Into<Item>> Extend<T> for Output {
    fn extend<I: IntoIterator<Item = T>>(&mut self, items: I) {
        items.into_iter().for_each(|item| self.push(item));
    }
}

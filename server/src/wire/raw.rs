//! When an output is given as raw bytes, and how its items are then joined.

use std::io::{self, Write};

use dandelion_data::Item;
use dandelion_dispatcher::{Error, Join, Port, Shape};

use super::SETS_TYPE;
use crate::error::invalid;

/// Separates the cause from the advice in the error of [`Raw::not_one_item`].
const NOT_ONE_ITEM: &str = ", and raw bytes are one;";

/// An output that is given as bytes, not as JSON.
#[derive(Clone, Copy, Debug)]
pub struct Raw {
    /// Its position among the outputs.
    pub index: usize,
    /// How its items are joined. With `None`, it must have exactly one.
    pub join: Option<Join>,
}

impl Raw {
    /// Which of `outputs` is raw, if the caller `picked` that position and asked for this `join`.
    pub fn choose(outputs: &[Port], picked: Option<usize>, join: Option<Join>) -> Option<Self> {
        match (picked, outputs) {
            (Some(index), _) => Some(Self { index, join }),
            (None, [only]) if only.name == "stdout" => {
                Some(Self { index: 0, join: join.or(Some(Join::Bytes)) })
            }
            (None, [only]) if only.shape == Shape::Item || join.is_some() => {
                Some(Self { index: 0, join })
            }
            (None, _) => None,
        }
    }

    /// Writes the output's `items`.
    pub fn write(self, out: &mut impl Write, items: &[Item]) -> io::Result<()> {
        items
            .iter()
            .flat_map(|item| [item.data(), self.ending(item)])
            .try_for_each(|it| out.write_all(it))
    }

    /// The error for an output that has `count` items and no `join`.
    pub(crate) fn not_one_item(output: &str, count: usize) -> Error {
        invalid(format!(
            "the output `{output}` has {count} items{NOT_ONE_ITEM} add `join=lines` or \
             `join=bytes`, or ask for JSON with `Accept: {SETS_TYPE}`"
        ))
    }

    /// If `detail` says that an output is not one item, the part before the advice. A client can
    /// then add advice in its own terms.
    pub fn cause_if_not_one_item(detail: &str) -> Option<&str> {
        detail.split_once(NOT_ONE_ITEM).map(|(cause, _)| cause)
    }

    /// The bytes to write after `item`.
    pub(crate) fn ending(self, item: &Item) -> &'static [u8] {
        if self.join == Some(Join::Lines) && !item.data().ends_with(b"\n") { b"\n" } else { b"" }
    }
}

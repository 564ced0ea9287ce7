//! Writes the reply to an invocation.
//!
//! The `bson` crate's builders would copy the data once for each level, and cannot refuse a
//! document that is too long.

use std::io::Write;

use bson::spec::ElementType;
use dandelion_data::{Bytes, Item, Set};
use dandelion_dispatcher::{Code, Error};

use super::value::MAX_DOCUMENT;
use crate::charge::Charge;

/// The most that the reply, a set or an item takes beside its identifier and contents.
const FRAMING: usize = 58;

/// The document with these sets and identifiers. Afterwards `charge` covers only that.
pub(super) fn encode(sets: &[(&str, &Set)], charge: &mut Charge) -> Result<Bytes, Error> {
    let of_item = |item: &Item| FRAMING + item.name().len() + item.data().len();
    let of_set = |(identifier, set): &(&str, &Set)| {
        FRAMING + identifier.len() + set.iter().map(of_item).sum::<usize>()
    };
    let most = FRAMING + sets.iter().map(of_set).sum::<usize>();
    if most > MAX_DOCUMENT {
        let detail = "the reply would be over BSON's 2GiB; ask for less at once, or use /v1/invoke";
        return Err(Error::new(Code::TooLarge, detail));
    }
    charge.grow(most)?;
    let mut out = Writer(Vec::with_capacity(most));
    out.document(|out| {
        out.array("sets", sets, |out, (identifier, set)| {
            out.string("identifier", identifier);
            out.array("items", set, |out, item| {
                out.string("identifier", item.name());
                out.field(ElementType::Int64, "key", &[&i64::from(item.key()).to_le_bytes()]);
                let data = item.data();
                out.field(ElementType::Binary, "data", &[&length(data.len()), &[0], data]);
            });
        });
    });
    charge.resize(most)?;
    Ok(out.0.into())
}

struct Writer(Vec<u8>);

impl Writer {
    fn document(&mut self, fill: impl FnOnce(&mut Self)) {
        let start = self.0.len();
        self.0.extend([0; 4]);
        fill(self);
        self.0.push(0);
        let length = length(self.0.len() - start);
        self.0[start..start + 4].copy_from_slice(&length);
    }

    /// An array with a document for each of `elements`.
    fn array<T>(&mut self, name: &str, elements: &[T], fill: impl Fn(&mut Self, &T)) {
        self.field(ElementType::Array, name, &[]);
        self.document(|out| {
            for (index, element) in elements.iter().enumerate() {
                out.0.push(ElementType::EmbeddedDocument as u8);
                // Writing to a vector cannot fail.
                write!(out.0, "{index}\0").unwrap_or_default();
                out.document(|out| fill(out, element));
            }
        });
    }

    fn string(&mut self, name: &str, text: &str) {
        self.field(ElementType::String, name, &[&length(text.len() + 1), text.as_bytes(), &[0]]);
    }

    fn field(&mut self, kind: ElementType, name: &str, parts: &[&[u8]]) {
        self.0.push(kind as u8);
        self.0.extend_from_slice(name.as_bytes());
        self.0.push(0);
        parts.iter().for_each(|part| self.0.extend_from_slice(part));
    }
}

/// Every length fits, since the whole does.
fn length(bytes: usize) -> [u8; 4] {
    i32::try_from(bytes).unwrap_or(i32::MAX).to_le_bytes()
}

#[cfg(test)]
mod tests {
    use dandelion_data::Budget;

    use super::*;

    #[test]
    fn a_reply_that_bson_cannot_hold_is_refused() {
        let set = vec![Item::new(vec![0; 1 << 20]); 2048].into();
        let error = encode(&[("", &set)], &mut Charge::new(&Budget::new(8 << 30))).unwrap_err();
        assert_eq!(error.code(), Code::TooLarge);
        assert!(error.detail().contains("BSON"), "{error}");
    }
}

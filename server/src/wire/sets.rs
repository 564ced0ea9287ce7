//! Named sets as JSON: `{"set": [{"name": "a", "key": 1, "text": "…"}, {"base64": "…"}]}`.

use std::borrow::Cow;
use std::{fmt, io};

use base64::display::Base64Display;
use dandelion_data::wording::tamed;
use dandelion_data::{Item, Set, decode_text};
use dandelion_dispatcher::Error;
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde::ser::SerializeStruct;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::sets_builder::{SetId, SetsBuilder};
use super::{BASE64, from_base64, named_object};
use crate::error::{invalid, json_mistake};

/// The media type of named sets as JSON.
pub const SETS_TYPE: &str = "application/vnd.dandelion.sets+json";

/// Reads sets in order. A set is an item or an array of them, and an item is an object or, for
/// short, its text. A set that is named twice has the items of both.
pub fn decode_sets(json: &[u8]) -> Result<Vec<(String, Set)>, Error> {
    let sets = read_json_sets(json, &mut |_| Ok(()))?;
    match sets.iter().flat_map(|(_, set)| set).any(|item| item.reference().is_some()) {
        true => Err(invalid("only a worker can read an item that is given as an `object`")),
        false => Ok(sets),
    }
}

/// Writes sets in order. An item has `text` if its bytes are UTF-8, and `base64` if not.
pub fn write_sets<'a>(
    out: impl io::Write,
    sets: impl IntoIterator<Item = (&'a str, &'a Set)>,
) -> io::Result<()> {
    let sets = sets.into_iter().map(|(name, set)| (name, SetOut(set)));
    Ok(serde_json::Serializer::new(out).collect_map(sets)?)
}

/// Named sets within other JSON.
pub(crate) struct SetsOut<'a>(pub &'a [(String, Set)]);

impl Serialize for SetsOut<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, set)| (name, SetOut(set))))
    }
}

struct SetOut<'a>(&'a Set);

impl Serialize for SetOut<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(ItemOut))
    }
}

struct ItemOut<'a>(&'a Item);

impl Serialize for ItemOut<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("Item", 3)?;
        fields.serialize_field("name", self.0.name())?;
        fields.serialize_field("key", &self.0.key())?;
        match str::from_utf8(self.0.data()) {
            Ok(text) => fields.serialize_field("text", text)?,
            Err(_) => {
                let base64 = Base64Display::new(self.0.data(), &BASE64);
                fields.serialize_field("base64", &format_args!("{base64}"))?;
            }
        }
        fields.end()
    }
}

/// Reads sets, and calls `charge` with each item's weight as it goes, so that a body too large for
/// the budget is refused early.
pub(crate) fn read_json_sets(
    json: &[u8],
    charge: &mut dyn FnMut(usize) -> Result<(), Error>,
) -> Result<Vec<(String, Set)>, Error> {
    let json = decode_text(json)
        .map_err(|error| invalid(format!("cannot read the JSON of the sets: {error}")))?;
    if let Cow::Owned(transcoded) = &json {
        charge(transcoded.len())?;
    }
    let mut reader =
        Reader { sets: SetsBuilder::default(), charge, name: None, count: 0, refusal: None };
    let mut parser = serde_json::Deserializer::from_str(&json);
    parser.deserialize_map(&mut reader).and_then(|()| parser.end()).map_err(|error| {
        reader.refusal.unwrap_or_else(|| {
            let place = reader.name.map_or("the JSON of the sets".into(), |name| {
                format!("item {} of the set `{}`", reader.count + 1, tamed(&name))
            });
            invalid(format!("cannot read {place}: {}", json_mistake(&error)))
        })
    })?;
    Ok(reader.sets.finish())
}

struct Reader<'a> {
    sets: SetsBuilder,
    charge: &'a mut dyn FnMut(usize) -> Result<(), Error>,
    /// The set that is being read, and how many of its items have been.
    name: Option<String>,
    count: usize,
    /// The error of `sets` or `charge`, kept here since serde's errors carry only text.
    refusal: Option<Error>,
}

impl Reader<'_> {
    fn refuse<E: de::Error>(&mut self, refusal: Error) -> E {
        self.refusal = Some(refusal);
        E::custom("refused")
    }

    fn push<E: de::Error>(&mut self, set: SetId, item: Item) -> Result<(), E> {
        self.count += 1;
        (self.charge)(item.weight()).map_err(|refusal| self.refuse(refusal))?;
        self.sets.push(set, item);
        Ok(())
    }
}

impl<'de> Visitor<'de> for &mut Reader<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(r#"an object like {"input": "text"}"#)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(name) = map.next_key::<String>()? {
            let set = self.sets.set(&name).map_err(|refusal| self.refuse(refusal))?;
            (self.name, self.count) = (Some(name), 0);
            map.next_value_seed(Items { reader: self, set, is_in_array: false })?;
            self.name = None;
        }
        Ok(())
    }
}

/// Reads a set, or one element of its array.
struct Items<'r, 'a> {
    reader: &'r mut Reader<'a>,
    set: SetId,
    is_in_array: bool,
}

impl<'de> DeserializeSeed<'de> for Items<'_, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Items<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string, or an object with `text` or `base64`")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<(), E> {
        self.reader.push(self.set, Item::new(text.to_owned()))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<(), A::Error> {
        let fields = ItemIn::deserialize(MapAccessDeserializer::new(map))?;
        self.reader.push(self.set, fields.item().map_err(de::Error::custom)?)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<(), A::Error> {
        if self.is_in_array {
            return Err(de::Error::invalid_type(de::Unexpected::Seq, &self));
        }
        let Self { reader, set, .. } = self;
        while array.next_element_seed(Items { reader, set, is_in_array: true })?.is_some() {}
        Ok(())
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ItemIn {
    name: Option<String>,
    key: Option<u32>,
    text: Option<String>,
    base64: Option<String>,
    object: Option<String>,
}

impl ItemIn {
    fn item(self) -> Result<Item, String> {
        let item = match (self.text, self.base64, self.object) {
            (Some(text), None, None) => Item::new(text),
            (None, Some(base64), None) => Item::new(from_base64(base64)?),
            (None, None, Some(id)) => named_object(&id)?,
            _ => return Err("an item has either `text` or `base64`, or else `object`".into()),
        };
        let item = item.with_name(&self.name.unwrap_or_default());
        Ok(self.key.into_iter().fold(item, Item::with_key))
    }
}

//! Reads BSON in place, with errors that name the field.
//!
//! Only the levels that are asked for are entered, so deep nesting costs nothing.

use std::fmt::{self, Display};

use bson::raw::{RawBsonRef, RawDocument};
use dandelion_data::wording::tamed;
use dandelion_dispatcher::{Code, Error};

use crate::error::invalid;

/// The most bytes in a document.
pub(super) const MAX_DOCUMENT: usize = i32::MAX as usize;

/// A value that may be missing, and its path in the document.
#[derive(Clone, Copy)]
pub(super) struct Value<'p, 'a> {
    raw: Option<RawBsonRef<'a>>,
    place: Place<'p, 'a>,
}

#[derive(Clone, Copy)]
enum Place<'p, 'a> {
    Body,
    Field(&'p Value<'p, 'a>, &'static str),
    Element(&'p Value<'p, 'a>, usize),
}

impl<'a> Value<'_, 'a> {
    pub fn of_body(body: &'a [u8]) -> Result<Self, Error> {
        // The crate would compare only the low bits of the length.
        if body.len() > MAX_DOCUMENT {
            return Err(Error::new(Code::TooLarge, "the body is over BSON's 2GiB; send less"));
        }
        let value = Self { raw: None, place: Place::Body };
        let document = RawDocument::from_bytes(body).map_err(|error| value.malformed(&error))?;
        Ok(Self { raw: Some(RawBsonRef::Document(document)), ..value })
    }

    /// The value, unless it is missing or null.
    pub fn given(&self) -> Option<&Self> {
        (!matches!(self.raw, None | Some(RawBsonRef::Null))).then_some(self)
    }

    /// These fields of a document. Any others are ignored.
    pub fn fields<const N: usize>(
        &self,
        names: [&'static str; N],
    ) -> Result<[Value<'_, 'a>; N], Error> {
        let Some(RawBsonRef::Document(document)) = self.raw else {
            return Err(self.is_not("a document"));
        };
        let mut fields = names.map(|name| Value { raw: None, place: Place::Field(self, name) });
        for element in document.iter_elements() {
            let element = element.map_err(|error| self.malformed(&error))?;
            if let Some(index) = names.iter().position(|&name| name == element.key().as_str()) {
                let field = &mut fields[index];
                field.raw = Some(element.value().map_err(|error| field.malformed(&error))?);
            }
        }
        Ok(fields)
    }

    /// The elements of an array.
    pub fn elements(&self) -> Result<impl Iterator<Item = Result<Value<'_, 'a>, Error>>, Error> {
        let Some(RawBsonRef::Array(array)) = self.raw else { return Err(self.is_not("an array")) };
        Ok(array.into_iter().enumerate().map(|(index, raw)| {
            let raw = Some(raw.map_err(|error| self.malformed(&error))?);
            Ok(Value { raw, place: Place::Element(self, index) })
        }))
    }

    /// An array of two elements, which are `what`.
    pub fn pair(&self, what: &str) -> Result<[Value<'_, 'a>; 2], Error> {
        let wrong = || invalid(format!("{self} is not a pair; send an array of {what}"));
        let mut elements = self.elements().map_err(|_| wrong())?;
        match (elements.next(), elements.next(), elements.next().transpose()?) {
            (Some(first), Some(second), None) => Ok([first?, second?]),
            _ => Err(wrong()),
        }
    }

    pub fn text(&self) -> Result<&'a str, Error> {
        self.raw.and_then(RawBsonRef::as_str).ok_or_else(|| self.is_not("a string"))
    }

    /// An int32 or an int64 that fits an unsigned type, whose largest is `most`.
    pub fn number<T: TryFrom<i64> + Display>(&self, most: T) -> Result<T, Error> {
        let number = match self.raw {
            Some(RawBsonRef::Int32(number)) => number.into(),
            Some(RawBsonRef::Int64(number)) => number,
            _ => return Err(self.is_not("an int32 or an int64")),
        };
        T::try_from(number)
            .map_err(|_| invalid(format!("{self} is {number}; send a number from 0 to {most}")))
    }

    pub fn binary(&self) -> Result<&'a [u8], Error> {
        let binary = self.raw.and_then(RawBsonRef::as_binary);
        Ok(binary.ok_or_else(|| self.is_not("BSON binary"))?.bytes)
    }

    /// A copy of BSON binary, or of an array with a number for each byte.
    pub fn bytes(&self) -> Result<Vec<u8>, Error> {
        match self.raw {
            Some(RawBsonRef::Binary(binary)) => Ok(binary.bytes.into()),
            Some(RawBsonRef::Array(_)) => {
                self.elements()?.map(|byte| byte?.number(u8::MAX)).collect()
            }
            _ => Err(self.is_not("BSON binary, or an array of numbers from 0 to 255")),
        }
    }

    fn is_not(&self, wanted: &str) -> Error {
        invalid(match self.raw {
            Some(raw) => format!("{self} has the type {:?}; send {wanted}", raw.element_type()),
            None => format!("{self} is missing; send {wanted}"),
        })
    }

    fn malformed(&self, error: &bson::error::Error) -> Error {
        let cause = tamed(error.message.as_deref().unwrap_or("text that is not UTF-8"));
        invalid(format!("{self} is not valid BSON ({cause}); send one whole BSON document"))
    }

    fn path(&self) -> String {
        match self.place {
            Place::Body => String::new(),
            Place::Field(Value { place: Place::Body, .. }, name) => name.into(),
            Place::Field(parent, name) => format!("{}.{name}", parent.path()),
            Place::Element(parent, index) => format!("{}[{index}]", parent.path()),
        }
    }
}

impl Display for Value<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.place {
            Place::Body => f.write_str("the body"),
            _ => write!(f, "`{}`", self.path()),
        }
    }
}

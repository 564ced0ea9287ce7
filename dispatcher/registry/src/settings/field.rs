//! Connects a setting to the field of its struct.

use std::collections::BTreeMap;
use std::time::Duration;

use dandelion_data::units::{Size, Span, UnitError};
use dandelion_data::wording::tamed;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// The name of a field of `C`, and its accessors. [`field!`] writes one.
pub(crate) struct Field<C> {
    pub name: &'static str,
    pub get: fn(&C) -> Value,
    pub set: fn(&mut C, Value) -> Result<(), String>,
}

/// The [`Field`] with this name, whose type must be a [`JsonForm`].
macro_rules! field {
    ($name:ident) => {
        $crate::settings::Field {
            name: stringify!($name),
            get: |config| $crate::settings::JsonForm::to_json(&config.$name),
            set: |config, value| {
                config.$name = $crate::settings::JsonForm::from_json(value)?;
                Ok(())
            },
        }
    };
}
pub(crate) use field;

/// The type of a setting, and its form in the API's JSON.
pub(crate) trait JsonForm: Sized {
    fn to_json(&self) -> Value;
    fn from_json(value: Value) -> Result<Self, String>;
}

/// A size in bytes, as in `"64MiB"`. A count is a `u32`.
impl JsonForm for usize {
    fn to_json(&self) -> Value {
        Size::of(*self).to_string().into()
    }

    fn from_json(value: Value) -> Result<Self, String> {
        with_unit(value).map(Size::bytes)
    }
}

/// As in `"500ms"`.
impl JsonForm for Duration {
    fn to_json(&self) -> Value {
        Span(*self).to_string().into()
    }

    fn from_json(value: Value) -> Result<Self, String> {
        with_unit(value).map(|Span(duration)| duration)
    }
}

/// These have the form that serde gives them.
macro_rules! as_serde_does {
    ($([$($generics:tt)*] $type:ty),*) => {$(
        impl<$($generics)*> JsonForm for $type {
            fn to_json(&self) -> Value {
                json!(self)
            }

            fn from_json(value: Value) -> Result<Self, String> {
                deserialize(value)
            }
        }
    )*};
}

as_serde_does! {
    [] bool,
    [] u32,
    [] BTreeMap<String, String>,
    [T: serde::Serialize + DeserializeOwned] Option<T>,
    [T: serde::Serialize + DeserializeOwned] Vec<T>
}

/// The error is shortened, as it may quote any amount of the value.
fn deserialize<T: DeserializeOwned>(value: Value) -> Result<T, String> {
    serde_json::from_value(value).map_err(|error| tamed(&error.to_string()))
}

fn with_unit<T: std::str::FromStr<Err = UnitError>>(value: Value) -> Result<T, String> {
    tamed(&deserialize::<String>(value)?).parse().map_err(|error: UnitError| error.to_string())
}

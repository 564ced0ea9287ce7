//! Describes settings, so that every interface reads and shows them in the same way.
//!
//! Each [`Config`] has a table of [`Setting`]s, beside its struct. The query of a `PUT`, an app's
//! JSON, the manifest, the command line's flags and the OpenAPI document all follow that table, and
//! none of them names a setting. Between them and the struct, a value travels as JSON:
//!
//! ```text
//! text --parse--> JSON --set--> field --get--> JSON --spell--> text
//! ```
//!
//! Every error is worded `cause; fix`.

mod field;
mod kind;
#[cfg(test)]
mod tests;

use dandelion_data::wording::quoted;
use serde_json::Value;

pub(crate) use field::{Field, JsonForm, field};
pub use kind::{AUTO, Arity, Kind, backend_names};

/// A struct of settings.
pub trait Config: Default + 'static {
    /// What they are the settings of, for messages.
    const SUBJECT: &str;

    /// Its settings, in the order in which they are shown.
    const SETTINGS: &[Setting<Self>];
}

/// One setting of a `C`.
pub struct Setting<C> {
    pub(crate) field: Field<C>,
    /// Its syntax and its limits.
    pub kind: Kind,
    /// A sentence for the OpenAPI document.
    pub description: &'static str,
    /// Its flag for `dandelion run` and `dandelion deploy`, if it has one.
    pub flag: Option<Flag>,
}

/// A flag that sets a [`Setting`]. That of a boolean takes no value, and inverts the default.
pub struct Flag {
    /// Its name, without the dashes.
    pub long: &'static str,
    /// Its line in `--help`, to which the default is added.
    pub help: &'static str,
    /// The functions that it applies to.
    pub scope: Scope,
}

/// The functions that a [`Flag`] applies to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// A file outside an app, which has no manifest. That may be a composition, if compositions
    /// have a setting of the same name.
    Standalone,
    /// The function at which a run starts, also in an app.
    Entry,
    /// Every function of an app.
    All,
}

impl<C: Config> Setting<C> {
    /// The setting called `name`.
    pub fn named(name: &str) -> Option<&'static Self> {
        C::SETTINGS.iter().find(|setting| setting.name() == name)
    }

    /// The names of all the settings of a `C`.
    pub fn names() -> impl Iterator<Item = &'static str> {
        C::SETTINGS.iter().map(Self::name)
    }

    /// The settings that are not at their defaults in `config`.
    pub fn changed_in(config: &C) -> impl Iterator<Item = &'static Self> {
        let default = C::default();
        C::SETTINGS.iter().filter(move |setting| setting.get(config) != setting.get(&default))
    }

    /// The name of its field, which is also its key in the manifest and in JSON.
    pub fn name(&self) -> &'static str {
        self.field.name
    }

    /// Its name in a query. One that is repeated for each argument is in the singular.
    pub fn parameter(&self) -> &'static str {
        match self.kind {
            Kind::Arguments => self.name().trim_end_matches('s'),
            _ => self.name(),
        }
    }

    /// Its value in `config`, as the API shows it.
    pub fn get(&self, config: &C) -> Value {
        (self.field.get)(config)
    }

    /// Changes it in `config`; `null` stands for the default. Its limits are not checked.
    pub fn set(&self, config: &mut C, value: Value) -> Result<(), String> {
        let is_default = value.is_null() || matches!(self.kind, Kind::Backend) && value == AUTO;
        let value = if is_default { self.get(&C::default()) } else { value };
        (self.field.set)(config, value).map_err(|error| format!("`{}`: {error}", self.name()))
    }

    /// Reads a value from one text, or from one for each element. Its limits are not checked.
    pub fn parse(&self, texts: &[impl AsRef<str>]) -> Result<Value, String> {
        self.kind.parse(self.name(), &texts.iter().map(AsRef::as_ref).collect::<Vec<_>>())
    }

    /// Its value in `config` as the texts that [`Self::parse`] reads. There are none if it is unset.
    pub fn spell(&self, config: &C) -> Vec<String> {
        kind::spell(self.get(config))
    }

    /// Fails unless `value` is within its limits.
    pub fn check(&self, value: &Value) -> Result<(), String> {
        if value.is_null() { Ok(()) } else { self.kind.check(self.name(), value) }
    }

    /// Parses `texts`, checks the value, and sets it in `config`.
    pub fn read(&self, config: &mut C, texts: &[impl AsRef<str>]) -> Result<(), String> {
        let value = self.parse(texts)?;
        self.check(&value)?;
        self.set(config, value)
    }
}

/// The settings of `config` that are not at their defaults, as text. None may be a list.
pub fn changed_texts<C: Config>(config: &C) -> impl Iterator<Item = (&'static str, String)> {
    Setting::changed_in(config).map(|setting| (setting.name(), setting.spell(config).concat()))
}

/// Changes one setting of `config`, as [`changed_texts`] gave it.
pub fn read_text<C: Config>(config: &mut C, name: &str, text: &str) -> Result<(), String> {
    let setting = Setting::<C>::named(name).ok_or_else(|| {
        let names: Vec<_> = Setting::<C>::names().collect();
        format!("a {} has no setting {}; they are: {}", C::SUBJECT, quoted(name), names.join(", "))
    })?;
    setting.read(config, &[text])
}

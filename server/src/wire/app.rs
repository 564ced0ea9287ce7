//! An app as JSON.

use std::collections::BTreeMap;

use base64::Engine;
use dandelion_data::decode_text;
use dandelion_data::wording::tamed;
use dandelion_dispatcher::{App, CompositionConfig, Error, FunctionConfig, RouteConfig};
use dandelion_registry::settings::{Setting, changed_texts, read_text};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{BASE64, CodeBody, JsonSettings, Lookup, from_base64};
use crate::error::{invalid, json_mistake};

/// The fields of an [`AppFunction`] that are not settings.
const FIELDS: [&str; 5] = ["name", "base64", "bundle", "files", "implementations"];

/// The body of `PUT /v1/apps/{name}`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AppBody {
    /// All its functions.
    pub functions: Vec<AppFunction>,
    /// All its compositions.
    pub compositions: Vec<AppComposition>,
    /// All its routes. The archives of their `files` have been sent ahead.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub routes: Vec<RouteConfig>,
}

/// A function in an [`AppBody`]. A setting that is left out is as in [`FunctionConfig::default`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AppFunction {
    /// Its name.
    pub name: String,
    /// Its binary, or the script for its `runtime`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base64: Option<String>,
    /// In place of `base64`: its code by hash, which has been sent ahead.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bundle: Option<CodeBody>,
    /// Its settings.
    #[serde(flatten)]
    pub settings: JsonSettings,
    /// A program's read-only files in base64, by their paths in its working folder.
    #[serde(default)]
    pub files: BTreeMap<String, String>,
    /// Its binaries for other machines than that of `base64`, in base64.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub implementations: Vec<String>,
}

/// A composition in an [`AppBody`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AppComposition {
    /// Its name.
    pub name: String,
    /// Its text.
    pub text: String,
    /// Its settings, as text, numbers or booleans.
    #[serde(flatten)]
    pub settings: BTreeMap<String, Value>,
}

/// Reads a request's JSON, which is called `what` in an error.
pub(crate) fn decode_json<T: DeserializeOwned>(json: &[u8], what: &str) -> Result<T, Error> {
    let unreadable = |cause: String| invalid(format!("cannot read the JSON of {what}: {cause}"));
    let json = decode_text(json).map_err(|error| unreadable(error.to_string()))?;
    serde_json::from_str(&json).map_err(|error| unreadable(json_mistake(&error)))
}

impl AppBody {
    pub(crate) fn decode(json: &[u8], lookup: &mut Lookup<'_>) -> Result<App, Error> {
        let (body, mut app): (Self, _) = (decode_json(json, "the app")?, App::default());
        for AppFunction { name, base64, bundle, settings, files, implementations } in body.functions
        {
            let mistake = |what| invalid(format!("the function `{}`: {what}", tamed(&name)));
            let binary = match (base64, bundle) {
                (Some(base64), None) => from_base64(base64).map_err(mistake)?.into(),
                (None, Some(code)) => code.add_to(&mut app, &name, lookup)?,
                _ => {
                    return Err(mistake(
                        "its code is in either `base64` or `bundle`; give one of them".into(),
                    ));
                }
            };
            for (path, text) in files {
                let in_file = |what| mistake(format!("the file `{}`: {what}", tamed(&path)));
                app.add_file(&name, &path, from_base64(text).map_err(in_file)?)?;
            }
            for text in implementations {
                let in_list = |what| mistake(format!("in `implementations`: {what}"));
                app.add_implementation(&name, from_base64(text).map_err(in_list)?);
            }
            app.add_function(&name, binary, settings.into_config(&FIELDS).map_err(mistake)?);
        }
        for AppComposition { name, text, settings } in body.compositions {
            let mut config = CompositionConfig::default();
            for (key, value) in settings.iter().filter(|(_, value)| !value.is_null()) {
                let text = value.as_str().map_or_else(|| value.to_string(), String::from);
                read_text(&mut config, key, &text).map_err(|what| {
                    invalid(format!("the composition `{}`: {what}", tamed(&name)))
                })?;
            }
            app.add_composition_with(&name, text, config);
        }
        for route in body.routes {
            let archive = route.files.as_deref().map(|hash| lookup.blob(hash)).transpose()?;
            app.add_route(route, archive);
        }
        Ok(app)
    }
}

impl AppFunction {
    /// A function with no files, and one binary.
    pub fn new(name: &str, binary: &[u8], config: &FunctionConfig) -> Self {
        Self {
            name: name.into(),
            base64: Some(BASE64.encode(binary)),
            settings: JsonSettings::of(config, Setting::changed_in(config)),
            ..Self::default()
        }
    }

    /// A function whose code has been sent ahead.
    pub fn by_hash(name: &str, code: CodeBody, config: &FunctionConfig) -> Self {
        Self { base64: None, bundle: Some(code), ..Self::new(name, &[], config) }
    }

    /// Gives it a binary for another machine.
    pub fn add_implementation(&mut self, binary: &[u8]) {
        self.implementations.push(BASE64.encode(binary));
    }

    /// Gives it a read-only file.
    pub fn add_file(&mut self, path: &str, bytes: &[u8]) {
        self.files.insert(path.into(), BASE64.encode(bytes));
    }
}

impl AppComposition {
    /// A composition with this `text`.
    pub fn new(name: &str, text: String, config: &CompositionConfig) -> Self {
        let settings = changed_texts(config).map(|(key, text)| (key.into(), text.into()));
        Self { name: name.into(), text, settings: settings.collect() }
    }
}

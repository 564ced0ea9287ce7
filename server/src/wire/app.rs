//! An app as JSON.

use std::collections::BTreeMap;
use std::str::FromStr;

use base64::Engine;
use dandelion_data::decode_text;
use dandelion_data::units::{Size, Span, UnitError};
use dandelion_data::wording::tamed;
use dandelion_dispatcher::{App, CompositionConfig, Error, FunctionConfig, Join, Runtime};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{BASE64, from_base64};
use crate::error::{invalid, json_mistake};
use crate::request::query::Parameters;

const FIELDS: Parameters<18> = Parameters {
    known: [
        "name",
        "base64",
        "inputs",
        "outputs",
        "memory",
        "timeout",
        "backend",
        "ok_exit",
        "content_type",
        "args",
        "env",
        "join",
        "snapshot",
        "runtime",
        "memoize",
        "deterministic",
        "files",
        "implementations",
    ],
};

/// The body of `PUT /v1/apps/{name}`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AppBody {
    /// All its functions.
    pub functions: Vec<AppFunction>,
    /// All its compositions.
    pub compositions: Vec<AppComposition>,
}

/// A function in an [`AppBody`]. A setting that is left out is as in [`FunctionConfig::default`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AppFunction {
    /// Its name.
    pub name: String,
    /// Its binary, or the script for its `runtime`.
    pub base64: String,
    /// The names of its input sets.
    pub inputs: Option<Vec<String>>,
    /// The names of its output sets.
    pub outputs: Option<Vec<String>>,
    /// The limit on a call's memory, like `64MiB`.
    pub memory: Option<String>,
    /// How long a call may run, like `500ms`.
    pub timeout: Option<String>,
    /// The backend that it must run on, or `auto`.
    pub backend: Option<String>,
    /// The exit codes that count as success.
    pub ok_exit: Option<Vec<u8>>,
    /// The media type of its output, when that is sent as raw bytes.
    pub content_type: Option<String>,
    /// A program's arguments, from `argv[0]`.
    #[serde(default)]
    pub args: Vec<String>,
    /// A program's environment.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// How a program reads several items on `stdin`.
    pub join: Option<Join>,
    /// Whether calls start from a snapshot.
    pub snapshot: Option<bool>,
    /// What interprets it, if it is a script.
    pub runtime: Option<Runtime>,
    /// Whether its results are cached.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub memoize: bool,
    /// Whether its clock and random bytes are the same every time.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub deterministic: bool,
    /// A program's read-only files in base64, by their paths in its working folder.
    #[serde(default)]
    pub files: BTreeMap<String, String>,
    /// Its binaries for other machines than that of `base64`, in base64.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub implementations: Vec<String>,
    /// Kept so that they are refused in the same words as in a query.
    #[serde(flatten, skip_serializing)]
    pub(super) unknown: BTreeMap<String, IgnoredAny>,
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

impl AppBody {
    pub(crate) fn decode(json: &[u8]) -> Result<App, Error> {
        let unreadable =
            |cause: String| invalid(format!("cannot read the JSON of the app: {cause}"));
        let json = decode_text(json).map_err(|error| unreadable(error.to_string()))?;
        let body: Self =
            serde_json::from_str(&json).map_err(|error| unreadable(json_mistake(&error)))?;
        let mut app = App::default();
        for mut function in body.functions {
            let name = std::mem::take(&mut function.name);
            let mistake = |what| invalid(format!("the function `{}`: {what}", tamed(&name)));
            let binary = from_base64(std::mem::take(&mut function.base64)).map_err(mistake)?;
            for (path, text) in std::mem::take(&mut function.files) {
                let in_file = |what| mistake(format!("the file `{}`: {what}", tamed(&path)));
                app.add_file(&name, &path, from_base64(text).map_err(in_file)?)?;
            }
            for text in std::mem::take(&mut function.implementations) {
                let in_list = |what| mistake(format!("in `implementations`: {what}"));
                app.add_implementation(&name, from_base64(text).map_err(in_list)?);
            }
            app.add_function(&name, binary, function.config().map_err(mistake)?);
        }
        for AppComposition { name, text, settings } in body.compositions {
            let mut config = CompositionConfig::default();
            for (key, value) in settings.iter().filter(|(_, value)| !value.is_null()) {
                let set = config
                    .set(key, &value.as_str().map_or_else(|| value.to_string(), String::from));
                set.map_err(|what| invalid(format!("the composition `{}`: {what}", tamed(&name))))?;
            }
            app.add_composition_with(&name, text, config);
        }
        Ok(app)
    }
}

impl AppFunction {
    /// A function with all its settings spelt out.
    pub fn new(name: &str, binary: &[u8], config: &FunctionConfig) -> Self {
        Self {
            name: name.into(),
            base64: BASE64.encode(binary),
            inputs: Some(config.inputs.clone()),
            outputs: Some(config.outputs.clone()),
            memory: Some(Size::of(config.memory).to_string()),
            timeout: Some(Span(config.timeout).to_string()),
            backend: config.backend.clone(),
            ok_exit: Some(config.ok_exit.clone()),
            content_type: config.content_type.clone(),
            args: config.args.clone(),
            env: config.env.clone(),
            join: config.join,
            snapshot: Some(config.snapshot),
            runtime: config.runtime,
            memoize: config.memoize,
            deterministic: config.deterministic,
            files: BTreeMap::new(),
            implementations: Vec::new(),
            unknown: BTreeMap::new(),
        }
    }

    /// Gives it a binary for another machine.
    pub fn add_implementation(&mut self, binary: &[u8]) {
        self.implementations.push(BASE64.encode(binary));
    }

    /// Gives it a read-only file.
    pub fn add_file(&mut self, path: &str, bytes: &[u8]) {
        self.files.insert(path.into(), BASE64.encode(bytes));
    }

    pub(super) fn config(self) -> Result<FunctionConfig, String> {
        if let Some(name) = self.unknown.keys().next() {
            return Err(FIELDS.unknown(name));
        }
        let mut config = FunctionConfig::default();
        config.inputs = self.inputs.unwrap_or(config.inputs);
        config.outputs = self.outputs.unwrap_or(config.outputs);
        config.memory = measure("memory", self.memory)?.map_or(config.memory, Size::bytes);
        config.timeout =
            measure("timeout", self.timeout)?.map_or(config.timeout, |Span(span)| span);
        config.backend = self.backend.filter(|name| name != "auto");
        config.ok_exit = self.ok_exit.unwrap_or(config.ok_exit);
        config.content_type = self.content_type;
        (config.args, config.env) = (self.args, self.env);
        (config.join, config.runtime) = (self.join, self.runtime);
        config.snapshot = self.snapshot.unwrap_or(config.snapshot);
        config.memoize = self.memoize;
        config.deterministic = self.deterministic;
        Ok(config)
    }
}

fn measure<T: FromStr<Err = UnitError>>(
    setting: &str,
    text: Option<String>,
) -> Result<Option<T>, String> {
    text.map(|text| tamed(&text).parse())
        .transpose()
        .map_err(|error| format!("`{setting}`: {error}"))
}

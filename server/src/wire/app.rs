//! What is registered: an app as JSON, and a function's settings there or in a query.

use std::collections::BTreeMap;
use std::str::FromStr;

use base64::Engine;
use dandelion_data::units::{Size, Span, UnitError};
use dandelion_dispatcher::{App, Error, FunctionConfig};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::{BASE64, from_base64, without_bom};
use crate::query::Parameters;
use crate::wording::{invalid, json_mistake, tamed};

const SETTINGS: Parameters<7> = Parameters {
    known: ["inputs", "outputs", "memory", "timeout", "backend", "ok_exit", "content_type"],
    later: &["runtime", "join", "arg", "memoize", "add"],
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
    /// Its binary.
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
    /// Kept so that they are refused in the same words as in a query.
    #[serde(flatten, skip_serializing)]
    unknown: BTreeMap<String, IgnoredAny>,
}

/// A composition in an [`AppBody`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AppComposition {
    /// Its name.
    pub name: String,
    /// Its text.
    pub text: String,
}

impl AppBody {
    pub(crate) fn decode(json: &[u8]) -> Result<App, Error> {
        let body: Self = serde_json::from_slice(without_bom(json)).map_err(|error| {
            invalid(format!("cannot read the JSON of the app: {}", json_mistake(&error)))
        })?;
        let mut app = App::default();
        for mut function in body.functions {
            let name = std::mem::take(&mut function.name);
            let mistake = |what| invalid(format!("the function `{}`: {what}", tamed(&name)));
            let binary = from_base64(std::mem::take(&mut function.base64)).map_err(mistake)?;
            app.add_function(&name, binary, function.config().map_err(mistake)?);
        }
        for AppComposition { name, text } in body.compositions {
            app.add_composition(&name, text);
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
            unknown: BTreeMap::new(),
        }
    }

    fn config(self) -> Result<FunctionConfig, String> {
        if let Some(name) = self.unknown.keys().next() {
            return Err(SETTINGS.unknown(name));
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
        Ok(config)
    }
}

/// The settings in the query of `PUT /v1/functions/{name}`.
pub(crate) fn config_of_query(query: Option<&str>) -> Result<FunctionConfig, Error> {
    let [inputs, outputs, memory, timeout, backend, ok_exit, content_type] =
        SETTINGS.parse(query)?.map(|value| value.map(String::from));
    let names = |text: String| list(&text).map(String::from).collect();
    let codes = |text: String| {
        list(&text).map(u8::from_str).collect::<Result<_, _>>().map_err(|_| {
            invalid(format!("`ok_exit` lists codes up to 255, like 0,1; not `{}`", tamed(&text)))
        })
    };
    let function = AppFunction {
        inputs: inputs.map(names),
        outputs: outputs.map(names),
        memory,
        timeout,
        backend,
        ok_exit: ok_exit.map(codes).transpose()?,
        content_type: content_type.as_deref().map(with_plus),
        ..AppFunction::default()
    };
    function.config().map_err(invalid)
}

fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split_terminator(',').map(str::trim)
}

/// A query reads `+` as a space, but in `image/svg+xml` no space can have been meant.
fn with_plus(media_type: &str) -> String {
    let (essence, parameters) =
        media_type.split_at(media_type.find(';').unwrap_or(media_type.len()));
    essence.trim().replace(' ', "+") + parameters
}

fn measure<T: FromStr<Err = UnitError>>(
    setting: &str,
    text: Option<String>,
) -> Result<Option<T>, String> {
    text.map(|text| tamed(&text).parse())
        .transpose()
        .map_err(|error| format!("`{setting}`: {error}"))
}

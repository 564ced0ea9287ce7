//! The file of `--bin-preload-path`.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::time::Duration;

use dandelion_data::file::MAX_DATA;
use dandelion_data::wording::tamed;
use dandelion_data::{Item, decode_text, file};
use dandelion_dispatcher::{Code, Dispatcher, Error};
use dandelion_service::reference;
use serde::Deserialize;
use serde_json::Value;

use super::function::Function;
use crate::error::{invalid, json_mistake};

/// The entries are read one by one, so that an error can say which.
#[derive(Deserialize)]
#[serde(expecting = "an object with `functions` and `compositions`")]
struct Contents {
    functions: Option<Vec<Value>>,
    compositions: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an object")]
struct Entry {
    name: String,
    ctx_size: usize,
    binary_path: PathBuf,
    metadata: Metadata,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an object as `metadata`")]
struct Metadata {
    input_sets: Vec<Input>,
    output_sets: Vec<String>,
    min_set_bytes: Option<Vec<usize>>,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "write each of `inputSets` as NAME, [NAME, null] or [NAME, [[ITEM, [BYTE, …]], …]]"
)]
enum Input {
    Name(String),
    Pair(String, Option<Vec<(String, Vec<u8>)>>),
}

/// Registers the functions in the file at `path` with this `timeout`, and then its compositions.
///
/// Every file is read before anything is registered. The first entry that is refused ends it.
pub fn preload(dispatcher: &Dispatcher, path: &Path, timeout: Duration) -> Result<(), Error> {
    let file = path.display();
    let unreadable = |cause: &dyn Display| invalid(format!("cannot read {file}: {cause}"));
    let bytes = file::read(path, MAX_DATA).map_err(|error| unreadable(&error))?;
    let text = decode_text(&bytes).map_err(|error| unreadable(&error))?;
    let Contents { functions, compositions } =
        serde_json::from_str(&text).map_err(|error| unreadable(&json_mistake(&error)))?;
    let blame = |entry: &str, error: Error| {
        let detail = error.detail().trim_start_matches("error: ");
        Error::new(error.code(), format!("in {file}, {entry}: {detail}"))
    };

    let mut ready = Vec::new();
    for (index, entry) in functions.into_iter().flatten().enumerate() {
        let name = entry["name"].as_str().map(|name| format!(" (`{}`)", tamed(name)));
        let place = format!("functions[{index}]{}", name.unwrap_or_default());
        ready.push((read(entry, path).map_err(|error| blame(&place, error))?, place));
    }
    for (function, place) in ready {
        function.register(dispatcher, timeout).map_err(|error| blame(&place, error))?;
    }
    compositions.iter().flatten().enumerate().try_for_each(|(index, text)| {
        reference::register(dispatcher, text)
            .map_err(|error| blame(&format!("compositions[{index}]"), error))
    })
}

fn read(entry: Value, file: &Path) -> Result<Function, Error> {
    let Entry { name, ctx_size, binary_path, metadata } =
        Entry::deserialize(entry).map_err(|error| invalid(tamed(&error.to_string())))?;
    let beside = file.with_file_name("").join(&binary_path);
    let binary = file::read(if binary_path.exists() { &binary_path } else { &beside }, MAX_DATA);
    let binary = binary.map_err(|error| {
        let detail = format!(
            "cannot read {} ({error}); give a `binaryPath` from the working folder, or from this \
             file's",
            binary_path.display()
        );
        Error::new(Code::InvalidFunction, detail)
    })?;
    let item = |(name, data): (String, Vec<u8>)| Item::new(data).with_name(&name).with_key(0);
    let inputs = metadata.input_sets.into_iter().map(|input| match input {
        Input::Name(name) => (name, None),
        Input::Pair(name, items) => (name, items.map(|all| all.into_iter().map(item).collect())),
    });
    Ok(Function {
        name,
        binary: binary.into(),
        context_size: ctx_size,
        inputs: inputs.collect(),
        outputs: metadata.output_sets,
        min_set_bytes: metadata.min_set_bytes.unwrap_or_default(),
    })
}

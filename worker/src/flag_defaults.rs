//! Fills in a command's flags from `DANDELION_*` variables and a config file.
//!
//! Everything is derived from the flags' own definitions, so a new flag needs no code here. What a
//! variable or the file says becomes the flag's default, and the command line is then parsed again.

use std::collections::{HashMap, HashSet};
use std::env;
use std::error::Error;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command, Id, ValueHint};
use dandelion_data::wording::choose_from;

use crate::failure::{Failure, Result};
use crate::toml_file::TomlFile;

/// The flag that names the file.
const CONFIG: &str = "config";

/// The values of flags that one source gives.
type Defaults = HashMap<Id, Vec<OsString>>;

/// Gives each flag that is not on the command line (`given`) a default from its variable, or else
/// from the file.
pub fn with_defaults(mut command: Command, given: &ArgMatches) -> Result<Command> {
    let variables = from_variables(&command)?;
    let path = given.get_one::<PathBuf>(CONFIG).cloned();
    let path = path.or_else(|| variables.get(&Id::from(CONFIG))?.first().map(PathBuf::from));
    let file = path.map(|path| from_file(&command, &path)).transpose()?.unwrap_or_default();

    let is_given = |id: &&Id| given.value_source(id.as_str()) == Some(ValueSource::CommandLine);
    let mut settled: HashSet<Id> = given.ids().filter(is_given).cloned().collect();
    for mut defaults in [variables, file] {
        // Flags that exclude each other are one setting: `--token-file` overrides a `token` too.
        let is_open = |id: &Id| {
            let arg = command.get_arguments().find(|arg| arg.get_id() == id);
            let conflicting =
                arg.map(|arg| command.get_arg_conflicts_with(arg)).unwrap_or_default();
            !settled.contains(id)
                && conflicting.iter().all(|other| !settled.contains(other.get_id()))
        };
        defaults.retain(|id, _| is_open(id));
        for (id, values) in defaults {
            command = command.mut_arg(&id, |arg| arg.default_values(values));
            settled.insert(id);
        }
    }
    Ok(command)
}

fn from_variables(command: &Command) -> Result<Defaults> {
    let mut defaults = Defaults::new();
    for arg in command.get_arguments() {
        let Some(flag) = arg.get_long() else { continue };
        let variable = format!("DANDELION_{}", flag.to_uppercase().replace('-', "_"));
        let Some(value) = env::var_os(&variable).filter(|value| !value.is_empty()) else {
            continue;
        };
        let values = validate(arg, &value)
            .map_err(|problem| Failure::invalid(format!("in {variable}: {problem}")))?;
        defaults.insert(arg.get_id().clone(), values);
    }
    Ok(defaults)
}

fn from_file(command: &Command, path: &Path) -> Result<Defaults> {
    let file = TomlFile::read(path)?;
    let args: Vec<_> = command.get_arguments().filter(|arg| arg.get_id() != CONFIG).collect();
    let keys: Vec<_> = args.iter().map(|arg| arg.get_id().as_str().replace('_', "-")).collect();
    let find = |key: &str| args.iter().find(|arg| arg.get_id() == &*key.replace('-', "_"));

    let mut defaults = Defaults::new();
    for (key, value) in &file.parse().unwrap_or_default() {
        let (span, key) = (key.span(), key.get_ref());
        let Some(arg) = find(key) else {
            file.complain(span, format!("unknown key `{key}`"), choose_from(key, &keys));
            continue;
        };
        let read = |text: &str| match arg.get_value_hint() {
            ValueHint::AnyPath if !text.is_empty() => {
                validate(arg, file.folder().join(text).as_os_str())
            }
            _ => validate(arg, text.as_ref()),
        };
        let values = match arg.get_action() {
            ArgAction::Append => file.list(value, read).concat(),
            _ => file.scalar(value, read).unwrap_or_default(),
        };
        if defaults.insert(arg.get_id().clone(), values).is_some() {
            file.complain(span, format!("`{key}` is set twice"), "`-` and `_` spell the same key");
        }
    }
    file.finish_showing(|key| find(key).is_some_and(|arg| !arg.is_hide_env_values_set()))?;
    Ok(defaults)
}

/// Tries `value` on the flag's own parser, so that a bad one is blamed on where it was written.
fn validate(arg: &Arg, value: &OsStr) -> Result<Vec<OsString>, String> {
    let trial = Arg::new("value")
        .value_parser(arg.get_value_parser().clone())
        .value_delimiter(arg.get_value_delimiter());
    let trial = Command::new("trial").no_binary_name(true).arg(trial);
    let matches = trial.try_get_matches_from(["--".as_ref(), value]).map_err(|error| {
        let choices = arg.get_possible_values();
        let choices: Vec<_> = choices.iter().map(|choice| choice.get_name()).collect();
        let value = value.to_string_lossy();
        match error.source() {
            Some(cause) => cause.to_string(),
            None if choices.is_empty() => error.kind().to_string(),
            None => format!("`{value}` is not a choice here; {}", choose_from(&value, &choices)),
        }
    })?;
    Ok(matches.get_raw("value").into_iter().flatten().map(OsString::from).collect())
}

//! The flags that give a function's settings, in place of a manifest or on top of one.
//!
//! They are made from [`Config::SETTINGS`], so a new setting needs no code here.

use std::path::Path;

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use dandelion_dispatcher::{CompositionConfig, FunctionConfig};
use dandelion_libc::bundle::Root;
use dandelion_registry::settings::{Arity, Config, Flag, Kind, Scope, Setting};

use super::manifest::FILE_NAME;
use super::{App, Function, sources};
use crate::failure::{Failure, Result};

type FunctionSetting = &'static Setting<FunctionConfig>;

const STANDALONE_HEADING: &str = "For a function outside an app";
const PROGRAM_HEADING: &str = "For a program";

/// The id of the arguments after `--`.
const ARGUMENTS: &str = "arguments";

const ROOT: &str = "root";

pub struct FunctionFlags {
    given: Vec<Given>,
    /// The entry's arguments after `argv[0]`.
    arguments: Vec<String>,
    /// The tree that replaces every function's `root`.
    pub root: Option<Root>,
}

/// A flag that is on the command line.
struct Given {
    setting: FunctionSetting,
    flag: &'static Flag,
    texts: Vec<String>,
}

impl FunctionFlags {
    /// The settings of a function outside an app, as far as they decide how it is read and built.
    pub fn standalone_config(&self) -> Result<FunctionConfig> {
        let mut config = FunctionConfig::default();
        self.given(Scope::Standalone).try_for_each(|given| given.apply(&mut config))?;
        Ok(config)
    }

    /// Gives a composition outside an app its settings. Fails if such a flag does not suit `app`.
    pub fn apply_before_check(&self, app: &mut App) -> Result {
        let for_compositions =
            |setting: FunctionSetting| Setting::<CompositionConfig>::named(setting.name());
        for Given { setting, flag, texts } in self.given(Scope::Standalone) {
            match for_compositions(setting) {
                Some(own) if app.is_standalone => {
                    for flow in &mut app.flows {
                        own.read(&mut flow.config, texts).map_err(Failure::invalid)?;
                    }
                }
                Some(own) => {
                    let (flag, key, value) = (flag.long, own.name(), texts.concat());
                    return Err(Failure::invalid(format!(
                        "--{flag} is for a file outside an app; set `{key} = {value}` in {FILE_NAME}"
                    )));
                }
                None if app.is_standalone && app.flows.is_empty() => {}
                None => {
                    let all = flags().filter(|(setting, flag)| {
                        flag.scope == Scope::Standalone && for_compositions(setting).is_none()
                    });
                    let all = in_prose(all.map(|(_, flag)| format!("--{}", flag.long)));
                    return Err(Failure::invalid(format!(
                        "{all} are for a function outside an app; set them in {FILE_NAME}"
                    )));
                }
            }
        }
        Ok(())
    }

    /// Applies the other flags, which may need the entry of `app`, and so a checked app.
    pub fn apply_after_check(&self, app: &mut App) -> Result {
        for Function { config, .. } in &mut app.functions {
            self.given(Scope::All).try_for_each(|given| given.apply(config))?;
        }
        if self.arguments.is_empty() && self.given(Scope::Entry).next().is_none() {
            return Ok(());
        }
        let main = app.main()?.to_owned();
        let entry = app.functions.iter_mut().find(|function| function.name == main);
        let entry = entry.ok_or_else(|| not_a_function(&main))?;
        if !self.arguments.is_empty() {
            entry.set_arguments(&self.arguments);
        }
        self.given(Scope::Entry).try_for_each(|given| given.apply(&mut entry.config))
    }

    fn given(&self, scope: Scope) -> impl Iterator<Item = &Given> {
        self.given.iter().filter(move |given| given.flag.scope == scope)
    }
}

impl Given {
    /// A flag that can be repeated adds to what the manifest has, and any other replaces it.
    fn apply(&self, config: &mut FunctionConfig) -> Result {
        let texts = match self.setting.kind.arity() {
            Arity::Repeated => [self.setting.spell(config), self.texts.clone()].concat(),
            Arity::One | Arity::Commas => self.texts.clone(),
        };
        self.setting.read(config, &texts).map_err(Failure::invalid)
    }
}

impl Args for FunctionFlags {
    fn augment_args(command: Command) -> Command {
        let arguments = Arg::new(ARGUMENTS).value_name("ARG").action(ArgAction::Append).last(true);
        let arguments =
            arguments.help("Its arguments, after its name").help_heading(PROGRAM_HEADING);
        let root = Arg::new(ROOT).long(ROOT).value_name("DIR").help_heading(PROGRAM_HEADING);
        let root = (root.value_parser(|text: &str| sources::root(Path::new(""), text))).help(
            "Take it, its libraries and its system files from this tree, not from this machine",
        );
        command.args(flags().map(|(setting, flag)| arg(setting, flag))).arg(root).arg(arguments)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for FunctionFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let texts = |id| matches.get_many::<String>(id).map(|texts| texts.cloned().collect());
        let given = |(setting, flag): (FunctionSetting, &'static Flag)| {
            let mut texts: Vec<String> = texts(flag.long)?;
            if matches!(setting.kind, Kind::SetNames) {
                texts.retain(|name| !name.is_empty());
            }
            Some(Given { setting, flag, texts })
        };
        let arguments = texts(ARGUMENTS).unwrap_or_default();
        Ok(Self {
            given: flags().filter_map(given).collect(),
            arguments,
            root: matches.get_one(ROOT).cloned(),
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}

fn flags() -> impl Iterator<Item = (FunctionSetting, &'static Flag)> {
    FunctionConfig::SETTINGS.iter().filter_map(|setting| Some((setting, setting.flag.as_ref()?)))
}

/// The definition of a flag. Its values are the texts that `setting` parses.
fn arg(setting: FunctionSetting, flag: &Flag) -> Arg {
    let heading =
        if flag.scope == Scope::Standalone { STANDALONE_HEADING } else { PROGRAM_HEADING };
    let arg = Arg::new(flag.long).long(flag.long).help(flag.help).help_heading(heading);
    let default = setting.spell(&FunctionConfig::default()).join(",");
    let value_name = match setting.kind {
        Kind::Boolean => {
            let inverted = if default == "true" { "false" } else { "true" };
            return arg.action(ArgAction::Set).num_args(0).default_missing_value(inverted);
        }
        Kind::Word(words) => &words.join("|"),
        Kind::Integer(_) => "N",
        Kind::Duration(_) => "DURATION",
        Kind::Memory => "SIZE",
        Kind::SetNames | Kind::Callees => "A,B",
        Kind::ExitCodes => "CODES",
        Kind::Environment => "NAME=VALUE",
        Kind::Backend | Kind::Queue => "NAME",
        Kind::Text(_) | Kind::MediaType | Kind::Arguments => "TEXT",
    };
    let arg =
        arg.value_name(value_name.to_owned()).value_parser(move |text: &str| check(setting, text));
    let arg = if default.is_empty() {
        arg
    } else {
        arg.help(format!("{} [default: {default}]", flag.help))
    };
    match setting.kind.arity() {
        Arity::One => arg,
        Arity::Commas => arg.action(ArgAction::Append).value_delimiter(','),
        Arity::Repeated => arg.action(ArgAction::Append),
    }
}

/// Checks one value of a flag, so that a mistake is shown with that flag.
fn check(setting: FunctionSetting, text: &str) -> Result<String, String> {
    let text = match setting.kind {
        // `--inputs ''` declares none.
        Kind::SetNames | Kind::Callees if text.trim().is_empty() => return Ok(String::new()),
        Kind::SetNames | Kind::Callees => text.trim(),
        _ => text,
    };
    setting.read(&mut FunctionConfig::default(), &[text]).map(|()| text.into())
}

fn not_a_function(entry: &str) -> Failure {
    let for_entry = || flags().filter(|(_, flag)| flag.scope == Scope::Entry);
    let flags = for_entry().map(|(_, flag)| format!("--{}", flag.long));
    let keys = for_entry().map(|(setting, _)| setting.name()).chain(["args"]);
    Failure::invalid(format!(
        "{} are for one function, and `{entry}` is not a function; set {} in {FILE_NAME}",
        in_prose(flags.chain(["the arguments after `--`".into()])),
        in_prose(keys.map(|key| format!("`{key}`"))),
    ))
}

/// `a, b and c`.
fn in_prose(words: impl Iterator<Item = String>) -> String {
    match &words.collect::<Vec<_>>()[..] {
        [rest @ .., last] if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
        few => few.concat(),
    }
}

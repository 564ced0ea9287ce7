//! The flags that stand in for a manifest when a function is a file by itself, or that amend one.

use std::time::Duration;

use dandelion_dispatcher::{FunctionConfig, Join, Runtime};

use super::Function;
use crate::values;

#[derive(clap::Args)]
pub struct FunctionFlags {
    #[command(flatten)]
    pub lone: LoneFlags,
    #[command(flatten)]
    pub program: ProgramFlags,
}

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "For a function outside an app")]
pub struct LoneFlags {
    /// The names of its input sets; '' for none [default: stdin]
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = name_or_nothing)]
    inputs: Option<Vec<String>>,
    /// The names of its output sets [default: stdout]
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = name_or_nothing)]
    outputs: Option<Vec<String>>,
    /// The memory of one call [default: 256MiB]
    #[arg(long, value_name = "SIZE", value_parser = values::memory)]
    memory: Option<usize>,
    /// How long one call may take [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = values::timeout)]
    timeout: Option<Duration>,
    /// The exit codes that count as success [default: 0]
    #[arg(long, value_name = "CODES", value_delimiter = ',', value_parser = values::exit_code)]
    ok_exit: Option<Vec<u8>>,
    /// What interprets the file [default: python for a .py file]
    #[arg(long, value_name = "python", value_parser = values::runtime)]
    runtime: Option<Runtime>,
    /// Cache its results; also for a composition outside an app
    #[arg(long)]
    pub memoize: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "For a program")]
pub struct ProgramFlags {
    /// Set a variable in its environment; repeat it for more
    #[arg(long, value_name = "NAME=VALUE", value_parser = variable)]
    env: Vec<(String, String)>,
    /// Let it read several items on stdin: each on a line, or end to end
    #[arg(long, value_name = "lines|bytes", value_parser = values::join)]
    join_stdin: Option<Join>,
    /// Start every call from the beginning, in all functions of an app
    #[arg(long)]
    pub no_snapshot: bool,
    /// Start the clock at 2000-01-01 and derive random bytes from the inputs, in all functions of an app
    #[arg(long)]
    pub deterministic: bool,
    /// Its arguments, after its name
    #[arg(last = true, value_name = "ARG")]
    arguments: Vec<String>,
}

impl LoneFlags {
    /// Whether any is given that a composition has no use for.
    pub fn are_for_a_function(&self) -> bool {
        *self != Self { memoize: self.memoize, ..Self::default() }
    }

    pub fn config(&self) -> FunctionConfig {
        let names =
            |all: &Vec<String>| all.iter().filter(|name| !name.is_empty()).cloned().collect();
        let mut config = FunctionConfig::default();
        config.inputs = self.inputs.as_ref().map_or(config.inputs, names);
        config.outputs = self.outputs.as_ref().map_or(config.outputs, names);
        config.memory = self.memory.unwrap_or(config.memory);
        config.timeout = self.timeout.unwrap_or(config.timeout);
        config.ok_exit = self.ok_exit.clone().unwrap_or(config.ok_exit);
        (config.runtime, config.memoize) = (self.runtime, self.memoize);
        config
    }
}

impl ProgramFlags {
    /// Whether any is given that [`Self::apply_flags`] would apply.
    pub fn are_for_one_function(&self) -> bool {
        !self.arguments.is_empty() || !self.env.is_empty() || self.join_stdin.is_some()
    }

    pub fn apply_flags(&self, function: &mut Function) {
        if !self.arguments.is_empty() {
            function.set_arguments(&self.arguments);
        }
        function.config.env.extend(self.env.iter().cloned());
        function.config.join = self.join_stdin.or(function.config.join);
    }
}

fn variable(text: &str) -> Result<(String, String), String> {
    let (name, value) = text.split_once('=').ok_or("write NAME=VALUE")?;
    Ok((values::variable_name(name)?, value.into()))
}

fn name_or_nothing(text: &str) -> Result<String, String> {
    if text.trim().is_empty() { Ok(String::new()) } else { values::name(text.trim()) }
}

//! The flags that stand in for a manifest when a function is a file by itself.

use std::time::Duration;

use dandelion_dispatcher::FunctionConfig;

use super::values;

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "For a function outside an app")]
pub struct FunctionFlags {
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
}

impl FunctionFlags {
    pub fn config(&self) -> FunctionConfig {
        let names =
            |all: &Vec<String>| all.iter().filter(|name| !name.is_empty()).cloned().collect();
        let mut config = FunctionConfig::default();
        config.inputs = self.inputs.as_ref().map_or(config.inputs, names);
        config.outputs = self.outputs.as_ref().map_or(config.outputs, names);
        config.memory = self.memory.unwrap_or(config.memory);
        config.timeout = self.timeout.unwrap_or(config.timeout);
        config.ok_exit = self.ok_exit.clone().unwrap_or(config.ok_exit);
        config
    }
}

fn name_or_nothing(text: &str) -> Result<String, String> {
    if text.trim().is_empty() { Ok(String::new()) } else { values::name(text.trim()) }
}

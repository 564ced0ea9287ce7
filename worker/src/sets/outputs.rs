//! A run's result as raw bytes, as JSON, or as files.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use dandelion_data::Set;
use dandelion_data::units::Size;
use dandelion_data::wording::{choose_from, counted, listed};
use dandelion_dispatcher::{Join, Port};
use dandelion_server::wire::{Raw, write_sets};

use super::{Sets, folder};
use crate::failure::{Failure, Result};
use crate::terminal::{is_terminal_control, note, write, write_with};

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub struct OutputFlags {
    /// Write each item to DIR/set/item
    #[arg(short = 'o', long, value_name = "DIR", conflicts_with_all = ["json", "join"])]
    pub out_dir: Option<PathBuf>,
    /// Print JSON, even for a single output, and for an error
    #[arg(long, conflicts_with = "join")]
    pub json: bool,
    /// Give only this output
    #[arg(long, value_name = "NAME")]
    output: Option<String>,
    /// Print all the items of one output: each on a line, or end to end
    #[arg(long, value_name = "lines|bytes")]
    join: Option<Join>,
    /// With `run` and `invoke`: show the time of each step on standard error
    #[arg(long)]
    pub timing: bool,
}

impl OutputFlags {
    /// Checks the flags against the target's outputs before the run, which may have effects.
    pub fn check(&self, target: &str, ports: &[Port]) -> Result {
        let names: Vec<_> = ports.iter().map(|port| port.name.as_str()).collect();
        match self.output.as_deref() {
            Some(name) if !names.contains(&name) => Err(Failure::invalid(format!(
                "`{target}` has no output `{name}`; {}",
                choose_from(name, &names)
            ))),
            None if self.join.is_some() && names.len() != 1 => Err(Failure::invalid(format!(
                "--join takes one output, and `{target}` has {}; pick one with --output",
                listed(names)
            ))),
            _ => Ok(()),
        }
    }

    /// Shows the `sets` that a target with these output `ports` gave.
    pub fn show(&self, ports: &[Port], mut sets: Sets) -> Result {
        sets.retain(|(name, _)| self.output.as_ref().is_none_or(|wanted| wanted == name));
        if let Some(path) = &self.out_dir {
            return folder::write(path, &sets);
        }
        match (&sets[..], self.raw(ports)) {
            ([(name, set)], Some(raw)) => show_raw(name, set, raw),
            _ => {
                write_with(|out| write_sets(out, sets.iter().map(|(name, set)| (&**name, set))))?;
                write(b"\n")
            }
        }
    }

    /// Which of the output `ports` is printed as raw bytes, if one is.
    pub fn raw(&self, ports: &[Port]) -> Option<Raw> {
        let picked = ports.iter().position(|port| Some(&port.name) == self.output.as_ref());
        Raw::choose(ports, picked, self.join).filter(|_| !self.json && self.out_dir.is_none())
    }
}

/// The advice for an output that is not one item.
pub const JOIN_ADVICE: &str = "add --join lines, --join bytes, --json or -o DIR";

fn show_raw(name: &str, set: &Set, raw: Raw) -> Result {
    if raw.join.is_none() && set.len() != 1 {
        let count = counted(set.len(), "item");
        return Err(Failure::invalid(format!("the output `{name}` has {count}; {JOIN_ADVICE}")));
    }
    if !io::stdout().is_terminal() {
        return write_with(|out| raw.write(out, set));
    }
    let mut bytes = Vec::new();
    raw.write(&mut bytes, set).map_err(Failure::failed)?;
    match str::from_utf8(&bytes) {
        Ok(text) if !text.replace("\r\n", "\n").contains(is_terminal_control) => {
            write(&bytes)?;
            write(if text.is_empty() || text.ends_with('\n') { b"" } else { b"\n" })
        }
        _ => {
            note(format!(
                "the result is {} of binary data, which could upset this terminal; send it to \
                     a file or a pipe, or use --json",
                Size::of(bytes.len())
            ));
            Ok(())
        }
    }
}

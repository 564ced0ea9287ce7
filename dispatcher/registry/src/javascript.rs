//! Turns a JavaScript or TypeScript script into a program.

use dandelion_compute_drivers::{Facts, Machine};
use dandelion_data::archive::Files;
use dandelion_data::{Blob, Bundle, Bytes, Error};
use dandelion_libc::javascript::{self, JavaScriptError};

use crate::errors::invalid_function;
use crate::layers::Program;

/// The program that runs `script`, on `node` or else on this machine's Node. `layers` go above those of Node.
pub(crate) fn program(
    name: &str,
    script: &Bytes,
    layers: &[Blob],
    node: Option<&Bundle>,
    files: Files,
) -> Result<Program, Error> {
    let make = || {
        let mut bundle = node.cloned().map_or_else(javascript::interpreter, Ok)?;
        bundle.layers.push(javascript::runtime_layer()?);
        bundle.layers.extend_from_slice(layers);
        let files = javascript::app_files(name, script, files)?;
        Ok(Program { bundles: vec![bundle], files: Some(files) })
    };
    make().map_err(|reason: JavaScriptError| invalid_function(name, reason))
}

/// Adds what Node's binary does not show, so that it is placed where it can run.
pub(crate) fn amend(name: &str, facts: &mut Facts) -> Result<(), Error> {
    if facts.machine != Machine::HOST {
        let (theirs, own) = (facts.machine, Machine::HOST);
        let reason = format!(
            "its Node is built for {theirs}, and the worker runs on {own}; set `root` to a tree with a Node for that"
        );
        return Err(invalid_function(name, reason));
    }
    facts.unshareable = Some("Node compiles code as it runs".into());
    Ok(())
}

//! Turns a Python script into a program.

use std::fmt::Display;

use dandelion_data::archive::{Files, Listing};
use dandelion_data::{Blob, Bundle, Bytes, Error};
use dandelion_libc::bundle::{Bundler, Root};
use dandelion_libc::python::{self, Installation};

use crate::blobs::bytes_of;
use crate::errors::invalid_function;
use crate::layers::Program;

/// The program that runs `script`, on `interpreter` or else on this machine's Python. `layers` go above those
/// of the interpreter.
pub(crate) fn program(
    name: &str,
    script: &Bytes,
    layers: &[Blob],
    interpreter: Option<&Bundle>,
    mut files: Files,
) -> Result<Program, Error> {
    let invalid = |reason: &dyn Display| invalid_function(name, reason);
    let own = || {
        let root = Root::host();
        Installation::find(&root, None)?.bundle(&mut Bundler::new(&root))
    };
    let mut bundle = interpreter.cloned().map_or_else(own, Ok).map_err(|it| invalid(&it))?;
    bundle.layers.extend_from_slice(layers);
    // A layer that cannot be read is reported when the bundle is checked.
    let bytes: Vec<_> = bundle.layers.iter().flat_map(bytes_of).collect();
    let listings: Vec<_> = bytes.iter().flat_map(Listing::of_bytes).collect();
    let paths = listings.iter().flat_map(Listing::entries).map(|(path, _)| path);
    python::add_script(&mut files, name, script, paths).map_err(|it| invalid(&it))?;
    let files = files.archive("app").map_err(|it| invalid(&it))?;
    Ok(Program { bundles: vec![bundle], files: Some(files) })
}

//! The signatures of I/O functions, for tools that check compositions without a worker.

use std::sync::Arc;

use dandelion_io_functions::{IoFunction, Properties, with_built_in};
use dandelion_store::objects::Objects;

/// The signature of an I/O function.
pub struct IoSignature {
    /// Its name.
    pub name: String,
    /// The names of its inputs.
    pub inputs: Vec<String>,
    /// The names of its outputs.
    pub outputs: Vec<String>,
    /// Whether it has no effect, and the same inputs always give the same outputs.
    pub is_pure: bool,
}

/// The signatures of `functions`, and of the built-in ones that every dispatcher has.
pub fn io_signatures(functions: Vec<Arc<dyn IoFunction>>) -> Vec<IoSignature> {
    let owned = |names: &[&str]| names.iter().map(|&name| name.into()).collect();
    let signature = |function: Arc<dyn IoFunction>| {
        let Properties { is_pure, .. } = function.properties();
        let (inputs, outputs) = (owned(function.inputs()), owned(function.outputs()));
        IoSignature { name: function.name().into(), inputs, outputs, is_pure }
    };
    with_built_in(functions, &Objects::default()).into_iter().map(signature).collect()
}

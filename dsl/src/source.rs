//! A composition that has been read but not yet checked.

use std::collections::HashSet;

use dandelion_data::text::decode;

use crate::check::{self, Callees};
use crate::diagnostics::Diagnostics;
use crate::graph::{Graph, Port};
use crate::limits::MAX_TEXT;
use crate::syntax::{self, tree::Composition, tree::Role};

/// A composition whose syntax is right. Its names have not been looked up yet.
#[derive(Clone, Debug)]
pub struct Source {
    text: String,
    tree: Composition,
}

/// Reads a composition, however an editor saved it.
///
/// # Errors
///
/// The text is too large or cannot be decoded, or else the first mistake of each statement whose
/// syntax is wrong.
pub fn parse(bytes: &[u8]) -> Result<Source, Diagnostics> {
    if bytes.len() > MAX_TEXT {
        let message = format!("the composition is larger than {} MiB", MAX_TEXT >> 20);
        let help = "split it into compositions that call each other, and pass data as inputs";
        return Err(Diagnostics::unreadable(1, &message, help));
    }
    let text = decode(bytes).map_err(|error| {
        Diagnostics::unreadable(error.line, "the text cannot be decoded", &error.to_string())
    })?;
    let tree = syntax::parse(&text)?;
    Ok(Source { text: text.into_owned(), tree })
}

impl Source {
    /// The decoded text: no byte-order mark, and `\n` between lines.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The declared inputs, in order.
    pub fn inputs(&self) -> Vec<Port> {
        self.ports(Role::Input)
    }

    /// The declared outputs, in order.
    pub fn outputs(&self) -> Vec<Port> {
        self.ports(Role::Output)
    }

    /// Looks up every name and puts the steps in an order in which they can run.
    ///
    /// # Errors
    ///
    /// Every other mistake that can be found before a run.
    pub fn check(&self, callees: &dyn Callees) -> Result<Graph, Diagnostics> {
        let (callees, blocks) = check::check(&self.text, &self.tree, callees)?;
        Ok(Graph { inputs: self.inputs(), outputs: self.outputs(), callees, blocks })
    }

    /// A name declared twice counts once, so that callers are not blamed for that mistake too.
    fn ports(&self, role: Role) -> Vec<Port> {
        let mut seen = HashSet::new();
        self.tree
            .declared(role)
            .map(|declaration| (declaration.name.of(&self.text), declaration.shape))
            .filter(|&(name, _)| seen.insert(name))
            .map(|(name, shape)| Port { name: name.into(), shape })
            .collect()
    }
}

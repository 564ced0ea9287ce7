//! A composition that has been read but not yet checked.

use std::collections::HashSet;
use std::sync::Arc;

use dandelion_data::decode_lines;

use crate::check::{self, Callees};
use crate::diagnostics::Diagnostics;
use crate::graph::{Graph, Port, Shape};
use crate::limits::MAX_TEXT;
use crate::reference::{self, Program};
use crate::syntax::{self, tree::Composition, tree::Role};

/// A composition whose syntax is right. Its names have not been looked up yet.
#[derive(Clone, Debug)]
pub struct Source {
    text: Arc<str>,
    tree: Tree,
}

#[derive(Clone, Debug)]
enum Tree {
    Flow(Composition),
    /// And which of its compositions is meant.
    Reference(Arc<Program>, usize),
}

/// Reads a composition in UTF-8, or in UTF-16 with a byte-order mark, with any line endings.
///
/// # Errors
///
/// The text is too large or cannot be decoded, or else the first mistake of each statement whose
/// syntax is wrong.
pub fn parse(bytes: &[u8]) -> Result<Source, Diagnostics> {
    check_size(bytes.len())?;
    let text = decode_lines(bytes).map_err(|error| {
        Diagnostics::unreadable(error.line, "the text cannot be decoded", &error.to_string())
    })?;
    parse_decoded(&text)
}

/// Reads the [text](Source::text) of a composition again, as when it has been stored.
///
/// # Errors
///
/// As for [`parse`], except that nothing is decoded.
pub fn parse_decoded(text: &str) -> Result<Source, Diagnostics> {
    check_size(text.len())?;
    let tree = if reference::recognises(text) {
        Tree::Reference(Arc::new(reference::parse(text)?), 0)
    } else {
        Tree::Flow(syntax::parse(text)?)
    };
    Ok(Source { text: text.into(), tree })
}

fn check_size(len: usize) -> Result<(), Diagnostics> {
    if len <= MAX_TEXT {
        return Ok(());
    }
    let message = format!("the composition is larger than {} MiB", MAX_TEXT >> 20);
    let help = "split it into compositions that call each other, and pass data as inputs";
    Err(Diagnostics::unreadable(1, &message, help))
}

impl Source {
    /// The decoded text: no byte-order mark, and `\n` between lines.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The names that a text in the reference's language gives its compositions, of which it may have
    /// any number. `None` for a `.flow` text, which is one composition with no name of its own.
    pub fn names(&self) -> Option<Vec<&str>> {
        let Tree::Reference(program, _) = &self.tree else { return None };
        Some(
            program
                .compositions
                .iter()
                .map(|composition| composition.header.name.of(&self.text))
                .collect(),
        )
    }

    /// The text's only composition, or the one called `name`. Until this is called, the first is meant.
    ///
    /// # Errors
    ///
    /// It has several or none, and none has that name.
    pub fn select(&self, name: &str) -> Result<Self, Diagnostics> {
        let (Tree::Reference(program, _), Some(names)) = (&self.tree, self.names()) else {
            return Ok(self.clone());
        };
        let index = names.iter().position(|&own| own == name || names.len() == 1);
        let index = index.ok_or_else(|| reference::not_defined(name, &names))?;
        Ok(Self { text: self.text.clone(), tree: Tree::Reference(program.clone(), index) })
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
        let (callees, blocks) = match &self.tree {
            Tree::Flow(tree) => check::check(&self.text, tree, callees)?,
            Tree::Reference(program, index) => {
                reference::check(&self.text, program, *index, callees)?
            }
        };
        Ok(Graph { inputs: self.inputs(), outputs: self.outputs(), callees, blocks })
    }

    /// A name declared twice counts once, so that callers are not blamed for that mistake too.
    fn ports(&self, role: Role) -> Vec<Port> {
        let mut seen = HashSet::new();
        let declared: Vec<_> = match &self.tree {
            Tree::Flow(tree) => tree
                .declared(role)
                .map(|declaration| (declaration.name, declaration.shape))
                .collect(),
            Tree::Reference(program, index) => {
                let header =
                    program.compositions.get(*index).map(|composition| &composition.header);
                let names =
                    header.map(
                        |header| if role == Role::Input { &header.inputs } else { &header.outputs },
                    );
                names.into_iter().flatten().map(|&name| (name, Shape::Set)).collect()
            }
        };
        declared
            .into_iter()
            .map(|(name, shape)| (name.of(&self.text), shape))
            .filter(|&(name, _)| seen.insert(name))
            .map(|(name, shape)| Port::new(name, shape))
            .collect()
    }
}

//! An app's compositions, checked against its manifest with no compiler and no engine.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use dandelion_data::file;
use dandelion_data::file::MAX_TEXT;
use dandelion_dispatcher::{Code, CompositionConfig, Port, io};
use dandelion_dsl::graph::Position;
use dandelion_dsl::outline::{Edge, Kind, Node, Outline};
use dandelion_dsl::{Callees, Diagnostics, Signature, Source};
use dandelion_registry::check_composition;
use dandelion_registry::{IoSignature, io_signatures};

use super::Function;
use crate::failure::{Failure, Result};

/// The signature of everything that can be called. `None` if a mistake has left it unknown.
pub type Signatures = BTreeMap<String, Option<Signature>>;

/// A composition from a `.flow` file. It has been parsed, but may not have been checked.
pub struct Flow {
    pub name: String,
    /// What it calls, once it has been checked.
    pub calls: Vec<String>,
    pub path: PathBuf,
    pub config: CompositionConfig,
    source: Source,
}

pub fn is_flow(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("flow"))
}

impl Flow {
    /// Reads the file's composition as `name`. A file in the reference implementation's language
    /// names its own compositions, and may have several.
    pub fn read(name: &str, path: &Path) -> Result<Vec<Self>> {
        let text = file::read(path, MAX_TEXT).map_err(Failure::reading(path))?;
        let source = dandelion_dsl::parse(&text).map_err(|mistakes| rendered(&mistakes, path))?;
        let flow = |name: &str| {
            let source = source.select(name).map_err(|mistakes| rendered(&mistakes, path))?;
            Ok(Self {
                name: name.into(),
                calls: Vec::new(),
                path: path.into(),
                config: CompositionConfig::default(),
                source,
            })
        };
        source
            .names()
            .filter(|names| !names.is_empty())
            .unwrap_or(vec![name])
            .into_iter()
            .map(flow)
            .collect()
    }

    /// As UTF-8, whatever the file was saved as.
    pub fn text(&self) -> String {
        self.source.text().into()
    }

    pub fn outline(&self, signatures: &Signatures) -> Result<Outline> {
        let graph =
            self.source.check(&Scope { signatures, found_unknown_signature: Cell::new(false) });
        graph.map(|graph| Outline::of(&graph)).map_err(|mistakes| rendered(&mistakes, &self.path))
    }

    /// Checks it. Errors are suppressed if it calls something broken, as they may only follow from
    /// that.
    pub fn check(&mut self, signatures: &Signatures) -> Result {
        let in_file = |problem| Failure::invalid(format!("{}: {problem}", self.path.display()));
        check_composition(&self.config, self.source.inputs().len()).map_err(in_file)?;
        let scope = Scope { signatures, found_unknown_signature: Cell::new(false) };
        match self.source.check(&scope) {
            Ok(graph) => self.calls = graph.callees,
            Err(_) if scope.found_unknown_signature.get() => {}
            Err(mistakes) => return Err(rendered(&mistakes, &self.path)),
        }
        Ok(())
    }
}

/// The signatures of the standard I/O functions, `functions` and `flows`.
pub fn signatures(functions: &[Function], flows: &[Flow]) -> Signatures {
    let mut all = Signatures::new();
    let mut add = |name: &str, inputs, outputs| {
        all.insert(name.into(), Some(Signature { inputs, outputs }));
    };
    let names = |ports: Vec<Port>| ports.into_iter().map(|port| port.name).collect();
    for function in built_in() {
        add(&function.name, function.inputs, function.outputs);
    }
    for Function { name, config, .. } in functions {
        add(name, config.inputs.clone(), config.outputs.clone());
    }
    for Flow { name, source, .. } in flows {
        add(name, names(source.inputs()), names(source.outputs()));
    }
    all
}

/// The I/O functions that every worker has.
pub fn built_in() -> Vec<IoSignature> {
    io_signatures(io::standard(io::HttpOptions::default()))
}

/// The outline of a function by itself.
pub fn one_call(name: &str, Signature { inputs, outputs }: &Signature) -> Outline {
    let node = |kind, label: &str| Node {
        kind,
        label: label.into(),
        within: Vec::new(),
        line: None,
        calls: Vec::new(),
    };
    let edge = |from, to| Edge { from, to, label: String::new(), after: false };
    let mut nodes: Vec<_> = inputs.iter().map(|input| node(Kind::Input, input)).collect();
    let call = nodes.len();
    nodes.push(node(Kind::Call, name));
    nodes.extend(outputs.iter().map(|output| node(Kind::Output, output)));
    let edges = (0..call).map(|from| edge(from, call));
    Outline {
        edges: edges.chain((call + 1..nodes.len()).map(|to| edge(call, to))).collect(),
        nodes,
    }
}

fn rendered(mistakes: &Diagnostics, path: &Path) -> Failure {
    let Position { line, column } = mistakes.position();
    let failure = Failure::invalid(mistakes.render(&path.to_string_lossy()));
    failure.with_code(Code::InvalidComposition).at(path, line, column)
}

struct Scope<'a> {
    signatures: &'a Signatures,
    found_unknown_signature: Cell<bool>,
}

impl Callees for Scope<'_> {
    fn signature(&self, name: &str) -> Option<Signature> {
        let signature = self.signatures.get(name)?;
        self.found_unknown_signature.set(self.found_unknown_signature.get() || signature.is_none());
        signature.clone()
    }

    fn names(&self) -> Vec<String> {
        self.signatures.keys().cloned().collect()
    }
}

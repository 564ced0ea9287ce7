//! Bundles a Linux program with the libraries and data that it needs, as layers of read-only files.
//!
//! ```no_run
//! use dandelion_libc::bundle::{Bundler, Root};
//!
//! let jq = Bundler::new(&Root::host()).program("/usr/bin/jq")?;
//! # Ok::<(), dandelion_libc::bundle::BundleError>(())
//! ```
//!
//! Files are only read. Nothing is ever run, since a [`Root`] may be untrusted or for another processor.

pub mod cache;
mod elf;
mod error;
mod ld_cache;
mod libraries;
mod named;
mod privacy;
mod root;
mod search;
mod system;
mod trees;

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};

use dandelion_data::archive::{Files, Node};
use dandelion_data::{Blob, Bundle};

use self::elf::Elf;
pub use self::elf::{interpreter_of, is_dynamic};
pub use self::error::{BundleError, LeftOut, Missing};
use self::libraries::Linker;
use self::privacy::Shipped;
pub use self::root::{Resolved, Root};
pub use self::system::host_system_layer;

/// Collects files from a [`Root`] into one layer after another. No layer repeats a file of an earlier one.
///
/// [`Self::program`] does all the steps for a program. A runtime takes them singly: [`Self::add_program`],
/// [`Self::add_tree`], [`Self::add_needs_of`] and [`Self::add_named_data`], with [`Self::finish_layer`]
/// wherever the rest should not change what has been collected so far.
#[derive(Clone, Debug)]
pub struct Bundler<'a> {
    root: &'a Root,
    layers: Vec<Blob>,
    /// The entries of the layer under way, by absolute path, and the size of their contents.
    pending: Vec<(String, Node)>,
    pending_size: usize,
    /// The paths in all layers.
    added: HashSet<String>,
    /// `None` until there is a dynamically linked program.
    linker: Option<Linker>,
    /// What lies at each path that has been tried as a library. Most plug-ins need the same few.
    tried: HashMap<String, Option<(Resolved, Elf)>>,
    shipped: OnceCell<Shipped>,
    left_out: Vec<LeftOut>,
}

impl<'a> Bundler<'a> {
    /// A bundler with no files yet.
    pub fn new(root: &'a Root) -> Self {
        Self {
            root,
            layers: Vec::new(),
            pending: Vec::new(),
            pending_size: 0,
            added: HashSet::new(),
            linker: None,
            tried: HashMap::new(),
            shipped: OnceCell::new(),
            left_out: Vec::new(),
        }
    }

    /// The program at the absolute `path`, with its libraries and the data that they name.
    pub fn program(&mut self, path: &str) -> Result<Bundle, BundleError> {
        let binary = self.add_program(path)?;
        self.add_named_data()?;
        Ok(Bundle::new(binary, self.take_layers()?))
    }

    /// Ends the layer under way, unless it is empty. It is written only if the cache lacks it.
    pub fn finish_layer(&mut self) -> Result<(), BundleError> {
        let mut files = Files::default();
        let index = self.linker.as_mut().and_then(Linker::new_index);
        for (path, node) in self.pending.drain(..).chain(index) {
            files.insert(&path[1..], node)?;
        }
        self.pending_size = 0;
        if !files.is_empty() {
            self.layers.push(cache::layer(&files, "")?);
        }
        Ok(())
    }

    /// Ends the layer under way, and returns those that have not been taken yet, lowest first.
    pub fn take_layers(&mut self) -> Result<Vec<Blob>, BundleError> {
        self.finish_layer().map(|()| std::mem::take(&mut self.layers))
    }

    /// What has been left out so far although it may be needed.
    pub fn left_out(&self) -> &[LeftOut] {
        &self.left_out
    }

    /// Adds an entry at an absolute `path` without links, unless a layer has one there.
    pub fn add_node(&mut self, path: &str, node: Node) {
        if path != "/" && self.added.insert(path.into()) {
            self.pending_size += node.contents.size();
            self.pending.push((path.into(), node));
        }
    }

    /// Adds the links and folders that the way to `found` leads through.
    fn add_way_to(&mut self, found: &Resolved) {
        found.way.iter().for_each(|(path, node)| self.add_node(path, node.clone()));
    }

    fn add_resolved(&mut self, found: &Resolved) {
        self.add_way_to(found);
        self.add_node(&found.path, Node::system_file(&found.source, &found.metadata));
    }

    /// Takes back the entries after the first `count` of the layer under way.
    fn truncate(&mut self, count: usize) {
        for (path, node) in self.pending.drain(count..) {
            self.added.remove(&path);
            self.pending_size -= node.contents.size();
        }
    }
}

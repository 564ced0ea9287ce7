//! A function's binaries, of which it has at most one for each machine.

use std::sync::Arc;

use blake3::Hash;
use dandelion_compute_drivers::{Code, Facts, Machine};

/// A function's binary for one machine.
#[derive(Clone)]
pub(crate) struct Implementation {
    pub description: Description,
    /// Holding this keeps its files from being swept, even while another implementation is in use.
    pub code: Arc<dyn Code>,
}

impl Implementation {
    pub fn machine(&self) -> Machine {
        self.description.facts.machine
    }
}

/// What is known of a binary without reading it.
#[derive(Clone)]
pub(crate) struct Description {
    pub hash: Hash,
    pub size: usize,
    pub facts: Facts,
    /// The hash and size of the system layer of the worker that registered it, if it is a native program.
    pub system: Option<(Hash, usize)>,
    /// The same for the layers that came with this binary.
    pub layers: Vec<(Hash, usize)>,
    /// The same for the archives that all the function's binaries have.
    pub archives: Vec<(Hash, usize)>,
    /// The hash and size of the script, if the binary is an interpreter. It lies in an archive.
    pub script: Option<(Hash, usize)>,
}

impl Description {
    /// All its archives, lowest first.
    pub fn stack(&self) -> impl Iterator<Item = (Hash, usize)> {
        self.system.iter().chain(&self.layers).chain(&self.archives).copied()
    }

    /// The files that count against a quota. The system layer is the worker's own.
    pub fn own_files(&self) -> impl Iterator<Item = (Hash, usize)> {
        self.layers.iter().chain(&self.archives).copied().chain([(self.hash, self.size)])
    }

    /// The hash and size of what its author registered: the script, or else the binary.
    pub fn source(&self) -> (Hash, usize) {
        self.script.unwrap_or((self.hash, self.size))
    }

    /// A hash that determines the function's addresses, so scripts that share an interpreter must
    /// differ in it.
    pub fn fingerprint(&self) -> usize {
        usize::from_le_bytes(self.source().0.as_bytes().as_chunks().0[0])
    }
}

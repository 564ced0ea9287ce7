//! Binaries and layers that are named by hash.

use std::collections::HashMap;

use blake3::Hash;
use dandelion_data::wording::tamed;
use dandelion_dispatcher::{App, Blob, Bundle, Error};
use serde::{Deserialize, Serialize};

use crate::error::invalid;

/// The parameter that makes the body of a function's `PUT` a [`CodeBody`].
pub const BUNDLE: &str = "bundle";

/// The body of `POST /v1/code/missing`, and its reply.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Hashes {
    /// BLAKE3 hashes, in hex.
    pub hashes: Vec<String>,
}

/// A binary with its layers, by their BLAKE3 hashes in hex.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BundleBody {
    /// The binary.
    pub binary: String,
    /// Its layers, lowest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub layers: Vec<String>,
}

/// All the code of a function, by hash.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CodeBody {
    /// Its binary, or the script for its `runtime`.
    pub binary: String,
    /// The layers for that, lowest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub layers: Vec<String>,
    /// The archive of its files in `/app`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub files: Option<String>,
    /// A script's interpreter, in place of the worker's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub interpreter: Option<BundleBody>,
    /// Its binaries for other machines.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub implementations: Vec<BundleBody>,
}

/// Finds the code that one request names. Each hash is looked up once.
pub(crate) struct Lookup<'a> {
    find: &'a dyn Fn(Hash) -> Result<Blob, Error>,
    found: HashMap<Hash, Blob>,
}

pub(crate) fn parse_hash(text: &str) -> Result<Hash, Error> {
    Hash::from_hex(text).map_err(|_| {
        invalid(format!("`{}` is not a BLAKE3 hash; write its 64 hexadecimal digits", tamed(text)))
    })
}

impl From<&Bundle> for BundleBody {
    fn from(bundle: &Bundle) -> Self {
        let spell = |blob: &Blob| blob.hash().to_string();
        Self { binary: spell(&bundle.binary), layers: bundle.layers.iter().map(spell).collect() }
    }
}

impl CodeBody {
    /// Gives the function `name` of `app` all but its first binary, and returns that.
    pub(crate) fn add_to(
        self,
        app: &mut App,
        name: &str,
        lookup: &mut Lookup<'_>,
    ) -> Result<Bundle, Error> {
        let Self { binary, layers, files, interpreter, implementations } = self;
        if let Some(files) = files {
            app.set_files(name, lookup.blob(&files)?);
        }
        if let Some(interpreter) = interpreter {
            app.set_interpreter(name, lookup.bundle(&interpreter)?);
        }
        for other in implementations {
            app.add_implementation(name, lookup.bundle(&other)?);
        }
        lookup.bundle(&BundleBody { binary, layers })
    }
}

impl<'a> Lookup<'a> {
    pub fn new(find: &'a dyn Fn(Hash) -> Result<Blob, Error>) -> Self {
        Self { find, found: HashMap::new() }
    }

    pub fn bundle(&mut self, BundleBody { binary, layers }: &BundleBody) -> Result<Bundle, Error> {
        let layers: Vec<_> = layers.iter().map(|hash| self.blob(hash)).collect::<Result<_, _>>()?;
        Ok(Bundle::new(self.blob(binary)?, layers))
    }

    pub fn blob(&mut self, text: &str) -> Result<Blob, Error> {
        let hash = parse_hash(text)?;
        if let Some(blob) = self.found.get(&hash) {
            return Ok(blob.clone());
        }
        (self.find)(hash).inspect(|blob| drop(self.found.insert(hash, blob.clone())))
    }
}

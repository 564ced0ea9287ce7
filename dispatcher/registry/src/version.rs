//! One deployment of an app, as it is kept for a rollback. It holds its files, and nothing that is loaded.

use std::collections::BTreeMap;
use std::sync::Arc;

use blake3::Hash;
use serde::{Deserialize, Serialize};

use crate::composition::CompositionConfig;
use crate::config::FunctionConfig;
use crate::deployment::Deployment;
use crate::entry::{Body, Entry};
use crate::implementation::Implementation;
use crate::routes::Site;

pub(crate) struct Version {
    pub about: About,
    pub parts: BTreeMap<String, Stored>,
    pub site: Option<Arc<Site>>,
    /// As it is stored.
    pub record: Vec<u8>,
}

/// The part of a version's record that its history shows.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct About {
    pub number: u32,
    /// In milliseconds since 1970. The first release did not store it.
    pub time: Option<u64>,
    /// The version that it is a rollback to.
    pub restores: Option<u32>,
    /// The parts that differ from the version before.
    pub changed: Vec<String>,
    pub has_changed_routes: bool,
}

/// What an entry is made from.
#[derive(Clone)]
pub(crate) enum Stored {
    Function(Box<FunctionConfig>, Option<Deployment>, Vec<Implementation>),
    Composition(String, CompositionConfig),
}

impl Stored {
    pub fn of(entry: &Entry) -> Option<Self> {
        match &entry.body {
            Body::Function(it) => Some(Self::Function(
                it.config.clone().into(),
                it.deployment,
                it.implementations.clone(),
            )),
            Body::Composition(it) => Some(Self::Composition(it.text.clone(), it.config.clone())),
            Body::Io(_) => None,
        }
    }
}

impl Version {
    /// The hash and size of each of its files, possibly with duplicates.
    pub fn files(&self) -> impl Iterator<Item = (Hash, usize)> {
        let implementations = self.parts.values().flat_map(|part| match part {
            Stored::Function(.., all) => &all[..],
            Stored::Composition(..) => &[],
        });
        let folders = self.site.iter().flat_map(|site| &site.folders);
        implementations
            .flat_map(|it| it.description.own_files())
            .chain(folders.map(|it| (it.hash, it.size)))
    }
}

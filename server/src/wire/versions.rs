//! The deployments of an app, as JSON.

use dandelion_dispatcher::VersionInfo;
use serde::{Deserialize, Serialize};

/// The versions that are kept, the present one first.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "it has one field")]
pub struct History {
    pub versions: Vec<VersionView>,
}

/// One deployment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct VersionView {
    /// Its number, from 1.
    pub version: u32,
    /// When it was deployed, in UTC, unless that was by the first release.
    pub deployed: Option<String>,
    /// The version that it is a rollback to.
    pub restores: Option<u32>,
    /// The functions and compositions that it has added, changed or removed.
    pub changed: Vec<String>,
    /// Whether its routes or their files differ from those before.
    pub has_changed_routes: bool,
}

impl From<Vec<VersionInfo>> for History {
    fn from(all: Vec<VersionInfo>) -> Self {
        let view =
            |VersionInfo { version, deployed, restores, changed, has_changed_routes, .. }| {
                let deployed =
                    deployed.map(|time| humantime::format_rfc3339_seconds(time).to_string());
                VersionView { version, deployed, restores, changed, has_changed_routes }
            };
        Self { versions: all.into_iter().map(view).collect() }
    }
}

//! The system layer: the data that C libraries and runtimes expect on any Linux machine.

use std::sync::OnceLock;

use dandelion_data::Blob;
use dandelion_data::archive::{Files, Node, Stamp};

use super::{BundleError, Bundler, Root, cache};

const ZONES: &str = "/usr/share/zoneinfo";
const TABLES: [&str; 4] = ["/etc/mime.types", "/etc/os-release", "/etc/protocols", "/etc/services"];
const LOCALES: [&str; 2] = ["/usr/lib/locale/C.utf8", "/usr/lib/locale/C.UTF-8"];

/// Second copies of all the zones, and this machine's own zone.
const OTHER_ZONES: [&str; 3] = ["posix", "right", "localtime"];

/// This machine's system layer, which every native program has below its other layers. It is made once.
pub fn host_system_layer() -> Result<Blob, BundleError> {
    static LAYER: OnceLock<Blob> = OnceLock::new();
    if let Some(layer) = LAYER.get() {
        return Ok(layer.clone());
    }
    let root = Root::host();
    // A package manager replaces files by renaming, which changes their folder. So the key can do without
    // a walk over all the zones.
    let tops = [ZONES].into_iter().chain(TABLES).chain(LOCALES).flat_map(|path| root.resolve(path));
    let stamps = tops.flat_map(|found| Stamp::from(&found.metadata).to_bytes());
    let key: Vec<u8> = b"system 1".iter().copied().chain(stamps).collect();
    let layer = cache::blob(&key, |mut to| {
        let (mut bundler, mut files) = (Bundler::new(&root), Files::default());
        bundler.add_system_data().map_err(std::io::Error::other)?;
        for (path, node) in bundler.pending {
            files.insert(&path[1..], node).map_err(std::io::Error::other)?;
        }
        files.write("", &mut to)
    })?;
    Ok(LAYER.get_or_init(|| layer).clone())
}

impl Bundler<'_> {
    /// Adds the root's time zones, tables and locale, as far as it has them. The local time zone is UTC.
    pub fn add_system_data(&mut self) -> Result<(), BundleError> {
        let is_wanted = |path: &str| {
            !path.split_once("/zoneinfo/").is_some_and(|(_, name)| OTHER_ZONES.contains(&name))
        };
        for path in [ZONES].into_iter().chain(TABLES) {
            self.add_public(path, &is_wanted, usize::MAX)?;
        }
        let utc = format!("{ZONES}/UTC");
        if self.root.resolve(&utc).is_ok() {
            self.add_node("/etc/localtime", Node::link(&utc));
        }
        self.add_locale()
    }

    /// Adds the locale `C.UTF-8`, whose format depends on the version of glibc.
    pub(super) fn add_locale(&mut self) -> Result<(), BundleError> {
        LOCALES.into_iter().try_for_each(|path| self.add_public(path, &|_| true, usize::MAX))
    }
}
